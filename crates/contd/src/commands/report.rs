use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::context::{Context, WhichRun};
use crate::failure::usage;
use crate::terminal;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    which: WhichRun,
    /// Where to write it [default: standard output; on a terminal, contd-run-N.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let (client, mut target) = (context.client()?, context.run(&args.which)?);
    let run = client.run(&target).await?;
    let number = *target.number.insert(run.summary.run);
    let page = contd_web::report(&client, &target, run).await?;
    let default = || io::stdout().is_terminal().then(|| format!("contd-run-{number}.html").into());
    match args.output.or_else(default).filter(|path| path.as_os_str() != "-") {
        Some(path) => {
            std::fs::write(&path, page)
                .map_err(|error| usage(format!("cannot write {}: {error}", path.display())))?;
            terminal::print(&format!("Wrote {}\n", path.display()))
        }
        None => terminal::print(&page),
    }?;
    Ok(ExitCode::SUCCESS)
}
