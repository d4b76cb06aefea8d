//! The fields of one job, or of `defaults`.

use std::time::Duration;

use super::diagnostic::{Diagnostics, Span};
use super::values::{self, Named};
use super::yaml::{Entry, Node, Value, flatten};
use super::{ArtifactRule, When, Work, ai, artifact, container};

pub(super) const KEYS: &[&str] =
    &["type", "stage", "needs", "when", "allow_failure", "retry", "timeout", "artifacts"];

/// A field is `Some` when it was written, even wrongly, so that one mistake makes one message.
#[derive(Clone, Default)]
pub(super) struct Fields {
    pub stage: Option<Named>,
    pub needs: Option<Vec<Named>>,
    pub when: Option<When>,
    pub allow_failure: bool,
    pub retry: u32,
    pub timeout: Option<Duration>,
    pub artifacts: Vec<ArtifactRule>,
    pub kind: Kind,
    /// A key was refused, and may be the required field that seems to be missing.
    pub incomplete: bool,
}

#[derive(Clone)]
pub(super) enum Kind {
    Container(Box<container::Fields>),
    Ai(Box<ai::Fields>),
}

impl Default for Kind {
    fn default() -> Self {
        Self::Container(Box::default())
    }
}

pub(super) fn is_ai(job: &Node, diagnostics: &mut Diagnostics) -> bool {
    let words = [("container", false), ("ai", true)];
    job.get("type")
        .and_then(|kind| diagnostics.word(&kind.value, "job type", &words))
        .unwrap_or(false)
}

impl Fields {
    /// Sets the fields that `node` has, over those already set.
    pub(super) fn read(&mut self, node: &Node, what: &str, diagnostics: &mut Diagnostics) {
        self.incomplete |= !matches!(node.value, Value::Map(_)) && !node.is_null();
        for entry @ Entry { key, value, .. } in diagnostics.map(node, what) {
            match &**key {
                "type" => {}
                "stage" => self.stage = values::named(value, "`stage`", diagnostics),
                "needs" => {
                    self.needs = Some(values::names(value, "a name in `needs`", diagnostics))
                }
                "when" => {
                    let words = [
                        ("on_success", When::OnSuccess),
                        ("always", When::Always),
                        ("on_failure", When::OnFailure),
                        ("manual", When::Manual),
                    ];
                    self.when = diagnostics.word(value, "value of `when`", &words);
                }
                "allow_failure" => {
                    self.allow_failure =
                        diagnostics.flag(value, "value of `allow_failure`").unwrap_or_default()
                }
                "retry" => {
                    let help = "write how many further attempts it gets, from 0 to 100";
                    self.retry = diagnostics.number(value, key, help, 0..=100).unwrap_or_default();
                }
                "timeout" => self.timeout = values::duration(value, key, diagnostics),
                "artifacts" => {
                    let rule = if matches!(self.kind, Kind::Ai(_)) {
                        ArtifactRule::output
                    } else {
                        ArtifactRule::new
                    };
                    let rules = flatten(value)
                        .into_iter()
                        .filter_map(|node| artifact::read(node, rule, diagnostics));
                    self.artifacts = rules.collect();
                }
                _ => self.read_own(entry, diagnostics),
            }
        }
    }

    fn read_own(&mut self, entry: &Entry, diagnostics: &mut Diagnostics) {
        let (is_known, own, others, help) = match &mut self.kind {
            Kind::Container(fields) => (
                fields.read(entry, diagnostics),
                container::KEYS,
                ai::KEYS,
                "it is for a job with `type: ai`",
            ),
            Kind::Ai(fields) => (
                fields.read(entry, diagnostics),
                ai::KEYS,
                container::KEYS,
                "an AI job runs no program, and sees only its `sources`",
            ),
        };
        let Entry { key, span, .. } = entry;
        if !is_known && others.contains(&&**key) {
            diagnostics.error(span, format!("this job cannot have `{key}`"), help);
        } else if !is_known {
            diagnostics.unknown(span, "field", key, KEYS.iter().chain(own).copied());
        }
        self.incomplete |= !is_known;
    }

    /// `span` is that of the job's name.
    pub(super) fn work(&self, name: &str, span: &Span, diagnostics: &mut Diagnostics) -> Work {
        let missing = match &self.kind {
            Kind::Container(fields) => fields.missing(),
            Kind::Ai(fields) => fields.missing(),
        };
        for (field, help) in missing.into_iter().filter(|_| !self.incomplete) {
            diagnostics.error(span, format!("job `{name}` has no `{field}`"), help);
        }
        match self.kind.clone() {
            Kind::Container(fields) => Work::Container(Box::new(fields.finish(diagnostics))),
            Kind::Ai(fields) => Work::Ai(Box::new(fields.ai)),
        }
    }
}
