//! The durable record: runs, their journals of events and logs, and artifacts.
//!
//! A store is one directory with a SQLite database and a folder of large blobs. Every write
//! returns a [`Commit`], which resolves once it is on disk. Reads block, and run beside writes.

mod accounts;
mod artifacts;
mod blobs;
mod codec;
mod expiry;
mod journal;
mod ledger;
mod lines;
mod log;
mod provider_keys;
mod results;
mod runs;
mod schema;
mod sealed;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use contd_core::lock;

use rusqlite::Connection;
use rusqlite::backup::Backup;
use tokio::sync::watch;

pub use accounts::{Accounts, RootKey, Vault};
pub use blobs::BlobWriter;
pub use journal::{Position, Selection};
pub use ledger::Ledger;
pub use log::LogWriter;
pub use results::JobKey;
pub use runs::RunKey;
use sealed::Cipher;
pub use writer::Commit;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed")]
    Database(#[source] rusqlite::Error),
    #[error(
        "the account's stored data has been changed or damaged; restore its directory from a backup"
    )]
    Altered,
    #[error("the account has been locked")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a stored record is damaged")]
    Damaged(#[from] serde_json::Error),
    #[error("the store could not commit: {0}")]
    NotCommitted(String),
    #[error(
        "the store has format {found}, and this contd knows formats up to {known}; upgrade contd"
    )]
    NewerFormat { found: u32, known: u32 },
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error() {
            Some(cause) if cause.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_DATA => {
                Self::Altered
            }
            _ => Self::Database(error),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

const DATABASE: &str = "records.db";
const MAX_IDLE_READERS: usize = 4;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    salt: Vec<u8>,
    cipher: Option<Arc<Cipher>>,
    /// `None` once it is closed.
    readers: Mutex<Option<Vec<Connection>>>,
    /// Of one run, or of all.
    watchers: Mutex<HashMap<Option<RunKey>, watch::Sender<()>>>,
    writer: writer::Writer,
}

impl Store {
    /// Opens or creates the store. The caller must be its only user.
    pub fn open(dir: &Path) -> Result<Self> {
        contd_fs::create_private(dir)?;
        Self::open_with(dir, None)
    }

    fn open_sealed(dir: &Path, key: &RootKey) -> Result<Self> {
        // It is created whole, so an empty one has lost its content.
        if !dir.join(DATABASE).metadata().is_ok_and(|file| file.len() > 2 * sealed::PAGE) {
            return Err(Error::Altered);
        }
        Self::open_with(dir, Some(attach(dir, key)?))
    }

    /// Makes a sealed store with all that `history` has. It is durable on return.
    fn create_sealed(dir: &Path, key: &RootKey, history: Option<&Self>) -> Result<()> {
        contd_fs::create_private(dir)?;
        let cipher = attach(dir, key)?;
        if let Some(history) = history {
            let mut copy = schema::connect(&dir.join(DATABASE), true, Default::default())?;
            copy.pragma_update(None, "journal_mode", "OFF")?;
            history.read(|db| {
                Ok(Backup::new(db, &mut copy)?.run_to_completion(
                    i32::MAX,
                    Default::default(),
                    None,
                )?)
            })?;
        }
        let store = Self::open_with(dir, Some(cipher))?;
        let copied = history.map_or(Ok(()), |history| store.copy_blob_files(history));
        store.close();
        copied.and_then(|()| Ok(std::fs::File::open(dir)?.sync_all()?))
    }

    fn open_with(dir: &Path, cipher: Option<Arc<Cipher>>) -> Result<Self> {
        let connection = schema::open(&dir.join(DATABASE), cipher.is_some(), schema::RECORDS)?;
        blobs::prepare(dir)?;
        let salt = connection.query_row("SELECT salt FROM salt", [], |row| row.get(0))?;
        let writer = writer::Writer::start(connection)?;
        Ok(Self(Arc::new(Shared {
            dir: dir.to_owned(),
            salt,
            cipher,
            readers: Some(Vec::new()).into(),
            watchers: Mutex::default(),
            writer,
        })))
    }

    pub fn is_sealed(&self) -> bool {
        self.0.cipher.is_some()
    }

    /// Resolves once all that was written before is on disk.
    pub fn flush(&self) -> Commit<()> {
        self.write(|_| Ok(()))
    }

    /// Commits what is on its way, and wipes the keys. Then all its clones fail. It blocks.
    pub fn close(&self) {
        *lock(&self.0.readers) = None;
        self.0.writer.stop();
        lock(&self.0.watchers).clear();
        self.0.cipher.iter().for_each(|cipher| cipher.wipe());
    }

    fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Commit<T> {
        self.0.writer.submit(change, || {})
    }

    /// A write that wakes those who watch the run.
    fn write_to<T: Send + 'static>(
        &self,
        key: RunKey,
        change: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Commit<T> {
        let store = self.clone();
        self.0.writer.submit(change, move || store.wake(Some(key)))
    }

    fn wake(&self, run: Option<RunKey>) {
        let watchers = lock(&self.0.watchers);
        [run, None]
            .iter()
            .filter_map(|run| watchers.get(run))
            .for_each(|watchers| watchers.send_replace(()));
    }

    /// Changes after each commit to the run; or with none, to any run.
    pub fn watch(&self, key: Option<RunKey>) -> watch::Receiver<()> {
        let mut watchers = lock(&self.0.watchers);
        watchers.retain(|_, watchers| !watchers.is_closed());
        watchers.entry(key).or_default().subscribe()
    }

    /// Runs `query` on one consistent state of the store.
    fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = lock(&self.0.readers).as_mut().ok_or(Error::Closed)?.pop();
        let open = || schema::open_reader(&self.0.dir.join(DATABASE), self.0.cipher.is_some());
        let mut connection = idle.map_or_else(open, Ok)?;
        let result = query(&*connection.transaction()?);
        if let Some(readers) =
            lock(&self.0.readers).as_mut().filter(|readers| readers.len() < MAX_IDLE_READERS)
        {
            readers.push(connection);
        }
        result
    }
}

fn attach(dir: &Path, key: &RootKey) -> Result<Arc<Cipher>> {
    let cipher = Arc::new(Cipher::new(&key.0)?);
    sealed::vfs::attach(dir, &cipher)?;
    Ok(cipher)
}
