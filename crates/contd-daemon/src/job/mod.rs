//! Runs one job, from its sandbox to its record.

mod ahead;
mod artifacts;
mod failure;
mod inputs;
mod logs;
mod setting;
mod watchdog;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use contd_core::pipeline::Job;
use contd_core::record::{Artifact, JobRecord, JobState, Timestamp, millis};
use contd_core::schedule::Stop;
use contd_core::script;
use contd_runtime::{Command, Exit, Sandbox, Signal};
use futures_util::FutureExt;
use tokio::sync::watch;

use crate::blocking;
use crate::dispatcher::RunContext;
pub(crate) use ahead::Ahead;
pub(crate) use inputs::Kept;
pub(crate) use setting::settle;
use watchdog::{Halt, Watchdog};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// After SIGKILL, until a sandbox that does not answer is given up.
const LAST_WAIT: Duration = Duration::from_secs(30);

struct Execution<'a> {
    run: &'a Arc<RunContext>,
    index: usize,
    job: &'a Job,
    record: JobRecord,
    artifacts: Vec<Artifact>,
}

/// How a job ended, if it did not pass.
struct Setback {
    state: JobState,
    message: Option<String>,
}

impl<E: Into<anyhow::Error>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self { state: JobState::Failed, message: Some(format!("{:#}", error.into())) }
    }
}

/// Returns once the job's end is on its way to the disk, ahead of whatever follows from it.
pub(crate) async fn execute(
    run: Arc<RunContext>,
    index: usize,
    stop: watch::Receiver<Option<Stop>>,
) -> JobState {
    let (started, job) = (Instant::now(), &run.pipeline.jobs[index]);
    let record = JobRecord {
        state: JobState::Running,
        attempts: 1,
        started_at: Some(Timestamp(SystemTime::now())),
        runtime: Some(run.runtime(index).kind()),
        ..run.queued_record(index)
    };
    let mut execution = Execution { run: &run, index, job, record, artifacts: Vec::new() };
    let outcome = execution.attempt(&mut Watchdog::new(&run, job.timeout, stop)).await;

    let Execution { mut record, artifacts, .. } = execution;
    let Setback { state, message } =
        outcome.err().unwrap_or(Setback { state: JobState::Passed, message: None });
    record.state = state;
    record.failure = message.map(|message| run.environment.redactor.text(&message));
    record.duration_ms = Some(millis(started.elapsed()));
    if !artifacts.is_empty() {
        run.kept[index].get_or_init(|| Kept::new(&artifacts));
    }
    // Not waiting lets it share a sync with the next start. If it fails, the job is still open
    // when the run ends, and both then read as interrupted.
    drop(run.daemon.store.update_job(run.key, index as u32, record, artifacts));
    state
}

impl Execution<'_> {
    async fn attempt(&mut self, watchdog: &mut Watchdog<'_>) -> Result<(), Setback> {
        let (mut sandbox, command) = tokio::select! {
            biased;
            halt = watchdog.halt() => return Err(halt.setback()),
            prepared = self.prepare() => prepared?,
        };
        let (exit, halt) = self.run_command(&mut *sandbox, command, watchdog).await?;
        self.record.usage = exit.usage;
        if let Some(halt @ (Halt::Stop(_) | Halt::DiskFull { .. } | Halt::Log(_))) = halt {
            return Err(halt.setback());
        }
        self.record.exit_code = halt.is_none().then_some(exit.code);
        let has_failed = exit.code != 0 && halt.is_none();
        let failure =
            has_failed.then(|| failure::describe(self.job, &exit, &self.run.environment.redactor));
        let setback =
            halt.map(Halt::setback).or(failure.map(|message| anyhow::Error::msg(message).into()));
        if let Some(limit) = exit.limit.filter(|_| !has_failed) {
            let limit = failure::describe_limit(limit, &self.job.confinement);
            self.run
                .warn(&format!("a process of job `{}` ran into a limit: {limit}", self.job.name));
        }
        let collected = self.collect(sandbox, setback.is_none(), watchdog.stop_signal()).await;
        let Some(setback) = setback else { return collected };
        // A job has one failure message, but no artifact may go missing in silence.
        if let Err(Setback { message: Some(message), .. }) = collected {
            self.run.warn(&format!("job `{}`: {message}", self.job.name));
        }
        Err(setback)
    }

    async fn prepare(&mut self) -> Result<(Box<dyn Sandbox>, Command)> {
        let (run, job, index) = (self.run, self.job, self.index);
        let store = &run.daemon.store;
        let save = |record: &JobRecord| {
            store.update_job(run.key, index as u32, record.clone(), Vec::new())
        };
        let mut creating = std::pin::pin!(async {
            let snapshot = run.snapshot(job).await?;
            let sandbox = match run.ahead.take(run, index).await {
                Some(sandbox) => sandbox,
                None => run.runtime(index).create(run.spec(index, snapshot, run.fetch)).await?,
            };
            anyhow::Ok((snapshot, sandbox))
        });
        // A sandbox that is ready at once saves a commit. Through a pull, the job reads as running.
        let (snapshot, mut sandbox) = match (&mut creating).now_or_never() {
            Some(created) => created,
            None => {
                drop(save(&self.record));
                creating.await
            }
        }?;

        let facts = sandbox.facts();
        facts.notice.iter().for_each(|notice| run.warn(notice));
        let env = settle(
            run,
            index,
            &run.key.number.to_string(),
            snapshot,
            Some(facts),
            &mut self.record,
        );
        let started = save(&self.record);

        sandbox.put(inputs::files(run, index, snapshot).await).await?;
        // Commit, then act: a job that has run is never recorded as queued.
        started.await?;
        Ok((
            sandbox,
            Command {
                program: script::program(&job.script),
                env,
                working_dir: job.working_dir.clone(),
            },
        ))
    }

    /// Returns once the command has ended and its log is stored, with the reason if it was stopped.
    async fn run_command(
        &self,
        sandbox: &mut dyn Sandbox,
        command: Command,
        watchdog: &mut Watchdog<'_>,
    ) -> Result<(Exit, Option<Halt>)> {
        let streams = sandbox.exec(command).await?;
        let mut logging = tokio::spawn(logs::store(self.run.clone(), self.index, streams));
        let mut is_logged = false;
        let halt = loop {
            tokio::select! {
                exit = sandbox.wait() => {
                    let logged = if is_logged { Ok(()) } else { logging.await? };
                    return Ok((exit?, logged.err().map(Halt::Log)));
                }
                logged = &mut logging, if !is_logged => {
                    is_logged = true;
                    if let Err(error) = logged? {
                        break Halt::Log(error);
                    }
                }
                halt = watchdog.halt() => break halt,
            }
        };
        let exit = end(sandbox, watchdog).await;
        if !is_logged && exit.is_ok() {
            // The job has its reason already; a log that also failed adds nothing.
            let _ = logging.await;
        }
        Ok((exit?, Some(halt)))
    }

    async fn collect(
        &mut self,
        mut sandbox: Box<dyn Sandbox>,
        has_passed: bool,
        stop: watch::Receiver<Option<Stop>>,
    ) -> Result<(), Setback> {
        if self.job.artifacts.is_empty() {
            return Ok(());
        }
        let (run, index, stopping) = (self.run.clone(), self.index, stop.clone());
        let collected = blocking(move || {
            artifacts::keep(&run, index, &mut *sandbox, has_passed, &|| stopping.borrow().is_some())
        })
        .await;
        let (artifacts, problem) = collected.map_err(|error| {
            stop.borrow().map_or_else(|| error.into(), |stop| Halt::Stop(stop).setback())
        })?;
        self.artifacts = artifacts;
        problem.map_or(Ok(()), |problem| Err(problem.into()))
    }
}

/// Asks the job's processes to end, and kills them if they take too long.
async fn end(sandbox: &mut dyn Sandbox, watchdog: &mut Watchdog<'_>) -> Result<Exit> {
    sandbox.signal(Signal::Terminate).await?;
    tokio::select! {
        exit = sandbox.wait() => return exit,
        () = tokio::time::sleep(GRACE) => {}
        () = watchdog.out_of_patience() => {}
    }
    sandbox.signal(Signal::Kill).await?;
    tokio::time::timeout(LAST_WAIT, sandbox.wait()).await.context("its sandbox does not answer")?
}
