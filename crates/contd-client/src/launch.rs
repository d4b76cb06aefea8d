//! Finds the daemon, or starts it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags};

use crate::{Client, Error, Result};

/// The line that a starting daemon prints once it serves.
pub const READY: &str = "ready\n";

const MAX_DAEMON_LOG: u64 = 1 << 20;

impl Client {
    pub(crate) fn try_connect(&self) -> Result<Option<UnixStream>> {
        match self.home.with_socket_address(|path| UnixStream::connect(path)) {
            Ok(socket) => Ok(Some(socket)),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                Ok(None)
            }
            Err(error) => {
                Err(Error::Protocol(contd_fs::at(&self.home.socket())(error).to_string()))
            }
        }
    }

    pub(crate) fn connect(&self) -> Result<UnixStream> {
        if let Some(socket) = self.try_connect()? {
            return Ok(socket);
        }
        let failed = |error: io::Error| Error::Start(error.to_string());
        contd_fs::create_private(&self.home.state).map_err(failed)?;
        // Of many commands at once, one starts the daemon and the rest find it.
        let turn = open_private(&self.home.state.join("start.lock")).map_err(failed)?;
        turn.lock().map_err(failed)?;
        if let Some(socket) = self.try_connect()? {
            return Ok(socket);
        }
        let said = self.start().map_err(failed)?;
        self.try_connect()?.ok_or_else(|| match said.trim() {
            "" => {
                Error::Start(format!("it ended at once; see {}", self.home.daemon_log().display()))
            }
            reason => Error::Start(reason.to_owned()),
        })
    }

    /// Returns why the daemon cannot serve, or nothing.
    fn start(&self) -> io::Result<String> {
        let log = open_private(&self.home.daemon_log())?;
        if log.metadata()?.len() > MAX_DAEMON_LOG {
            log.set_len(0)?;
        }
        let (reader, writer) = io::pipe()?;
        (self.daemon_command)()?.stdin(Stdio::null()).stdout(writer).stderr(log).spawn()?;
        let (mut reader, mut said) = (BufReader::new(reader), String::new());
        reader.read_line(&mut said)?;
        if said == READY {
            return Ok(String::new());
        }
        reader.read_to_string(&mut said)?;
        Ok(said)
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path).map_err(contd_fs::at(path))
}

pub(crate) fn wait_for_exit(pid: u32) -> io::Result<()> {
    let pid = Pid::from_raw(pid.cast_signed()).ok_or(ErrorKind::InvalidData)?;
    let process = match rustix::process::pidfd_open(pid, PidfdFlags::empty()) {
        Err(rustix::io::Errno::SRCH) => return Ok(()),
        process => process?,
    };
    Ok(rustix::io::retry_on_intr(|| {
        rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], None)
    })
    .map(drop)?)
}
