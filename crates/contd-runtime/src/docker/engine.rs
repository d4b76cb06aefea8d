//! One Docker or Podman engine, reached through one socket and no other.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bollard::errors::Error;
use bollard::models::{ImageInspect, SystemInfo};
use bollard::query_parameters::{ExportImageOptions, InspectImageOptions};
use bollard::{API_DEFAULT_VERSION, Docker};
use contd_core::api;
use contd_fs::Stamp;
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;

use crate::lock;

/// For any answer to begin. Saving a large image is the slowest.
const PATIENCE_SECONDS: u64 = 1800;
/// For what a sound engine answers at once.
const SHORT_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Engines(Mutex<HashMap<PathBuf, Arc<Engine>>>);

pub(crate) struct Engine {
    pub socket: PathBuf,
    pub client: Docker,
    /// Of the socket. An engine that was restarted may be of another version.
    stamp: Stamp,
    info: OnceCell<SystemInfo>,
    is_podman: OnceCell<bool>,
}

impl Engines {
    pub(crate) async fn of(&self, caller: &api::Engine) -> Result<Arc<Engine>> {
        match caller {
            api::Engine::Socket(socket) => self.at(socket).await,
            api::Engine::Unavailable(reason) => bail!("{reason}"),
        }
    }

    pub(super) async fn at(&self, socket: &Path) -> Result<Arc<Engine>> {
        let stamp = rustix::fs::stat(socket).map_err(|error| unreachable(socket, &error))?;
        let stamp = Stamp::of(&stamp);
        if let Some(engine) = lock(&self.0).get(socket).filter(|engine| engine.stamp == stamp) {
            return Ok(engine.clone());
        }
        let path = socket
            .to_str()
            .filter(|_| socket.is_absolute())
            .context("the engine's socket must be an absolute path")?;
        let client = Docker::connect_with_unix(path, PATIENCE_SECONDS, API_DEFAULT_VERSION)?;
        let client = promptly(socket, client.negotiate_version()).await?;
        let engine = Arc::new(Engine {
            socket: socket.to_owned(),
            client,
            stamp,
            info: OnceCell::new(),
            is_podman: OnceCell::new(),
        });
        lock(&self.0).insert(socket.to_owned(), engine.clone());
        Ok(engine)
    }

    /// The image as the caller's engine has it. An engine that is not there has none.
    pub(crate) async fn image(
        &self,
        caller: &api::Engine,
        reference: &str,
    ) -> Option<(Arc<Engine>, ImageInspect)> {
        let engine = self.of(caller).await.ok()?;
        let image = engine.image(reference).await.ok()??;
        Some((engine, image))
    }

    pub(super) fn forget(&self) {
        lock(&self.0).clear();
    }
}

impl Engine {
    pub(super) async fn ping(&self) -> Result<()> {
        promptly(&self.socket, self.client.ping()).await.map(drop)
    }

    pub(super) async fn is_podman(&self) -> Result<bool> {
        let ask = async {
            let parts = promptly(&self.socket, self.client.version()).await?.components;
            anyhow::Ok(parts.iter().flatten().any(|part| part.name.contains("Podman")))
        };
        self.is_podman.get_or_try_init(|| ask).await.copied()
    }

    pub(super) async fn info(&self) -> Result<&SystemInfo> {
        self.info.get_or_try_init(|| promptly(&self.socket, self.client.info())).await
    }

    pub(super) async fn image(&self, reference: &str) -> Result<Option<ImageInspect>> {
        let inspect = async {
            match self.client.inspect_image(reference, None::<InspectImageOptions>).await {
                Err(error) if status(&error) == Some(404) => Ok(None),
                found => found.map(Some),
            }
        };
        promptly(&self.socket, inspect).await
    }

    /// Writes what `docker save` would.
    pub(crate) async fn save_image(
        &self,
        id: &str,
        target: std::fs::File,
    ) -> Result<std::fs::File> {
        let mut chunks = std::pin::pin!(self.client.export_image(id, None::<ExportImageOptions>));
        let mut target = tokio::fs::File::from_std(target);
        while let Some(chunk) = chunks.try_next().await.map_err(said)? {
            target.write_all(&chunk).await?;
        }
        target.flush().await?;
        Ok(target.into_std().await)
    }
}

async fn promptly<T>(socket: &Path, request: impl Future<Output = Result<T, Error>>) -> Result<T> {
    match tokio::time::timeout(SHORT_PATIENCE, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) if status(&error).is_some() => Err(said(error)),
        Ok(Err(error)) => Err(unreachable(socket, &anyhow::Error::new(error).root_cause())),
        Err(_) => Err(unreachable(socket, &"it does not answer")),
    }
}

fn unreachable(socket: &Path, cause: &dyn std::fmt::Display) -> anyhow::Error {
    let cause = cause.to_string();
    let remedy = if cause.contains("ermission denied") {
        "join the group that owns it, log in again, and run `contd daemon stop`"
    } else {
        "start it, or point DOCKER_HOST at one that runs"
    };
    anyhow!("cannot reach the container engine at {}: {cause}; {remedy}", socket.display())
}

pub(super) fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// The engine's own words, without the client library's around them.
pub(super) fn said(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => {
            anyhow!("the engine says: {}", message.trim())
        }
        error => error.into(),
    }
}
