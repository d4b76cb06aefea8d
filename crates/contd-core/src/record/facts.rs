//! What a job can see and do, in words.

use bytesize::ByteSize;

use super::{AiRecord, JobRecord, Policy};
use crate::pipeline::{DataPolicy, Network, Profile};
use crate::redact::Redacted;
use crate::words::{count, duration};

type Row = (&'static str, Option<String>);

impl JobRecord {
    /// Each with its title.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let of_container = self.policy.as_ref().map(|policy| of_container(self, policy));
        let rows = of_container.or(self.ai.as_deref().map(of_ai)).unwrap_or_default();
        rows.into_iter().filter_map(|(title, fact)| Some((title, fact?))).collect()
    }
}

fn list(items: &[Redacted]) -> Option<String> {
    (!items.is_empty()).then(|| items.iter().map(|item| &**item).collect::<Vec<_>>().join(", "))
}

fn of_ai(ai: &AiRecord) -> Vec<Row> {
    let policy =
        if ai.data_policy == DataPolicy::LocalOnly { "local-only" } else { "redacted-remote" };
    let limits = &ai.limits;
    vec![
        ("Provider", ai.provider.as_ref().map(ToString::to_string)),
        ("Model", ai.model.as_ref().map(ToString::to_string)),
        ("Sent to", ai.destination.as_ref().map(ToString::to_string)),
        ("Data policy", Some(policy.to_owned())),
        (
            "Limits",
            Some(format!(
                "{} of context, {} tokens, {}",
                ByteSize(limits.max_context_bytes),
                limits.max_tokens,
                count(limits.max_turns as usize, "turn")
            )),
        ),
    ]
}

fn of_container(job: &JobRecord, policy: &Policy) -> Vec<Row> {
    let confinement = policy.confinement;
    let services: Vec<_> = job
        .services
        .iter()
        .map(|service| format!("{} ({})", service.name, service.image.reference))
        .collect();
    let sandbox = match confinement.profile {
        Profile::Restricted => "restricted: no capabilities, no new privileges, seccomp",
        Profile::Standard => "standard: enough capabilities for sudo and apt-get, seccomp",
        Profile::Privileged => "privileged: all capabilities, no seccomp",
    };
    let network = match confinement.network {
        Network::None => "none: nothing can leave",
        Network::Outbound => "outbound: it can send what it sees to other machines",
        Network::Host => "host: it reaches all that you do",
    };
    let source = job.source.as_ref().map(|source| {
        format!(
            "{} of {}, at {}",
            source.reference,
            source.repo,
            source.revision.as_deref().unwrap_or_default()
        )
    });
    vec![
        ("Runtime", job.runtime.map(|runtime| runtime.to_string())),
        ("Image", job.image.as_ref().map(|image| image.reference.to_string())),
        ("Source", source.or_else(|| Some("the workspace".to_owned()))),
        ("Inputs", list(&policy.inputs)),
        ("Cache", list(&policy.cache)),
        ("Engine", policy.docker.then(|| "it has your container engine's socket".to_owned())),
        ("Services", Some(services.join(", ")).filter(|names| !names.is_empty())),
        ("Sandbox", Some(sandbox.to_owned())),
        ("Network", Some(network.to_owned())),
        ("User", policy.user.as_ref().map(ToString::to_string)),
        ("Limits", Some(confinement.resources.to_string())),
        ("Time-out", Some(duration(policy.timeout_ms))),
    ]
}
