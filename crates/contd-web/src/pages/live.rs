//! Tells open pages when to look again.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use contd_core::lock;
use futures_util::{StreamExt, future};

use super::visit::{Answer, Problem, Visit};

/// A line at once, and after each change; or `locked`. It starts no daemon, so that an open tab
/// does not undo `contd daemon stop`.
pub(super) async fn changes(visit: Visit) -> Answer {
    const LOCKED: &str = "locked\n";
    if visit.client.daemon().await?.is_none() {
        return Ok(if lock(&visit.browser).token.is_some() { LOCKED } else { "" }.into_response());
    }
    let changes = match visit.client.changes().await.map_err(Problem::from) {
        Err(Problem { status: StatusCode::UNAUTHORIZED, .. }) => return Ok(LOCKED.into_response()),
        changes => changes?.take_while(|change| future::ready(change.is_ok())),
    };
    Ok(Body::from_stream(changes.map(|change| change.map(|()| "\n"))).into_response())
}
