//! What the daemon and an agent say to each other: MessagePack, each message behind its length.

use std::io;

use bytes::Bytes;
use contd_core::record::Stream;
use contd_core::tree::{Node, TreePath};
use serde::{Deserialize, Serialize};

use crate::init::{Identity, Setup};
use crate::{Command, Exit, Signal};

/// The most bytes of a log or a file in one message.
pub(super) const CHUNK: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Setup(Setup),
    /// Followed by the bare bytes of each file among `entries`.
    Put {
        dir: String,
        entries: Vec<(TreePath, Node)>,
    },
    Exec(Command),
    Signal(Signal),
    /// The artifact rules, as written.
    Collect(Vec<String>),
}

/// A privileged job can speak in its agent's place, so none of this is trusted.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Ready(Identity),
    Done,
    Output(Stream, Bytes),
    Exited(Exit),
    /// A file is followed by its bytes, as `Data`.
    Found {
        in_output: bool,
        path: Bytes,
        rules: Vec<usize>,
        kind: Kind,
    },
    Data(Bytes),
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Kind {
    Dir { mode: u32 },
    File { mode: u32, size: u64 },
    Link { target: Vec<u8> },
}

pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    rmp_serde::encode::write_named(&mut frame, message).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}
