//! Kinds of value that several fields take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::diagnostic::{Diagnostics, Span};
use super::yaml::{Entry, Node, Value, flatten};

pub(super) type Named = (Arc<str>, Span);

pub(super) fn named(node: &Node, what: &str, diagnostics: &mut Diagnostics) -> Option<Named> {
    Some((diagnostics.text(node, what)?, node.span.clone()))
}

pub(super) fn names(node: &Node, what: &str, diagnostics: &mut Diagnostics) -> Vec<Named> {
    flatten(node).into_iter().filter_map(|item| named(item, what, diagnostics)).collect()
}

pub(super) fn texts(names: &[Named]) -> Vec<Arc<str>> {
    names.iter().map(|(name, _)| name.clone()).collect()
}

pub(super) fn variable_names(
    node: &Node,
    field: &str,
    diagnostics: &mut Diagnostics,
) -> Vec<Named> {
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

pub(super) fn check_variable_name(name: &str, span: &Span, diagnostics: &mut Diagnostics) {
    if name.is_empty()
        || name.contains(|char: char| char == '=' || char.is_whitespace() || char.is_control())
    {
        diagnostics.error(span, "this is not a variable name", "a name has no `=` and no spaces");
    }
}

pub(super) fn variables(
    node: &Node,
    diagnostics: &mut Diagnostics,
) -> BTreeMap<Arc<str>, Arc<str>> {
    let entries = diagnostics.map(node, "`env`");
    let variable = |Entry { key, span, value }: &Entry| {
        check_variable_name(key, span, diagnostics);
        Some((key.clone(), diagnostics.any_text(value, &format!("the value of `{key}`"))?))
    };
    entries.iter().filter_map(variable).collect()
}

pub(super) fn image(node: &Node, diagnostics: &mut Diagnostics) -> Option<Arc<str>> {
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

pub(super) fn duration(node: &Node, key: &str, diagnostics: &mut Diagnostics) -> Option<Duration> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let text = diagnostics.text(node, &format!("`{key}`"))?;
    // Lower case also keeps `5M` from meaning five months.
    let (problem, help) = match humantime::parse_duration(&text.trim().to_lowercase()) {
        _ if text.trim().parse::<f64>().is_ok() => {
            ("needs a unit", format!("write `{text}s` for seconds, or `{text}m` for minutes"))
        }
        Ok(duration) if !duration.is_zero() && duration <= YEAR => return Some(duration),
        Ok(_) => ("is out of range", "give more than zero, and at most a year".to_owned()),
        Err(_) => ("is not a duration", "write `90s`, `5m` or `1h30m`".to_owned()),
    };
    diagnostics.error(&node.span, format!("`{key}` {problem}"), help);
    None
}

/// Whether it can be both a host name and a part of a path.
pub(super) fn is_plain_name(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|char: char| char.is_ascii_alphanumeric())
        && name.chars().all(|char| char.is_ascii_alphanumeric() || "._-".contains(char))
}

pub(super) const PLAIN_NAME: &str =
    "use up to 63 letters, digits, `.`, `_` and `-`, and start with a letter or a digit";
