//! The variables of a run's jobs, and which of them are secret.

use std::collections::{BTreeMap, BTreeSet};

use contd_core::api::RunRequest;
use contd_core::pipeline::Job;
use contd_core::redact::{Redacted, Redactor, SecretFinder, is_maskable, is_sensitive};

use crate::plan::Purpose;

pub(crate) struct Environment {
    /// From `-e`.
    overrides: BTreeMap<String, String>,
    secrets: BTreeMap<String, String>,
    pub redactor: Redactor,
    pub secret_finder: SecretFinder,
}

impl Environment {
    /// Takes the variables out of `request`, or says what is wrong with them.
    pub(crate) fn new(
        jobs: &[Job],
        request: &mut RunRequest,
        purpose: Purpose,
    ) -> Result<Self, String> {
        let (overrides, mut secrets) =
            (std::mem::take(&mut request.env), std::mem::take(&mut request.secrets));
        let wanted: BTreeSet<&str> =
            jobs.iter().flat_map(|job| &job.secrets).map(|name| &**name).collect();
        secrets.retain(|name, _| wanted.contains(name.as_str()));

        let mut problems = Vec::new();
        for name in wanted.into_iter().filter(|_| purpose == Purpose::Run) {
            match secrets.get(name).map(|value| value.trim()) {
                None if overrides.contains_key(name) => problems.push(format!(
                    "the secret {name} cannot come from `-e`, which other users can see; export it, or use `--secret-file`"
                )),
                None => problems.push(format!("the secret {name} is not set; export it, or put it in a `--secret-file`")),
                Some("") => problems.push(format!("the secret {name} is empty; give it a value")),
                Some(value) if !is_maskable(value) => problems.push(format!(
                    "the secret {name} is too short or too common to mask in a log; if it is no secret, put it under `env`"
                )),
                Some(_) => {}
            }
        }
        for (name, value) in overrides.iter().chain(&secrets) {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                problems.push(format!(
                    "{name:?} cannot be a variable: it needs a name without `=`, and no NUL byte"
                ));
            }
        }
        if !problems.is_empty() {
            return Err(problems.join("\n"));
        }

        let mut masked: BTreeSet<&str> = secrets.values().map(String::as_str).collect();
        masked.extend(request.caller.logins.values().map(|login| login.password.as_str()));
        for job in jobs {
            masked.extend(job.remote.as_ref().and_then(|remote| remote.password()));
            let written = job.env.iter().map(|(name, value)| (&**name, &**value));
            let variables = written
                .chain(overrides.iter().map(|(name, value)| (name.as_str(), value.as_str())));
            masked
                .extend(variables.filter(|(name, _)| is_hidden(job, name)).map(|(_, value)| value));
        }
        let redactor =
            Redactor::new(masked, jobs.iter().flat_map(|job| &job.public).map(|name| &**name));
        let secret_finder =
            SecretFinder::new(secrets.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        Ok(Self { overrides, secrets, redactor, secret_finder })
    }

    pub(crate) fn has_secret(&self, name: &str) -> bool {
        self.secrets.contains_key(name)
    }

    /// Lays the job's own variables over `base`.
    pub(crate) fn of(
        &self,
        job: &Job,
        mut base: BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        base.extend(job.env.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        base.extend(self.overrides.clone());
        base.extend(
            job.secrets
                .iter()
                .filter_map(|name| Some((name.to_string(), self.secrets.get(&**name)?.clone()))),
        );
        base
    }

    pub(crate) fn for_record(
        &self,
        job: &Job,
        env: &BTreeMap<String, String>,
    ) -> BTreeMap<String, Redacted> {
        let redact = |name, value| {
            if is_hidden(job, name) { Redacted::mask() } else { self.redactor.text(value) }
        };
        env.iter().map(|(name, value)| (name.clone(), redact(name, value))).collect()
    }
}

fn is_hidden(job: &Job, name: &str) -> bool {
    let listed = |names: &[std::sync::Arc<str>]| names.iter().any(|listed| &**listed == name);
    listed(&job.secrets) || (is_sensitive(name) && !listed(&job.public))
}
