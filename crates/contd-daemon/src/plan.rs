//! A request, checked and with its snapshot taken: all that is known of a run before it is stored.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use contd_core::api::{Caller, RunRequest};
use contd_core::pipeline::{HOST_IMAGE, Job, Network, Pipeline, Profile, Remote};
use contd_core::record::{JobRecord, RuntimeKind};
use contd_runtime::{Fetch, Runtime, Spec};
use contd_source::Snapshot;
use tokio::sync::OnceCell;

use crate::api::Failure;
use crate::environment::Environment;
use crate::{Daemon, blocking, export, slots};

pub(crate) struct Plan {
    pub daemon: Arc<Daemon>,
    pub submitted: SystemTime,
    pub workspace: PathBuf,
    pub caller: Caller,
    pub parallelism: usize,
    pub fetch: Fetch,
    pub pipeline: Pipeline,
    pub environment: Environment,
    /// For each job.
    runtimes: Vec<RuntimeKind>,
    pub workspace_source: Source,
    /// Each is fetched once, so that all jobs of a run see the same commit.
    remotes: HashMap<Remote, OnceCell<Source>>,
}

pub(crate) struct Source {
    pub snapshot: Arc<Snapshot>,
    /// If a job asks for it.
    with_history: Option<Arc<Snapshot>>,
}

/// What a plan is for. An inspection runs nothing, so it needs no secret and no permission.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Run,
    Inspect,
}

/// The one name of a workspace, however the client spelt it.
pub(crate) fn workspace(path: &Path) -> Result<PathBuf, Failure> {
    if !path.is_absolute() {
        return Err(Failure::invalid("`workspace` must be an absolute path"));
    }
    path.canonicalize().map_err(|error| Failure::invalid(contd_fs::at(path)(error)))
}

impl Plan {
    /// Whatever can be refused is refused here.
    pub(crate) async fn new(
        daemon: Arc<Daemon>,
        request: RunRequest,
        purpose: Purpose,
    ) -> Result<Self, Failure> {
        let threads = tokio::runtime::Handle::current();
        blocking(move || Self::prepare(daemon, request, purpose, &threads)).await
    }

    fn prepare(
        daemon: Arc<Daemon>,
        mut request: RunRequest,
        purpose: Purpose,
        threads: &tokio::runtime::Handle,
    ) -> Result<Self, Failure> {
        let (submitted, workspace) = (SystemTime::now(), workspace(&request.workspace)?);
        let pipeline = Pipeline::parse(&request.pipeline).map_err(Failure::invalid)?;
        let pipeline = pipeline.select(&request.select).map_err(Failure::invalid)?;
        let jobs = &pipeline.jobs;
        let environment =
            Environment::new(jobs, &mut request, purpose).map_err(Failure::invalid)?;
        if purpose == Purpose::Run && !request.allow_privileged {
            jobs.iter()
                .find_map(needs_permission)
                .map_or(Ok(()), |message| Err(Failure::invalid(message)))?;
        }
        if jobs.iter().any(export::is_wanted_by) {
            export::check(&workspace).map_err(Failure::invalid)?;
        }
        let images: BTreeSet<_> =
            jobs.iter().map(|job| &*job.image).filter(|&image| image != HOST_IMAGE).collect();
        images
            .into_iter()
            .try_for_each(|image| contd_runtime::images::registry_of(image).map(drop))?;
        let runtimes =
            threads.block_on(daemon.runtimes.choose(jobs, request.runtime, &request.caller))?;

        let own = [&daemon.home.state, &daemon.home.cache, &daemon.home.config_file];
        let excluded: Vec<_> = own
            .into_iter()
            .chain(&request.secret_file)
            .filter_map(|path| path.canonicalize().ok())
            .collect();
        let source = contd_source::Request {
            workspace: &workspace,
            excluded: &excluded,
            size_limit: request.caller.config.limits.snapshot,
            env: &request.caller.env,
            progress: &*daemon.progress_of(Some(&workspace), None),
        };
        let workspace_source = Source::take(&daemon, &source, None, wants_history(jobs, None))
            .map_err(|error| {
                let message = environment.redactor.text(&error.to_string());
                if let contd_source::Error::Cache(_) = error {
                    Failure::unavailable(message)
                } else {
                    Failure::invalid(message)
                }
            })?;
        Ok(Self {
            remotes: jobs
                .iter()
                .filter_map(|job| Some((job.remote.clone()?, OnceCell::new())))
                .collect(),
            parallelism: request.parallelism.map_or_else(slots::default_parallelism, Into::into),
            fetch: if request.pull { Fetch::UnlessSince(submitted) } else { Fetch::IfMissing },
            caller: request.caller,
            daemon,
            submitted,
            workspace,
            pipeline,
            environment,
            runtimes,
            workspace_source,
        })
    }

    pub(crate) fn runtime(&self, job: usize) -> &dyn Runtime {
        self.daemon.runtimes.get(self.runtimes[job])
    }

    pub(crate) fn queued_record(&self, job: usize) -> JobRecord {
        JobRecord::queued(&self.pipeline.jobs[job], &self.environment.redactor)
    }

    /// The files that the job runs on. Dropping the future stops a fetch.
    pub(crate) async fn snapshot(&self, job: &Job) -> Result<&Arc<Snapshot>> {
        let source = match &job.remote {
            Some(remote) => self.remote(remote).await?,
            None => &self.workspace_source,
        };
        Ok(source.with_history.as_ref().filter(|_| job.git).unwrap_or(&source.snapshot))
    }

    async fn remote(&self, remote: &Remote) -> Result<&Source> {
        let fetch = async {
            let (daemon, env) = (self.daemon.clone(), self.caller.env.clone());
            let fetched = daemon.remotes.fetch(remote, &self.workspace, &env).await?;
            let (size_limit, with_history) = (
                self.caller.config.limits.snapshot,
                wants_history(&self.pipeline.jobs, Some(remote)),
            );
            let taken = blocking(move || {
                let request = contd_source::Request {
                    workspace: &fetched.dir,
                    excluded: &[],
                    size_limit,
                    env: &env,
                    progress: &|_, _| {},
                };
                Source::take(&daemon, &request, Some(&fetched), with_history)
            });
            taken.await
        };
        Ok(self.remotes[remote].get_or_try_init(|| fetch).await?)
    }

    pub(crate) fn spec<'a>(
        &'a self,
        index: usize,
        snapshot: &'a Snapshot,
        fetch: Fetch,
    ) -> Spec<'a> {
        let job = &self.pipeline.jobs[index];
        let makes_artifacts = |job: &Job| !job.artifacts.is_empty();
        Spec {
            workspace: &self.workspace,
            source: job
                .remote
                .as_ref()
                .map_or(if job.git { ".git" } else { "" }, |remote| &remote.repo),
            snapshot: &snapshot.tree,
            gets_artifacts: self.pipeline.jobs.iter().any(makes_artifacts)
                && self
                    .pipeline
                    .graph
                    .dependencies(index)
                    .into_iter()
                    .any(|maker| makes_artifacts(&self.pipeline.jobs[maker])),
            image: &job.image,
            fetch,
            user: job.user.as_deref(),
            confinement: job.confinement,
            caller: &self.caller,
            progress: self.daemon.progress_of(Some(&self.workspace), Some(&job.name)),
        }
    }
}

impl Source {
    fn take(
        daemon: &Daemon,
        request: &contd_source::Request<'_>,
        fetched: Option<&contd_source::Fetched>,
        with_history: bool,
    ) -> Result<Self, contd_source::Error> {
        let mut snapshot = daemon.sources.snapshot(request)?;
        if let Some(fetched) = fetched {
            snapshot = snapshot.on_branch(fetched.branch.clone());
        }
        let with_history =
            with_history.then(|| daemon.sources.add_history(request, &snapshot)).transpose()?;
        Ok(Self { snapshot, with_history })
    }
}

fn wants_history(jobs: &[Job], remote: Option<&Remote>) -> bool {
    jobs.iter().any(|job| job.git && job.remote.as_ref() == remote)
}

/// Why the job may run only with `--allow-privileged`.
pub(crate) fn needs_permission(job: &Job) -> Option<String> {
    let asked = match job.confinement {
        confinement if confinement.profile == Profile::Privileged => {
            "`sandbox: privileged`, which lets it break out of its sandbox"
        }
        confinement if confinement.network == Network::Host => {
            "`network: host`, which opens this machine's own ports to it"
        }
        _ => return None,
    };
    Some(format!("job `{}` has {asked}; allow that with `--allow-privileged`", job.name))
}
