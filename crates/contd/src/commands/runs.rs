use std::process::ExitCode;

use anyhow::Result;
use contd_client::RunRef;
use contd_core::record::RunSummary;

use crate::context::Context;
use crate::terminal;

const SHOWN_BY_DEFAULT: u64 = 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only the newest N [default: 20; all with --json]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<u64>,
    /// List the workbench's checks instead
    #[arg(long)]
    checks: bool,
    /// Print the runs as a JSON array
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let limit = args.limit.or((!args.json).then_some(SHOWN_BY_DEFAULT));
    let all = if args.checks { RunRef::check(None) } else { RunRef::latest(context.workspace()?) };
    let runs = context.client()?.runs(&all, limit).await?;
    if args.json {
        terminal::print_json(&runs)?;
    } else if runs.is_empty() {
        terminal::print(&format!(
            "No runs yet. Start one: {}\n",
            context.suggest(if args.checks { "check FILE" } else { "run" })
        ))?;
    } else {
        terminal::print(&terminal::table(
            Some(["RUN", "STATE", "STARTED", "TOOK", "SOURCE"]),
            runs.iter().map(row),
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn row(run: &RunSummary) -> [String; 5] {
    let source = &run.source;
    let revision = source.short_revision();
    let entry = run.options.check.as_ref().map(|check| check.entry.as_str());
    let parts = [
        entry,
        source.branch.as_deref(),
        revision,
        (source.dirty == Some(true)).then_some("(edited)"),
    ];
    [
        run.run.to_string(),
        terminal::paint(run.state.into(), run.state),
        terminal::ago(run.started_at),
        run.duration_ms.map(terminal::duration).unwrap_or_default(),
        parts.into_iter().flatten().collect::<Vec<_>>().join(" "),
    ]
}
