//! The runtime for a Kubernetes cluster. The daemon stays here, and the cluster schedules.
//!
//! Each job is a `batch/v1` Job whose Pod has the job's container and a *helper*, which is stock
//! BusyBox. The helper moves files and watches for the daemon's end; the job's image needs only
//! `sh`. All that is the job's own crosses exec streams, so none of it is in an object or a log.

mod cluster;
mod exec;
mod files;
mod helper;
mod manifest;
mod pod;
mod sandbox;
mod service;
mod status;
mod watch;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use contd_core::Digest;
use contd_core::api::Caller;
use contd_core::inspect::Finding;
use contd_core::pipeline::HOST_IMAGE;
use contd_core::record::RuntimeKind;
use tokio_util::task::TaskTracker;

use crate::images::BadInput;
use crate::{Needs, Runtime, Sandbox, SharedNetwork, Spec};
use cluster::Clusters;
pub use pod::Pod;

pub struct Kubernetes {
    /// The id of contd's home.
    home: String,
    clusters: Clusters,
    /// Creations and deletions, which a shutdown waits for.
    chores: TaskTracker,
}

impl Kubernetes {
    pub fn new(home: &contd_fs::Home) -> Self {
        Self { home: home.id(), clusters: Clusters::default(), chores: TaskTracker::new() }
    }

    /// Returns once the Jobs that have ended are deleted, and drops the connections.
    pub async fn let_go(&self) {
        self.chores.close();
        self.chores.wait().await;
        self.clusters.forget();
    }
}

/// What a cluster cannot give.
fn refusal(needs: &Needs<'_>) -> Option<&'static str> {
    Some(match needs.confinement {
        _ if needs.image == HOST_IMAGE => {
            "`image: host` runs only on the embedded runtime; name an image such as `debian:12`"
        }
        _ if needs.docker => {
            "a cluster has no engine to give it; remove `docker: true`, or run it locally"
        }
        confinement if confinement.is_restricted() => {
            "a cluster cannot bound one Pod's processes, as `sandbox: restricted` does; run it locally"
        }
        confinement if confinement.resources.pids.is_some() => {
            "a cluster cannot bound one Pod's processes; remove `resources.pids`, or run it locally"
        }
        _ if needs.user.is_some_and(|user| manifest::ids(user).is_none()) => manifest::NEEDS_IDS,
        _ => return None,
    })
}

#[async_trait]
impl Runtime for Kubernetes {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Kubernetes
    }

    /// A Pod that waits would hold room which a job that is due may need.
    fn lead(&self) -> usize {
        0
    }

    async fn check(&self, needs: &Needs<'_>, caller: &Caller) -> Result<()> {
        refusal(needs).map_or(Ok(()), |reason| Err(BadInput(reason.to_owned())))?;
        self.clusters.of(caller).await?.check_permissions().await
    }

    async fn examine(&self, caller: &Caller) -> Vec<Finding> {
        self.clusters.forget();
        let cluster = match self.clusters.of(caller).await {
            Ok(cluster) => cluster,
            Err(error) => return vec![Finding::new("kubernetes", Err::<&str, _>(error))],
        };
        let described = cluster.describe().await;
        if described.is_err() {
            return vec![Finding::new("kubernetes", described)];
        }
        let permitted = cluster.check_permissions().await.and(described);
        vec![Finding::new("kubernetes", permitted)]
    }

    /// Only the nodes know what a tag stands for.
    async fn identify(&self, image: &str, _: &Caller) -> Option<Digest> {
        image.split_once('@')?.1.parse().ok()
    }

    async fn create(&self, spec: Spec<'_>) -> Result<Box<dyn Sandbox>> {
        if let Some((SharedNetwork::Pod(pod), name)) = spec.joins.zip(spec.service) {
            return Ok(Box::new(service::Sidecar::new(pod.clone(), &spec, name)?));
        }
        let pod = Pod::start(self.clusters.of(spec.caller).await?, &self.home, &self.chores, &spec)
            .await?;
        Ok(Box::new(sandbox::PodSandbox::new(Arc::new(pod), &spec).await?))
    }
}
