//! Starts a command's shell.

use std::fs;
use std::io::{self, PipeReader};
use std::os::unix::fs::{PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use contd_core::script::TRACE_PATH;
use rustix::process::Pid;

use super::{DEFAULT_PATH, Init};
use crate::{Command, kernel};

const PROGRAM_PATH: &str = "/dev/contd/script";

pub(super) fn start(command: &Command, init: &Init) -> Result<(Pid, [PipeReader; 2])> {
    let (uid, gid) = (Some(init.identity.uid), Some(init.identity.gid));
    let shell = find(command.env.get("PATH").map_or("", String::as_str))?;
    fs::write(PROGRAM_PATH, &command.program)?;
    fs::write(TRACE_PATH, "")?;
    chown(TRACE_PATH, uid, gid)?;
    // As under Docker, a missing working directory is created.
    let working_dir = Path::new(&command.working_dir);
    let missing: Vec<_> = working_dir.ancestors().take_while(|dir| !dir.exists()).collect();
    missing
        .iter()
        .rev()
        .try_for_each(|dir| fs::create_dir(dir).and_then(|()| chown(dir, uid, gid)))
        .with_context(|| format!("cannot create the working directory {}", command.working_dir))?;

    let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
    // Fewer wake-ups for a job that prints a lot. Past the user's allowance it stays as it was.
    let _ = rustix::pipe::fcntl_setpipe_size(&stdout, 256 << 10);
    // So that the job can open /dev/stdout, whoever it runs as.
    fchown(&stdout_end, uid, gid)?;
    fchown(&stderr_end, uid, gid)?;
    let mut process = std::process::Command::new(&shell);
    process.arg(PROGRAM_PATH).env_clear().envs(&command.env).current_dir(working_dir);
    process.stdin(Stdio::null()).stdout(stdout_end).stderr(stderr_end);
    if init.confinement.resources.memory_bytes.is_some() {
        kernel::sacrifice_first(&mut process);
    }
    kernel::run_as(&mut process, &init.identity, init.can_set_groups);
    let child = process.spawn().map_err(|error| {
        let hint = if error.kind() == io::ErrorKind::ArgumentListTooLong {
            "; a variable holds at most 128 KiB"
        } else {
            ""
        };
        anyhow::anyhow!(
            "cannot start {} in {}: {error}{hint}",
            shell.display(),
            command.working_dir
        )
    })?;
    Ok((Pid::from_child(&child), [stdout, stderr]))
}

fn find(path: &str) -> Result<PathBuf> {
    let dirs = || {
        path.split(':')
            .chain(DEFAULT_PATH.split(':'))
            .map(Path::new)
            .filter(|dir| dir.is_absolute())
    };
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    ["bash", "sh"]
        .iter()
        .find_map(|shell| dirs().map(|dir| dir.join(shell)).find(is_program))
        .context("the image has neither bash nor sh; choose one with a shell")
}
