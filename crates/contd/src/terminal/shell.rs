//! Joins this terminal to a shell in a sandbox.

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Result, bail};
use contd_client::Client;
use contd_core::record::Stream;
use contd_core::shell::{Opening, Shown, Size, Target, Typed};
use futures_util::{TryStreamExt, stream};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::failure;

/// Returns the shell's exit code. `state` says what the sandbox is like.
pub(crate) async fn attach(client: &Client, target: Target, state: &str) -> Result<u8> {
    let terminal = io::stdin().is_terminal().then(size).flatten();
    let (keys, mut typed) = mpsc::channel(4);
    let opening = Opening { target, terminal, term: std::env::var("TERM").ok() };
    let (mut resizes, mut interrupts) =
        (signal(SignalKind::window_change())?, signal(SignalKind::interrupt())?);
    let session = async {
        let mut shown = client
            .shell(&opening, stream::poll_fn(move |context| typed.poll_recv(context)))
            .await?;
        let mut _raw = None;
        loop {
            let next = tokio::select! {
                next = shown.try_next() => next?,
                _ = resizes.recv() => {
                    let _ = size().map(|size| keys.try_send(Typed::Resize(size)));
                    continue;
                }
            };
            match next {
                Some(Shown::Started(job)) => {
                    if terminal.is_some() {
                        super::note(&format!(
                            "In the sandbox of `{job}`, {state}.\nEdits here do not reach your checkout; `exit` leaves."
                        ));
                        _raw = Some(Raw::enter()?);
                    }
                    forward_input(keys.clone());
                }
                Some(Shown::Output(Stream::Stdout, bytes)) => super::print(&bytes)?,
                Some(Shown::Output(Stream::Stderr, bytes)) => io::stderr().write_all(&bytes)?,
                Some(Shown::Exited(code)) => return Ok(code as u8),
                Some(Shown::Failed(reason)) => bail!(reason),
                None => bail!("lost the connection to the daemon"),
            }
        }
    };
    tokio::select! {
        code = session => code,
        // In raw mode Ctrl-C is a key like any other, so this is from before that, or with no terminal.
        _ = interrupts.recv() => Ok(failure::CANCELLED),
    }
}

fn size() -> Option<Size> {
    termios::tcgetwinsize(io::stdin())
        .ok()
        .map(|size| Size { rows: size.ws_row, columns: size.ws_col })
}

/// On a thread, as a read of standard input cannot be called off.
fn forward_input(keys: mpsc::Sender<Typed>) {
    std::thread::spawn(move || {
        let mut buffer = vec![0; 32 << 10];
        while let Ok(size @ 1..) = io::stdin().read(&mut buffer)
            && keys.blocking_send(Typed::Bytes(buffer[..size].to_vec().into())).is_ok()
        {}
        let _ = keys.blocking_send(Typed::End);
    });
}

/// Puts the terminal back when dropped.
struct Raw(Termios);

impl Raw {
    fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
