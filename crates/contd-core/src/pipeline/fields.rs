//! The fields of one job, or of `defaults`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::diagnostic::{Diagnostics, Span};
use super::yaml::{Entry, Node, Value, flatten};
use super::{ArtifactRule, Network, Profile, Resources, WORKSPACE, artifact, confinement, remote};

const KEYS: &[&str] = &[
    "type",
    "stage",
    "needs",
    "image",
    "script",
    "env",
    "secrets",
    "public",
    "user",
    "working_dir",
    "timeout",
    "network",
    "sandbox",
    "resources",
    "repo",
    "ref",
    "git",
    "artifacts",
];

/// Part of the format, but not of this version.
const UNSUPPORTED_KEYS: &[&str] =
    &["when", "allow_failure", "retry", "cache", "inputs", "matrix", "services", "docker", "junit"];

pub(super) type Named = (Arc<str>, Span);

/// A field is `Some` when it was written, even wrongly, so that one mistake makes one message.
#[derive(Clone, Default)]
pub(super) struct Fields {
    pub stage: Option<Named>,
    pub needs: Option<Vec<Named>>,
    pub image: Option<Arc<str>>,
    pub script: Option<Vec<Arc<str>>>,
    pub env: BTreeMap<Arc<str>, Arc<str>>,
    pub secrets: Option<Vec<Named>>,
    pub public: Option<Vec<Named>>,
    pub user: Option<Named>,
    pub working_dir: Option<String>,
    pub timeout: Option<Duration>,
    pub network: Option<(Network, Span)>,
    pub profile: Profile,
    pub resources: Resources,
    pub remote: remote::Written,
    pub git: bool,
    pub artifacts: Option<Vec<ArtifactRule>>,
    /// A key was refused, and may be the required field that seems to be missing.
    pub incomplete: bool,
}

impl Fields {
    /// Sets the fields that `entries` has, over those already set.
    pub(super) fn read(&mut self, entries: &[Entry], diagnostics: &mut Diagnostics) {
        // The fields of another type of job would only be noise.
        if let Some(Entry { value, .. }) = entries.iter().find(|entry| &*entry.key == "type")
            && diagnostics.word(value, "job type", &[("container", true), ("ai", false)])
                == Some(false)
        {
            unsupported(&value.span, "`type: ai`", diagnostics);
            self.incomplete = true;
            return;
        }
        for Entry { key, span, value } in entries {
            match &**key {
                "type" => {}
                "stage" => {
                    self.stage = diagnostics.text(value, "`stage`").zip(Some(value.span.clone()))
                }
                "needs" => self.needs = Some(names(value, "a name in `needs`", diagnostics)),
                "image" => self.image = Some(image(value, diagnostics).unwrap_or_default()),
                "script" => self.script = Some(script(value, span, diagnostics)),
                "env" => self.read_env(value, diagnostics),
                "secrets" => self.secrets = Some(variable_names(value, "`secrets`", diagnostics)),
                "public" => self.public = Some(variable_names(value, "`public`", diagnostics)),
                "user" => {
                    self.user = diagnostics.text(value, "`user`").zip(Some(value.span.clone()))
                }
                "working_dir" => self.working_dir = working_dir(value, diagnostics),
                "timeout" => self.timeout = timeout(value, diagnostics),
                "network" => {
                    self.network =
                        confinement::network(value, diagnostics).zip(Some(value.span.clone()))
                }
                "sandbox" => {
                    self.profile = confinement::profile(value, diagnostics).unwrap_or_default()
                }
                "resources" => self.resources = confinement::resources(value, diagnostics),
                "repo" => self.remote.read_repo(value, diagnostics),
                "ref" => self.remote.read_ref(value, diagnostics),
                "git" => self.git = diagnostics.flag(value, "value of `git`").unwrap_or_default(),
                "artifacts" => {
                    let rules = flatten(value)
                        .into_iter()
                        .filter_map(|rule| artifact::read(rule, diagnostics));
                    self.artifacts = Some(rules.collect());
                }
                key if UNSUPPORTED_KEYS.contains(&key) => {
                    unsupported(span, &format!("`{key}`"), diagnostics)
                }
                key => {
                    diagnostics.unknown(span, "field", key, KEYS.iter().copied());
                    self.incomplete = true;
                }
            }
        }
    }

    pub(super) fn read_env(&mut self, node: &Node, diagnostics: &mut Diagnostics) {
        for Entry { key, span, value } in diagnostics.map(node, "`env`") {
            check_variable_name(key, span, diagnostics);
            if let Some(text) = diagnostics.any_text(value, &format!("the value of `{key}`")) {
                self.env.insert(key.clone(), text);
            }
        }
    }
}

fn unsupported(span: &Span, what: &str, diagnostics: &mut Diagnostics) {
    let message = format!("{what} is not supported by this version of contd");
    diagnostics.error(span, message, "remove it; contd never ignores what a job asks for");
}

pub(super) fn names(node: &Node, what: &str, diagnostics: &mut Diagnostics) -> Vec<Named> {
    let named = |item: &Node| Some((diagnostics.text(item, what)?, item.span.clone()));
    flatten(node).into_iter().filter_map(named).collect()
}

fn variable_names(node: &Node, field: &str, diagnostics: &mut Diagnostics) -> Vec<Named> {
    if let Value::Map(_) = node.value {
        diagnostics.error(
            &node.span,
            format!("{field} lists names, not values"),
            "write `[NAME, OTHER]`",
        );
        return Vec::new();
    }
    let names = names(node, &format!("a name in {field}"), diagnostics);
    for (name, span) in &names {
        check_variable_name(name, span, diagnostics);
    }
    names
}

fn check_variable_name(name: &str, span: &Span, diagnostics: &mut Diagnostics) {
    if name.is_empty()
        || name.contains(|char: char| char == '=' || char.is_whitespace() || char.is_control())
    {
        diagnostics.error(span, "this is not a variable name", "a name has no `=` and no spaces");
    }
}

fn image(node: &Node, diagnostics: &mut Diagnostics) -> Option<Arc<str>> {
    let image = diagnostics.text(node, "`image`")?;
    let image = image.trim();
    if image.eq_ignore_ascii_case(super::HOST_IMAGE) {
        return Some(super::HOST_IMAGE.into());
    }
    if !image.chars().all(|char| char.is_ascii_alphanumeric() || "._-/:@[]".contains(char)) {
        let help =
            "write `host`, or a reference such as `debian:12`; variables are not expanded here";
        diagnostics.error(&node.span, "this is not an image reference", help);
    }
    Some(image.into())
}

/// Flattening `[ -f x ]` or `[[ a == b ]]` would run another command than the one written.
fn refuse_shell_tests(node: &Node, is_item: bool, diagnostics: &mut Diagnostics) {
    let Value::List { items, spaced } = &node.value else { return };
    if is_item && *spaced && items.len() == 1 && !node.anchored {
        let help = "for the shell's test command, put the line in quotes";
        return diagnostics.error(&node.span, "YAML reads `[ … ]` as a list", help);
    }
    items.iter().for_each(|item| refuse_shell_tests(item, true, diagnostics));
}

fn script(node: &Node, key: &Span, diagnostics: &mut Diagnostics) -> Vec<Arc<str>> {
    refuse_shell_tests(node, false, diagnostics);
    let commands = flatten(node);
    if commands.is_empty() {
        diagnostics.error(key, "`script` is empty", "give it a command");
    }
    commands.into_iter().filter_map(|command| diagnostics.text(command, "a command")).collect()
}

fn working_dir(node: &Node, diagnostics: &mut Diagnostics) -> Option<String> {
    let written = diagnostics.text(node, "`working_dir`")?;
    let path = std::path::Path::new(WORKSPACE).join(&*written);
    Some(path.components().collect::<std::path::PathBuf>().display().to_string())
}

fn timeout(node: &Node, diagnostics: &mut Diagnostics) -> Option<Duration> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let text = diagnostics.text(node, "`timeout`")?;
    // Lower case also keeps `5M` from meaning five months.
    let (message, help) = match humantime::parse_duration(&text.trim().to_lowercase()) {
        _ if text.trim().parse::<f64>().is_ok() => (
            "`timeout` needs a unit",
            format!("write `{text}s` for seconds, or `{text}m` for minutes"),
        ),
        Ok(timeout) if !timeout.is_zero() && timeout <= YEAR => return Some(timeout),
        Ok(_) => {
            ("`timeout` is out of range", "give more than zero, and at most a year".to_owned())
        }
        Err(_) => ("`timeout` is not a duration", "write `90s`, `5m` or `1h30m`".to_owned()),
    };
    diagnostics.error(&node.span, message, help);
    None
}
