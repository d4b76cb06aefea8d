//! A command in a container: a WebSocket whose messages each start with their channel.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use contd_core::record::Stream;
use contd_core::shell::Typed;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use hyper::Request;
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::cluster::Cluster;
use crate::Input;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;
/// The default of 128 KiB would be most of what a job in flight costs the daemon.
const READ_BUFFER: usize = 16 << 10;

type Socket = WebSocketStream<hyper_util::rt::TokioIo<hyper::upgrade::Upgraded>>;

pub(super) struct Mouth(SplitSink<Socket, Message>);
pub(super) struct Ear(SplitStream<Socket>);

pub(super) enum Heard {
    Output(Stream, Bytes),
    Exited(i32),
}

/// `words` are in the request's URL, and so in the cluster's audit log.
pub(super) async fn open(
    cluster: &Cluster,
    pod: &str,
    container: &str,
    words: &[&str],
    input: Input,
) -> Result<(Mouth, Ear)> {
    let streams: &[_] = match input {
        Input::Empty => &["stdout", "stderr"],
        Input::Pipe => &["stdin", "stdout", "stderr"],
        Input::Terminal(_) => &["stdin", "stdout", "tty"],
    };
    let query = streams
        .iter()
        .map(|&stream| (stream, "true"))
        .chain([("container", container)])
        .chain(words.iter().map(|&word| ("command", word)));
    let path = cluster.path(&format!(
        "pods/{pod}/exec?{}",
        serde_urlencoded::to_string(query.collect::<Vec<_>>())?
    ));
    let connection =
        cluster.promptly(cluster.client.connect(Request::get(path).body(Vec::new())?)).await?;
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        .write_buffer_size(0)
        .max_message_size(Some(4 << 20));
    let (mouth, ear) = WebSocketStream::from_raw_socket(
        connection.into_stream().into_inner(),
        Role::Client,
        Some(config),
    )
    .await
    .split();
    let mut mouth = Mouth(mouth);
    if let Input::Terminal(size) = input {
        mouth.type_in(Typed::Resize(size)).await?;
    }
    Ok((mouth, Ear(ear)))
}

impl Mouth {
    async fn send(&mut self, channel: u8, bytes: &[u8]) -> Result<()> {
        self.0.send(Message::binary([&[channel], bytes].concat())).await.context(BROKEN)
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.send(STDIN, bytes).await
    }

    pub(super) async fn type_in(&mut self, typed: Typed) -> Result<()> {
        match typed {
            Typed::Bytes(bytes) => self.write(&bytes).await,
            Typed::End => self.send(CLOSE, &[STDIN]).await,
            Typed::Resize(size) => {
                self.send(
                    RESIZE,
                    json!({"Width": size.columns, "Height": size.rows}).to_string().as_bytes(),
                )
                .await
            }
        }
    }

    /// A load balancer drops a connection that is silent.
    pub(super) async fn ping(&mut self) -> Result<()> {
        self.0.send(Message::Ping(Bytes::new())).await.context(BROKEN)
    }
}

pub(super) const BROKEN: &str = "the connection to its Pod broke";

impl Ear {
    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> Result<Heard> {
        loop {
            let Message::Binary(message) = self.0.next().await.context(BROKEN)?.context(BROKEN)?
            else {
                continue;
            };
            match *message {
                [STDOUT, _, ..] => return Ok(Heard::Output(Stream::Stdout, message.slice(1..))),
                [STDERR, _, ..] => return Ok(Heard::Output(Stream::Stderr, message.slice(1..))),
                [STATUS, _, ..] => {
                    return exit_code(&serde_json::from_slice(&message[1..])?).map(Heard::Exited);
                }
                _ => {}
            }
        }
    }

    /// Drops its output.
    pub(super) async fn finish(mut self) -> Result<i32> {
        loop {
            if let Heard::Exited(code) = self.next().await? {
                return Ok(code);
            }
        }
    }
}

fn exit_code(status: &Value) -> Result<i32> {
    let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
    match causes
        .find(|cause| cause["reason"] == "ExitCode")
        .and_then(|cause| cause["message"].as_str()?.parse().ok())
    {
        Some(code) => Ok(code),
        None if status["status"] == "Success" => Ok(0),
        None => bail!("the cluster says: {}", status["message"].as_str().unwrap_or_default()),
    }
}
