//! Content by its hash. Small blobs are rows, so that thousands of them share one sync; large
//! ones are files, which can be copied inside the kernel.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use contd_core::tree::{Content, Contents};
use contd_core::{Digest, Hasher};
use rusqlite::{OptionalExtension, params};

use crate::sealed::blob;
use crate::{Result, Store};

pub(crate) const BLOBS: &str = "blobs";
const INCOMING: &str = "incoming";
const MAX_INLINE: u64 = blob::CHUNK;
const COMMIT_BYTES: usize = 4 << 20;

/// Also drops what a crash left half-written.
pub(crate) fn prepare(dir: &Path) -> io::Result<()> {
    contd_fs::remove_all(&dir.join(INCOMING))?;
    [BLOBS, INCOMING].iter().try_for_each(|name| contd_fs::create_private(&dir.join(name)))
}

/// Adds blobs. It blocks, and they are durable once [`BlobWriter::finish`] returns.
pub struct BlobWriter<'a> {
    store: &'a Store,
    rows: Vec<(String, Vec<u8>)>,
    row_bytes: usize,
    wrote_files: bool,
}

impl Store {
    pub fn blob_writer(&self) -> BlobWriter<'_> {
        BlobWriter { store: self, rows: Vec::new(), row_bytes: 0, wrote_files: false }
    }

    /// The name of a large blob. In a sealed store it tells nothing of the content.
    pub(crate) fn file_name(&self, digest: &Digest) -> io::Result<String> {
        self.0.cipher.as_ref().map_or_else(|| Ok(digest.hex()), |cipher| cipher.name(&digest.0))
    }

    /// `from` must be plain.
    pub(crate) fn copy_blob_files(&self, from: &Self) -> Result<()> {
        let mut blobs = self.blob_writer();
        for file in std::fs::read_dir(from.0.dir.join(BLOBS))? {
            blobs.add(File::open(file?.path())?)?;
        }
        blobs.finish()
    }
}

impl BlobWriter<'_> {
    /// Stores all of `content`, or nothing if reading it fails. Returns its digest and size.
    pub fn add(&mut self, mut content: impl Read) -> Result<(Digest, u64)> {
        let mut buffer = Vec::with_capacity(8 << 10);
        let mut fill = |buffer: &mut Vec<u8>| {
            buffer.clear();
            content.by_ref().take(MAX_INLINE).read_to_end(buffer).map(|size| size as u64)
        };
        let mut size = fill(&mut buffer)?;
        if size < MAX_INLINE {
            let digest = Digest::of(&buffer);
            self.row_bytes += buffer.capacity();
            self.rows.push((digest.hex(), buffer));
            if self.row_bytes >= COMMIT_BYTES {
                self.commit_rows()?;
            }
            return Ok((digest, size));
        }
        let file = tempfile::NamedTempFile::new_in(self.store.0.dir.join(INCOMING))?;
        let cipher = self.store.0.cipher.as_deref();
        let mut sealer =
            cipher.map(|cipher| blob::Writer::new(cipher, file.as_file())).transpose()?;
        let mut hasher = Hasher::default();
        while !buffer.is_empty() {
            hasher.update(&buffer);
            match &mut sealer {
                Some(sealer) => sealer.add(&buffer),
                None => file.as_file().write_all(&buffer),
            }?;
            size += fill(&mut buffer)?;
        }
        let digest = hasher.finish();
        let name = self.store.file_name(&digest)?;
        sealer.map(|sealer| sealer.finish(&name)).transpose()?;
        let (path, written) =
            (self.store.0.dir.join(BLOBS).join(name), file.as_file().metadata()?.len());
        if !path.metadata().is_ok_and(|stored| stored.len() == written) {
            file.as_file().sync_all()?;
            file.persist(path).map_err(io::Error::from)?;
        }
        self.wrote_files = true;
        Ok((digest, size))
    }

    pub fn finish(mut self) -> Result<()> {
        if self.wrote_files {
            File::open(self.store.0.dir.join(BLOBS))?.sync_all()?;
        }
        self.commit_rows()
    }

    fn commit_rows(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        self.row_bytes = 0;
        let commit = self.store.write(move |db| {
            let mut insert = db.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?)")?;
            rows.iter().try_for_each(|(name, content)| {
                Ok(insert.execute(params![name, content]).map(drop)?)
            })
        });
        commit.wait()
    }
}

impl Contents for Store {
    fn open(&self, digest: &Digest, size: u64) -> io::Result<Content> {
        let name = if size < MAX_INLINE { digest.hex() } else { self.file_name(digest)? };
        let damaged =
            || io::Error::other(format!("the stored blob {name} is missing or cut short"));
        if size >= MAX_INLINE {
            let file = File::open(self.0.dir.join(BLOBS).join(&name)).map_err(|_| damaged())?;
            return match (&self.0.cipher, file.metadata()?.len()) {
                (None, stored) if stored == size => Ok(Content::File(file)),
                (Some(cipher), stored) if stored == blob::file_size(size) => Ok(Content::Stream(
                    Box::new(blob::Reader::new(cipher.clone(), file, &name, size)?),
                )),
                _ => Err(damaged()),
            };
        }
        let row = self.read(|db| {
            let mut query = db.prepare_cached("SELECT content FROM blobs WHERE name = ?")?;
            Ok(query.query_row([&name], |row| row.get(0)).optional()?)
        });
        row.map_err(io::Error::other)?.map(Content::Bytes).ok_or_else(damaged)
    }
}
