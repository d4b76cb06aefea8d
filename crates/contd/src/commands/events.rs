use std::process::ExitCode;

use anyhow::Result;
use contd_core::api::Output;
use futures_util::TryStreamExt;

use crate::context::{Context, Follow, WhichRun};
use crate::terminal;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    which: WhichRun,
    #[command(flatten)]
    follow: Follow,
    /// Changes nothing: events are always JSON
    #[arg(long = "json")]
    _json: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let mut events =
        context.client()?.events(&context.run(&args.which)?, args.follow.follow).await?;
    while let Some(Output::Event(event)) = events.try_next().await? {
        terminal::print(&(serde_json::to_string(&event)? + "\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}
