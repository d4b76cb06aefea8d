//! A run's jobs, why any failed, and what to type next.

use anyhow::Result;
use console::style;
use contd_client::{Client, RunRef};
use contd_core::api::Output;
use contd_core::record::{JobRecord, JobState, Run, RunState};
use futures_util::TryStreamExt;

use super::{duration, paint, printable, shell_word, symbol, table};
use crate::context::Context;

const TAIL_LINES: u64 = 15;
const MAX_TAILS: usize = 10;
const MAX_LINE_WIDTH: usize = 400;

/// `with_tails` adds the end of each failed job's log.
pub(crate) async fn print(
    context: &Context,
    client: &Client,
    target: &RunRef,
    run: &Run,
    with_tails: bool,
) -> Result<()> {
    let (summary, mut text) = (&run.summary, String::new());
    let target = RunRef { number: Some(summary.run), ..target.clone() };
    let failed: Vec<_> = run.jobs.iter().filter(|job| job.state.is_failure()).collect();
    for job in failed.iter().take(if with_tails { MAX_TAILS } else { 0 }) {
        text += &tail(client, &target, job).await?;
    }
    text += &table(None, run.jobs.iter().map(row));
    for job in &failed {
        text += &format!(
            "{} {}\n",
            paint(job.state, format!("{}:", job.name)),
            printable(job.failure.as_deref().unwrap_or_default())
        );
    }
    for warning in &summary.warnings {
        text += &format!("{} {}\n", style("warning:").yellow(), printable(warning));
    }

    let state = match summary.state {
        RunState::Running if summary.cancel_requested => "is being cancelled".to_owned(),
        RunState::Running => "is running".to_owned(),
        RunState::Cancelled | RunState::Interrupted => format!("was {}", summary.state),
        RunState::Passed | RunState::Failed => {
            format!("{} in {}", summary.state, duration(summary.duration_ms.unwrap_or(0)))
        }
    };
    text += &paint(summary.state.into(), style(format!("Run {} {state}.", summary.run)).bold());
    let running = || run.jobs.iter().find(|job| job.state == JobState::Running);
    let last_started = || run.jobs.iter().rfind(|job| job.attempts > 0);
    if let Some(job) = failed.first().copied().or_else(running).or_else(last_started) {
        let follow = if job.state == JobState::Running { " --follow" } else { "" };
        let name = format!(
            "{}{}",
            if job.name.starts_with('-') { "-- " } else { "" },
            shell_word(&job.name)
        );
        text += &format!(
            " Its log: {}",
            context.suggest(&format!("logs --run {}{follow} {name}", summary.run))
        );
    }
    super::print(&(text + "\n"))
}

fn row(job: &JobRecord) -> [String; 4] {
    let artifacts = (!job.artifacts.is_empty())
        .then(|| style(super::count(job.artifacts.len(), "artifact")).dim().to_string());
    let time = job.duration_ms.map(|millis| format!("{:>6}", duration(millis)));
    [
        format!("{} {}", symbol(job.state), job.name),
        paint(job.state, job.state),
        time.unwrap_or_default(),
        artifacts.unwrap_or_default(),
    ]
}

async fn tail(client: &Client, run: &RunRef, job: &JobRecord) -> Result<String> {
    let (mut pieces, mut log) =
        (client.log(run, &job.name, Some(TAIL_LINES), false).await?, Vec::new());
    let mut line_length = 0;
    while let Some(Output::Log { bytes, .. }) = pieces.try_next().await? {
        // A line may be as long as the log, so only its start is kept.
        log.extend(bytes.into_iter().filter(|&byte| {
            line_length = if matches!(byte, b'\n' | b'\r') { 0 } else { line_length + 1 };
            line_length <= MAX_LINE_WIDTH
        }));
    }
    if log.is_empty() {
        return Ok(String::new());
    }
    let bar = style("│").dim();
    let log = String::from_utf8_lossy(&log);
    let lines = log
        .lines()
        .map(|line| format!("{bar} {}\n", printable(line.rsplit('\r').next().unwrap_or(line))));
    Ok(format!(
        "{}\n{}\n",
        style(format!("The log of {} ends:", job.name)).bold(),
        lines.collect::<String>()
    ))
}
