use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use contd_client::RunRef;
use contd_core::pipeline::Visibility;
use contd_core::record::ArtifactRecord;

use crate::context::{Context, WhichRun};
use crate::failure::usage;
use crate::terminal;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The job's name
    job: String,
    #[command(flatten)]
    which: WhichRun,
    /// Write them under DIR, at their own paths
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print them as a JSON array
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let (client, target) = (context.client()?, context.run(&args.which)?);
    let run = client.run(&target).await?;
    let names = run.jobs.iter().map(|job| job.name.as_str());
    let job = &run.jobs
        [contd_core::record::find_job(run.summary.run, names, &args.job).map_err(usage)?];
    if run.summary.expired {
        return Err(usage(contd_core::record::expired(run.summary.run)));
    }
    if let Some(dir) = &args.output {
        let dir = std::fs::create_dir_all(dir)
            .and_then(|()| dir.canonicalize())
            .map_err(|error| usage(contd_fs::at(dir)(error)))?;
        client
            .write_artifacts(&RunRef { number: Some(run.summary.run), ..target }, &job.name, &dir)
            .await?;
    }
    match (&args.output, job.artifacts.len()) {
        _ if args.json => terminal::print_json(&job.artifacts),
        (_, 0) => terminal::print(&format!(
            "Job `{}` of run {} has no artifacts.\n",
            job.name, run.summary.run
        )),
        (Some(dir), count) => terminal::print(&format!(
            "Wrote {} under {}.\n",
            terminal::count(count, "file"),
            dir.display()
        )),
        (None, _) => terminal::print(&terminal::table(
            Some(["SIZE", "VISIBILITY", "PATH"]),
            job.artifacts.iter().map(row),
        )),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn row(artifact: &ArtifactRecord) -> [String; 3] {
    let visibility =
        if artifact.visibility == Visibility::Exported { "exported" } else { "internal" };
    let link = artifact.link.as_ref().map(|target| format!(" -> {target}")).unwrap_or_default();
    [
        ByteSize(artifact.size).to_string(),
        visibility.to_owned(),
        terminal::printable(&format!("{}{link}", artifact.path)),
    ]
}
