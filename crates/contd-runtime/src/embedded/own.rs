//! A sandbox that no pool can hold ready: one with a cache or the engine's socket, or a service.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use contd_core::pipeline::WORKSPACE;
use contd_fs::Dir;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::container::{Blueprint, Container};
use super::job_dir::{JobDir, Scratch};
use crate::cache::{Cache, CacheLease, ELSEWHERE};
use crate::{ENGINE_SOCKET, Files, blocking};

pub(super) struct Own {
    pub container: Container,
    pub dir: Arc<JobDir>,
    scratch: Arc<Scratch>,
    lease: Option<Arc<CacheLease>>,
    cache: Option<Cache>,
    _engine: Option<AbortOnDropHandle<()>>,
}

impl Own {
    pub(super) async fn launch(
        mut blueprint: Blueprint,
        scratch: &Arc<Scratch>,
        lease: Option<CacheLease>,
        engine: Option<&Path>,
    ) -> Result<Self> {
        let (dir, writable) = (JobDir::new(scratch.reserve())?, &mut blueprint.launch.writable);
        if let Some(lease) = &lease {
            let root = Dir::open(&lease.dir)?;
            for (at, name) in [(WORKSPACE, "workspace"), (ELSEWHERE, "elsewhere")] {
                root.ensure_child(name.as_bytes())?;
                writable.push((at.into(), lease.dir.join(name)));
            }
        }
        let engine = engine.map(|engine| forward(&dir.path, engine.to_owned())).transpose()?;
        writable.extend(engine.as_ref().map(|_| (ENGINE_SOCKET.into(), dir.path.join("engine"))));
        let container = Container::launch(Arc::new(blueprint), scratch, &dir.path).await?;
        Ok(Self {
            container,
            dir: Arc::new(dir),
            scratch: scratch.clone(),
            lease: lease.map(Arc::new),
            cache: None,
            _engine: engine,
        })
    }

    /// Takes the workspace out of `files`, if there is a cache to put it in.
    pub(super) async fn fill_cache(&mut self, files: &mut Files) -> io::Result<()> {
        let Some(lease) = self.lease.clone() else { return Ok(()) };
        let (tree, contents, owner) =
            (std::mem::take(&mut files.workspace), files.contents.clone(), self.container.owner);
        let filled = blocking(move || {
            let root = Dir::open(&lease.dir)?;
            let mut cache = Cache::open(
                lease.layout.clone(),
                root.child(b"workspace")?,
                &root.child(b"elsewhere")?,
                root,
            )?;
            cache.fill(&tree, owner, &mut |root, entries, attributes| {
                contd_fs::write_entries(root, entries, &*contents, Some(attributes))
            })?;
            Ok(cache)
        });
        self.cache = Some(filled.await?);
        Ok(())
    }

    pub(super) fn cached_workspace(&self) -> Option<&Dir> {
        self.cache.as_ref().map(Cache::workspace)
    }

    /// In the background, which keeps the lease until it is done.
    pub(super) fn save_cache(&mut self) {
        let Some((cache, lease)) = self.cache.take().zip(self.lease.clone()) else { return };
        self.scratch.in_background(async move {
            if let Err(error) = blocking(|| cache.save()).await {
                tracing::warn!("cannot save a cache: {error}");
            }
            drop(lease);
        });
    }
}

/// Serves `dir/engine`. The job has none of the user's groups, so it could not open the engine's own socket.
fn forward(dir: &Path, engine: PathBuf) -> io::Result<AbortOnDropHandle<()>> {
    let listener =
        contd_fs::with_short_address(&dir.join("engine"), |path| UnixListener::bind(path))?;
    rustix::fs::chmod(dir.join("engine"), 0o666.into())?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut job, _)) = listener.accept().await {
            let engine = engine.clone();
            while connections.try_join_next().is_some() {}
            connections.spawn(async move {
                tokio::io::copy_bidirectional(&mut job, &mut UnixStream::connect(engine).await?)
                    .await
            });
        }
    })))
}
