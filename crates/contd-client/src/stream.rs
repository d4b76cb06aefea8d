//! Reads streamed answers.

use std::io;

use bytes::Bytes;
use contd_core::api::{Output, OutputHeader};
use contd_core::record::Stream;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;

use crate::transport::protocol;
use crate::{Answers, Error, Result};

pub(crate) fn lines<T: DeserializeOwned + Send + 'static>(body: Incoming) -> Answers<T> {
    stream::try_unfold(Reader::new(body), async |mut reader| {
        Ok(reader.line().await?.map(|line| (line, reader)))
    })
    .boxed()
}

pub(crate) fn bytes(body: Incoming) -> Answers<Bytes> {
    body.into_data_stream().map(|chunk| Ok(chunk.map_err(io::Error::other)?)).boxed()
}

/// A piece of log may come in smaller pieces than it was sent in, as none is copied.
pub(crate) fn output(body: Incoming) -> Answers<Output> {
    stream::try_unfold(Reader::new(body), async |mut reader| {
        Ok(reader.output().await?.map(|output| (output, reader)))
    })
    .boxed()
}

struct Reader {
    body: Incoming,
    chunk: Bytes,
    /// Whose log bytes come next, and how many.
    log: Option<(String, Stream, usize)>,
}

fn cut_short() -> Error {
    io::Error::from(io::ErrorKind::UnexpectedEof).into()
}

impl Reader {
    fn new(body: Incoming) -> Self {
        Self { body, chunk: Bytes::new(), log: None }
    }

    /// Returns whether there are bytes.
    async fn fill(&mut self) -> Result<bool> {
        while self.chunk.is_empty() {
            let Some(frame) = self.body.frame().await else { return Ok(false) };
            self.chunk = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        Ok(true)
    }

    async fn line<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let mut line = Vec::new();
        while self.fill().await? {
            let end = memchr::memchr(b'\n', &self.chunk);
            line.extend_from_slice(
                &self.chunk.split_to(end.map_or(self.chunk.len(), |end| end + 1)),
            );
            if end.is_some() {
                return serde_json::from_slice(&line).map(Some).map_err(protocol);
            }
        }
        if line.is_empty() { Ok(None) } else { Err(cut_short()) }
    }

    async fn output(&mut self) -> Result<Option<Output>> {
        loop {
            if let Some((job, stream, size)) = self.log.take().filter(|(.., size)| *size > 0) {
                self.fill().await?.then_some(()).ok_or_else(cut_short)?;
                let bytes = self.chunk.split_to(size.min(self.chunk.len()));
                self.log = Some((job.clone(), stream, size - bytes.len()));
                return Ok(Some(Output::Log { job, stream, bytes }));
            }
            match self.line().await? {
                Some(OutputHeader::Log { job, stream, size }) => {
                    self.log = Some((job, stream, size))
                }
                Some(OutputHeader::Event(event)) => return Ok(Some(Output::Event(event))),
                Some(OutputHeader::Record(run)) => return Ok(Some(Output::Record(run))),
                None => return Ok(None),
            }
        }
    }
}
