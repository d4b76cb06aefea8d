//! The daemon's end of an agent.

use std::io::{self, BufWriter, Read, Write};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Buf, Bytes};
use contd_core::pipeline::{ArtifactRule, WORKSPACE};
use contd_core::record::Stream;
use contd_core::tree::{Node, TreePath};
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use tokio_util::io::StreamReader;

use super::protocol::{self, CHUNK, Kind, Reply, Request};
use crate::init::{Identity, Setup};
use crate::{
    Command, Exit, Files, Found, FoundKind, GONE, Signal, Streams, Visitor, blocking, lock,
};

/// Messages that wait in each direction.
const QUEUE: usize = 8;

/// Where the running command's stdout and stderr go.
type Outputs = Arc<Mutex<Option<[mpsc::Sender<Bytes>; 2]>>>;

/// Dropping it hangs up.
pub(crate) struct Link {
    requests: mpsc::Sender<Vec<u8>>,
    replies: mpsc::Receiver<Reply>,
    outputs: Outputs,
    _pumps: JoinSet<()>,
}

impl Link {
    pub(crate) fn new(
        mut input: impl AsyncWrite + Send + Unpin + 'static,
        output: impl AsyncRead + Send + Unpin + 'static,
    ) -> Self {
        let ((requests, mut outgoing), (incoming, replies)) =
            (mpsc::channel::<Vec<u8>>(QUEUE), mpsc::channel(QUEUE));
        let (outputs, mut pumps) = (Outputs::default(), JoinSet::new());
        pumps.spawn(async move {
            while let Some(bytes) = outgoing.recv().await
                && input.write_all(&bytes).await.is_ok()
                && input.flush().await.is_ok()
            {}
        });
        pumps.spawn(route(output, incoming, outputs.clone()));
        Self { requests, replies, outputs, _pumps: pumps }
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.replies.is_closed()
    }

    pub(crate) async fn set_up(&mut self, setup: Setup) -> Result<Identity> {
        self.send(&Request::Setup(setup)).await?;
        match self.receive().await? {
            Reply::Ready(identity) => Ok(identity),
            _ => Err(out_of_turn()),
        }
    }

    pub(crate) async fn put(&mut self, files: Files) -> Result<()> {
        let mut trees = vec![(WORKSPACE, files.workspace), ("/output", Arc::default())];
        trees.extend(
            (!files.artifacts.entries().is_empty()).then_some(("/artifacts", files.artifacts)),
        );
        let (count, mut target) =
            (trees.len(), BufWriter::with_capacity(CHUNK, Queue(self.requests.clone())));
        let sending = blocking(move || {
            for (dir, tree) in trees {
                let entries = tree.entries().to_vec();
                target.write_all(&protocol::encode(&Request::Put {
                    dir: dir.to_owned(),
                    entries,
                })?)?;
                for (path, node) in tree.entries() {
                    if let Node::File { digest, size, .. } = node
                        && files.contents.open(digest, *size)?.copy_to(&mut target)? != *size
                    {
                        return Err(io::Error::other(format!(
                            "the stored copy of {path} is cut short"
                        )));
                    }
                }
            }
            target.flush()
        });
        match sending.await {
            // The agent has hung up, and may have said why.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            sent => sent.context("cannot fill the job's directory")?,
        }
        for _ in 0..count {
            self.expect_done().await?;
        }
        Ok(())
    }

    pub(crate) async fn exec(&mut self, command: Command) -> Result<Streams> {
        let pipe = || {
            let (sender, mut receiver) = mpsc::channel::<Bytes>(QUEUE);
            let chunks = stream::poll_fn(move |context| receiver.poll_recv(context));
            (sender, Box::pin(StreamReader::new(chunks.map(io::Result::Ok))))
        };
        let ((to_stdout, stdout), (to_stderr, stderr)) = (pipe(), pipe());
        *lock(&self.outputs) = Some([to_stdout, to_stderr]);
        self.send(&Request::Exec(command)).await?;
        self.expect_done().await?;
        Ok(Streams { stdout, stderr })
    }

    pub(crate) async fn signal(&mut self, signal: Signal) -> Result<()> {
        self.send(&Request::Signal(signal)).await
    }

    /// It is safe to cancel.
    pub(crate) async fn wait(&mut self) -> Result<Exit> {
        match self.receive().await? {
            Reply::Exited(exit) => Ok(exit),
            _ => Err(out_of_turn()),
        }
    }

    /// It blocks. After a failure the link is of no further use.
    pub(crate) fn collect(
        &mut self,
        rules: &[ArtifactRule],
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        let request = Request::Collect(rules.iter().map(|rule| rule.written.clone()).collect());
        Queue(self.requests.clone()).write_all(&protocol::encode(&request)?).context(GONE)?;
        loop {
            let (in_output, path, matched, kind) = match checked(self.replies.blocking_recv())? {
                Reply::Found { in_output, path, rules, kind } => (in_output, path, rules, kind),
                Reply::Done => return Ok(()),
                _ => return Err(out_of_turn()),
            };
            let path = TreePath::new(path).ok_or_else(out_of_turn)?;
            ensure!(matched.iter().all(|&rule| rule < rules.len()), out_of_turn());
            let found = Found { in_output, path: &path, rules: &matched };
            match kind {
                Kind::Dir { mode } => visit(found, FoundKind::Dir { mode: mode & 0o777 })?,
                Kind::Link { target } => visit(found, FoundKind::Link { target })?,
                Kind::File { mode, size } => {
                    let mut content =
                        Data { replies: &mut self.replies, chunk: Bytes::new() }.take(size);
                    visit(
                        found,
                        FoundKind::File { mode: mode & 0o777, size, content: &mut content },
                    )?;
                    io::copy(&mut content, &mut io::sink())?;
                }
            }
        }
    }

    async fn send(&mut self, request: &Request) -> Result<()> {
        self.requests.send(protocol::encode(request)?).await.map_err(|_| anyhow!(GONE))
    }

    async fn receive(&mut self) -> Result<Reply> {
        checked(self.replies.recv().await)
    }

    async fn expect_done(&mut self) -> Result<()> {
        matches!(self.receive().await?, Reply::Done).then_some(()).ok_or_else(out_of_turn)
    }
}

fn checked(reply: Option<Reply>) -> Result<Reply> {
    match reply.context(GONE)? {
        Reply::Failed(message) => bail!(message),
        reply => Ok(reply),
    }
}

fn out_of_turn() -> anyhow::Error {
    anyhow!("the sandbox answered out of turn")
}

/// Sends output to its stream, and every other reply to the link.
async fn route(output: impl AsyncRead + Unpin, replies: mpsc::Sender<Reply>, outputs: Outputs) {
    let mut frames = FramedRead::with_capacity(output, LengthDelimitedCodec::new(), CHUNK);
    while let Some(Ok(frame)) = frames.next().await
        && let Ok(reply) = rmp_serde::from_slice(&frame)
    {
        match reply {
            Reply::Output(stream, bytes) => {
                let target = lock(&outputs)
                    .as_ref()
                    .map(|pipes| pipes[usize::from(stream == Stream::Stderr)].clone());
                if let Some(target) = target {
                    // With no one left to read it, it is dropped.
                    let _ = target.send(bytes).await;
                }
            }
            reply => {
                if matches!(reply, Reply::Exited(_)) {
                    *lock(&outputs) = None;
                }
                let _ = replies.send(reply).await;
            }
        }
    }
    *lock(&outputs) = None;
}

/// The way to the agent, for code that blocks.
struct Queue(mpsc::Sender<Vec<u8>>);

impl Write for Queue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(bytes.to_vec()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The bytes of the file that was found last.
struct Data<'a> {
    replies: &'a mut mpsc::Receiver<Reply>,
    chunk: Bytes,
}

impl Read for Data<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match checked(self.replies.blocking_recv()).map_err(io::Error::other)? {
                Reply::Data(chunk) => self.chunk = chunk,
                _ => return Err(io::Error::other(out_of_turn())),
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
