//! The one task that owns a run: it feeds the scheduler, and does what that says.

use std::panic::AssertUnwindSafe;

use contd_core::record::{JobRecord, JobState, RunState};
use contd_core::schedule::{Action, Input, Schedule, Stop};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use contd_store::RunKey;
use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::activity::Busy;
use crate::job::{self, Ahead, Kept};
use crate::plan::Plan;

/// What all jobs of a run share: its plan, and what has become of it.
pub(crate) struct RunContext {
    plan: Plan,
    pub key: RunKey,
    /// For each job that has ended with artifacts, those.
    pub kept: Vec<OnceLock<Kept>>,
    pub ahead: Ahead,
    _busy: Busy,
}

impl std::ops::Deref for RunContext {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

impl RunContext {
    pub(crate) fn new(plan: Plan, key: RunKey) -> Self {
        let kept = plan.pipeline.jobs.iter().map(|_| OnceLock::new()).collect();
        Self { key, kept, ahead: Ahead::new(&plan), _busy: plan.daemon.activity.begin(), plan }
    }

    /// Like every write that is not awaited, it is stored before any that follows.
    pub(crate) fn warn(&self, message: &str) {
        drop(self.daemon.store.add_warning(self.key, self.environment.redactor.text(message)));
    }
}

pub(crate) async fn dispatch(run: Arc<RunContext>, stops: mpsc::UnboundedReceiver<Stop>) {
    let state = drive(&run, stops).await;
    run.ahead.close();
    let daemon = &run.daemon;
    // Until this is stored the run reads as running, so a full disk is waited out. If the daemon
    // leaves first, the next one closes the run.
    while let Err(error) = daemon.store.finish_run(run.key, state).await {
        tracing::error!(
            "cannot record the end of run {}: {:#}",
            run.key.number,
            anyhow::Error::new(error)
        );
        if daemon
            .leaving
            .run_until_cancelled(tokio::time::sleep(Duration::from_secs(1)))
            .await
            .is_none()
        {
            break;
        }
    }
    daemon.active.lock().await.remove(&run.key);
}

async fn drive(run: &Arc<RunContext>, mut stops: mpsc::UnboundedReceiver<Stop>) -> RunState {
    let mut schedule = Schedule::new(&run.pipeline.graph, run.parallelism);
    let stop = watch::Sender::new(None);
    let mut jobs = JoinSet::new();
    // Kept from turn to turn, so that the run keeps its place in the queue.
    let mut asking = None;
    loop {
        asking = schedule
            .wants_slot()
            .then(|| asking.unwrap_or_else(|| Box::pin(run.daemon.slots.take())));
        let mut slot = None;
        let input = tokio::select! {
            biased;
            Some(stop) = stops.recv() => Input::Stop(stop),
            Some(Ok(ended)) = jobs.join_next() => ended,
            Some(granted) = async { Some(asking.as_mut()?.await) } => {
                (slot, asking) = (Some(granted), None);
                Input::Slot
            }
        };
        for action in schedule.step(input) {
            match action {
                Action::Start { job } => {
                    let (slot, execution) =
                        (slot.take(), job::execute(run.clone(), job, stop.subscribe()));
                    jobs.spawn(async move {
                        let state = AssertUnwindSafe(execution)
                            .catch_unwind()
                            .await
                            .unwrap_or(JobState::Interrupted);
                        drop(slot);
                        Input::Ended { job, state }
                    });
                }
                Action::Settle { job, state } => {
                    run.ahead.forgo(job);
                    // If this fails, finishing the run settles the job.
                    let record = JobRecord { state, ..run.queued_record(job) };
                    drop(run.daemon.store.update_job(run.key, job as u32, record, Vec::new()));
                }
                Action::Stop(reason) => _ = stop.send_replace(Some(reason)),
                Action::Finish(state) => return state,
            }
        }
    }
}
