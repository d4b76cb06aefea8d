//! Containers and volumes. Each name is on disk before the engine hears of it, and only a name
//! that is on disk is ever removed: never by label, prefix or prune.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use bollard::query_parameters::{RemoveContainerOptions, RemoveVolumeOptions};
use contd_core::record::EngineObject;
use tokio_util::task::TaskTracker;

use super::engine::{Engine, Engines, said, status};

/// What is not gone by then stays on record, for the next daemon.
const PATIENCE: Duration = Duration::from_secs(30);

/// Keeps names across a crash.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Returns once they are on disk.
    async fn add(&self, objects: Vec<EngineObject>) -> Result<()>;
    fn forget(&self, objects: Vec<EngineObject>);
}

#[derive(Clone)]
pub(super) struct Keeper {
    /// The id of contd's home.
    pub home: String,
    pub ledger: Arc<dyn Ledger>,
    /// Work that a shutdown waits for.
    pub chores: TaskTracker,
}

/// Removed in the background when dropped.
pub(super) struct Owned {
    keeper: Keeper,
    engine: Arc<Engine>,
    objects: Vec<EngineObject>,
    /// What they mount, which can only go after them.
    pub holding: Option<Arc<Owned>>,
}

impl Keeper {
    pub(super) async fn own(
        &self,
        engine: &Arc<Engine>,
        container: Option<&str>,
        volumes: &[String],
    ) -> Result<Owned> {
        let object = |is_volume, name: &str| EngineObject {
            socket: engine.socket.clone(),
            is_volume,
            name: name.to_owned(),
        };
        let volumes = volumes.iter().map(|name| object(true, name));
        let objects: Vec<_> =
            container.map(|name| object(false, name)).into_iter().chain(volumes).collect();
        self.ledger.add(objects.clone()).await?;
        Ok(Owned { keeper: self.clone(), engine: engine.clone(), objects, holding: None })
    }

    /// Removes, in the background, what an earlier daemon left.
    pub(super) fn recover(&self, engines: Arc<Engines>, objects: Vec<EngineObject>) {
        let keeper = self.clone();
        self.chores.spawn(async move {
            let mut silent = Vec::new();
            for object in objects {
                if silent.contains(&object.socket) {
                    continue;
                }
                match engines.at(&object.socket).await {
                    Ok(engine) => keeper.remove(&engine, object).await,
                    Err(_) => silent.push(object.socket),
                }
            }
        });
    }

    async fn remove(&self, engine: &Engine, object: EngineObject) {
        match tokio::time::timeout(PATIENCE, remove(engine, &object))
            .await
            .map_err(Into::into)
            .flatten()
        {
            Ok(()) => self.ledger.forget(vec![object]),
            Err(error) => tracing::warn!("cannot remove {}: {error:#}", object.name),
        }
    }
}

async fn remove(
    engine: &Engine,
    EngineObject { is_volume, name, .. }: &EngineObject,
) -> Result<()> {
    for pause in (4..14).map(|power| Duration::from_millis(1 << power)) {
        let removed = if *is_volume {
            engine.client.remove_volume(name, None::<RemoveVolumeOptions>).await
        } else {
            // `v` takes only the anonymous volumes that its image declares.
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            engine.client.remove_container(name, Some(options)).await
        };
        match removed {
            Err(error) if status(&error) == Some(404) => return Ok(()),
            // The engine is removing the container by itself.
            Err(error) if matches!(status(&error), Some(409 | 500)) => {
                tokio::time::sleep(pause).await
            }
            removed => return removed.map_err(said),
        }
    }
    bail!("it is still in use")
}

impl Drop for Owned {
    fn drop(&mut self) {
        let (keeper, engine) = (self.keeper.clone(), self.engine.clone());
        let (objects, holding) = (std::mem::take(&mut self.objects), self.holding.take());
        self.keeper.chores.spawn(async move {
            for object in objects {
                keeper.remove(&engine, object).await;
            }
            drop(holding);
        });
    }
}
