//! From records to what the templates show. All text stays text: the templates escape it.

mod ansi;
mod check;
mod graph;
mod markdown;
mod run;

use std::path::Path;

pub(crate) use ansi::{Span, spans};
pub(crate) use check::CheckView;
use contd_core::record::{JobState, Timestamp};
pub(crate) use contd_core::words::{ago, count, duration};
pub(crate) use markdown::markdown;
pub(crate) use run::RunView;

/// As a class, and the name of an icon.
pub(crate) fn class(state: &(impl Copy + Into<JobState>)) -> &'static str {
    match (*state).into() {
        JobState::Queued => "queued",
        JobState::Running => "running",
        JobState::Passed => "passed",
        JobState::Failed | JobState::TimedOut => "failed",
        JobState::Skipped => "skipped",
        JobState::Cancelled | JobState::Interrupted => "cancelled",
    }
}

/// The pieces of a message, and whether each stood between backticks.
pub(crate) fn quoted(message: &str) -> Vec<(bool, &str)> {
    let pieces: Vec<_> = [false, true].into_iter().cycle().zip(message.split('`')).collect();
    if pieces.len() % 2 == 1 { pieces } else { vec![(false, message)] }
}

/// The class for a line of a diff.
pub(crate) fn change(line: &str) -> &'static str {
    [("+++ ", "c8"), ("--- ", "c8"), ("@@", "c8"), ("+", "c2"), ("-", "c1")]
        .into_iter()
        .find(|(start, _)| line.starts_with(start))
        .map_or("", |(_, class)| class)
}

pub(crate) fn name_of(workspace: &Path) -> String {
    workspace.file_name().unwrap_or(workspace.as_os_str()).to_string_lossy().into_owned()
}

pub(crate) fn size(bytes: &u64) -> bytesize::ByteSize {
    bytesize::ByteSize(*bytes)
}

pub(crate) fn instant(time: &Timestamp) -> String {
    (*time).into()
}

/// How long something took, or has taken so far if it `is_running`.
pub(crate) fn took(
    started: Option<Timestamp>,
    millis: Option<u64>,
    is_running: bool,
) -> Option<u64> {
    millis.or_else(|| {
        Some(contd_core::record::millis(started.filter(|_| is_running)?.0.elapsed().ok()?))
    })
}
