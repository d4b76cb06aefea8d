//! What contd takes from an image's configuration.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use contd_core::Digest;
use contd_core::api::ImageInfo;
use contd_core::record::Timestamp;
use oci_client::Reference;
use serde::Deserialize;

use super::{Image, Origin, short_name};

/// This machine's, as images name it.
pub(crate) const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// An image's `NAME=value` pairs.
pub(crate) fn variables<'a>(
    pairs: impl Iterator<Item = &'a String>,
) -> std::collections::BTreeMap<String, String> {
    pairs
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

#[derive(Default, Deserialize)]
pub(super) struct ImageConfig {
    architecture: Option<String>,
    os: Option<String>,
    config: Option<Process>,
    pub rootfs: RootFs,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    env: Option<Vec<String>>,
    user: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
}

#[derive(Default, Deserialize)]
pub(super) struct RootFs {
    pub diff_ids: Vec<Digest>,
}

impl ImageConfig {
    /// `layers` is how many the manifest has.
    pub(super) fn parse(json: &[u8], layers: usize) -> Result<Self> {
        let config: Self = serde_json::from_slice(json)
            .context("its configuration is not that of a container image")?;
        let stated = |field: &Option<String>, ours: &str| {
            field.clone().filter(|field| !field.is_empty()).unwrap_or(ours.to_owned())
        };
        let platform = format!(
            "{}/{}",
            stated(&config.os, "linux"),
            stated(&config.architecture, ARCHITECTURE)
        );
        ensure!(
            platform == format!("linux/{ARCHITECTURE}"),
            "it is for {platform}, and this machine is linux/{ARCHITECTURE}"
        );
        ensure!(
            config.rootfs.diff_ids.len() == layers,
            "its manifest and its configuration disagree on the layers"
        );
        Ok(config)
    }

    pub(super) fn image(
        &self,
        reference: &Reference,
        digest: Digest,
        size: u64,
        origin: Origin,
    ) -> Image {
        let process = self.config.as_ref();

        Image {
            info: ImageInfo {
                reference: short_name(reference),
                digest,
                size,
                stored_at: Timestamp(SystemTime::now()),
            },
            env: variables(process.iter().flat_map(|process| process.env.iter().flatten())),
            user: process.and_then(|process| process.user.clone()).unwrap_or_default(),
            entrypoint: process.map_or_else(Default::default, |process| crate::Entrypoint {
                program: process.entrypoint.clone().unwrap_or_default(),
                arguments: process.cmd.clone().unwrap_or_default(),
                working_dir: process.working_dir.clone().unwrap_or_default(),
            }),
            layers: self.rootfs.diff_ids.clone(),
            origin,
        }
    }
}
