//! What crosses the API during `contd shell` and `contd run --debug`: MessagePack, each message
//! behind its length as four bytes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::api::RunRequest;
use crate::record::Stream;

/// The client's first message. The rest are [`Typed`].
#[derive(Serialize, Deserialize)]
pub struct Opening {
    pub target: Target,
    /// `None` if the client's input is no terminal.
    pub terminal: Option<Size>,
    /// `TERM`.
    pub term: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Target {
    /// A fresh sandbox for the one job that it selects.
    Job(Box<RunRequest>),
    /// The sandbox that this run kept.
    Failed { workspace: std::path::PathBuf, run: u64 },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Typed {
    Bytes(Bytes),
    End,
    Resize(Size),
}

/// The daemon's messages.
#[derive(Debug, Serialize, Deserialize)]
pub enum Shown {
    /// The shell has started, in the sandbox of this job.
    Started(String),
    Output(Stream, Bytes),
    Exited(i32),
    Failed(String),
}

/// One message, behind its length.
pub fn frame(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    rmp_serde::encode::write_named(&mut frame, message).map_err(std::io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(std::io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}
