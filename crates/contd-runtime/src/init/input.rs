//! A command's standard streams, and what is typed into them.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::fchown;

use contd_core::shell::{Size, Typed};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::Winsize;

use super::Identity;
use crate::Input;

/// What a terminal takes for the end of input.
pub(crate) const END_OF_TRANSMISSION: u8 = 4;

pub(super) struct Streams {
    /// Standard input, output and error, as the command gets them.
    pub theirs: [OwnedFd; 3],
    /// The read ends of its output and error.
    pub outputs: [OwnedFd; 2],
    pub keyboard: Option<Keyboard>,
}

impl Streams {
    pub(super) fn new(input: Input, identity: &Identity) -> io::Result<Self> {
        let pipe =
            || io::pipe().map(|(reader, writer)| (OwnedFd::from(reader), OwnedFd::from(writer)));
        let ((stdout, stdout_end), (stderr, stderr_end)) = (pipe()?, pipe()?);
        // Fewer wake-ups for a job that prints a lot. Past the user's allowance it stays as it was.
        let _ = rustix::pipe::fcntl_setpipe_size(&stdout, 256 << 10);
        let (theirs, stdout, keyboard) = match input {
            Input::Empty => {
                ([std::fs::File::open("/dev/null")?.into(), stdout_end, stderr_end], stdout, None)
            }
            Input::Pipe => {
                let (stdin, keys) = pipe()?;
                ([stdin, stdout_end, stderr_end], stdout, Some(Keyboard::new(keys, false)?))
            }
            Input::Terminal(size) => {
                let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
                let master = pty::openpt(flags)?;
                pty::unlockpt(&master)?;
                resize(&master, size);
                let terminal = pty::ioctl_tiocgptpeer(&master, flags)?;
                (
                    [terminal.try_clone()?, terminal.try_clone()?, terminal],
                    master.try_clone()?,
                    Some(Keyboard::new(master, true)?),
                )
            }
        };
        // So that the job can open /dev/stdout, whoever it runs as.
        theirs[1..].iter().try_for_each(|fd| fchown(fd, Some(identity.uid), Some(identity.gid)))?;
        Ok(Self { theirs, outputs: [stdout, stderr], keyboard })
    }
}

/// Holds what the command has not read yet, so that init never waits for it.
pub(super) struct Keyboard {
    target: OwnedFd,
    is_terminal: bool,
    waiting: VecDeque<u8>,
    has_ended: bool,
}

impl Keyboard {
    fn new(target: OwnedFd, is_terminal: bool) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&target, true)?;
        Ok(Self { target, is_terminal, waiting: VecDeque::new(), has_ended: false })
    }

    pub(super) fn add(&mut self, typed: Typed) {
        match typed {
            Typed::Bytes(bytes) => self.waiting.extend(bytes),
            Typed::End if self.is_terminal => self.waiting.push_back(END_OF_TRANSMISSION),
            Typed::End => self.has_ended = true,
            Typed::Resize(size) => resize(&self.target, size),
        }
    }

    /// Writes what fits. Returns whether it is still of use.
    pub(super) fn flush(&mut self) -> bool {
        while !self.waiting.is_empty() {
            match rustix::io::write(&self.target, self.waiting.as_slices().0) {
                Ok(written) => drop(self.waiting.drain(..written)),
                Err(error) => return error == rustix::io::Errno::AGAIN,
            }
        }
        !self.has_ended
    }

    pub(super) fn blocked_on(&self) -> Option<BorrowedFd<'_>> {
        (!self.waiting.is_empty()).then(|| self.target.as_fd())
    }
}

fn resize(terminal: &OwnedFd, size: Size) {
    let _ = rustix::termios::tcsetwinsize(
        terminal,
        Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 },
    );
}
