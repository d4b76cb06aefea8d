//! The runtime that needs nothing but the Linux kernel.
//!
//! ```text
//! daemon ── spawner ── shim ── init ── the job's shell
//! ```
//!
//! The daemon is threaded, so one single-threaded *spawner* does all forking. For each sandbox
//! it forks a short-lived *shim*, which has libcontainer build the container. The container's
//! *init* then serves the daemon over a socket, and takes everything with it when that closes.

mod collect;
mod container;
mod helper;
mod host;
mod job_dir;
mod mirror;
mod namespace;
mod net;
mod pool;
mod protocol;
mod rootfs;
mod sandbox;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use contd_core::pipeline::{HOST_IMAGE, Network};
use contd_core::record::RuntimeKind;
use contd_fs::{Home, Stamp};

use crate::images::{Image, Images};
use crate::{Facts, Runtime, Sandbox, Spec};
use container::Blueprint;
pub use helper::{HELPER_COMMAND, run_helper};
pub(crate) use job_dir::Scratch;
pub use namespace::Namespace;
use pool::Pool;
use protocol::Launch;
use rootfs::Skeleton;
use sandbox::EmbeddedSandbox;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Embedded {
    namespace: Result<Arc<Namespace>>,
    images: Arc<Images>,
    pool: Arc<Pool>,
    scratch: Arc<Scratch>,
    /// contd's own files, which `image: host` must not show.
    private: Vec<PathBuf>,
}

impl Embedded {
    /// Starts to remove what an earlier daemon left. `namespace` is from [`Namespace::enter`].
    pub fn new(namespace: Result<Namespace>, home: &Home) -> Result<Self> {
        let scratch = Arc::new(Scratch::new(home.cache.join("jobs"))?);
        let has_many_ids = namespace.as_ref().is_ok_and(|namespace| namespace.has_many_ids);
        Ok(Self {
            namespace: namespace.map(Arc::new),
            images: Arc::new(Images::new(&home.cache, has_many_ids, scratch.clone())),
            pool: Arc::new(Pool::new(scratch.clone())),
            scratch,
            private: vec![home.cache.clone(), home.state.clone(), home.config_file.clone()],
        })
    }

    /// Fails without a user namespace, inside which layers must be unpacked.
    pub fn images(&self) -> Result<&Arc<Images>> {
        self.namespace().map(|_| &self.images)
    }

    /// Ends the sandboxes that were prepared ahead, and lets go of their images.
    pub fn drop_spares(&self) {
        self.pool.drop_spares();
    }

    /// Waits for the removals under way.
    pub async fn finish_cleaning(&self) {
        self.scratch.settle().await;
    }

    /// Removes every job directory and unused layer, and returns when they are gone.
    pub async fn shut_down(&self) {
        self.pool.close();
        self.finish_cleaning().await;
        if let Err(error) = self.images.sweep().await {
            tracing::warn!("cannot remove unused layers: {error}");
        }
        self.scratch.clear().await;
    }

    fn namespace(&self) -> Result<&Arc<Namespace>> {
        self.namespace
            .as_ref()
            .map_err(|error| anyhow!("the embedded runtime cannot run here: {error:#}"))
    }
}

#[async_trait]
impl Runtime for Embedded {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Embedded
    }

    fn check(&self, network: Network) -> Result<()> {
        self.namespace()?;
        if network == Network::Outbound {
            rustix::fs::access(
                net::TUN_DEVICE,
                rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK,
            )
            .context(
                "jobs cannot have a network here; give them `network: none`, or run \
                 `sudo modprobe tun; sudo chmod 666 /dev/net/tun`: cannot open /dev/net/tun",
            )?;
        }
        Ok(())
    }

    async fn create(&self, spec: Spec<'_>) -> Result<Box<dyn Sandbox>> {
        let namespace = self.namespace()?.clone();
        let resolver = net::Resolver::of_host();
        let mut skeleton = Skeleton::new(spec.network, &resolver);
        let (mut layers, mut view, mut image) = (Vec::new(), host::View::default(), None);
        if spec.image == HOST_IMAGE {
            let hidden = [&self.private[..], &[spec.workspace.to_owned()]].concat();
            view = host::View::new(spec.caller, &hidden, &mut skeleton)?;
        } else {
            // An image that was loaded from a file is not the registry's to replace.
            let is_fresh = |image: &Image| {
                !image.is_pulled
                    || spec.pull_unless_since.is_none_or(|since| image.info.stored_at.0 >= since)
            };
            let found =
                self.images.resolve(spec.image, is_fresh, spec.caller, spec.progress).await?;
            layers = self.images.layer_dirs(&found);
            image = Some(found);
        }
        layers.insert(0, self.scratch.skeleton(&skeleton)?);
        let user = spec.user.or(image.as_ref().map(|image| &*image.user)).unwrap_or_default();
        let mut env: BTreeMap<_, _> = image.as_ref().map_or(view.env, |image| image.env.clone());
        env.entry("PATH".to_owned()).or_insert_with(|| DEFAULT_PATH.to_owned());

        let launch = Launch {
            layers,
            binds: view.binds,
            masked: view.masked,
            network: spec.network,
            user: user.to_owned(),
            home: env.get("HOME").cloned(),
        };
        let stamp = |path| rustix::fs::stat(path).ok().as_ref().map(Stamp::of);
        let mounted = launch.binds.iter().chain(&launch.masked).map(stamp).collect();
        let blueprint = Arc::new(Blueprint {
            launch,
            mounted,
            nameservers: resolver.nameservers,
            image,
            namespace,
        });
        let lease = self.pool.lease(spec.workspace, spec.snapshot, &blueprint).await?;
        let identity = lease.identity();
        env.insert("HOME".to_owned(), identity.home.clone());
        let image = blueprint.image.as_ref();
        let facts = Facts {
            image_digest: image.map(|image| image.info.digest),
            notice: image.and_then(|image| image.staleness()),
            env,
            uid: identity.uid,
            gid: identity.gid,
        };
        Ok(Box::new(EmbeddedSandbox { lease, facts }))
    }
}
