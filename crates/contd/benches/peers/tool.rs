//! How each tool is run, and the check that it did the work.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::workload::{self, EDITED_FILE, IMAGE, WORKFLOW_FILE, Workload};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tool {
    Wrkflw,
    Act,
    GitlabCiLocal,
    Contd,
}

impl Tool {
    pub(crate) const ALL: [Self; 4] = [Self::Wrkflw, Self::Act, Self::GitlabCiLocal, Self::Contd];
}

/// Dropping it stops its home's daemon.
pub(crate) struct Bench {
    root: PathBuf,
    scratch: PathBuf,
    home: PathBuf,
}

/// Its directory in /proc.
pub(crate) struct Daemon(PathBuf);

impl Daemon {
    fn count(status: &Path, field: &str) -> Result<u64> {
        let status = fs::read_to_string(status)?;
        let value = status.lines().find_map(|line| {
            line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next()
        });
        Ok(value.context("there is no such field")?.parse()?)
    }

    /// `VmRSS` now, or `VmHWM` at its peak.
    pub(crate) fn memory(&self, field: &str) -> Result<u64> {
        Ok(Self::count(&self.0.join("status"), field)? << 10)
    }

    pub(crate) fn wake_ups(&self) -> Result<u64> {
        contd_fs::children(&self.0.join("task"))
            .map(|thread| Self::count(&thread.join("status"), "voluntary_ctxt_switches"))
            .sum()
    }

    pub(crate) fn descriptors(&self) -> u64 {
        contd_fs::children(&self.0.join("fd")).count() as u64
    }

    pub(crate) fn mounts(&self) -> Result<u64> {
        Ok(fs::read_to_string(self.0.join("mountinfo"))?.lines().count() as u64)
    }
}

impl Bench {
    /// The home gets the image that is in `scratch`.
    pub(crate) fn new(root: &Path, scratch: &Path, name: &str) -> Result<Self> {
        let bench = Self {
            root: root.to_owned(),
            scratch: scratch.to_owned(),
            home: scratch.join(format!("home-{name}")),
        };
        crate::run(
            bench.contd().args(["image", "load", "--tag", IMAGE]).arg(scratch.join("image.tar")),
        )?;
        Ok(bench)
    }

    pub(crate) fn with_home(&self, name: &str) -> Result<Self> {
        Self::new(&self.root, &self.scratch, name)
    }

    pub(crate) fn home(&self) -> &Path {
        &self.home
    }

    pub(crate) fn image(&self, name: &str) -> PathBuf {
        self.root.join(format!("images/{name}.tar"))
    }

    pub(crate) fn daemon(&self) -> Result<Daemon> {
        let status: serde_json::Value = serde_json::from_slice(
            &self.contd().args(["daemon", "status", "--json"]).output()?.stdout,
        )?;
        Ok(Daemon(format!("/proc/{}", status["pid"]).into()))
    }

    pub(crate) fn contd(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_contd"));
        command.env("CONTD_HOME", self.home()).envs(workload::secrets());
        command
    }

    fn command(&self, tool: Tool, workload: &Workload) -> Command {
        let peers = self.root.join("peers/bin");
        let (program, arguments) = match tool {
            Tool::Contd => {
                let mut contd = self.contd();
                contd.args(["run", "--runtime", workload.runtime]);
                return contd;
            }
            Tool::Wrkflw => ("wrkflw", format!("run --runtime docker {WORKFLOW_FILE}")),
            Tool::GitlabCiLocal => ("node", peers.join("gitlab-ci-local").display().to_string()),
            Tool::Act => (
                "act",
                format!(
                    "--pull=false --action-offline-mode --no-cache-server --artifact-server-addr 127.0.0.1 \
                     --cache-server-addr 127.0.0.1 -P ubuntu-latest={IMAGE} -W {}",
                    workload::ACT_WORKFLOW_FILE
                ),
            ),
        };
        let mut command = Command::new(peers.join(program));
        command.args(arguments.split_whitespace());
        command
    }

    /// Edits one file, and times the tool's whole process with its output going to a file.
    pub(crate) fn time(&self, tool: Tool, workload: &Workload, dir: &Path) -> Result<Duration> {
        static EDITS: AtomicUsize = AtomicUsize::new(0);
        let edit = format!("edit-{}-end", EDITS.fetch_add(1, Ordering::Relaxed));
        fs::write(dir.join(EDITED_FILE), format!("{edit}\n"))?;
        let path = self.scratch.join("output");
        let output = File::create(&path)?;
        let mut command = self.command(tool, workload);
        command.current_dir(dir).stdin(Stdio::null()).stderr(output.try_clone()?).stdout(output);

        let started = Instant::now();
        let status = command.status()?;
        let time = started.elapsed();

        let output = fs::read_to_string(&path)?;
        let end = output.lines().rev().take(20).collect::<Vec<_>>().join("\n");
        ensure!(status.success(), "{tool:?} failed:\n{end}");
        // wrkflw prints no log of a job that passes.
        if tool != Tool::Wrkflw {
            ensure!(
                output.matches(&edit).count() >= workload.jobs,
                "not all jobs of {tool:?} saw the edit:\n{end}"
            );
            ensure!(output.lines().count() >= workload.log_lines, "{tool:?} lost log lines");
        }
        if tool == Tool::Contd {
            ensure!(
                workload::secrets().all(|(_, value)| !output.contains(&value)),
                "contd printed a secret"
            );
        }
        Ok(time)
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        let _ = self.contd().args(["daemon", "stop"]).output();
    }
}
