//! Shows how a slow step is going. A quick one shows nothing, and costs nothing.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use console::Term;
use contd_client::Client;
use contd_core::api::Progress;
use futures_util::stream::{self, BoxStream, StreamExt};

use super::region::{FRAME, Region};

const QUICK: Duration = Duration::from_millis(200);

/// The daemon's progress in `workspace`, from the moment that the caller has proved slow.
pub(super) fn updates<'a>(
    client: &'a Client,
    workspace: Option<&'a Path>,
) -> BoxStream<'a, Progress> {
    let connecting = async move {
        tokio::time::sleep(QUICK).await;
        stream::iter(client.progress().await).flatten()
    };
    let ours = move |progress: contd_client::Result<Progress>| async move {
        progress.ok().filter(|progress| progress.workspace.as_deref() == workspace)
    };
    stream::once(connecting).flatten().filter_map(ours).chain(stream::pending()).boxed()
}

pub(super) fn amount(progress: &Progress) -> String {
    format!("{} of {}", ByteSize(progress.done_bytes), ByteSize(progress.total_bytes))
}

/// Waits for `work`, with a line on standard error if that is a terminal.
pub(crate) async fn during<T>(
    client: &Client,
    label: &str,
    workspace: Option<&Path>,
    work: impl Future<Output = T>,
) -> T {
    if !std::io::stderr().is_terminal() || !super::is_interactive() {
        return work.await;
    }
    let (mut region, mut updates, mut done) =
        (Region::new(Term::stderr()), updates(client, workspace), String::new());
    let mut frames = tokio::time::interval_at(tokio::time::Instant::now() + QUICK, FRAME);
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            result = &mut work => return result,
            Some(progress) = updates.next() => {
                if progress.job.is_none() {
                    done = amount(&progress);
                }
            }
            _ = frames.tick() => drop(region.draw(&[format!("{} {label} {done}", region.spinner())])),
        }
    }
}
