//! The ways a program may spell a secret it prints.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use serde_json::Value;

use super::colour::Uncoloured;
use super::is_maskable;

/// Shorter pieces and encodings would match by chance.
const MIN_PIECE: usize = 8;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Form {
    /// Without line breaks, indentation or colour codes, like the text it is sought in.
    pub bytes: Vec<u8>,
    pub breaks: Breaks,
    /// Which secret it is a form of.
    pub owner: usize,
}

/// Where a match may run over the end of a line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Breaks {
    Never,
    /// The value has lines of its own, and this is the length of the first.
    After(usize),
    /// Encoders wrap their output at any width.
    Wrapped,
}

/// A value, and the lines and JSON leaves that give it away on their own.
pub(super) fn with_pieces(value: &str) -> Vec<String> {
    let mut pieces = vec![value.to_owned()];
    if let Ok(json @ (Value::Array(_) | Value::Object(_))) = serde_json::from_str(value) {
        add_leaves(&json, &mut pieces);
    }
    let lines =
        pieces.iter().filter(|piece| piece.trim().contains('\n')).flat_map(|piece| piece.lines());
    let telling = |line: &&str| {
        line.len() >= MIN_PIECE
            && !line.starts_with("-----")
            && line.contains(char::is_alphanumeric)
    };
    let lines: Vec<_> = lines.map(str::trim).filter(telling).map(str::to_owned).collect();
    pieces.extend(lines);
    pieces
}

fn add_leaves(json: &Value, leaves: &mut Vec<String>) {
    let leaf = match json {
        Value::Array(items) => return items.iter().for_each(|item| add_leaves(item, leaves)),
        Value::Object(fields) => {
            return fields.values().for_each(|field| add_leaves(field, leaves));
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    leaves.extend(Some(leaf).filter(|leaf| leaf.len() >= MIN_PIECE));
}

pub(super) fn of(value: &str, owner: usize) -> Vec<Form> {
    if !is_maskable(value) {
        return Vec::new();
    }
    // The trimmed value is a part of the untrimmed one in every spelling.
    let trimmed = value.trim();
    let mut spellings = escapes(trimmed);
    spellings.sort();
    spellings.dedup();
    let mut forms: Vec<_> = spellings.iter().map(|spelling| literal(spelling, owner)).collect();
    if value.len() >= MIN_PIECE {
        let encoded = encodings(if trimmed.len() >= MIN_PIECE { trimmed } else { value });
        forms.extend(encoded.into_iter().map(|text| Form {
            bytes: text.into_bytes(),
            breaks: Breaks::Wrapped,
            owner,
        }));
    }
    forms
}

fn literal(spelling: &str, owner: usize) -> Form {
    let mut plain = Uncoloured::default();
    plain.push(spelling.as_bytes(), true);
    let breaks = memchr::memchr2(b'\r', b'\n', &plain.text).map_or(Breaks::Never, Breaks::After);
    Form { bytes: super::known::join_lines(&plain.text), breaks, owner }
}

fn escapes(value: &str) -> Vec<String> {
    let replace = |text: &str, escape: &dyn Fn(char) -> Option<String>| -> String {
        text.chars().map(|char| escape(char).unwrap_or_else(|| char.to_string())).collect()
    };
    let backslash =
        |special: &str| replace(value, &|char| special.contains(char).then(|| format!("\\{char}")));
    let utf16 = |char: char| {
        char.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
    };
    let octal = |char: char| char.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect();
    let percent = |safe: &str| {
        replace(value, &|char| {
            let escaped = || char.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect();
            (!char.is_ascii_alphanumeric() && !safe.contains(char)).then(escaped)
        })
    };
    let json = Value::from(value).to_string();
    let json = &json[1..json.len() - 1];
    let dollar_quoted =
        backslash("\\'").replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t");
    let xml = value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let xml_quoted = xml.replace('"', "&quot;");
    vec![
        value.to_owned(),
        // JSON, as most encoders write it, and as those of Python, Go and PHP do.
        json.to_owned(),
        replace(json, &|char| (!char.is_ascii()).then(|| utf16(char))),
        replace(json, &|char| "<>&".contains(char).then(|| utf16(char))),
        json.replace('/', "\\/"),
        // JSON inside JSON.
        json.replace('\\', "\\\\").replace('"', "\\\""),
        // URLs and forms.
        percent("-._~"),
        percent("-._~").split('%').enumerate().map(lower_case_escape).collect(),
        percent("-._~/"),
        percent("-._~!*'()"),
        percent("-._~").replace("%20", "+"),
        percent("-._*").replace("%20", "+"),
        // Shells: `set -x`, `export -p` and `printf %q`.
        value.replace('\'', r"'\''"),
        value.replace('\'', r#"'"'"'"#),
        replace(&dollar_quoted, &|char| {
            (!char.is_ascii() || char.is_control()).then(|| octal(char))
        }),
        dollar_quoted,
        backslash("\"$`\\"),
        backslash(" !\"$&'()*,;<>?[\\]^`{|}"),
        // XML and HTML.
        xml_quoted.replace('\'', "&apos;"),
        xml_quoted.replace('\'', "&#39;"),
        xml_quoted.replace('\'', "&#x27;"),
        xml.replace('"', "&#34;").replace('\'', "&#39;"),
        xml_quoted,
        xml,
    ]
}

/// Takes the parts of percent-encoded text between its `%` signs.
fn lower_case_escape((index, part): (usize, &str)) -> String {
    if index == 0 {
        part.to_owned()
    } else {
        format!("%{}{}", part[..2].to_ascii_lowercase(), &part[2..])
    }
}

fn encodings(value: &str) -> Vec<String> {
    let mut encoded = vec![hex::encode(value), hex::encode_upper(value)];
    for engine in [STANDARD, URL_SAFE] {
        encoded.extend([engine.encode(value), engine.encode(format!("{value}\n"))]);
        // Inside longer data, only the characters that depend on the value alone are known.
        for offset in 0..3 {
            let shifted = engine.encode([&[0; 2][..offset], value.as_bytes()].concat());
            encoded
                .push(shifted[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6].to_owned());
        }
    }
    encoded
}
