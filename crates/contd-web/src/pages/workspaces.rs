//! All workspaces, and one's history.

use askama::Template;
use axum::Form;
use axum::extract::Query;
use contd_client::RunRef;
use contd_core::api::WorkspaceInfo;
use contd_core::record::{RunState, RunSummary};
use serde::Deserialize;

use super::visit::{Answer, Frame, Subject, Visit, page};
use crate::{Order, view};

const RUNS_IN_A_CHART: u64 = 24;
const RUNS_ON_A_PAGE: u64 = 30;

#[derive(Template)]
#[template(path = "workspaces.html")]
struct List {
    frame: Frame,
    /// Each with its address.
    workspaces: Vec<(WorkspaceInfo, String)>,
}

#[derive(Template)]
#[template(path = "history.html")]
struct History {
    frame: Frame,
    url: String,
    path: String,
    runs: Vec<RunSummary>,
    /// Those of its pipeline, or why that cannot be read.
    jobs: Result<Vec<String>, String>,
    is_newest: bool,
}

fn took(run: &RunSummary) -> Option<u64> {
    view::took(Some(run.started_at), run.duration_ms, run.state == RunState::Running)
}

/// Oldest first and flush right: each run, its place from 0, and its length from 4 to 32.
fn bars(runs: &[RunSummary]) -> Vec<(&RunSummary, u64, u64)> {
    let longest = runs.iter().filter_map(took).max().unwrap_or(0).max(1);
    runs.iter()
        .zip((0..RUNS_IN_A_CHART).rev())
        .map(|(run, place)| (run, place, 4 + 28 * took(run).unwrap_or(0).min(longest) / longest))
        .collect()
}

pub(super) async fn list(visit: Visit) -> Answer {
    let mut all = visit.client.workspaces(RUNS_IN_A_CHART).await?;
    all.sort_by_key(|workspace| {
        std::cmp::Reverse(workspace.runs.first().map(|run| run.started_at.0))
    });
    if let Some(path) = visit
        .site
        .workspace
        .clone()
        .filter(|own| all.iter().all(|workspace| workspace.path != *own))
    {
        all.insert(0, WorkspaceInfo { path, runs: Vec::new() });
    }
    let urls: Vec<_> =
        all.iter().map(|workspace| visit.site.workspace_url(&workspace.path)).collect();
    page(List {
        frame: Frame { is_live: true, ..visit.frame("Workspaces") },
        workspaces: all.into_iter().zip(urls).collect(),
    })
}

#[derive(Deserialize)]
pub(super) struct Paging {
    before: Option<u64>,
}

pub(super) async fn history(
    Subject { visit, target, .. }: Subject,
    Query(Paging { before }): Query<Paging>,
) -> Answer {
    let (site, workspace) = (&visit.site, &target.workspace);
    page(History {
        frame: Frame { is_live: true, ..visit.frame(view::name_of(workspace)) },
        url: site.workspace_url(workspace),
        path: workspace.display().to_string(),
        runs: visit
            .client
            .runs(&RunRef { number: before, ..target.clone() }, Some(RUNS_ON_A_PAGE))
            .await?,
        jobs: site.operator.job_names(workspace).map_err(|error| format!("{error:#}")),
        is_newest: before.is_none(),
    })
}

#[derive(Deserialize)]
pub(super) struct Start {
    job: Option<String>,
}

pub(super) async fn start(
    Subject { visit, target, .. }: Subject,
    Form(Start { job }): Form<Start>,
) -> Answer {
    visit
        .start(
            target,
            Order::Run { names: job.into_iter().filter(|job| !job.is_empty()).collect() },
        )
        .await
}
