//! A run as one file.

use anyhow::Result;
use askama::Template;
use contd_client::{Client, LogPart, RunRef};
use contd_core::api::Lines;
use contd_core::record::Run;

use crate::view::{self, RunView};

/// Of each log, its end; less if the jobs are many.
const LINES_OF_ONE: u64 = 5000;
const LINES_OF_ALL: u64 = 50_000;
const LEAST_LINES: u64 = 20;

#[derive(Template)]
#[template(path = "report.html")]
struct Report {
    style: &'static str,
    workspace: String,
    run: RunView,
    logs: Vec<Lines>,
}

/// It needs no script and no network.
pub async fn report(client: &Client, target: &RunRef, run: Run) -> Result<String> {
    let (share, mut logs) = (
        (LINES_OF_ALL / run.jobs.len().max(1) as u64).clamp(LEAST_LINES, LINES_OF_ONE),
        Vec::new(),
    );
    for job in &run.jobs {
        logs.push(if run.summary.expired {
            Lines::default()
        } else {
            client.lines(target, &job.name, LogPart::tail(share), None).await?
        });
    }
    let run = RunView::new(run, &client.graph(target).await?, None);
    Ok(Report {
        style: crate::pages::STYLE,
        workspace: view::name_of(&target.workspace),
        run,
        logs,
    }
    .render()?)
}
