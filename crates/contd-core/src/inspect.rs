//! What a job would see, and what works on this machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::record::JobRecord;
use crate::redact::Redacted;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspection {
    /// The record that the job would start with.
    #[serde(flatten)]
    pub job: JobRecord,
    /// By name, whether each is set.
    pub secrets: BTreeMap<String, bool>,
    pub mounts: Vec<Mount>,
    /// Files and links.
    pub files: Vec<File>,
    /// For an AI job, what it is not shown.
    pub withheld: Vec<Withheld>,
    /// The dependencies whose artifacts it would get.
    pub artifacts_of: Vec<String>,
    pub notes: Vec<Redacted>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub path: String,
    pub writable: bool,
    pub holds: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub size: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Withheld {
    pub path: String,
    pub reason: String,
}

/// One line of `contd doctor`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub name: String,
    pub ok: bool,
    /// What was found, or what is wrong and how to mend it.
    pub detail: String,
}

impl Finding {
    pub fn new(name: &str, result: Result<impl ToString, impl std::fmt::Display>) -> Self {
        let ok = result.is_ok();
        let detail = result.map_or_else(|error| format!("{error:#}"), |found| found.to_string());
        Self { name: name.to_owned(), ok, detail }
    }
}
