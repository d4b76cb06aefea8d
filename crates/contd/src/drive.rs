//! Starts a run and sees it through, for every command that does: its output, Ctrl-C and its summary.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use contd_client::{Client, RunRef};
use contd_core::api::RunRequest;
use contd_core::record::{Run, RunState};
use contd_core::shell::Target;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::failure;
use crate::terminal::{self, follow, progress, summary};

/// The options that decide what is shown of a run.
#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct Display {
    /// Return as soon as the run is on disk
    #[arg(short, long)]
    pub detach: bool,
    /// Print only the run's record, as JSON
    #[arg(long)]
    pub json: bool,
    /// Print only the summary
    #[arg(short, long)]
    pub quiet: bool,
    /// If a job fails, open a shell in its sandbox as it stands
    #[arg(long, conflicts_with = "detach")]
    pub debug: bool,
}

pub(crate) fn target(request: &RunRequest, run: &Run) -> RunRef {
    RunRef {
        workspace: request.workspace.clone(),
        series: request.series(),
        number: Some(run.summary.run),
    }
}

pub(crate) async fn run(
    context: &Context,
    client: &Client,
    request: RunRequest,
    display: Display,
) -> Result<ExitCode> {
    let request = &RunRequest { debug: display.debug, ..request };
    let mut interrupts = signal(SignalKind::interrupt())?;
    let Some((run, was_interrupted)) = submit(client, request, &mut interrupts).await? else {
        return Ok(failure::CANCELLED.into());
    };
    let (target, number) = (target(request, &run), run.summary.run);
    if was_interrupted {
        client.cancel(&target, false).await?;
    } else if display.detach {
        let next = context.suggest(&format!("wait --run {number}"));
        if display.json {
            terminal::print_json(&run)
        } else {
            terminal::print(&format!("Run {number} started. Wait for it: {next}\n"))
        }?;
        return Ok(ExitCode::SUCCESS);
    }

    let cancelled = CancellationToken::new();
    let cancelling = tokio::spawn(cancel_on_interrupt(
        client.clone(),
        target.clone(),
        interrupts,
        was_interrupted,
        cancelled.clone(),
    ));
    let run = match show(context, client, &target, &run, display).await {
        Err(error) if failure::is_closed_pipe(&error) => {
            // Ctrl-C ends `tee` too, and the cancel must still get out.
            let was_cancelled =
                tokio::time::timeout(Duration::from_millis(250), cancelled.cancelled())
                    .await
                    .is_ok();
            return Ok(if was_cancelled { failure::CANCELLED } else { failure::PIPE_CLOSED }.into());
        }
        run => run?,
    };
    cancelling.abort();
    if request.debug && run.summary.state == RunState::Failed {
        let failed = Target::Failed { workspace: target.workspace, run: number };
        terminal::shell::attach(client, failed, "as it failed")
            .await
            .map_or_else(|error| terminal::warn(&format!("{error:#}")), drop);
    }
    Ok(failure::exit_code(&run))
}

/// Follows `run` to its end, and prints its summary.
pub(crate) async fn show(
    context: &Context,
    client: &Client,
    target: &RunRef,
    run: &Run,
    display: Display,
) -> Result<Run> {
    // A program under test may print megabytes, which only the board keeps out of sight.
    let live =
        if display.json || display.quiet || (target.is_check() && !terminal::is_interactive()) {
            None
        } else {
            follow::to_the_end(client, target, run).await?
        };
    let has_printed_logs = live.is_some() && !terminal::is_interactive();
    let run = match live {
        Some(run) => run,
        None => client.wait(target).await?,
    };
    if display.json {
        terminal::print_json(&run)?
    } else {
        summary::print(context, client, target, &run, !has_printed_logs).await?
    }
    Ok(run)
}

/// Also tells whether Ctrl-C came meanwhile. `None` if that was in time to start nothing.
async fn submit(
    client: &Client,
    request: &RunRequest,
    interrupts: &mut Signal,
) -> Result<Option<(Run, bool)>> {
    let mut submitting = std::pin::pin!(progress::during(
        client,
        "Copying the workspace",
        Some(&request.workspace),
        client.submit(request)
    ));
    tokio::select! {
        run = &mut submitting => Ok(Some((run?, false))),
        // The answer may be on its way. If not, hanging up makes the daemon drop the request.
        _ = interrupts.recv() => Ok(tokio::time::timeout(Duration::from_millis(500), submitting).await.ok().transpose()?.zip(Some(true))),
    }
}

/// The first Ctrl-C cancels, the second kills, and the third stops waiting.
async fn cancel_on_interrupt(
    client: Client,
    run: RunRef,
    mut interrupts: Signal,
    has_cancelled: bool,
    cancelled: CancellationToken,
) {
    for kill in [false, true].into_iter().skip(has_cancelled.into()) {
        interrupts.recv().await;
        let (client, run, cancelled) = (client.clone(), run.clone(), cancelled.clone());
        tokio::spawn(async move {
            if let Err(error) = client.cancel(&run, kill).await {
                terminal::warn(&format!("cannot cancel: {error}"));
            }
            cancelled.cancel();
        });
    }
    interrupts.recv().await;
    std::process::exit(failure::CANCELLED.into());
}
