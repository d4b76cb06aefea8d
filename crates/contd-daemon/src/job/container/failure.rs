//! Why a command failed, in words.

use bytesize::ByteSize;
use contd_core::pipeline::{Confinement, Container};
use contd_core::redact::Redactor;
use contd_core::script::{self, Culprit};
use contd_runtime::{Exit, Limit};

pub(super) fn describe(job: &Container, exit: &Exit, redactor: &Redactor) -> String {
    let failure = failed_command(job, exit, redactor);
    exit.limit.map_or(failure.clone(), |limit| {
        format!("{failure}: {}", describe_limit(limit, &job.confinement))
    })
}

fn failed_command(job: &Container, exit: &Exit, redactor: &Redactor) -> String {
    const MAX_CHARS: usize = 200;
    let (lead, command) = match script::culprit(&job.script, &exit.trace, exit.code) {
        Some(Culprit::Command(command)) => ("", command),
        Some(Culprit::Within(first_line)) => ("the block that starts with ", first_line),
        None => return format!("the script exited with {}", exit.code),
    };
    // Cutting first could leave half a secret that no longer matches.
    let command = redactor.text(&command);
    let shown: String = command.chars().take(MAX_CHARS).collect();
    format!(
        "{lead}`{shown}{}` exited with {}",
        if shown.len() < command.len() { " …" } else { "" },
        exit.code
    )
}

pub(super) fn describe_limit(limit: Limit, confinement: &Confinement) -> String {
    let full = |dir: &str, size: Option<u64>| {
        format!(
            "{dir} is full at its limit of {}, which grows with `resources.memory`",
            ByteSize(size.unwrap_or(0))
        )
    };
    match (limit, confinement.resources.memory_bytes, confinement.resources.pids) {
        (Limit::Memory, Some(bytes), _) => {
            format!(
                "it was killed for memory, at its limit of {}; `resources.memory` raises that",
                ByteSize(bytes)
            )
        }
        (Limit::Memory, None, _) => "it was killed for memory, as the machine ran out".to_owned(),
        (Limit::Processes, _, Some(pids)) => {
            format!("it reached its limit of {pids} processes; `resources.pids` raises that")
        }
        (Limit::Processes, _, None) => "it reached the machine's limit on processes".to_owned(),
        (Limit::Tmp, ..) => full("/tmp", confinement.bounds().map(|bounds| bounds.tmp)),
        (Limit::Output, ..) => full("/output", confinement.bounds().map(|bounds| bounds.output)),
    }
}
