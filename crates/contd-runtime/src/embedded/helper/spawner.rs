//! Creates the user namespace, then forks a shim for each socket that the daemon sends.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, OpenTreeFlags};

use super::super::cgroup::{self, Hierarchy};
use super::super::protocol::{self, Inbox};
use super::shim;
use crate::{HELPER_COMMAND, kernel};

const SEALED: &str = "sealed";

pub(crate) fn run_spawner(stage: Option<&str>) -> Result<()> {
    if stage == Some(SEALED) {
        return serve();
    }
    let daemon = io::stdin();
    let report = |result: Result<(), &anyhow::Error>| {
        protocol::send(&daemon, &result.map_err(|error| format!("{error:#}")), &[])
    };
    report(
        unshare(CloneFlags::CLONE_NEWUSER)
            .context("cannot create a user namespace")
            .as_ref()
            .copied(),
    )?;
    let is_real_root = Inbox::default().receive(&daemon)?;
    let executable = prepare_mounts(is_real_root).context("cannot mount in a user namespace");
    report(executable.as_ref().map(drop))?;
    let executable = executable?;
    let path = format!("/proc/self/fd/{}", executable.as_raw_fd());
    Err(Command::new(path).arg0("contd").args([HELPER_COMMAND, SEALED]).exec().into())
}

/// Returns this program on a read-only mount. Each init is a fork of it, so a job that reaches
/// its executable through `/proc` must not be able to write to it.
fn prepare_mounts(is_real_root: bool) -> Result<OwnedFd> {
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWCGROUP)?;
    rustix::mount::mount_change(
        "/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )?;
    // libcontainer cannot be told to leave cgroups alone, but does if it may not write to them.
    // The tmpfs is there because cgroup2 cannot be mounted directly on itself.
    for kind in ["tmpfs", "cgroup2"] {
        rustix::mount::mount(kind, cgroup::ROOT, kind, MountFlags::RDONLY, None).context(kind)?;
    }
    if is_real_root {
        // Jobs get the host's own device nodes, and must not `chmod` its /dev/null.
        let dev = rustix::fs::open("/dev", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        kernel::make_read_only(dev.as_fd()).context("/dev")?;
    }
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let executable = rustix::mount::open_tree(CWD, std::env::current_exe()?, flags)?;
    kernel::make_read_only(executable.as_fd())?;
    Ok(executable)
}

fn serve() -> Result<()> {
    rustix::thread::set_name(c"contd-spawner")?;
    kernel::close_inherited(&[])?;
    // Jobs must not inherit how the daemon was started. Children, inits among them, reap themselves.
    SigSet::empty().thread_set_mask()?;
    Signal::iterator().for_each(|signal| {
        kernel::set_ignored(signal, matches!(signal, Signal::SIGCHLD | Signal::SIGPIPE))
    });
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::process::umask(Mode::from_raw_mode(0o022));

    let mut inbox = Inbox::default();
    while let Ok((hierarchies, joins)) = inbox.receive::<(Vec<Hierarchy>, bool)>(io::stdin()) {
        // If anything fails the socket closes, which is how the daemon learns of it.
        let mut fds = inbox.take_all_fds().into_iter();
        if let Some(socket) =
            fds.next().filter(|_| fds.len() == hierarchies.len() + usize::from(joins))
        {
            let network = joins.then(|| fds.next_back()).flatten();
            let cgroup = hierarchies.into_iter().zip(fds.map(Into::into)).collect();
            let _ = kernel::fork(|| shim::run(socket, cgroup, network));
        }
    }
    Ok(())
}
