//! Where contd keeps its files.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use crate::Dir;

const SOCKET: &str = "daemon.sock";

#[derive(Clone, Debug)]
pub struct Home {
    pub config_file: PathBuf,
    /// Records, which are kept, and the daemon's lock and log.
    pub state: PathBuf,
    /// Images, source copies and job directories, which can be deleted at any time.
    pub cache: PathBuf,
}

impl Home {
    /// The layout of `CONTD_HOME`.
    pub fn under(root: &Path) -> Self {
        Self {
            config_file: root.join("config.toml"),
            state: root.join("state"),
            cache: root.join("cache"),
        }
    }

    /// The socket lies beside the lock and not in `XDG_RUNTIME_DIR`, which cron and `sudo` leave
    /// unset: such a client would find the lock held and no socket.
    pub fn socket(&self) -> PathBuf {
        self.state.join(SOCKET)
    }

    /// Tells this home from others, in names that all users of a machine share.
    pub fn id(&self) -> String {
        contd_core::Digest::of(self.state.as_os_str().as_encoded_bytes()).short()
    }

    /// Holds the token of the account that the command line has unlocked.
    pub fn session(&self) -> PathBuf {
        self.state.join("session")
    }

    pub fn daemon_log(&self) -> PathBuf {
        self.state.join("daemon.log")
    }

    /// Calls `use_path` with a name for the socket that fits a socket address.
    pub fn with_socket_address<T>(
        &self,
        use_path: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        with_short_address(&self.socket(), use_path)
    }
}

/// Calls `use_path` with a name for `socket` that fits a socket address.
pub fn with_short_address<T>(
    socket: &Path,
    use_path: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let Some((dir, name)) =
        socket.parent().zip(socket.file_name()).filter(|_| socket.as_os_str().len() >= 100)
    else {
        return use_path(socket);
    };
    let dir = Dir::open(dir)?;
    use_path(&Path::new(&format!("/proc/self/fd/{}", dir.as_fd().as_raw_fd())).join(name))
}
