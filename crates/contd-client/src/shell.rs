//! A shell in a sandbox.

use std::io;

use contd_core::shell::{Opening, Shown, Typed, frame};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::Method;
use hyper::body::Frame;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use tokio_util::io::StreamReader;

use crate::transport::{Call, protocol};
use crate::{Answers, Client, Result};

impl Client {
    /// The shell is ended if `typed` ends, or the answers are dropped.
    pub async fn shell(
        &self,
        opening: &Opening,
        typed: impl Stream<Item = Typed> + Send + 'static,
    ) -> Result<Answers<Shown>> {
        let frames = stream::iter([frame(opening)]).chain(typed.map(|typed| frame(&typed)));
        let body = StreamBody::new(frames.map_ok(|bytes| Frame::data(bytes.into())));
        let answer = self
            .signed(Call::new(Method::POST, "/v1/shell"))
            .exchange(self.connect_for_good().await?, "application/msgpack", body)
            .await?;
        let frames = FramedRead::new(
            StreamReader::new(answer.into_data_stream().map_err(io::Error::other)),
            LengthDelimitedCodec::new(),
        );
        Ok(frames.map(|frame| rmp_serde::from_slice(&frame?).map_err(protocol)).boxed())
    }
}
