use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use contd_client::{Client, RunRef};
use contd_core::api::RunRequest;
use contd_core::pipeline::HOST_IMAGE;
use contd_core::record::Run;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::request::JobOptions;
use crate::terminal::{self, follow, progress, summary};
use crate::{failure, logins};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Jobs or stages to run [default: all]
    names: Vec<String>,
    /// Return as soon as the run is on disk
    #[arg(short, long)]
    detach: bool,
    /// Print only the run's record, as JSON
    #[arg(long)]
    json: bool,
    /// Print only the summary
    #[arg(short, long)]
    quiet: bool,
    /// Jobs at once [default: the cores, at least 2]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    options: JobOptions,
    /// Allow jobs that ask for `sandbox: privileged` or `network: host`
    #[arg(long)]
    allow_privileged: bool,
    /// Pull images again, even if they are stored
    #[arg(long)]
    pull: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let client = context.client()?;
    let request = request(context, &client, &args).await?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let Some((run, was_interrupted)) = submit(&client, &request, &mut interrupts).await? else {
        return Ok(failure::CANCELLED.into());
    };
    let target = RunRef { workspace: request.workspace, number: Some(run.summary.run) };
    if was_interrupted {
        client.cancel(&target, false).await?;
    } else if args.detach {
        let number = run.summary.run;
        let next = context.suggest(&format!("wait --run {number}"));
        if args.json {
            terminal::print_json(&run)
        } else {
            terminal::print(&format!("Run {number} started. Wait for it: {next}\n"))
        }?;
        return Ok(ExitCode::SUCCESS);
    }

    let cancelled = CancellationToken::new();
    tokio::spawn(cancel_on_interrupt(
        client.clone(),
        target.clone(),
        interrupts,
        was_interrupted,
        cancelled.clone(),
    ));
    let shown = async {
        let live = if args.json || args.quiet {
            None
        } else {
            follow::to_the_end(&client, &target, &run).await?
        };
        let has_printed_logs = live.is_some() && !terminal::is_interactive();
        let run = match live {
            Some(run) => run,
            None => client.wait(&target).await?,
        };
        if args.json {
            terminal::print_json(&run)?
        } else {
            summary::print(context, &client, &target, &run, !has_printed_logs).await?
        }
        Ok(failure::exit_code(run.summary.state))
    };
    match shown.await {
        Err(error) if failure::is_closed_pipe(&error) => {
            // Ctrl-C ends `tee` too, and the cancel must still get out.
            let was_cancelled =
                tokio::time::timeout(Duration::from_millis(250), cancelled.cancelled())
                    .await
                    .is_ok();
            Ok(if was_cancelled { failure::CANCELLED } else { failure::PIPE_CLOSED }.into())
        }
        result => result,
    }
}

async fn request(context: &Context, client: &Client, args: &Args) -> Result<RunRequest> {
    let (request, jobs) = args.options.request(context, &args.names)?;
    let mut request = RunRequest {
        parallelism: args.jobs,
        allow_privileged: args.allow_privileged,
        pull: args.pull,
        ..request
    };
    let images: BTreeSet<_> =
        jobs.iter().map(|job| &*job.image).filter(|&image| image != HOST_IMAGE).collect();
    logins::add(
        &mut request.caller,
        client,
        images.into_iter().map(str::to_owned).collect(),
        args.pull,
        request.runtime,
    )
    .await?;
    Ok(request)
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
