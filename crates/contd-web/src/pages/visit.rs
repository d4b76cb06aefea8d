//! What every handler has: who is asking, what about, and how a failure is shown.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use askama::Template;
use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use contd_client::{Client, RunRef};
use contd_core::api::{ErrorKind, Series};
use contd_core::check::WORKBENCH;
use contd_core::{Digest, lock};

use crate::gate::Browser;
use crate::{Order, Site, view};

pub(super) type Answer<T = Response> = Result<T, Problem>;

const SERIES: [(Series, &str); 2] =
    [(Series::Runs, "runs"), (Series::Explanations, "explanations")];

#[derive(Clone)]
pub(super) struct Visit {
    pub site: Arc<Site>,
    pub browser: Arc<Mutex<Browser>>,
    /// In the browser's session.
    pub client: Client,
}

/// What surrounds every page.
pub(super) struct Frame {
    pub base: String,
    pub title: String,
    /// The pages above this one, by name and address.
    pub trail: Vec<(String, String)>,
    pub account: Option<String>,
    /// What it shows may yet change.
    pub is_live: bool,
    /// It shows nothing of an account, so a lock does not concern it.
    pub is_public: bool,
}

fn id_of(workspace: &Path) -> String {
    Digest::of(workspace.as_os_str().as_encoded_bytes()).short()
}

impl Site {
    pub(crate) fn landing(&self) -> String {
        self.workspace
            .as_ref()
            .map_or_else(|| self.url("/"), |workspace| self.workspace_url(workspace))
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("{}{path}", self.gate.base)
    }

    pub(super) fn workspace_url(&self, workspace: &Path) -> String {
        self.url(&format!("/w/{}", id_of(workspace)))
    }

    pub(super) fn run_url(&self, target @ RunRef { workspace, series, number }: &RunRef) -> String {
        if target.is_check() {
            return self.url(&format!("/checks/{}", number.unwrap_or_default()));
        }
        let series = SERIES.iter().find(|(known, _)| known == series).map_or("", |(_, name)| name);
        format!("{}/{series}/{}", self.workspace_url(workspace), number.unwrap_or_default())
    }
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let found = parts
            .extensions
            .get::<Arc<Site>>()
            .cloned()
            .zip(parts.extensions.get::<Arc<Mutex<Browser>>>().cloned());
        let (site, browser) = found.ok_or(StatusCode::UNAUTHORIZED)?;
        let client = site.client.with_session(lock(&browser).token.clone());
        Ok(Self { site, browser, client })
    }
}

impl Visit {
    pub(super) fn frame(&self, title: impl ToString) -> Frame {
        let account = lock(&self.browser).account.clone();
        Frame {
            base: self.site.gate.base.clone(),
            title: title.to_string(),
            trail: Vec::new(),
            account,
            is_live: false,
            is_public: false,
        }
    }

    pub(super) fn go(&self, path: &str) -> Response {
        Redirect::to(&self.site.url(path)).into_response()
    }

    /// Starts a run, and leads to its page.
    pub(super) async fn start(&self, target: RunRef, order: Order) -> Answer {
        let request = self.site.operator.request(&self.client, target.clone(), order).await?;
        let number = Some(self.client.submit(&request).await?.summary.run);
        Ok(Redirect::to(&self.site.run_url(&RunRef { series: request.series(), number, ..target }))
            .into_response())
    }

    /// Only one that has a run, or that the UI was started in: a page can name no other directory.
    async fn workspace(&self, id: &str) -> Answer<PathBuf> {
        let known = self.client.workspaces(0).await?.into_iter().map(|workspace| workspace.path);
        let found = known.chain(self.site.workspace.clone()).find(|path| id_of(path) == id);
        found.ok_or_else(|| Problem::not_found("there is no such workspace"))
    }
}

/// What the path of a page names.
pub(super) struct Subject {
    pub visit: Visit,
    /// With no number for a page of a whole workspace.
    pub target: RunRef,
    pub job: Option<usize>,
}

impl<S: Send + Sync> FromRequestParts<S> for Subject {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let missing = || Problem::not_found("there is no such page");
        let visit = Visit::from_request_parts(parts, state).await.map_err(|_| missing())?;
        let names =
            axum::extract::Path::<HashMap<String, String>>::from_request_parts(parts, state)
                .await
                .map_err(|_| missing())?;
        let number = |name| {
            names.get(name).map(|text| text.parse::<u32>().map_err(|_| missing())).transpose()
        };
        let series = SERIES
            .iter()
            .find(|(_, name)| names.get("series").is_none_or(|given| given == name))
            .ok_or_else(missing)?
            .0;
        let workspace = match names.get("workspace") {
            Some(id) => visit.workspace(id).await?,
            None => WORKBENCH.into(),
        };
        let target = RunRef { workspace, series, number: number("run")?.map(u64::from) };
        Ok(Self { visit, target, job: number("job")?.map(|job| job as usize) })
    }
}

impl Subject {
    pub(super) fn url(&self) -> String {
        self.visit.site.run_url(&self.target)
    }

    pub(super) fn title(&self) -> String {
        let kind = match self.target.series {
            _ if self.target.is_check() => "Check",
            Series::Explanations => "Explanation",
            Series::Runs => "Run",
        };
        format!("{kind} {}", self.target.number.unwrap_or_default())
    }

    /// For a page of a run, or of one of its jobs.
    pub(super) fn frame(&self, title: &str, is_live: bool) -> Frame {
        let workspace = &self.target.workspace;
        let mut trail = vec![if self.target.is_check() {
            ("Workbench".to_owned(), self.visit.site.url("/checks"))
        } else {
            (view::name_of(workspace), self.visit.site.workspace_url(workspace))
        }];
        trail.extend(self.job.map(|_| (self.title(), self.url())));
        Frame { trail, is_live, ..self.visit.frame(title) }
    }
}

pub(super) fn page(template: impl Template) -> Answer {
    Ok(Html(template.render()?).into_response())
}

/// Has the browser save `body`, and never show it.
pub(super) fn download(name: &str, body: axum::body::Body) -> Response {
    let encoded = serde_urlencoded::to_string([("", name)])
        .unwrap_or_default()
        .replace('+', "%20")
        .replace('*', "%2A");
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename*=UTF-8''{}", encoded.trim_start_matches('=')),
        ),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox".to_owned()),
    ];
    (headers, body).into_response()
}

#[derive(Clone)]
pub(super) struct Problem {
    pub status: StatusCode,
    pub message: String,
}

impl Problem {
    pub(super) fn not_found(message: &str) -> Self {
        Self { status: StatusCode::NOT_FOUND, message: message.to_owned() }
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self { status: StatusCode::BAD_REQUEST, message: message.to_string() }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match error.downcast_ref() {
            Some(contd_client::Error::Api(error)) if error.kind == ErrorKind::Locked => {
                StatusCode::UNAUTHORIZED
            }
            Some(contd_client::Error::Api(error)) if error.kind == ErrorKind::NotFound => {
                StatusCode::NOT_FOUND
            }
            Some(contd_client::Error::Api(error)) if error.kind == ErrorKind::Invalid => {
                StatusCode::BAD_REQUEST
            }
            Some(_) => StatusCode::BAD_GATEWAY,
            None => StatusCode::BAD_REQUEST,
        };
        Self { status, message: format!("{error:#}") }
    }
}

/// Plain text, unless [`explain`] makes a page of it.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self.clone()), self.message).into_response()
    }
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage {
    frame: Frame,
    message: String,
}

/// Shows a person a problem as a page, and sends one who is locked out to sign in.
pub(super) async fn explain(visit: Visit, request: Request, next: Next) -> Answer {
    let is_person = request
        .headers()
        .get(header::ACCEPT)
        .is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/html"));
    let wanted = (request.method() == Method::GET).then(|| request.uri().to_string());
    let response = next.run(request).await;
    match response.extensions().get::<Problem>().filter(|_| is_person).cloned() {
        Some(Problem { status: StatusCode::UNAUTHORIZED, .. }) => {
            lock(&visit.browser).wanted = wanted;
            Ok(visit.go("/sign-in"))
        }
        Some(Problem { status, message }) => {
            let frame = visit.frame(if status == StatusCode::NOT_FOUND {
                "Not found"
            } else {
                "That did not work"
            });
            Ok((status, page(ProblemPage { frame: Frame { is_public: true, ..frame }, message })?)
                .into_response())
        }
        None => Ok(response),
    }
}
