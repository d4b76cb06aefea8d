//! Targets that are an amount, and not a ratio to a peer.

mod cluster;
mod everyday;
mod history;
mod scale;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::tool::Bench;
use crate::{PAUSE, ROUNDS, median, show};

/// It gets a home of its own, and the path of a directory to make.
type Measure = fn(&Bench, &Path) -> Result<Vec<Row>>;

pub(crate) const BUDGETS: [(&str, Measure); 11] = [
    ("reuse", everyday::reuse),
    ("watch", everyday::watch),
    ("ai", everyday::ai),
    ("build", everyday::build),
    ("daemon", everyday::daemon),
    ("check", everyday::check),
    ("history", history::many_runs),
    ("account", history::account),
    ("scale", scale::sizes),
    ("pull", scale::pull),
    ("cluster", cluster::measure),
];

pub(crate) struct Row {
    pub title: String,
    pub found: String,
    pub target: String,
    pub is_met: bool,
}

impl Row {
    fn new(title: &str, found: String, target: String, is_met: bool) -> Self {
        Self { title: title.to_owned(), found, target, is_met }
    }

    fn time(title: &str, found: Duration, millis: u64) -> Self {
        Self::new(
            title,
            show(found),
            format!("{millis} ms"),
            found <= Duration::from_millis(millis),
        )
    }

    fn extra(title: &str, found: Duration, base: Duration, millis: u64) -> Self {
        Self::new(
            title,
            format!("{} against {}", show(found), show(base)),
            format!("{millis} ms more"),
            found <= base + Duration::from_millis(millis),
        )
    }

    fn share(title: &str, found: Duration, base: Duration, per_cent: u32) -> Self {
        Self::new(
            title,
            format!("{} against {}", show(found), show(base)),
            format!("{per_cent}% more"),
            found <= base * (100 + per_cent) / 100,
        )
    }

    fn memory(title: &str, bytes: u64, megabytes: u64) -> Self {
        Self::new(
            title,
            format!("{:.1} MB", bytes as f64 / 1e6),
            format!("{megabytes} MB"),
            bytes <= megabytes * 1_000_000,
        )
    }

    fn count(title: &str, found: u64, most: u64) -> Self {
        Self::new(title, found.to_string(), most.to_string(), found <= most)
    }
}

fn at_once(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|()| started.elapsed())
}

fn time(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    std::thread::sleep(PAUSE / 2);
    at_once(work)
}

/// The median of the rounds after the first.
fn typical(round: impl FnMut(usize) -> Result<Duration>) -> Result<Duration> {
    Ok(median((0..=2 * ROUNDS).map(round).collect::<Result<Vec<_>>>()?.split_off(1)))
}
