//! HTTP over the daemon's socket, one connection for each call.

use std::io;
use std::os::unix::net::UnixStream;

use bytes::Bytes;
use contd_core::account::Secret;
use contd_core::api::{ApiError, ErrorKind, VERSION_HEADER};
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::{Method, Request, header};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::io::ReaderStream;

use crate::{Client, Error, Result, RunRef};

const ATTEMPTS: usize = 5;
/// Marks a connection that ended before the daemon had read the whole request.
const UNREAD: io::ErrorKind = io::ErrorKind::ConnectionReset;

pub(crate) struct Call {
    method: Method,
    uri: String,
    body: Bytes,
    token: Option<Secret>,
}

pub(crate) fn protocol(error: impl ToString) -> Error {
    Error::Protocol(error.to_string())
}

impl Client {
    /// For a request that can be sent only once, so that any change of daemon must be over first.
    pub(crate) async fn connect_for_good(&self) -> Result<UnixStream> {
        self.runs(&RunRef::latest("/".into()), Some(0)).await?;
        self.connect()
    }

    pub(crate) fn signed(&self, call: Call) -> Call {
        Call { token: self.token.clone(), ..call }
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        json(self.send(call).await?).await
    }
    /// Turns to the next daemon if this one is leaving, or died with nothing done.
    pub(crate) async fn send(&self, call: Call) -> Result<Incoming> {
        let call = self.signed(call);
        for _ in 1..ATTEMPTS {
            match call.send(self.connect()?).await {
                // Its socket is gone by the time it says so.
                Err(Error::Api(ApiError { kind: ErrorKind::Leaving, .. })) => {}
                Err(Error::Connection(error))
                    if call.method == Method::GET || error.kind() == UNREAD => {}
                answer => return answer,
            }
        }
        call.send(self.connect()?).await
    }
}

impl Call {
    pub(crate) fn new(method: Method, path: &str) -> Self {
        Self { method, uri: path.to_owned(), body: Bytes::new(), token: None }
    }

    pub(crate) fn query(self, query: &impl Serialize) -> Result<Self> {
        Ok(Self {
            uri: format!("{}?{}", self.uri, serde_urlencoded::to_string(query).map_err(protocol)?),
            ..self
        })
    }

    pub(crate) fn json(self, body: &impl Serialize) -> Result<Self> {
        Ok(Self { body: serde_json::to_vec(body).map_err(protocol)?.into(), ..self })
    }

    pub(crate) async fn send(&self, socket: UnixStream) -> Result<Incoming> {
        self.exchange(socket, "application/json", Full::new(self.body.clone())).await
    }

    pub(crate) async fn upload(&self, socket: UnixStream, file: std::fs::File) -> Result<Incoming> {
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 20);
        self.exchange(socket, "application/x-tar", StreamBody::new(chunks.map_ok(Frame::data)))
            .await
    }

    pub(crate) async fn exchange<B>(
        &self,
        socket: UnixStream,
        content_type: &str,
        body: B,
    ) -> Result<Incoming>
    where
        B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
            + Send
            + 'static,
    {
        let mut request = Request::builder();
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", **token));
        }
        let request = request
            .method(&self.method)
            .uri(&self.uri)
            .header(header::HOST, "contd")
            .header(header::CONTENT_TYPE, content_type)
            .header(VERSION_HEADER, contd_core::VERSION)
            .body(body)
            .map_err(protocol)?;
        socket.set_nonblocking(true)?;
        let socket = TokioIo::new(tokio::net::UnixStream::from_std(socket)?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(socket).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await.map_err(unanswered)?;
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        Err(Error::Api(json(response.into_body()).await?))
    }
}

/// A Unix socket is reset, and not just closed, exactly when its peer leaves bytes unread.
fn unanswered(error: hyper::Error) -> io::Error {
    let cause =
        std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<io::Error>());
    let is_unread = error.is_canceled()
        || cause.is_some_and(|cause| matches!(cause.kind(), UNREAD | io::ErrorKind::BrokenPipe));
    io::Error::new(if is_unread { UNREAD } else { io::ErrorKind::Other }, error)
}

pub(crate) async fn json<T: DeserializeOwned>(body: Incoming) -> Result<T> {
    serde_json::from_slice(&body.collect().await.map_err(io::Error::other)?.to_bytes())
        .map_err(protocol)
}
