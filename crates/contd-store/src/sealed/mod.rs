//! Encryption at rest, for an account's store.
//!
//! The database is sealed page by page, below SQLite, and large blobs chunk by chunk. So no table
//! can be forgotten, and a change to an index is noticed as surely as one to a log.

pub(crate) mod blob;
mod layout;
pub(crate) mod vfs;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{PoisonError, RwLock};

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

pub(crate) use layout::PAGE;

const NONCE: usize = 24;
const TAG: usize = 16;
/// What sealing adds to a text.
pub(crate) const OVERHEAD: usize = NONCE + TAG;

pub(crate) type Key = Zeroizing<[u8; 32]>;

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

fn keyed_hash(key: &Key, message: &[u8]) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(&**key).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().into()
}

/// XChaCha20-Poly1305, and a keyed hash for names, under keys that can be wiped while it is shared.
pub(crate) struct Cipher {
    keys: RwLock<Option<Keys>>,
    /// A nonce is these random bytes and a count.
    nonce_start: [u8; 16],
    count: AtomicU64,
}

struct Keys {
    data: Key,
    names: Key,
}

impl Keys {
    /// XChaCha20's step from a long nonce to a key and a short one. AWS-LC has only the short
    /// form, and is the faster.
    fn for_nonce(&self, nonce: &[u8; NONCE]) -> Option<(LessSafeKey, Nonce)> {
        let (start, rest) = nonce.split_first_chunk::<16>()?;
        let key =
            Key::new(chacha20::hchacha::<chacha20::R20>((&*self.data).into(), start.into()).into());
        let mut short = [0; 12];
        short[4..].copy_from_slice(rest);
        let key = UnboundKey::new(&CHACHA20_POLY1305, &*key).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key(short)))
    }
}

impl Cipher {
    pub(crate) fn new(root: &Key) -> io::Result<Self> {
        let derive = |purpose: &[u8]| Key::new(keyed_hash(root, purpose));
        let keys = Keys { data: derive(b"data"), names: derive(b"names") };
        Ok(Self { keys: Some(keys).into(), nonce_start: random()?, count: 0.into() })
    }

    pub(crate) fn wipe(&self) {
        *self.keys.write().unwrap_or_else(PoisonError::into_inner) = None;
    }

    fn with_keys<T>(&self, work: impl FnOnce(&Keys) -> Option<T>) -> io::Result<T> {
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let keys = keys.as_ref().ok_or_else(|| io::Error::other(crate::Error::Closed))?;
        work(keys).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, crate::Error::Altered))
    }

    pub(crate) fn name(&self, of: &[u8]) -> io::Result<String> {
        self.with_keys(|keys| Some(hex::encode(keyed_hash(&keys.names, of))))
    }

    /// The nonce, the encrypted text and the tag. It opens only at the same `place`.
    pub(crate) fn seal(&self, place: &[u8], text: &[u8]) -> io::Result<Vec<u8>> {
        let mut sealed = Vec::with_capacity(text.len() + OVERHEAD);
        sealed.extend(self.nonce_start);
        sealed.extend(self.count.fetch_add(1, Ordering::Relaxed).to_le_bytes());
        sealed.extend(text);
        let tag = self.with_keys(|keys| {
            let (nonce, text) = sealed.split_first_chunk_mut::<NONCE>()?;
            let (key, nonce) = keys.for_nonce(nonce)?;
            key.seal_in_place_separate_tag(nonce, Aad::from(place), text).ok()
        })?;
        sealed.extend(tag.as_ref());
        Ok(sealed)
    }

    /// Decrypts in place, and returns the part that is the text.
    pub(crate) fn open<'a>(&self, place: &[u8], sealed: &'a mut [u8]) -> io::Result<&'a [u8]> {
        self.with_keys(|keys| {
            let (nonce, rest) = sealed.split_first_chunk_mut::<NONCE>()?;
            let (key, nonce) = keys.for_nonce(nonce)?;
            Some(&*key.open_in_place(nonce, Aad::from(place), rest).ok()?)
        })
    }
}
