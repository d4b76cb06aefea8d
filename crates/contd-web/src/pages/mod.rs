//! One file for each kind of page.

mod account;
mod job;
mod live;
mod providers;
mod run;
mod visit;
mod workbench;
mod workspaces;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{MethodRouter, get, post};

use crate::{Site, gate};

pub(crate) const STYLE: &str = include_str!("../../assets/style.css");
const SHEET: &str = "text/css; charset=utf-8";
/// A submission of the largest size, with every byte escaped.
const MAX_SUBMISSION: usize = 64 << 20;
const SCRIPT: &str = "text/javascript; charset=utf-8";

fn asset(
    kind: &'static str,
    content: &'static (impl AsRef<[u8]> + ?Sized),
) -> MethodRouter<Arc<Site>> {
    let content = content.as_ref();
    // The site's path is new with each start, so what is cached cannot be stale.
    get(async move || {
        ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "private, max-age=86400")], content)
    })
}

pub(crate) fn routes(site: &Arc<Site>) -> Router {
    let run = Router::new()
        .route("/cancel", post(run::cancel))
        .route("/rerun", post(run::rerun))
        .route("/report", get(run::report))
        .route("/jobs/{job}", get(job::show))
        .route("/jobs/{job}/explain", post(job::explain))
        .route("/jobs/{job}/lines", get(job::lines))
        .route("/jobs/{job}/matches", get(job::matches))
        .route("/jobs/{job}/log", get(job::log))
        .route("/jobs/{job}/artifact", get(job::artifact));
    let pages = Router::new()
        .route("/", get(workspaces::list))
        .route("/w/{workspace}", get(workspaces::history).post(workspaces::start))
        .nest("/w/{workspace}/{series}/{run}", run.clone().route("/", get(run::show)))
        .route(
            "/checks",
            get(workbench::new)
                .post(workbench::submit)
                .layer(DefaultBodyLimit::max(MAX_SUBMISSION)),
        )
        .nest("/checks/{run}", run.route("/", get(workbench::show)))
        .route("/changes", get(live::changes))
        .route("/account", get(account::show).post(account::set_secrets))
        .route("/account/delete", post(account::delete))
        .route("/sign-in", get(account::sign_in_page).post(account::sign_in))
        .route("/unlock", get(account::unlock_page).post(account::unlock))
        .route("/create", get(account::create_page))
        .route("/recover", get(account::recover_page))
        .route("/recovery-key", get(account::recovery_key).post(account::forget_recovery_key))
        .route("/lock", post(account::lock))
        .route("/providers", get(providers::show).post(providers::edit))
        .route("/providers/key", post(providers::set_key))
        .route("/style.css", asset(SHEET, STYLE))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../../assets/icon.svg")))
        .route("/live.js", asset(SCRIPT, include_str!("../../assets/live.js")))
        .route("/log.js", asset(SCRIPT, include_str!("../../assets/log.js")))
        .route("/workbench.js", asset(SCRIPT, include_str!("../../assets/workbench.js")));
    #[cfg(feature = "editor")]
    let pages = pages
        .route(
            "/editor/editor.js",
            asset(SCRIPT, include_bytes!(concat!(env!("OUT_DIR"), "/bundle/editor.js"))),
        )
        .route(
            "/editor/worker.js",
            asset(SCRIPT, include_bytes!(concat!(env!("OUT_DIR"), "/bundle/worker.js"))),
        )
        .route(
            "/editor/editor.css",
            asset(SHEET, include_bytes!(concat!(env!("OUT_DIR"), "/bundle/editor.css"))),
        )
        .route(
            "/editor/codicon.ttf",
            asset("font/ttf", include_bytes!(concat!(env!("OUT_DIR"), "/bundle/codicon.ttf"))),
        );
    Router::new()
        .nest(&format!("{}/", site.gate.base), pages)
        .fallback(async || visit::Problem::not_found("there is no such page"))
        .layer(from_fn(visit::explain))
        .layer(axum::Extension(site.clone()))
        .layer(from_fn_with_state(site.clone(), gate::guard))
        .with_state(site.clone())
}
