//! Where jobs run. A [`Runtime`] makes a [`Sandbox`], whose life is `put`, `exec`, `collect` and
//! drop. Neither trait names a path of the host, so a sandbox need not be on this machine.
//!
//! Errors here become a job's failure message, so they say what to do next.

pub mod embedded;
pub mod images;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use async_trait::async_trait;
use contd_core::api::Caller;
use contd_core::pipeline::{ArtifactRule, Network};
use contd_core::record::{RuntimeKind, Usage};
use contd_core::tree::{Contents, Tree, TreePath};
use contd_core::{Digest, lock};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncRead;

#[async_trait]
pub trait Runtime: Send + Sync {
    fn kind(&self) -> RuntimeKind;

    /// Fails, with the remedy, if this machine cannot run a job with this network.
    fn check(&self, network: Network) -> Result<()>;

    /// Fetches the image if need be. Dropping the future gives up cleanly.
    async fn create(&self, spec: Spec<'_>) -> Result<Box<dyn Sandbox>>;
}

/// Dropping it ends its processes, and cleans up in the background.
#[async_trait]
pub trait Sandbox: Send {
    fn facts(&self) -> &Facts;

    async fn put(&mut self, files: Files) -> Result<()>;

    /// Starts a command with empty standard input.
    async fn exec(&mut self, command: Command) -> Result<Streams>;

    /// Signals every process of the command.
    async fn signal(&mut self, signal: Signal) -> Result<()>;

    /// Returns once the command and all it started have ended. It is safe to cancel.
    async fn wait(&mut self) -> Result<Exit>;

    /// Visits all that `rules` match, parents first and following no link. It blocks.
    fn collect(&mut self, rules: &[ArtifactRule], visit: &mut Visitor<'_>) -> Result<()>;
}

/// Told the bytes done so far, and the bytes in all.
pub type ProgressFn = Arc<dyn Fn(u64, u64) + Send + Sync>;

pub struct Spec<'a> {
    /// Only tells which sandboxes are likely to hold the same files, and what to hide.
    pub workspace: &'a Path,
    pub snapshot: &'a Tree,
    pub image: &'a str,
    /// Pull the image again unless it was stored after this.
    pub pull_unless_since: Option<SystemTime>,
    pub user: Option<&'a str>,
    pub network: Network,
    pub caller: &'a Caller,
    pub progress: ProgressFn,
}

/// What a [`Spec`] turned out to mean.
pub struct Facts {
    pub image_digest: Option<Digest>,
    /// The image's variables, with `PATH` and `HOME`.
    pub env: BTreeMap<String, String>,
    pub uid: u32,
    pub gid: u32,
    /// Something about the image that its user should know.
    pub notice: Option<String>,
}

#[derive(Clone)]
pub struct Files {
    pub workspace: Arc<Tree>,
    /// What `/artifacts` holds.
    pub artifacts: Arc<Tree>,
    pub contents: Arc<dyn Contents>,
}

#[derive(Serialize, Deserialize)]
pub struct Command {
    /// Runs in `bash` if the image has it, else in `sh`.
    pub program: String,
    pub env: BTreeMap<String, String>,
    pub working_dir: String,
}

pub struct Streams {
    pub stdout: Pin<Box<dyn AsyncRead + Send>>,
    pub stderr: Pin<Box<dyn AsyncRead + Send>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Signal {
    Terminate,
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Exit {
    /// 128 and the signal's number if one ended it.
    pub code: i32,
    /// What the program wrote to [`contd_core::script::TRACE_PATH`].
    pub trace: String,
    pub usage: Usage,
}

pub type Visitor<'a> = dyn FnMut(Found<'_>, FoundKind<'_>) -> Result<()> + 'a;

pub struct Found<'a> {
    pub in_output: bool,
    /// From `/workspace` or `/output`.
    pub path: &'a TreePath,
    /// The indices of the rules that name it or a directory above it.
    pub rules: &'a [usize],
}

pub enum FoundKind<'a> {
    Dir { mode: u32 },
    File { mode: u32, size: u64, content: &'a mut dyn Read },
    Link { target: Vec<u8> },
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
