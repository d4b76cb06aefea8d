//! The workbench: an editor, the evidence of a check, and earlier checks to reopen and compare.

mod form;

use askama::Template;
use axum::Form;
use axum::extract::{Path, Query};
use axum::http::{HeaderValue, StatusCode, header};
use contd_client::{LogPart, RunRef};
use contd_core::api::Lines;
use contd_core::check::{self, Case, Data, LANGUAGES, Submission};
use contd_core::provider::Route;
use contd_core::record::{RunState, RunSummary};
use futures_util::TryStreamExt;
use serde::Deserialize;

use super::visit::{Answer, Frame, Problem, Visit, page};
use crate::Order;
use crate::view::{self, CheckView};

const CHECKS_LISTED: u64 = 12;
const LOGS_SHOWN: usize = 3;
const LINES_SHOWN: u64 = 30;
const HAS_EDITOR: bool = cfg!(feature = "editor");

#[derive(Template)]
#[template(path = "workbench.html")]
struct Page {
    frame: Frame,
    submission: Submission,
    is_sample: bool,
    /// Where a suggestion would come from, if that is not this machine.
    hosted: Option<String>,
    limits: check::Settings,
    check: Option<CheckView>,
    /// By job, the ends of the logs that are worth a look.
    logs: Vec<(usize, Lines)>,
    history: Vec<RunSummary>,
    /// Only the checks before this one are listed.
    before: Option<u64>,
    problem: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Options {
    /// An earlier check to show beside it.
    against: Option<u64>,
    /// Put its suggestion in the editor.
    suggested: bool,
    before: Option<u64>,
}

fn languages() -> serde_json::Value {
    LANGUAGES
        .iter()
        .flat_map(|language| language.extensions.iter().map(|&extension| (extension, language.id)))
        .chain([("h", "cpp")])
        .collect()
}

fn blank_case() -> Case {
    Case { name: String::new(), input: Data::default(), expected: None }
}

impl Page {
    async fn new(visit: &Visit, submission: Submission, before: Option<u64>) -> Answer<Self> {
        let config = visit.site.operator.config()?;
        let route = Route::new(&config, &Default::default()).ok();
        Ok(Self {
            frame: visit.frame("Workbench"),
            submission,
            is_sample: false,
            hosted: route.filter(|route| !route.is_local()).map(|route| route.destination()),
            limits: config.workbench,
            check: None,
            logs: Vec::new(),
            history: visit
                .client
                .runs(&RunRef::check(before), Some(CHECKS_LISTED))
                .await
                .unwrap_or_default(),
            before,
            problem: None,
        })
    }

    fn send(self) -> Answer {
        let mut response = page(self)?;
        if HAS_EDITOR {
            // Monaco lays itself out with inline styles, and draws squiggles as images.
            let policy = crate::gate::POLICY.replace(
                "style-src 'self'; img-src 'self'",
                "style-src 'self' 'unsafe-inline'; img-src 'self' data:; font-src 'self'",
            );
            response
                .headers_mut()
                .insert(header::CONTENT_SECURITY_POLICY, HeaderValue::try_from(policy)?);
        }
        Ok(response)
    }
}

pub(super) async fn new(visit: Visit, Query(options): Query<Options>) -> Answer {
    visit.client.runs(&RunRef::check(None), Some(0)).await?;
    Page { is_sample: true, ..Page::new(&visit, form::sample(), options.before).await? }.send()
}

pub(super) async fn show(
    visit: Visit,
    Path(number): Path<u64>,
    Query(options): Query<Options>,
) -> Answer {
    let (client, target) = (&visit.client, RunRef::check(Some(number)));
    let (run, mut submission) = tokio::try_join!(client.run(&target), client.submission(&target))?;
    let mut check = CheckView::new(run, Some(visit.site.run_url(&target)));
    if let Some(other) = options.against {
        let target = RunRef::check(Some(other));
        let (run, earlier) = tokio::try_join!(client.run(&target), client.submission(&target))?;
        check.compare(
            CheckView::new(run, Some(visit.site.run_url(&target))),
            &earlier,
            &submission,
        );
    }
    if let Some(job) = check.suggest().filter(|_| options.suggested) {
        for file in &mut submission.files {
            let path = format!("/output/{}", file.name);
            if job.record.artifacts.iter().any(|artifact| artifact.path == path) {
                let chunks: Vec<_> =
                    client.artifact(&target, &job.record.name, &path).await?.try_collect().await?;
                file.content = Data(chunks.concat().into());
            }
        }
    }
    let mut logs = Vec::new();
    for job in check.with_telling_logs().take(LOGS_SHOWN) {
        logs.push((
            job.index,
            client.lines(&target, &job.record.name, LogPart::tail(LINES_SHOWN), None).await?,
        ));
    }
    let mut page = Page { logs, ..Page::new(&visit, submission, options.before).await? };
    page.frame.is_live = check.run.summary.state == RunState::Running;
    Page { check: Some(check), ..page }.send()
}

/// A refusal brings the form back with all that was in it.
pub(super) async fn submit(visit: Visit, Form(fields): Form<Vec<(String, String)>>) -> Answer {
    let (submission, has_consent) = form::read(fields);
    match visit
        .start(
            RunRef::check(None),
            Order::Check { submission: Box::new(submission.clone()), has_consent },
        )
        .await
    {
        Err(Problem { status, message }) => {
            let message = if status == StatusCode::UNAUTHORIZED {
                "the account is locked; unlock it in another tab, and check again".to_owned()
            } else {
                message
            };
            Page { problem: Some(message), ..Page::new(&visit, submission, None).await? }.send()
        }
        started => started,
    }
}
