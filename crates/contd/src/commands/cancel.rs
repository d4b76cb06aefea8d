use std::process::ExitCode;

use anyhow::Result;
use contd_core::record::RunState;

use crate::context::{Context, WhichRun};
use crate::terminal;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    which: WhichRun,
    /// Kill the jobs at once, with no grace period
    #[arg(long)]
    kill: bool,
    /// Print the run's record as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let run = context.client()?.cancel(&context.run(&args.which)?, args.kill).await?;
    match &run.summary {
        _ if args.json => terminal::print_json(&run),
        run if run.state == RunState::Running => {
            terminal::print(&format!("Run {} is being cancelled.\n", run.run))
        }
        run if run.cancel_requested => {
            terminal::print(&format!("Run {} was cancelled.\n", run.run))
        }
        run => terminal::print(&format!("Run {} had already ended: {}.\n", run.run, run.state)),
    }?;
    Ok(ExitCode::SUCCESS)
}
