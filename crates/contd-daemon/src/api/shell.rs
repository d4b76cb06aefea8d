//! A shell, over one request whose body and answer both stream.

use std::io;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use contd_core::record::Stream;
use contd_core::shell::{Opening, Shown, Target, frame};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use tokio_util::io::StreamReader;

use super::{Failure, MAX_JSON_BODY, Own, Shared};
use crate::shell;

pub(super) async fn open(
    State(daemon): Shared,
    Extension(tenant): Own,
    body: Body,
) -> Result<Body, Failure> {
    let codec = LengthDelimitedCodec::builder().max_frame_length(MAX_JSON_BODY).new_codec();
    let mut frames = FramedRead::new(
        StreamReader::new(body.into_data_stream().map_err(io::Error::other)),
        codec,
    );
    let first = frames.try_next().await.map_err(Failure::invalid)?.unwrap_or_default();
    let mut opening: Opening = rmp_serde::from_slice(&first).map_err(Failure::invalid)?;
    let target = std::mem::replace(&mut opening.target, Target::Job(Box::default()));
    let (parked, note) = shell::open(daemon.clone(), tenant, target).await?;
    let typed = frames.scan((), |(), frame| {
        future::ready(frame.ok().and_then(|frame| rmp_serde::from_slice(&frame).ok()))
    });
    let (sender, mut shown) = mpsc::channel(8);
    let _ = sender.try_send(Shown::Output(Stream::Stderr, note.into()));
    daemon.dispatchers.spawn(shell::serve(parked, opening, typed.boxed(), sender));
    Ok(Body::from_stream(
        stream::poll_fn(move |context| shown.poll_recv(context)).map(|message| frame(&message)),
    ))
}
