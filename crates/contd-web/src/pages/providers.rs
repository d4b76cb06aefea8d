//! The AI providers of `config.toml`, and the keys that the account holds for them.

use askama::Template;
use axum::Form;
use contd_core::account::{KeysRequest, Secret};
use contd_core::config::Config;
use contd_core::provider::{Kind, Provider};
use serde::Deserialize;

use super::visit::{Answer, Frame, Visit, page};
use crate::ProviderEdit;

#[derive(Template)]
#[template(path = "providers.html")]
struct Page {
    frame: Frame,
    config: Config,
    /// The providers that have a stored key.
    keys: Vec<String>,
    /// What the form for a new one starts with.
    blank: Provider,
}

/// Asking also drops each key whose destination has changed.
async fn keys(
    visit: &Visit,
    set: Option<(String, Option<Secret>)>,
) -> Answer<(Config, Vec<String>)> {
    let request =
        KeysRequest { config: visit.site.operator.config()?, set: set.into_iter().collect() };
    let keys = visit.client.keys(&request).await?;
    Ok((request.config, keys))
}

pub(super) async fn show(visit: Visit) -> Answer {
    let (config, keys) = keys(&visit, None).await?;
    page(Page {
        frame: visit.frame("AI providers"),
        config,
        keys,
        blank: Provider { kind: Kind::OpenAi, ..Default::default() },
    })
}

pub(super) async fn edit(visit: Visit, Form(edit): Form<ProviderEdit>) -> Answer {
    // Also shows that the account is unlocked, before anything is written.
    let (_, stored) = keys(&visit, None).await?;
    visit.site.operator.edit_provider(&edit)?;
    keys(&visit, (edit.remove && stored.contains(&edit.name)).then_some((edit.name, None))).await?;
    Ok(visit.go("/providers"))
}

#[derive(Deserialize)]
pub(super) struct Key {
    name: String,
    key: Secret,
    #[serde(default)]
    remove: bool,
}

pub(super) async fn set_key(visit: Visit, Form(Key { name, key, remove }): Form<Key>) -> Answer {
    keys(&visit, Some((name, (!remove).then_some(key)))).await?;
    Ok(visit.go("/providers"))
}
