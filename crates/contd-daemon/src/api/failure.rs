//! A request's failure, as JSON with a fitting status.

use std::fmt::Display;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use contd_core::api::{ApiError, ErrorKind};
use contd_runtime::images::BadInput;

pub(crate) struct Failure(ApiError);

impl Failure {
    fn new(kind: ErrorKind, error: impl Display) -> Self {
        Self(ApiError { kind, error: format!("{error:#}") })
    }

    pub(crate) fn invalid(error: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, error)
    }

    pub(crate) fn not_found(error: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, error)
    }

    pub(crate) fn unavailable(error: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, error)
    }

    pub(crate) fn locked(error: impl Display) -> Self {
        Self::new(ErrorKind::Locked, error)
    }

    pub(crate) fn no_session() -> Self {
        Self::locked("contd is locked; `contd account unlock NAME` unlocks it")
    }

    pub(crate) fn leaving() -> Self {
        Self::new(ErrorKind::Leaving, "the daemon is leaving; try again")
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl From<contd_store::Error> for Failure {
    fn from(error: contd_store::Error) -> Self {
        Self::unavailable(anyhow::Error::new(error))
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<BadInput>() { Self::invalid(error) } else { Self::unavailable(error) }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.kind {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Locked => StatusCode::UNAUTHORIZED,
            ErrorKind::Unavailable => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::Leaving => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(self.0)).into_response()
    }
}

/// Gives axum's own refusals, which are plain text, the shape of all others.
pub(super) async fn as_json(response: Response) -> Response {
    let status = response.status();
    if !status.is_client_error()
        || response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind == "application/json")
    {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), 64 << 10).await.unwrap_or_default();
    let kind =
        if status == StatusCode::NOT_FOUND { ErrorKind::NotFound } else { ErrorKind::Invalid };
    (
        status,
        Json(ApiError {
            kind,
            error: format!("{status} {}", String::from_utf8_lossy(&text)).trim().to_owned(),
        }),
    )
        .into_response()
}
