//! Process 1 of a container. It runs commands for the daemon, and exits when the daemon's socket
//! closes, on which the kernel kills everything else in the container.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use contd_core::record::Usage;
use contd_core::script::TRACE_PATH;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{self, SigSet};
use nix::sys::signalfd::SignalFd;
use nix::sys::time::TimeValLike;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::super::DEFAULT_PATH;
use super::super::protocol::{self, Identity, Inbox, Launch, Reply, Request};
use super::{identity, kernel, seccomp};
use crate::{Command, Exit, Signal};

const OWN_DIR: &str = "/dev/contd";
const PROGRAM_PATH: &str = "/dev/contd/script";

/// Docker's default, less `MKNOD` and `NET_RAW`.
const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::AUDIT_WRITE);

pub(super) fn run(launch: &Launch) -> ! {
    if let Err(error) = confine().and_then(|()| Init::new(launch)?.serve()) {
        let _ = reply(&Reply::Failed(format!("{error:#}")));
    }
    kernel::exit()
}

fn reply(reply: &Reply) -> io::Result<()> {
    protocol::send(io::stdin(), reply, &[])
}

/// Gives up all that a job must not have, before anything of the image runs.
fn confine() -> Result<()> {
    rustix::thread::set_name(c"contd-init")?;
    let null = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(null)?;
    kernel::close_inherited()?;
    kernel::apply_seccomp(&seccomp::filter()).context("cannot apply the seccomp filter")?;
    for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        match (!CAPABILITIES.contains(capability))
            .then(|| rustix::thread::remove_capability_from_bounding_set(capability))
        {
            // Past the last one that this kernel has.
            Some(Err(rustix::io::Errno::INVAL)) => break,
            dropped => dropped.transpose()?,
        };
    }
    let sets = CapabilitySets {
        effective: CAPABILITIES,
        permitted: CAPABILITIES,
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, sets)?;
    // Keeps the job from this process's memory and from its socket to the daemon.
    Ok(rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?)
}

struct Init {
    identity: Identity,
    can_set_groups: bool,
    children: SignalFd,
    running: Option<Running>,
}

struct Running {
    shell: Pid,
    code: Option<i32>,
    /// The other processes were asked to end too, and get their time to do so.
    is_terminating: bool,
}

impl Init {
    fn new(launch: &Launch) -> Result<Self> {
        let mask = SigSet::from(signal::SIGCHLD);
        mask.thread_block()?;
        fs::create_dir(OWN_DIR)?;
        Ok(Self {
            identity: identity::prepare(&launch.user, launch.home.as_deref())?,
            // Without subordinate ids the kernel does not let a user shed their groups.
            can_set_groups: nix::unistd::setgroups(&[]).is_ok(),
            children: SignalFd::with_flags(&mask, nix::sys::signalfd::SfdFlags::SFD_CLOEXEC)?,
            running: None,
        })
    }

    fn serve(mut self) -> Result<()> {
        reply(&Reply::Ready(self.identity.clone()))?;
        let (daemon, mut inbox) = (io::stdin(), Inbox::default());
        loop {
            let mut ready =
                [PollFd::new(&daemon, PollFlags::IN), PollFd::new(&self.children, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
            let [has_request, has_child] = ready.map(|fd| !fd.revents().is_empty());
            if has_child {
                self.children.read_signal()?;
                self.reap()?;
            }
            if has_request {
                inbox.fill(&daemon)?;
                while let Some(request) = inbox.take()? {
                    self.handle(request)?;
                }
            }
        }
    }

    fn handle(&mut self, request: Request) -> Result<()> {
        match (request, &mut self.running) {
            (Request::Exec(command), None) => match self.start(&command) {
                Ok(shell) => {
                    self.running = Some(Running { shell, code: None, is_terminating: false })
                }
                Err(error) => reply(&Reply::Failed(format!("{error:#}")))?,
            },
            (Request::Signal(Signal::Terminate), Some(running)) => {
                running.is_terminating = true;
                signal_all(signal::SIGTERM);
            }
            (Request::Signal(_), _) => signal_all(signal::SIGKILL),
            _ => bail!("the daemon spoke out of turn"),
        }
        Ok(())
    }

    fn start(&self, command: &Command) -> Result<Pid> {
        let (uid, gid) = (Some(self.identity.uid), Some(self.identity.gid));
        let shell = find_shell(command.env.get("PATH").map_or("", String::as_str))?;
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
            .with_context(|| {
                format!("cannot create the working directory {}", command.working_dir)
            })?;

        let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
        // Fewer wake-ups for a job that prints a lot. Past the user's allowance it stays as it was.
        let _ = rustix::pipe::fcntl_setpipe_size(&stdout, 256 << 10);
        // So that the job can open /dev/stdout, whoever it runs as.
        fchown(&stdout_end, uid, gid)?;
        fchown(&stderr_end, uid, gid)?;
        let mut process = std::process::Command::new(&shell);
        process.arg(PROGRAM_PATH).env_clear().envs(&command.env).current_dir(working_dir);
        process.stdin(Stdio::null()).stdout(stdout_end).stderr(stderr_end);
        kernel::run_as(&mut process, &self.identity, self.can_set_groups);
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
        protocol::send(io::stdin(), &Reply::Started, &[stdout.as_fd(), stderr.as_fd()])?;
        Ok(Pid::from_child(&child))
    }

    /// Reports the command's end once no process is left, so that its files hold still.
    fn reap(&mut self) -> Result<()> {
        let Some(running) = &mut self.running else { return Ok(()) };
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == running.shell => {
                    running.code = status
                        .exit_status()
                        .or(status.terminating_signal().map(|signal| 128 + signal));
                }
                Ok(None) => {
                    if running.code.is_some() && !running.is_terminating {
                        signal_all(signal::SIGKILL);
                    }
                    return Ok(());
                }
                Err(rustix::io::Errno::CHILD) => break,
                _ => {}
            }
        }
        let cpu = getrusage(UsageWho::RUSAGE_CHILDREN)
            .ok()
            .map(|usage| usage.user_time() + usage.system_time());
        let usage = Usage {
            cpu_ms: cpu.map(|cpu| cpu.num_milliseconds().unsigned_abs()),
            peak_memory_bytes: None,
        };
        let trace = identity::read_image_file(TRACE_PATH);
        let mut lines = trace.lines().filter(|line| line.len() < 32);
        let trace =
            [lines.next(), lines.next_back()].into_iter().flatten().collect::<Vec<_>>().join("\n");
        let code = self.running.take().and_then(|running| running.code).unwrap_or(128);
        Ok(reply(&Reply::Exited(Exit { code, trace, usage }))?)
    }
}

fn signal_all(signal: signal::Signal) {
    // It fails only if there is no one left.
    let _ = signal::kill(nix::unistd::Pid::from_raw(-1), signal);
}

fn find_shell(path: &str) -> Result<PathBuf> {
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
