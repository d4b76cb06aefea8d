//! The durable record: runs, their journals of events and logs, and artifacts.
//!
//! A store is one directory with a SQLite database and a folder of large blobs. Every write
//! returns a [`Commit`], which resolves once it is on disk. Reads block, and run beside writes.

mod artifacts;
mod blobs;
mod codec;
mod engine_objects;
mod expiry;
mod journal;
mod log;
mod results;
mod runs;
mod schema;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use contd_core::lock;

use rusqlite::Connection;
use tokio::sync::watch;

pub use blobs::BlobWriter;
pub use journal::{Position, Selection};
pub use log::LogWriter;
pub use results::JobKey;
pub use runs::RunKey;
pub use writer::Commit;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed")]
    Database(#[from] rusqlite::Error),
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

pub type Result<T> = std::result::Result<T, Error>;

const DATABASE: &str = "records.db";
const MAX_IDLE_READERS: usize = 4;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    salt: Vec<u8>,
    readers: Mutex<Vec<Connection>>,
    watchers: Mutex<HashMap<RunKey, watch::Sender<()>>>,
    writer: writer::Writer,
}

impl Store {
    /// Opens or creates the store. The caller must be its only user.
    pub fn open(dir: &Path) -> Result<Self> {
        contd_fs::create_private(dir)?;
        let connection = schema::open(&dir.join(DATABASE))?;
        blobs::prepare(dir)?;
        let salt = connection.query_row("SELECT salt FROM salt", [], |row| row.get(0))?;
        let writer = writer::Writer::start(connection)?;
        Ok(Self(Arc::new(Shared {
            dir: dir.to_owned(),
            salt,
            readers: Mutex::default(),
            watchers: Mutex::default(),
            writer,
        })))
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
        self.0.writer.submit(change, move || {
            if let Some(watchers) = lock(&store.0.watchers).get(&key) {
                watchers.send_replace(());
            }
        })
    }

    /// Changes after each commit to the run.
    pub fn watch(&self, key: RunKey) -> watch::Receiver<()> {
        let mut watchers = lock(&self.0.watchers);
        watchers.retain(|_, watchers| !watchers.is_closed());
        watchers.entry(key).or_default().subscribe()
    }

    /// Runs `query` on one consistent state of the store.
    fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = lock(&self.0.readers).pop();
        let mut connection =
            idle.map_or_else(|| schema::open_reader(&self.0.dir.join(DATABASE)), Ok)?;
        let result = query(&*connection.transaction()?);
        let mut readers = lock(&self.0.readers);
        if readers.len() < MAX_IDLE_READERS {
            readers.push(connection);
        }
        result
    }
}
