//! The keys of AI providers that an account holds. Each is for one destination.

use std::collections::BTreeMap;

use contd_core::config::Config;
use rusqlite::params;

use crate::{Commit, Result, Store};

impl Store {
    /// The store must be sealed.
    pub fn set_provider_key(
        &self,
        provider: String,
        destination: String,
        key: String,
    ) -> Commit<()> {
        self.write(move |db| {
            Ok(db
                .execute(
                    "INSERT OR REPLACE INTO provider_keys VALUES (?, ?, ?)",
                    params![provider, destination, key],
                )
                .map(drop)?)
        })
    }

    pub fn remove_provider_key(&self, provider: String) -> Commit<()> {
        self.write(move |db| {
            Ok(db.execute("DELETE FROM provider_keys WHERE provider = ?", [provider]).map(drop)?)
        })
    }

    /// By provider. First drops each whose provider now has another destination. It blocks.
    pub fn provider_keys(&self, config: &Config) -> Result<BTreeMap<String, String>> {
        let stored: Vec<(String, String, String)> = self.read(|db| {
            let mut query =
                db.prepare_cached("SELECT provider, destination, key FROM provider_keys")?;
            Ok(query.query_map([], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?)
        })?;
        let mut keys = BTreeMap::new();
        for (provider, destination, key) in stored {
            match config.provider(&provider) {
                Some(now) if now.key_destination() == destination => _ = keys.insert(provider, key),
                Some(_) => self.remove_provider_key(provider).wait()?,
                None => {}
            }
        }
        Ok(keys)
    }
}
