//! The pipeline file: text in, and either a checked [`Pipeline`] or every mistake out.

mod artifact;
mod confinement;
mod diagnostic;
mod fields;
mod graph;
mod read;
mod remote;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::Digest;
pub use artifact::{ArtifactRule, Visibility};
pub use confinement::{Bounds, Confinement, Network, Profile, Resources};
pub use diagnostic::{Diagnostics, did_you_mean};
pub use graph::Graph;
pub use remote::Remote;

/// The largest pipeline file, in bytes.
pub const MAX_FILE_SIZE: usize = 4 << 20;

/// The `image` that stands for this machine's own toolchain.
pub const HOST_IMAGE: &str = "host";

/// Where a job finds its copy of the snapshot.
pub const WORKSPACE: &str = "/workspace";

#[derive(Debug)]
pub struct Pipeline {
    /// In the order of the file. The graph knows a job by its index here.
    pub jobs: Vec<Job>,
    pub graph: Graph,
    /// Of the file's text, whatever its line endings.
    pub digest: Digest,
}

/// A job, with `defaults` and the top-level `env` applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: String,
    pub stage: String,
    /// As written, for display. The [`Graph`] has their meaning.
    pub needs: Option<Vec<Arc<str>>>,
    pub image: Arc<str>,
    pub script: Vec<Arc<str>>,
    pub env: BTreeMap<Arc<str>, Arc<str>>,
    pub secrets: Vec<Arc<str>>,
    pub public: Vec<Arc<str>>,
    pub user: Option<Arc<str>>,
    /// Absolute.
    pub working_dir: String,
    pub timeout: Duration,
    pub confinement: Confinement,
    /// What it runs on in place of the workspace.
    pub remote: Option<Remote>,
    /// Whether its workspace has a `.git`.
    pub git: bool,
    pub artifacts: Vec<ArtifactRule>,
}

/// Whether `user`, as a job or an image names one, is root whatever `/etc/passwd` says.
pub fn is_root(user: &str) -> bool {
    matches!(user.split(':').next(), Some("" | "root" | "0"))
}

#[derive(Debug, thiserror::Error)]
#[error("there is no job or stage `{name}`; {hint}")]
pub struct UnknownName {
    name: String,
    hint: String,
}

impl Pipeline {
    pub fn parse(text: &str) -> Result<Self, Diagnostics> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut diagnostics = Diagnostics::default();
        let pipeline = yaml::parse(&text, &mut diagnostics)
            .and_then(|root| read::jobs(&root, &mut diagnostics));
        match pipeline {
            Some((jobs, graph)) if diagnostics.is_empty() => {
                Ok(Self { jobs, graph, digest: Digest::of(text) })
            }
            _ => Err(diagnostics.about(text)),
        }
    }

    /// Keeps the named jobs and stages with their dependencies; everything if none is named.
    pub fn select(self, names: &[String]) -> Result<Self, UnknownName> {
        if names.is_empty() {
            return Ok(self);
        }
        let mut wanted = Vec::new();
        for name in names {
            let before = wanted.len();
            wanted.extend(self.jobs.iter().position(|job| job.name == *name));
            if wanted.len() == before {
                wanted.extend((0..self.jobs.len()).filter(|&job| self.jobs[job].stage == *name));
            }
            if wanted.len() == before {
                let known = self.jobs.iter().flat_map(|job| [job.name.as_str(), &job.stage]);
                let hint = did_you_mean(name, known)
                    .unwrap_or_else(|| "`contd validate` lists them".to_owned());
                return Err(UnknownName { name: name.clone(), hint });
            }
        }
        let (graph, kept) = self.graph.restricted_to(&wanted);
        let jobs = self.jobs.into_iter().zip(kept).filter_map(|(job, kept)| kept.then_some(job));
        Ok(Self { jobs: jobs.collect(), graph, digest: self.digest })
    }
}
