//! The names of containers and volumes. Only these are ever removed from an engine.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use contd_core::record::EngineObject;
use rusqlite::params;

use crate::{Commit, Result, Store};

impl Store {
    pub fn add_engine_objects(&self, objects: Vec<EngineObject>) -> Commit<()> {
        self.for_each("INSERT OR IGNORE INTO engine_objects VALUES (?, ?, ?)", objects)
    }

    pub fn forget_engine_objects(&self, objects: Vec<EngineObject>) -> Commit<()> {
        self.for_each(
            "DELETE FROM engine_objects WHERE (socket, is_volume, name) = (?, ?, ?)",
            objects,
        )
    }

    /// Containers first, as they hold on to volumes.
    pub fn engine_objects(&self) -> Result<Vec<EngineObject>> {
        self.read(|db| {
            let mut query = db
                .prepare("SELECT socket, is_volume, name FROM engine_objects ORDER BY is_volume")?;
            let objects = query.query_and_then([], |row| {
                let socket = OsString::from_vec(row.get(0)?).into();
                Ok(EngineObject { socket, is_volume: row.get(1)?, name: row.get(2)? })
            })?;
            objects.collect()
        })
    }

    fn for_each(&self, sql: &'static str, objects: Vec<EngineObject>) -> Commit<()> {
        self.write(move |db| {
            for EngineObject { socket, is_volume, name } in objects {
                db.prepare_cached(sql)?.execute(params![
                    socket.as_os_str().as_bytes(),
                    is_volume,
                    name
                ])?;
            }
            Ok(())
        })
    }
}
