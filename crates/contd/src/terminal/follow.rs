//! Shows a run while it goes: as a board on a terminal, and as lines in a pipe.

use anyhow::Result;
use contd_client::{Client, Error, RunRef};
use contd_core::api::Output;
use contd_core::record::Run;
use futures_util::stream::{self, StreamExt};
use tokio::time::{Instant, MissedTickBehavior};

use super::board::Board;
use super::lines::Lines;
use super::progress;
use super::region::FRAME;

pub(super) trait View {
    fn show(&mut self, output: Output) -> Result<()>;

    fn progress(&mut self, _job: &str, _amount: String) {}

    /// Called for each frame.
    fn tick(&mut self) -> Result<()>;

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Returns the run's final record; `None` if the daemon went away first.
pub(crate) async fn to_the_end(client: &Client, target: &RunRef, run: &Run) -> Result<Option<Run>> {
    let (mut view, mut updates): (Box<dyn View>, _) = if super::is_interactive() {
        (Box::new(Board::new(run)), progress::updates(client, Some(&target.workspace)))
    } else {
        (Box::new(Lines::new(run)), stream::pending().boxed())
    };
    let mut output = client.output(target).await?;
    let mut frames = tokio::time::interval_at(Instant::now() + FRAME, FRAME);
    frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let record = loop {
        tokio::select! {
            next = output.next() => match next {
                Some(Ok(Output::Record(run))) => break Some(*run),
                None | Some(Err(Error::Connection(_))) => break None,
                Some(next) => view.show(next?)?,
            },
            Some(update) = updates.next() => update.job.iter().for_each(|job| view.progress(job, progress::amount(&update))),
            _ = frames.tick() => view.tick()?,
        }
    };
    view.finish()?;
    Ok(record)
}
