//! The daemon: one for each user and home. It runs pipelines, and serves the API on a Unix socket.
//!
//! A run goes one way: its `plan` checks it and snapshots the workspace; `submit` records it; its
//! `dispatcher` asks the scheduler what to start; each `job` runs in a sandbox, and all that it
//! produces is redacted and stored; `api` serves only what is stored.

mod activity;
mod api;
mod dispatcher;
mod environment;
mod export;
mod gc;
mod inspect;
mod job;
mod lifecycle;
mod plan;
mod runtimes;
mod shell;
mod slots;
mod submit;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use contd_core::api::Progress;
use contd_core::schedule::Stop;
use contd_fs::Home;
pub use contd_runtime::HELPER_COMMAND;
use contd_runtime::ProgressFn;
use contd_source::{Launcher, Remotes, Sources};
use contd_store::{RunKey, Store};
pub use lifecycle::{detach, run};
use tokio::sync::{Mutex, broadcast, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const LAUNCHER_STAGE: &str = "launcher";

/// What the binary must do when its first argument is [`HELPER_COMMAND`]. `stage` is its second.
pub fn run_helper(stage: Option<&str>) -> anyhow::Result<()> {
    if stage == Some(LAUNCHER_STAGE) {
        Ok(Launcher::serve()?)
    } else {
        contd_runtime::run_helper(stage)
    }
}

struct Daemon {
    home: Home,
    store: Store,
    sources: Sources,
    remotes: Remotes,
    runtimes: runtimes::Runtimes,
    slots: slots::Slots,
    /// How to reach each run's dispatcher. It is held while a run is first stored, so that a run
    /// that can be found in the store can be found here.
    active: Mutex<HashMap<RunKey, mpsc::UnboundedSender<Stop>>>,
    dispatchers: TaskTracker,
    /// The failed sandboxes that runs with `--debug` have kept.
    parked: std::sync::Mutex<HashMap<RunKey, shell::Parked>>,
    /// Shared by each plan, and exclusive to the garbage collector.
    in_use: Arc<tokio::sync::RwLock<()>>,
    gc: gc::Due,
    activity: activity::Activity,
    progress: broadcast::Sender<Progress>,
    leaving: CancellationToken,
}

impl Daemon {
    /// The socket goes first, so that a client that is turned away finds the next daemon.
    fn leave(&self) {
        let _ = std::fs::remove_file(self.home.socket());
        self.leaving.cancel();
    }

    fn progress_of(&self, workspace: Option<&Path>, job: Option<&str>) -> ProgressFn {
        let (sender, workspace, job) =
            (self.progress.clone(), workspace.map(Path::to_owned), job.map(str::to_owned));
        Arc::new(move |done_bytes, total_bytes| {
            // One update at a time: listeners want the latest, not each.
            if sender.receiver_count() > 0 && sender.is_empty() {
                let _ = sender.send(Progress {
                    workspace: workspace.clone(),
                    job: job.clone(),
                    done_bytes,
                    total_bytes,
                });
            }
        })
    }
}

/// Runs blocking work off the async threads. A panic in it is the caller's.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
