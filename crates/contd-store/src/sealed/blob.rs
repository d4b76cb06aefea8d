//! A large blob in a sealed store: a header, then chunks.
//!
//! Its name is known only once all of it is written. So the chunks are bound to a random id, and
//! the header, which is written last, binds that id to the name.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::{Cipher, OVERHEAD, random};

pub(crate) const CHUNK: u64 = 128 << 10;
const ID: usize = 16;
const HEADER: usize = ID + OVERHEAD;

/// The size of the file for a blob of `size`.
pub(crate) fn file_size(size: u64) -> u64 {
    HEADER as u64 + size + size.div_ceil(CHUNK) * OVERHEAD as u64
}

/// A blob's id, and the number of its next chunk.
struct Places([u8; ID], u64);

impl Places {
    fn next(&mut self) -> Vec<u8> {
        self.1 += 1;
        [&self.0[..], &self.1.to_le_bytes()].concat()
    }
}

pub(crate) struct Writer<'a> {
    cipher: &'a Cipher,
    file: &'a File,
    places: Places,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(cipher: &'a Cipher, mut file: &'a File) -> io::Result<Self> {
        file.write_all(&[0; HEADER])?;
        Ok(Self { cipher, file, places: Places(random()?, 0) })
    }

    /// All chunks but the last have [`CHUNK`] bytes.
    pub(crate) fn add(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.file.write_all(&self.cipher.seal(&self.places.next(), chunk)?)
    }

    pub(crate) fn finish(self, name: &str) -> io::Result<()> {
        self.file.write_all_at(&self.cipher.seal(name.as_bytes(), &self.places.0)?, 0)
    }
}

/// Gives no byte of a chunk before all of it is checked.
pub(crate) struct Reader {
    cipher: Arc<Cipher>,
    file: File,
    places: Places,
    /// The blob's bytes after this chunk.
    left: u64,
    chunk: io::Cursor<Vec<u8>>,
}

impl Reader {
    pub(crate) fn new(
        cipher: Arc<Cipher>,
        mut file: File,
        name: &str,
        size: u64,
    ) -> io::Result<Self> {
        let mut header = [0; HEADER];
        file.read_exact(&mut header)?;
        let id = cipher.open(name.as_bytes(), &mut header)?.try_into().map_err(io::Error::other)?;
        Ok(Self { cipher, file, places: Places(id, 0), left: size, chunk: Default::default() })
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 && self.left > 0 {
            let size = self.left.min(CHUNK);
            let mut sealed = vec![0; size as usize + OVERHEAD];
            self.file.read_exact(&mut sealed)?;
            self.chunk =
                io::Cursor::new(self.cipher.open(&self.places.next(), &mut sealed)?.to_vec());
            self.left -= size;
        }
        self.chunk.read(buffer)
    }
}
