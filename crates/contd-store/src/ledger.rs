//! The names of containers and volumes. Only these are ever removed from an engine.
//!
//! They are in a database of their own, as they must be read after a crash with every account locked.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use contd_core::record::EngineObject;
use rusqlite::params;

use crate::writer::Writer;
use crate::{Commit, Result, schema};

const MIGRATIONS: &[&str] = &[include_str!("migrations/ledger-1.sql")];

pub struct Ledger(Writer);

impl Ledger {
    /// Also returns what is on record: containers first, as they hold on to volumes.
    pub fn open(path: &Path) -> Result<(Self, Vec<EngineObject>)> {
        let db = schema::open(path, false, MIGRATIONS)?;
        let objects = db
            .prepare("SELECT socket, is_volume, name FROM objects ORDER BY is_volume")?
            .query_and_then([], |row| {
                let socket = OsString::from_vec(row.get(0)?).into();
                Ok(EngineObject { socket, is_volume: row.get(1)?, name: row.get(2)? })
            })?
            .collect::<Result<_>>()?;
        Ok((Self(Writer::start(db)?), objects))
    }

    pub fn add(&self, objects: Vec<EngineObject>) -> Commit<()> {
        self.for_each("INSERT OR IGNORE INTO objects VALUES (?, ?, ?)", objects)
    }

    pub fn forget(&self, objects: Vec<EngineObject>) -> Commit<()> {
        self.for_each("DELETE FROM objects WHERE (socket, is_volume, name) = (?, ?, ?)", objects)
    }

    fn for_each(&self, sql: &'static str, objects: Vec<EngineObject>) -> Commit<()> {
        let change = move |db: &rusqlite::Connection| {
            for EngineObject { socket, is_volume, name } in objects {
                db.prepare_cached(sql)?.execute(params![
                    socket.as_os_str().as_bytes(),
                    is_volume,
                    name
                ])?;
            }
            Ok(())
        };
        self.0.submit(change, || {})
    }
}
