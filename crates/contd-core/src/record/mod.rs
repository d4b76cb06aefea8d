//! The run record and its events: what is stored, and what `--json` prints.
//!
//! All free text in them is [`Redacted`]. Job and stage names are keys, and stay as written.

mod facts;
mod findings;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::pipeline::{Confinement, Job, Remote, Visibility};
use crate::redact::{Redacted, Redactor};
use crate::tree::{Node, TreePath};
use crate::words::duration;
pub use findings::{AiRecord, AiUsage, Analysis, Confidence, Evidence, Excerpt, FailedTest, Tests};

/// The `version` of the JSON form of [`Run`].
pub const RECORD_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    #[serde(flatten)]
    pub summary: RunSummary,
    pub jobs: Vec<JobRecord>,
}

/// For each node of a run's graph, those it waits for. The first nodes are the run's jobs; the
/// rest each stand for a stage or a matrix.
pub type Waits = Vec<Vec<usize>>;

/// A run without its jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSummary {
    pub version: u32,
    pub run: u64,
    pub state: RunState,
    pub cancel_requested: bool,
    pub started_at: Timestamp,
    pub duration_ms: Option<u64>,
    pub contd_version: String,
    pub config_digest: Digest,
    pub source: Source,
    pub options: RunOptions,
    pub warnings: Vec<Redacted>,
    /// Its logs and artifacts were removed, to keep the records within their bound.
    pub expired: bool,
}

/// How a run was asked for, as far as `contd rerun` and `contd explain` must know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunOptions {
    /// The pipeline file, if `-f` named it.
    pub file: Option<std::path::PathBuf>,
    pub select: Vec<String>,
    pub env: BTreeMap<String, Redacted>,
    pub secret_file: Option<std::path::PathBuf>,
    pub runtime: Option<RuntimeKind>,
    pub parallelism: Option<std::num::NonZeroUsize>,
    /// For an explanation, the run that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explains: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<crate::check::Outline>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub digest: Digest,
    pub revision: Option<Redacted>,
    pub branch: Option<Redacted>,
    /// Whether the tree differs from `revision`; `None` outside Git.
    pub dirty: Option<bool>,
    pub files: usize,
    pub bytes: u64,
}

impl Source {
    pub fn short_revision(&self) -> Option<&str> {
        self.revision.as_deref().map(|revision| revision.get(..7).unwrap_or(revision))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRecord {
    pub name: String,
    pub stage: String,
    #[serde(rename = "type")]
    pub kind: JobKind,
    pub state: JobState,
    pub exit_code: Option<i32>,
    pub failure: Option<Redacted>,
    pub allow_failure: bool,
    pub attempts: u32,
    /// Of the attempts before the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_failures: Vec<Redacted>,
    pub reused: bool,
    /// The run whose result this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused_from: Option<u64>,
    /// Why a job with `inputs` ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub miss: Option<Redacted>,
    pub started_at: Option<Timestamp>,
    pub duration_ms: Option<u64>,
    pub runtime: Option<RuntimeKind>,
    /// `None` for an AI job, as `policy` is.
    pub image: Option<ImageRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceRecord>,
    /// What it ran on, if not the run's own source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<RemoteSource>,
    pub env: BTreeMap<String, Redacted>,
    pub policy: Option<Policy>,
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<Tests>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ai: Option<Box<AiRecord>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<crate::check::Evidence>,
    #[serde(default)]
    pub artifacts: Vec<ArtifactRecord>,
}

impl JobRecord {
    /// The record of a job that has not started.
    pub fn queued(job: &Job, redactor: &Redactor) -> Self {
        let container = job.container();
        let image = |name: &str| ImageRecord { reference: redactor.text(name), digest: None };
        let services = container.iter().flat_map(|container| &container.services);
        Self {
            name: job.name.clone(),
            stage: job.stage.clone(),
            kind: if container.is_some() { JobKind::Container } else { JobKind::Ai },
            allow_failure: job.allow_failure,
            earlier_failures: Vec::new(),
            reused_from: None,
            miss: None,
            state: JobState::Queued,
            exit_code: None,
            failure: None,
            attempts: 0,
            reused: false,
            started_at: None,
            duration_ms: None,
            runtime: None,
            image: container.map(|container| image(&container.image)),
            services: services
                .map(|service| ServiceRecord {
                    name: service.name.to_string(),
                    image: image(&service.image),
                })
                .collect(),
            source: container
                .and_then(|container| container.remote.as_ref())
                .map(|remote| RemoteSource::new(remote, redactor)),
            env: BTreeMap::new(),
            policy: container.map(|container| Policy {
                confinement: container.confinement,
                docker: container.docker,
                inputs: container.inputs.iter().map(|glob| redactor.text(&glob.written)).collect(),
                cache: container.cache.iter().map(|dir| redactor.text(dir)).collect(),
                user: None,
                working_dir: redactor.text(&container.working_dir),
                timeout_ms: millis(job.timeout),
            }),
            usage: Usage::default(),
            tests: None,
            check: None,
            ai: job.ai().map(|ai| {
                let (data_policy, limits, usage) = (ai.data_policy, ai.limits, AiUsage::default());
                Box::new(AiRecord {
                    provider: None,
                    model: None,
                    destination: None,
                    data_policy,
                    limits,
                    usage,
                    analysis: None,
                })
            }),
            artifacts: Vec::new(),
        }
    }

    /// For a job of a check, its verdict; else its state.
    pub fn outcome(&self) -> String {
        match &self.check {
            Some(check) if check.not_compared && self.state == JobState::Passed => {
                "ran; no output was expected".to_owned()
            }
            Some(check) => check.verdict.to_string(),
            None => self.state.to_string(),
        }
    }

    /// Whether it makes its run fail.
    pub fn fails_the_run(&self) -> bool {
        self.state.is_failure() && !self.allow_failure
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Container,
    Ai,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeKind {
    Embedded,
    /// Podman too, which speaks the same API.
    Docker,
    Kubernetes,
}

impl fmt::Display for RuntimeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Embedded => "embedded",
            Self::Docker => "docker",
            Self::Kubernetes => "kubernetes",
        })
    }
}

/// Something that contd made in a container engine, and has to remove.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EngineObject {
    pub socket: std::path::PathBuf,
    /// Otherwise a container.
    pub is_volume: bool,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteSource {
    /// Less any login.
    pub repo: Redacted,
    #[serde(rename = "ref")]
    pub reference: Redacted,
    /// The commit, once it is fetched.
    pub revision: Option<Redacted>,
    pub digest: Option<Digest>,
}

impl RemoteSource {
    pub fn new(remote: &Remote, redactor: &Redactor) -> Self {
        Self {
            repo: redactor.text(&remote.shown()),
            reference: redactor.text(&remote.reference),
            revision: None,
            digest: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceRecord {
    pub name: String,
    pub image: ImageRecord,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageRecord {
    #[serde(rename = "ref")]
    pub reference: Redacted,
    /// `None` for `host`, and until the image is resolved.
    pub digest: Option<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    #[serde(flatten)]
    pub confinement: Confinement,
    /// It has the container engine's socket.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub docker: bool,
    /// Unless there are none, it saw only the files that match these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Redacted>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cache: Vec<Redacted>,
    /// `uid:gid`, once the image is resolved.
    pub user: Option<Redacted>,
    pub working_dir: Redacted,
    pub timeout_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Of the script alone.
    #[serde(default)]
    pub wall_ms: Option<u64>,
    pub cpu_ms: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let memory = self.peak_memory_bytes.map(|bytes| bytesize::ByteSize(bytes).to_string());
        let parts =
            [self.wall_ms.map(duration), self.cpu_ms.map(|cpu| duration(cpu) + " CPU"), memory];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// A file, link or directory that a job kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Artifact {
    /// Whether its declared path is absolute: under `/output`, or an output of an AI job.
    pub in_output: bool,
    /// Its place in an export, and under `/artifacts/<stage>/<job>`.
    pub path: TreePath,
    pub node: Node,
    pub visibility: Visibility,
}

impl Artifact {
    /// The path as a pipeline would name it.
    pub fn declared_path(&self) -> String {
        format!("{}{}", if self.in_output { "/" } else { "" }, self.path)
    }

    /// How the run record lists it. Directories are not listed.
    pub fn record(&self) -> Option<ArtifactRecord> {
        let (digest, size, link) = match &self.node {
            Node::Dir { .. } => return None,
            Node::File { digest, size, .. } => (*digest, *size, None),
            Node::Link { target } => {
                (Digest::of(target), 0, Some(String::from_utf8_lossy(target).into_owned()))
            }
        };
        let (path, visibility) = (self.declared_path(), self.visibility);
        Some(ArtifactRecord { path, size, sha256: digest.hex(), visibility, link })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArtifactRecord {
    pub path: String,
    pub size: u64,
    pub sha256: String,
    pub visibility: Visibility,
    /// The target, if this is a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Running,
    Passed,
    Failed,
    Cancelled,
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Passed,
    Failed,
    TimedOut,
    Skipped,
    Cancelled,
    Interrupted,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut)
    }
}

impl From<RunState> for JobState {
    fn from(state: RunState) -> Self {
        match state {
            RunState::Running => Self::Running,
            RunState::Passed => Self::Passed,
            RunState::Failed => Self::Failed,
            RunState::Cancelled => Self::Cancelled,
            RunState::Interrupted => Self::Interrupted,
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::TimedOut => "timed out",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
            Self::Interrupted => "interrupted",
        })
    }
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        JobState::from(*self).fmt(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub run: u64,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum EventKind {
    RunStarted,
    JobStarted {
        job: String,
    },
    /// An attempt has failed, and another follows.
    JobRetried {
        job: String,
        failure: Redacted,
    },
    JobFinished {
        job: String,
        state: JobState,
        duration_ms: Option<u64>,
        failure: Option<Redacted>,
    },
    Warning {
        message: Redacted,
    },
    CancelRequested,
    RunFinished {
        state: RunState,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// An instant, written in RFC 3339 to the millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Timestamp(pub SystemTime);

impl From<Timestamp> for String {
    fn from(time: Timestamp) -> Self {
        humantime::format_rfc3339_millis(time.0).to_string()
    }
}

impl TryFrom<String> for Timestamp {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_rfc3339(&text).map(Self)
    }
}

/// The message for a reader of an expired run.
pub fn expired(run: u64) -> String {
    format!(
        "the logs and artifacts of run {run} have expired; `limits.records` in config.toml keeps more"
    )
}

/// The place of the job `name` among the `names` of a run, or a message that offers the likely one.
pub fn find_job<'a>(
    run: u64,
    names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Result<usize, String> {
    names.clone().position(|known| known == name).ok_or_else(|| {
        let hint = crate::pipeline::did_you_mean(name, names);
        format!(
            "run {run} has no job `{name}`; {}",
            hint.as_deref().unwrap_or("`contd status` lists them")
        )
    })
}

/// A duration as the record's `_ms` fields hold it.
pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
