//! From a request to a stored run. Whatever can be refused is refused before anything is stored.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use contd_core::api::RunRequest;
use contd_core::pipeline::{HOST_IMAGE, Network, Pipeline};
use contd_core::record::{JobRecord, RECORD_VERSION, Run, RunState, RunSummary, Source, Timestamp};
use contd_runtime::Runtime;
use contd_source::Snapshot;
use tokio::sync::mpsc;

use crate::api::Failure;
use crate::dispatcher::{self, RunContext};
use crate::environment::Environment;
use crate::{Daemon, blocking, export, slots};

/// A run that is ready to be stored.
struct Prepared {
    request: RunRequest,
    pipeline: Pipeline,
    environment: Environment,
    snapshot: Arc<Snapshot>,
    submitted: SystemTime,
}

pub(crate) async fn submit(daemon: Arc<Daemon>, request: RunRequest) -> Result<Run, Failure> {
    let preparing = daemon.clone();
    let prepared = blocking(move || prepare(&preparing, request)).await?;
    // A client that leaves before this point has started nothing. After it, the run goes on.
    tokio::spawn(start(daemon, prepared)).await.map_err(Failure::unavailable)?
}

/// The one name of a workspace, however the client spelt it.
pub(crate) fn workspace(path: &Path) -> Result<PathBuf, Failure> {
    if !path.is_absolute() {
        return Err(Failure::invalid("`workspace` must be an absolute path"));
    }
    path.canonicalize().map_err(|error| Failure::invalid(contd_fs::at(path)(error)))
}

fn prepare(daemon: &Daemon, mut request: RunRequest) -> Result<Prepared, Failure> {
    let submitted = SystemTime::now();
    request.workspace = workspace(&request.workspace)?;
    let pipeline = Pipeline::parse(&request.pipeline).map_err(Failure::invalid)?;
    let pipeline = pipeline.select(&request.select).map_err(Failure::invalid)?;
    let environment = Environment::new(&pipeline.jobs, &mut request).map_err(Failure::invalid)?;
    check(daemon, &pipeline, &request)?;

    let own = [&daemon.home.state, &daemon.home.cache, &daemon.home.config_file];
    let excluded: Vec<_> = own
        .into_iter()
        .chain(&request.secret_file)
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    let snapshot = daemon.sources.snapshot(&contd_source::Request {
        workspace: &request.workspace,
        excluded: &excluded,
        size_limit: request.caller.config.limits.snapshot,
        env: &request.caller.env,
        progress: &*daemon.progress_of(Some(&request.workspace), None),
    });
    let snapshot = snapshot.map_err(|error| {
        let message = environment.redactor.text(&error.to_string());
        if let contd_source::Error::Cache(_) = error {
            Failure::unavailable(message)
        } else {
            Failure::invalid(message)
        }
    })?;
    Ok(Prepared { request, pipeline, environment, snapshot, submitted })
}

fn check(daemon: &Daemon, pipeline: &Pipeline, request: &RunRequest) -> Result<(), Failure> {
    let jobs = &pipeline.jobs;
    if let Some(job) =
        jobs.iter().find(|job| job.network == Network::Host && !request.allow_privileged)
    {
        return Err(Failure::invalid(format!(
            "job `{}` has `network: host`, which opens this machine's own ports to it; allow that with `--allow-privileged`",
            job.name
        )));
    }
    if jobs.iter().any(export::is_wanted_by) {
        export::check(&request.workspace).map_err(Failure::invalid)?;
    }
    for network in [Network::None, Network::Host, Network::Outbound] {
        if jobs.iter().any(|job| job.network == network) {
            daemon.runtime.check(network)?;
        }
    }
    let images: BTreeSet<_> =
        jobs.iter().map(|job| &*job.image).filter(|&image| image != HOST_IMAGE).collect();
    Ok(images.into_iter().try_for_each(contd_runtime::images::check_reference)?)
}

async fn start(daemon: Arc<Daemon>, prepared: Prepared) -> Result<Run, Failure> {
    let run = prepared.record();
    let mut active = daemon.active.lock().await;
    if daemon.leaving.is_cancelled() {
        return Err(Failure::leaving());
    }
    let (key, run) = daemon.store.create_run(&prepared.request.workspace, run).await?;
    let (stop, stops) = mpsc::unbounded_channel();
    active.insert(key, stop);

    let Prepared { request, pipeline, environment, snapshot, submitted } = prepared;
    daemon.slots.resize(request.caller.config.slots);
    let context = RunContext {
        _busy: daemon.activity.begin(),
        daemon: daemon.clone(),
        key,
        workspace: request.workspace,
        caller: request.caller,
        parallelism: request.parallelism.map_or_else(slots::default_parallelism, Into::into),
        pull_unless_since: request.pull.then_some(submitted),
        kept: pipeline.jobs.iter().map(|_| OnceLock::new()).collect(),
        pipeline,
        environment,
        snapshot,
    };
    daemon.dispatchers.spawn(dispatcher::dispatch(Arc::new(context), stops));
    Ok(run)
}

impl Prepared {
    fn record(&self) -> Run {
        let (redactor, Snapshot { tree, digest, checkout, .. }) =
            (&self.environment.redactor, &*self.snapshot);
        let redact = |text: Option<&String>| text.map(|text| redactor.text(text));
        let checkout = checkout.as_ref();
        let summary = RunSummary {
            version: RECORD_VERSION,
            run: 0,
            state: RunState::Running,
            cancel_requested: false,
            started_at: Timestamp(self.submitted),
            duration_ms: None,
            contd_version: contd_core::VERSION.to_owned(),
            config_digest: self.pipeline.digest,
            source: Source {
                digest: *digest,
                revision: redact(checkout.and_then(|checkout| checkout.revision.as_ref())),
                branch: redact(checkout.and_then(|checkout| checkout.branch.as_ref())),
                dirty: checkout.map(|checkout| checkout.dirty),
                files: tree.entries().iter().filter(|(_, node)| !node.is_dir()).count(),
                bytes: tree.size(),
            },
            warnings: Vec::new(),
        };
        Run {
            summary,
            jobs: self.pipeline.jobs.iter().map(|job| JobRecord::queued(job, redactor)).collect(),
        }
    }
}
