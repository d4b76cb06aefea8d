//! How each tool is run, and the check that it did the work.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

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

pub(crate) struct Bench {
    peers: PathBuf,
    scratch: PathBuf,
    edits: usize,
}

impl Bench {
    pub(crate) fn new(root: &Path, scratch: &Path) -> Self {
        Self { peers: root.join("peers/bin"), scratch: scratch.to_owned(), edits: 0 }
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.scratch.join("contd-home")
    }

    pub(crate) fn contd(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_contd"));
        command.env("CONTD_HOME", self.home()).envs(workload::secrets());
        command
    }

    fn command(&self, tool: Tool, workload: &Workload) -> Command {
        let (program, arguments) = match tool {
            Tool::Contd => {
                let mut contd = self.contd();
                contd.args(["run", "--runtime", workload.runtime]);
                return contd;
            }
            Tool::Wrkflw => ("wrkflw", format!("run --runtime docker {WORKFLOW_FILE}")),
            Tool::GitlabCiLocal => {
                ("node", self.peers.join("gitlab-ci-local").display().to_string())
            }
            Tool::Act => (
                "act",
                format!(
                    "--pull=false --action-offline-mode --no-cache-server --artifact-server-addr 127.0.0.1 \
                     --cache-server-addr 127.0.0.1 -P ubuntu-latest={IMAGE} -W {}",
                    workload::ACT_WORKFLOW_FILE
                ),
            ),
        };
        let mut command = Command::new(self.peers.join(program));
        command.args(arguments.split_whitespace());
        command
    }

    /// Edits one file, and times the tool's whole process with its output going to a file.
    pub(crate) fn time(&mut self, tool: Tool, workload: &Workload, dir: &Path) -> Result<Duration> {
        self.edits += 1;
        let edit = format!("edit-{}-end", self.edits);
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
