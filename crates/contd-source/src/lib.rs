//! Snapshots of a workspace: which files it has, and a copy of their contents by hash.
//!
//! A stat cache makes a warm snapshot one listing and one `stat` for each file. Everything here
//! blocks.

mod cache;
mod git;
mod listing;
mod look;
mod objects;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
use contd_core::tree::{Content, Contents, Tree};
use contd_core::{Digest, lock};

use cache::Cache;
pub use git::Checkout;
use objects::Objects;

const LEAVE_OUT: &str = "name what jobs do not need in .contdignore";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the workspace has more than 1,000,000 files; {LEAVE_OUT}")]
    TooManyFiles,
    #[error(
        "the workspace holds {size}, over the limit of {limit}; {LEAVE_OUT}, or raise `limits.snapshot` in config.toml"
    )]
    TooLarge { size: ByteSize, limit: ByteSize },
    #[error("the workspace keeps changing ({0}); wait for that to end, or {LEAVE_OUT}")]
    Unsettled(String),
    #[error("cannot read {0}; mend that, or {LEAVE_OUT}")]
    Unreadable(String),
    #[error("cannot use an ignore file: {0}")]
    BadIgnoreFile(#[from] ignore::Error),
    #[error("Git cannot list the workspace's files: {0}")]
    Git(String),
    #[error("cannot store the snapshot: {0}")]
    Cache(#[from] io::Error),
}

pub struct Request<'a> {
    pub workspace: &'a Path,
    /// Canonical paths of files and directories that must stay out.
    pub excluded: &'a [PathBuf],
    pub size_limit: ByteSize,
    /// The environment that Git runs in.
    pub env: &'a BTreeMap<String, String>,
    /// Told the bytes copied so far, and the bytes to copy.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}

/// Its files' contents stay in the cache for as long as it lives.
pub struct Snapshot {
    pub tree: Arc<Tree>,
    pub digest: Digest,
    /// `None` outside Git.
    pub checkout: Option<Checkout>,
    objects: Arc<Objects>,
}

impl Contents for Snapshot {
    fn open(&self, digest: &Digest, _size: u64) -> io::Result<Content> {
        self.objects.open(digest).map(Content::File)
    }
}

/// The source caches of all workspaces.
pub struct Sources {
    dir: PathBuf,
    caches: Mutex<HashMap<PathBuf, Arc<Mutex<Option<Cache>>>>>,
}

impl Sources {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, caches: Mutex::default() }
    }

    pub fn snapshot(&self, request: &Request<'_>) -> Result<Arc<Snapshot>, Error> {
        let slot = lock(&self.caches).entry(request.workspace.to_owned()).or_default().clone();
        let mut slot = lock(&slot);
        let cache = match slot.take().filter(Cache::is_intact) {
            Some(cache) => cache,
            None => Cache::open(
                self.dir.join(Digest::of(request.workspace.as_os_str().as_encoded_bytes()).short()),
            )?,
        };
        let cache = slot.insert(cache);
        let (tree, checkout) = look::until_settled(request, cache)?;
        let (digest, objects) = (tree.digest(), cache.objects.clone());
        let snapshot = Arc::new(Snapshot { tree: Arc::new(tree), digest, checkout, objects });
        cache.keep_for(&snapshot)?;
        Ok(snapshot)
    }

    /// Moves the stat caches that no snapshot uses from memory to the disk, where the next
    /// snapshot or the next daemon finds them.
    pub fn put_away(&self) -> io::Result<()> {
        let slots: Vec<_> = lock(&self.caches).values().cloned().collect();
        slots.iter().try_for_each(|slot| {
            lock(slot).take_if(|cache| cache.is_unused()).map_or(Ok(()), Cache::save)
        })
    }
}
