//! Runs programs as the user really is.
//!
//! An ordinary user's daemon lives in a user namespace, where it seems to be root and root's files
//! seem to be nobody's. `ssh` would look for keys in /root, and distrust its own configuration. So
//! a helper process is started before the daemon enters, and runs them. It ends them when the
//! daemon goes.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use contd_core::lock;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

#[derive(Serialize, Deserialize)]
pub(crate) struct Errand {
    /// Looked up in the `PATH` of `env`.
    pub program: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub dir: PathBuf,
}

/// Standard output if it succeeded, and what it complained of if not.
pub(crate) type Outcome = Result<String, String>;

/// With no errand, the one with this id is called off.
type Request = (u64, Option<Errand>);

/// `None` once the helper is gone.
type Waiting = Mutex<Option<HashMap<u64, oneshot::Sender<Outcome>>>>;

pub struct Launcher {
    socket: Mutex<UnixStream>,
    waiting: Arc<Waiting>,
    listening: std::sync::Once,
    next: AtomicU64,
}

impl Launcher {
    /// `helper` must call [`Launcher::serve`]. It starts no thread.
    pub fn start(mut helper: Command) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        helper.env_clear().current_dir("/").process_group(0);
        helper.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        Ok(Self {
            socket: socket.into(),
            waiting,
            listening: std::sync::Once::new(),
            next: 0.into(),
        })
    }

    /// Dropping the future kills the program and all that it started.
    pub(crate) async fn run(&self, errand: Errand) -> Outcome {
        struct CallOff<'a>(&'a Launcher, u64);
        impl Drop for CallOff<'_> {
            fn drop(&mut self) {
                let _ = send(&self.0.socket, &(self.1, None::<Errand>));
            }
        }
        let gone = || {
            "the process that runs Git is gone; run `contd daemon stop` and try again".to_owned()
        };
        let socket = lock(&self.socket).try_clone().map_err(|error| error.to_string())?;
        self.listening.call_once(|| listen(socket, self.waiting.clone()));
        let (id, (sender, outcome)) =
            (self.next.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        lock(&self.waiting).as_mut().ok_or_else(gone)?.insert(id, sender);
        send(&self.socket, &(id, Some(errand))).map_err(|_| gone())?;
        let _call_off = CallOff(self, id);
        outcome.await.map_err(|_| gone())?
    }

    /// Serves the daemon's socket, which is standard input, until it closes.
    pub fn serve() -> io::Result<()> {
        rustix::thread::set_name(c"contd-launcher")?;
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (mut requests, socket) =
            (BufReader::new(socket.try_clone()?), Arc::new(Mutex::new(socket)));
        let running: Arc<Mutex<HashMap<u64, Pid>>> = Arc::default();
        let kill = |pid: &Pid| _ = kill_process_group(*pid, Signal::KILL);
        while let Ok((id, errand)) = rmp_serde::from_read::<_, Request>(&mut requests) {
            let Some(Errand { program, args, env, dir }) = errand else {
                lock(&running).get(&id).into_iter().for_each(kill);
                continue;
            };
            let mut command = Command::new(&program);
            command.args(args).envs(env).current_dir(dir).process_group(0);
            let child =
                command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
            lock(&running).extend(child.as_ref().ok().map(|child| (id, Pid::from_child(child))));
            let (running, socket) = (running.clone(), socket.clone());
            std::thread::spawn(move || {
                let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
                let outcome = match child.and_then(|child| child.wait_with_output()) {
                    Ok(output) if output.status.success() => Ok(text(&output.stdout)),
                    Ok(output) => Err(text(&output.stderr)),
                    Err(error) => Err(format!("cannot run {program}: {error}")),
                };
                lock(&running).remove(&id);
                let _ = send(&socket, &(id, outcome));
            });
        }
        lock(&running).values().for_each(kill);
        Ok(())
    }
}

fn send(socket: &Mutex<UnixStream>, message: &impl Serialize) -> io::Result<()> {
    lock(socket).write_all(&rmp_serde::to_vec(message).map_err(io::Error::other)?)
}

fn listen(socket: UnixStream, waiting: Arc<Waiting>) {
    std::thread::spawn(move || {
        let mut replies = BufReader::new(socket);
        while let Ok((id, outcome)) = rmp_serde::from_read::<_, (u64, Outcome)>(&mut replies) {
            let sender = lock(&waiting).as_mut().and_then(|waiting| waiting.remove(&id));
            let _ = sender.map(|sender| sender.send(outcome));
        }
        *lock(&waiting) = None;
    });
}
