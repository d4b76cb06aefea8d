//! A job's `matrix`: its legs, and `${{ matrix.NAME }}` in their text.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use super::diagnostic::Diagnostics;
use super::read::MAX_JOBS;
use super::values;
use super::yaml::{Entry, Node, Value, flatten};

/// Names and values, in the order of the file.
pub(super) type Leg = Vec<(Arc<str>, Arc<str>)>;

/// Exclusions are tried on every combination, so there must not be too many even before them.
const MAX_TRIES: usize = 10_000_000;

pub(super) fn legs(node: &Node, diagnostics: &mut Diagnostics) -> Vec<Leg> {
    let legs = match &node.value {
        Value::List { .. } => {
            flatten(node).into_iter().map(|leg| pairs(leg, diagnostics)).collect()
        }
        _ => match combinations(node, diagnostics) {
            Some(legs) => legs,
            None => return Vec::new(),
        },
    };
    let mut names = HashSet::new();
    if legs.is_empty() || legs.iter().any(Vec::is_empty) {
        diagnostics.error(
            &node.span,
            "this matrix has no leg, or an empty one",
            "give each name a value, and exclude less",
        );
    } else if let Some(twin) =
        legs.iter().map(|leg| name("", leg)).find(|name| !names.insert(name.clone()))
    {
        diagnostics.error(
            &node.span,
            format!("this matrix has the leg {twin} twice"),
            "keep one of them",
        );
    }
    legs
}

pub(super) fn name(job: &str, leg: &Leg) -> String {
    format!("{job}[{}]", leg.iter().map(|(_, value)| &**value).collect::<Vec<_>>().join(","))
}

fn value(node: &Node, diagnostics: &mut Diagnostics) -> Option<Arc<str>> {
    diagnostics.any_text(node, "a matrix value")
}

fn pairs(node: &Node, diagnostics: &mut Diagnostics) -> Leg {
    let entries = diagnostics.map(node, "a leg");
    let pair = |entry: &Entry| {
        values::check_variable_name(&entry.key, &entry.span, diagnostics);
        Some((entry.key.clone(), value(&entry.value, diagnostics)?))
    };
    entries.iter().filter_map(pair).collect()
}

fn combinations(node: &Node, diagnostics: &mut Diagnostics) -> Option<Vec<Leg>> {
    let mut axes = Vec::new();
    for Entry { key, span, value: list } in
        diagnostics.map(node, "`matrix`").iter().filter(|entry| &*entry.key != "exclude")
    {
        if &**key == "include" {
            diagnostics.error(
                span,
                "a matrix has no `include`",
                "write it as a list of maps, one for each leg",
            );
            return None;
        }
        values::check_variable_name(key, span, diagnostics);
        axes.push((
            key,
            flatten(list)
                .into_iter()
                .filter_map(|node| value(node, diagnostics))
                .collect::<Vec<_>>(),
        ));
    }
    let mut excluded = Vec::new();
    for rule in node.get("exclude").iter().flat_map(|exclude| flatten(&exclude.value)) {
        let rule_pairs = pairs(rule, diagnostics);
        for (name, wanted) in &rule_pairs {
            match axes.iter().find(|(axis, _)| *axis == name) {
                None => diagnostics.unknown(
                    &rule.span,
                    "matrix name",
                    name,
                    axes.iter().map(|(axis, _)| &***axis),
                ),
                Some((_, known)) if !known.contains(wanted) => {
                    diagnostics.unknown(
                        &rule.span,
                        &format!("value of `{name}`:"),
                        wanted,
                        known.iter().map(|value| &**value),
                    );
                }
                Some(_) => {}
            }
        }
        excluded.push(rule_pairs);
    }
    let count = axes.iter().fold(1usize, |count, (_, values)| count.saturating_mul(values.len()));
    if count > 10 * MAX_JOBS || count.saturating_mul(excluded.len().max(axes.len())) > MAX_TRIES {
        diagnostics.error(
            &node.span,
            "this matrix makes more than 10,000 jobs",
            "give it fewer values",
        );
        return None;
    }
    let leg = |mut index: usize| {
        let mut leg: Leg = Vec::new();
        for (name, values) in axes.iter().rev() {
            leg.push(((*name).clone(), values[index % values.len()].clone()));
            index /= values.len();
        }
        leg.reverse();
        leg
    };
    Some(
        (0..count)
            .map(leg)
            .filter(|leg| !excluded.iter().any(|rule| rule.iter().all(|pair| leg.contains(pair))))
            .collect(),
    )
}

/// `node` with the leg's values in its text. With an empty leg, it only reports what would need one.
pub(super) fn fill_in(node: &Rc<Node>, leg: &Leg, diagnostics: &mut Diagnostics) -> Rc<Node> {
    if !node.size.has_expression {
        return node.clone();
    }
    let value = match &node.value {
        Value::Text { text, .. } => {
            Value::Text { text: replace(text, node, leg, diagnostics).into(), plain: false }
        }
        Value::List { items, spaced } => Value::List {
            items: items.iter().map(|item| fill_in(item, leg, diagnostics)).collect(),
            spaced: *spaced,
        },
        Value::Map(entries) => Value::Map(
            entries
                .iter()
                .map(|entry| Entry {
                    value: fill_in(&entry.value, leg, diagnostics),
                    ..entry.clone()
                })
                .collect(),
        ),
    };
    Rc::new(Node { value, span: node.span.clone(), anchored: node.anchored, size: node.size })
}

/// Any other `${{ … }}` is the job's own text.
fn replace(text: &str, node: &Node, leg: &Leg, diagnostics: &mut Diagnostics) -> String {
    let mut pieces = text.split("${{");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let reference = piece
            .split_once("}}")
            .and_then(|(inner, rest)| Some((inner.trim().strip_prefix("matrix.")?, rest)));
        let Some((name, rest)) = reference else {
            filled.extend(["${{", piece]);
            continue;
        };
        match leg.iter().find(|(known, _)| &**known == name) {
            Some((_, value)) => filled += value,
            None if leg.is_empty() => diagnostics.error(
                &node.span,
                format!("`matrix.{name}` is used in a job with no matrix"),
                "give the job a `matrix`",
            ),
            None => diagnostics.unknown(
                &node.span,
                "matrix name",
                name,
                leg.iter().map(|(known, _)| &**known),
            ),
        }
        filled += rest;
        if filled.len() > super::MAX_FILE_SIZE {
            diagnostics.error(
                &node.span,
                "this grows past 4 MiB with its matrix values",
                "shorten it",
            );
            break;
        }
    }
    filled
}
