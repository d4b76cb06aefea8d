//! From the command line to what the daemon is asked, for every command that takes a pipeline there.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::path::PathBuf;

use anyhow::{Result, bail};
use contd_core::api::RunRequest;
use contd_core::pipeline::Job;
use contd_core::record::RuntimeKind;

use crate::context::{Context, Loaded, read_text};
use crate::failure::usage;

const MAX_SECRET_FILE: usize = 4 << 20;

/// The options that decide what a job sees.
#[derive(clap::Args)]
pub(crate) struct JobOptions {
    /// Set a variable in every job
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Read secrets from this dotenv file, before the environment
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Where jobs run; `docker` is also for Podman
    #[arg(long, env = "CONTD_RUNTIME", default_value = "auto", ignore_case = true)]
    runtime: Runtime,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Runtime {
    Auto,
    Embedded,
    #[value(alias = "podman")]
    Docker,
}

impl JobOptions {
    /// Also returns the jobs that `names` select.
    pub(crate) fn request(
        &self,
        context: &Context,
        names: &[String],
    ) -> Result<(RunRequest, Vec<Job>)> {
        let Loaded { workspace, text, pipeline, .. } = context.load_pipeline()?;
        let jobs = pipeline.select(names).map_err(usage)?.jobs;
        // The value may be a secret, so the message does not repeat it.
        let variable = |pair: &String| {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| usage("`-e` takes NAME=VALUE"))?;
            Ok((name.to_owned(), value.to_owned()))
        };
        let request = RunRequest {
            workspace,
            pipeline: text,
            select: names.to_vec(),
            env: self.env.iter().map(variable).collect::<Result<_>>()?,
            secrets: self.secrets(&jobs)?,
            secret_file: self.secret_file.as_ref().and_then(|file| file.canonicalize().ok()),
            runtime: match self.runtime {
                Runtime::Auto => None,
                Runtime::Embedded => Some(RuntimeKind::Embedded),
                Runtime::Docker => Some(RuntimeKind::Docker),
            },
            caller: context.caller()?,
            ..RunRequest::default()
        };
        Ok((request, jobs))
    }

    /// The secrets that `jobs` name, as far as they are set. The daemon refuses a run if one is not.
    fn secrets(&self, jobs: &[Job]) -> Result<BTreeMap<String, String>> {
        let mut from_file = BTreeMap::new();
        if let Some(path) = &self.secret_file {
            let text = read_text(path, MAX_SECRET_FILE)?;
            from_file = contd_core::dotenv::parse(&text)
                .map_err(|error| usage(format!("{}, {error}", path.display())))?;
        }
        let mut secrets = BTreeMap::new();
        for name in jobs.iter().flat_map(|job| &job.secrets) {
            match from_file.get(&**name).cloned().map_or_else(|| env::var(&**name), Ok) {
                Ok(value) => _ = secrets.insert(name.to_string(), value),
                Err(VarError::NotPresent) => {}
                Err(VarError::NotUnicode(_)) => {
                    bail!(usage(format!("the secret {name} is not UTF-8 text; pass it in base64")))
                }
            }
        }
        Ok(secrets)
    }
}
