//! A run: what failed, its graph and its timeline.

use askama::Template;
use axum::Form;
use axum::response::{IntoResponse, Redirect};
use contd_client::{LogPart, RunRef};
use contd_core::api::{Lines, Series};
use serde::Deserialize;

use super::visit::{Answer, Frame, Subject, download, page};
use crate::Order;
use crate::view::{self, RunView};

const FAILURES_SHOWN: usize = 5;
const LINES_OF_A_FAILURE: u64 = 10;

#[derive(Template)]
#[template(path = "run.html")]
struct Page {
    frame: Frame,
    run: RunView,
    /// For an explanation, the run that it is about.
    about: Option<RunView>,
    /// The first jobs that failed, and the ends of their logs.
    failures: Vec<(usize, Lines)>,
}

/// If `run` is an explanation, the run that it is about.
pub(super) async fn explained(subject: &Subject, run: &RunView) -> Answer<Option<RunView>> {
    let Some(number) = run.summary.options.explains else { return Ok(None) };
    let target = RunRef { series: Series::Runs, number: Some(number), ..subject.target.clone() };
    Ok(Some(RunView::new(
        subject.visit.client.run(&target).await?,
        &[],
        Some(subject.visit.site.run_url(&target)),
    )))
}

pub(super) async fn show(subject: Subject) -> Answer {
    let (client, target) = (&subject.visit.client, &subject.target);
    let (run, waits) = tokio::try_join!(client.run(target), client.graph(target))?;
    let (run, mut failures) = (RunView::new(run, &waits, Some(subject.url())), Vec::new());
    for job in run.jobs.iter().filter(|job| job.record.failure.is_some()).take(FAILURES_SHOWN) {
        let end = client.lines(target, &job.record.name, LogPart::tail(LINES_OF_A_FAILURE), None);
        failures.push((job.index, if run.summary.expired { Lines::default() } else { end.await? }));
    }
    page(Page {
        frame: subject.frame(&subject.title(), run.is_running()),
        about: explained(&subject, &run).await?,
        run,
        failures,
    })
}

/// The second cancel allows no grace period, as the second Ctrl-C does not.
pub(super) async fn cancel(subject: Subject) -> Answer {
    let (client, target) = (&subject.visit.client, &subject.target);
    client.cancel(target, client.run(target).await?.summary.cancel_requested).await?;
    Ok(Redirect::to(&subject.url()).into_response())
}

#[derive(Deserialize)]
pub(super) struct Rerun {
    #[serde(default)]
    failed: bool,
}

pub(super) async fn rerun(
    Subject { visit, target, .. }: Subject,
    Form(Rerun { failed }): Form<Rerun>,
) -> Answer {
    visit.start(target, Order::Rerun { failed }).await
}

pub(super) async fn report(Subject { visit, target, .. }: Subject) -> Answer {
    let run = visit.client.run(&target).await?;
    let name = format!("contd-run-{}.html", run.summary.run);
    Ok(download(&name, crate::report(&visit.client, &target, run).await?.into()))
}
