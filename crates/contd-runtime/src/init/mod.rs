//! Process 1 of a sandbox, on every runtime. It confines itself, runs the job's commands, and
//! tells what they used. When it exits, the kernel kills everything else in the sandbox.
//!
//! How it hears from the daemon is each runtime's own: `embedded::helper::serve` and `agent::serve`.

mod confine;
mod extras;
mod identity;
mod input;
mod meter;
mod seccomp;
mod shell;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use contd_core::pipeline::{Confinement, Ready};
use contd_core::script::TRACE_PATH;
use nix::sys::signal::{self, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, WaitOptions};
use serde::{Deserialize, Serialize};

use crate::{Command, Control, Exit, Probed, Spec};
pub(crate) use confine::{STANDARD_CAPABILITIES, confine};
pub(crate) use extras::{BUNDLE, BUNDLE_VARIABLES, IMAGE_BUNDLES};
pub(crate) use identity::Identity;
pub(crate) use input::END_OF_TRANSMISSION;
use input::{Keyboard, Streams};
pub(crate) use meter::Meter;
pub(crate) use seccomp::engine_profile;

pub(crate) const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// contd's own files in the sandbox.
pub(crate) const OWN_DIR: &str = "/dev/contd";

/// A program may cope with a fork that is refused. One that is still at its limit after this many
/// looks is a fork loop, and would only run into its time-out.
const LOOKS_AT_THE_LIMIT: u32 = 3;
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub confinement: Confinement,
    /// A name, `uid` or `uid:gid`; empty for root.
    pub user: String,
    /// The image's `HOME`.
    pub home: Option<String>,
    pub has_engine: bool,
    pub has_services: bool,
}

impl Setup {
    /// The job's `user` wins over the image's, and nobody stands in for root in a restricted job.
    pub(crate) fn new(spec: &Spec<'_>, image_user: &str, home: Option<String>) -> Self {
        let Spec { confinement, user, docker: has_engine, .. } = *spec;
        let needs_stand_in =
            confinement.is_restricted() && contd_core::pipeline::is_root(image_user);
        let user = user.unwrap_or(if needs_stand_in { "65534:65534" } else { image_user });
        Self {
            confinement,
            user: user.to_owned(),
            home,
            has_engine,
            has_services: !spec.services.is_empty(),
        }
    }
}

pub(crate) struct Init {
    confinement: Confinement,
    identity: Identity,
    meter: Meter,
    can_set_groups: bool,
    children: SignalFd,
    running: Option<Running>,
}

struct Running {
    command: Command,
    shell: Pid,
    probe: Option<Pid>,
    keyboard: Option<Keyboard>,
    code: Option<i32>,
    /// The other processes were asked to end too, and get their time to do so.
    is_terminating: bool,
    next_look: Option<Instant>,
    looks_at_the_limit: u32,
}

impl Init {
    pub(crate) fn new(confinement: Confinement, identity: Identity, meter: Meter) -> Result<Self> {
        let mask = SigSet::from(signal::SIGCHLD);
        mask.thread_block()?;
        std::fs::create_dir_all(OWN_DIR)?;
        meter.check(&confinement.resources)?;
        Ok(Self {
            confinement,
            identity,
            meter,
            // Without subordinate ids the kernel does not let a user shed their groups.
            can_set_groups: nix::unistd::setgroups(&[]).is_ok(),
            children: SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC)?,
            running: None,
        })
    }

    /// Returns the read ends of its stdout and stderr.
    pub(crate) fn start(&mut self, mut command: Command) -> Result<[OwnedFd; 2]> {
        ensure!(self.running.is_none(), "a command is running already");
        extras::link_caches(&command.cache, &self.identity)?;
        extras::trust(&command.certificates, &mut command.env)?;
        let Streams { theirs, outputs: pipes, keyboard } =
            Streams::new(command.input, &self.identity)?;
        self.meter.start();
        let shell = shell::start(&command, theirs, self)?;
        let next_look = self.confinement.resources.pids.map(|_| Instant::now() + LOOK_EVERY);
        self.running = Some(Running {
            command,
            shell,
            probe: None,
            keyboard,
            code: None,
            is_terminating: false,
            next_look,
            looks_at_the_limit: 0,
        });
        Ok(pipes)
    }

    /// Returns the answer to a probe, if that is known at once.
    pub(crate) fn control(&mut self, control: Control) -> Option<Probed> {
        let running = self.running.as_mut()?;
        match control {
            Control::Terminate => {
                running.is_terminating = true;
                signal_all(signal::SIGTERM);
            }
            Control::Kill => signal_all(signal::SIGKILL),
            Control::Type(typed) => running.keyboard.as_mut()?.add(typed),
            Control::Probe(Ready::Port(port)) => {
                let answers = |address: IpAddr| {
                    TcpStream::connect_timeout(&(address, port).into(), LOOK_EVERY).is_ok()
                };
                let is_ready =
                    answers(Ipv4Addr::LOCALHOST.into()) || answers(Ipv6Addr::LOCALHOST.into());
                return Some(if is_ready { Probed::Ready } else { Probed::NotYet });
            }
            Control::Probe(Ready::Command(words)) => {
                // One that has not ended by now hangs.
                running.probe.take().into_iter().for_each(|probe| {
                    _ = rustix::process::kill_process_group(probe, rustix::process::Signal::KILL)
                });
                let probe = shell::start_beside(&words, &self.running.as_ref()?.command, self).ok();
                self.running.as_mut()?.probe = probe;
                return probe.is_none().then_some(Probed::NotYet);
            }
        }
        None
    }

    /// Waits for anything to happen. Returns the end of the command or of a probe, if that was it,
    /// and for each of `inputs` whether it can be read.
    pub(crate) fn wait(
        &mut self,
        inputs: &[BorrowedFd<'_>],
    ) -> Result<(Option<Probed>, Vec<bool>)> {
        if let Some(running) = &mut self.running {
            running.keyboard.take_if(|keyboard| !keyboard.flush());
        }
        let mut fds: Vec<_> = inputs.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        fds.push(PollFd::new(&self.children, PollFlags::IN));
        let blocked =
            self.running.as_ref().and_then(|running| running.keyboard.as_ref()?.blocked_on());
        fds.extend(blocked.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::OUT)));
        let next_look = self.running.as_ref().and_then(|running| running.next_look);
        let timeout = next_look
            .map(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())))
            .transpose()?;
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))?;
        let mut ready: Vec<_> =
            fds[..=inputs.len()].iter().map(|fd| !fd.revents().is_empty()).collect();
        if next_look.is_some_and(|at| at <= Instant::now()) {
            self.stop_a_fork_loop();
        }
        if ready.pop() == Some(true) {
            self.children.read_signal()?;
            return Ok((self.reap(), ready));
        }
        Ok((None, ready))
    }

    fn stop_a_fork_loop(&mut self) {
        let Some(running) = &mut self.running else { return };
        running.next_look = Some(Instant::now() + LOOK_EVERY);
        running.looks_at_the_limit =
            if self.meter.is_at_process_limit() { running.looks_at_the_limit + 1 } else { 0 };
        if running.looks_at_the_limit >= LOOKS_AT_THE_LIMIT {
            signal_all(signal::SIGKILL);
        }
    }

    /// Reports the command's end once no process is left, so that its files hold still.
    fn reap(&mut self) -> Option<Probed> {
        let (running, mut probed) = (self.running.as_mut()?, None);
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == running.shell => {
                    running.code = status
                        .exit_status()
                        .or(status.terminating_signal().map(|signal| 128 + signal));
                }
                Ok(Some((pid, status)))
                    if running.probe.take_if(|probe| *probe == pid).is_some() =>
                {
                    probed = Some(if status.exit_status() == Some(0) {
                        Probed::Ready
                    } else {
                        Probed::NotYet
                    });
                }
                Ok(None) => {
                    if running.code.is_some() && !running.is_terminating {
                        signal_all(signal::SIGKILL);
                    }
                    return probed;
                }
                Err(rustix::io::Errno::CHILD) => break,
                _ => {}
            }
        }
        let trace = contd_core::script::ends_of(&identity::read_image_file(TRACE_PATH));
        Some(Probed::Exited(Exit {
            code: self.running.take()?.code.unwrap_or(128),
            trace,
            usage: self.meter.usage(),
            limit: self.meter.limit_reached(&self.confinement),
        }))
    }
}

fn signal_all(signal: signal::Signal) {
    // It fails only if there is no one left.
    let _ = signal::kill(nix::unistd::Pid::from_raw(-1), signal);
}
