use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use contd_core::api::GcRequest;

use crate::context::Context;
use crate::terminal;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Also remove every image, job's cache, log and artifact; runs' summaries stay
    #[arg(long)]
    all: bool,
    /// Print what was freed as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let freed = context
        .client()?
        .collect_garbage(&GcRequest { limits: context.caller()?.config.limits, all: args.all })
        .await?;
    if args.json {
        terminal::print_json(&freed)?;
    } else {
        let (caches, records, runs) = (
            ByteSize(freed.cache_bytes),
            ByteSize(freed.record_bytes),
            terminal::count(freed.expired_runs, "run"),
        );
        let more = if args.all {
            ""
        } else {
            "`contd gc --all` also removes images, jobs' caches, logs and artifacts.\n"
        };
        terminal::print(&format!(
            "Freed {caches} of caches, and {records} of records from {runs}.\n{more}"
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
