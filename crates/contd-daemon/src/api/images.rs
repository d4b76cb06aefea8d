//! Requests about the embedded runtime's images.

use std::collections::BTreeSet;

use anyhow::Context;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::{Extension, Json};
use contd_core::api::{ImageInfo, ImageQuery, PullRequest, RegistriesRequest};
use contd_core::redact::Redactor;
use contd_runtime::images::registry_of;
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;

use super::{Failure, Own, Shared};

pub(super) async fn list(State(daemon): Shared) -> Result<Json<Vec<ImageInfo>>, Failure> {
    Ok(Json(daemon.runtimes.embedded.images()?.list()?))
}

pub(super) async fn remove(
    State(daemon): Shared,
    Query(query): Query<ImageQuery>,
) -> Result<Json<()>, Failure> {
    let reference = query.reference.ok_or_else(|| Failure::invalid("`ref` is missing"))?;
    daemon.runtimes.embedded.drop_spares();
    Ok(Json(daemon.runtimes.embedded.images()?.remove(&reference).await?))
}

pub(super) async fn pull(
    State(daemon): Shared,
    Extension(tenant): Own,
    Json(request): Json<PullRequest>,
) -> Result<Json<ImageInfo>, Failure> {
    registry_of(&request.reference)?;
    let pulled = daemon
        .runtimes
        .embedded
        .images()?
        .pull(&request.reference, &request.caller, tenant.progress_of(None, None))
        .await;
    let passwords = request.caller.logins.values().map(|login| login.password.as_str());
    pulled.map(Json).map_err(|error| {
        Failure::unavailable(Redactor::new(passwords, []).text(&format!("{error:#}")))
    })
}

pub(super) async fn load(
    State(daemon): Shared,
    Query(query): Query<ImageQuery>,
    body: Body,
) -> Result<Json<Vec<ImageInfo>>, Failure> {
    let images = daemon.runtimes.embedded.images()?;
    let receive = async {
        let (mut file, mut body) =
            (tokio::fs::File::from_std(images.temporary_file()?), body.into_data_stream());
        while let Some(chunk) = body.try_next().await? {
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        anyhow::Ok(file.into_std().await)
    };
    let file = receive.await.context("cannot receive the archive")?;
    Ok(Json(images.load(file, query.reference.as_deref()).await?))
}

pub(super) async fn registries(
    State(daemon): Shared,
    Json(request): Json<RegistriesRequest>,
) -> Result<Json<BTreeSet<String>>, Failure> {
    let mut registries = BTreeSet::new();
    for reference in &request.refs {
        let registry = registry_of(reference)?;
        if request.pull || daemon.runtimes.lacks(reference, request.runtime, &request.engine).await
        {
            registries.insert(registry);
        }
    }
    Ok(Json(registries))
}
