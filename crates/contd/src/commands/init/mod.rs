mod projects;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use crate::context::{Context, PIPELINE_FILES};
use crate::failure::usage;
use crate::terminal;

const HEADER: &str = "\
# `contd run` runs this, and `contd inspect JOB` shows what a job can see.
defaults:
  image: host              # this machine's toolchain, read-only; or an image such as debian:12
jobs:
";

const REVIEW: &str = "
  # Runs only as `contd run review`, and needs an AI provider in config.toml.
  review:
    type: ai
    when: manual
    data_policy: local-only        # redacted-remote allows a hosted provider
    sources:
      - {name: current, current: true}   # add `base: main` to review a branch
    prompt: |
      Review the change in /metadata/diffs/current.patch, reading /sources/current/ as needed.
      Write the faults you find to /output/review.md.
    artifacts:
      - {path: /output/review.md, visibility: exported}
    limits: {max_turns: 3, max_tokens: 32000, max_context_bytes: 524288, max_artifact_bytes: 65536}
";

pub(super) fn run(context: &Context) -> Result<ExitCode> {
    let path = context.file().unwrap_or(PIPELINE_FILES[0].as_ref());
    if let Some(taken) = PIPELINE_FILES
        .iter()
        .map(AsRef::as_ref)
        .filter(|_| context.file().is_none())
        .chain([path])
        .find(|path| path.exists())
    {
        return Err(usage(format!(
            "{} is here already; edit it, or remove it to start again",
            taken.display()
        )));
    }
    let (kinds, jobs) = projects::jobs(".".as_ref());
    let written =
        std::fs::File::create_new(path).and_then(|mut file| write!(file, "{HEADER}{jobs}{REVIEW}"));
    written.map_err(|error| usage(contd_fs::at(path)(error)))?;
    let found = if kinds.is_empty() {
        "with a job to fill in, as this is no project that contd knows".to_owned()
    } else {
        format!("for {}", kinds.join(" and "))
    };
    terminal::print(&format!(
        "Wrote {} {found}. Next: {}\n",
        path.display(),
        context.suggest("run")
    ))?;
    Ok(ExitCode::SUCCESS)
}
