//! Finds secrets by their shape, without knowing their values.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use super::assignment;
use super::findings::{Cursor, Findings, Mask, Open, is_base64};

/// No anchor below is longer, so one cut by the end of a chunk is seen on the next look.
const MAX_ANCHOR: usize = 16;
pub(super) const MAX_VALUE: usize = 8 << 10;
const MAX_KEY_BLOCK: usize = 32 << 10;

/// A prefix, the least length of what follows, and what that may hold beside letters and digits.
/// The prefix stays in the log: it tells which kind of token leaked, and needs no holding back.
const TOKENS: &[(&str, usize, &str)] = &[
    ("ghp_", 20, ""),
    ("gho_", 20, ""),
    ("ghu_", 20, ""),
    ("ghs_", 20, ""),
    ("ghr_", 20, ""),
    ("github_pat_", 20, "_"),
    ("glpat-", 20, "_-."),
    ("xoxb-", 10, "-"),
    ("xoxp-", 10, "-"),
    ("sk-", 20, "_-"),
    ("sk_live_", 16, ""),
    ("AKIA", 16, ""),
    ("ASIA", 16, ""),
    ("AIza", 30, "_-"),
    ("npm_", 30, ""),
    ("hf_", 30, ""),
    ("pypi-AgE", 30, "_-"),
    ("eyJhbGci", 20, "_-."),
];

/// One of them is in every sensitive name.
const NAME_PARTS: [&str; 6] = ["pass", "secret", "token", "key", "credential", "authoriz"];

/// For shapes, and for names in lower-cased text. SIMD searches a few literals many times faster
/// than it does all of these in every letter case.
static ANCHORS: LazyLock<[AhoCorasick; 2]> = LazyLock::new(|| {
    let shapes: Vec<_> =
        TOKENS.iter().map(|(prefix, ..)| *prefix).chain(["://", "PRIVATE KEY"]).collect();
    [&shapes[..], &NAME_PARTS].map(|literals| {
        AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostFirst)
            .build(literals)
            .expect("they are few and short")
    })
});

pub(super) fn find(
    text: &[u8],
    from: usize,
    complete: bool,
    public: &HashSet<String>,
    findings: &mut Findings,
) {
    let [shapes, names] = &*ANCHORS;
    for (anchors, searched, is_name) in
        [(shapes, text, false), (names, &text.to_ascii_lowercase(), true)]
    {
        let mut next = from;
        while let Some(found) = anchors.find(aho_corasick::Input::new(searched).range(next..)) {
            let anchor = found.start();
            next = anchor + 1;
            let cursor = &mut Cursor { text, complete, hold: text.len() };
            let unquoted = |range: Option<_>| range.zip(Some(false));
            let decision = match &text[found.range()] {
                _ if is_name => assignment::value(cursor, anchor, public),
                b"://" => url_password(cursor, found.end()).map(unquoted),
                b"PRIVATE KEY" => key_block(cursor, found.range()).map(unquoted),
                _ => token(cursor, found.range()).map(unquoted),
            };
            match decision {
                Ok(Some((range, quoted))) if !range.is_empty() => {
                    findings.masks.push(Mask { anchor, range, quoted })
                }
                Ok(_) => {}
                Err(Open) => findings.leave_open(anchor, cursor.hold),
            }
        }
    }
    findings.leave_open(text.len().saturating_sub(MAX_ANCHOR).max(from), text.len());
}

type Decision = Result<Option<Range<usize>>, Open>;

fn url_password(cursor: &mut Cursor<'_>, authority: usize) -> Decision {
    let inside = |byte: u8| byte > b' ' && !b"/?#\"<>\\`".contains(&byte);
    // A long user name with no punctuation is a token.
    cursor.hold = authority;
    let plain = cursor.run(authority, 256, |byte| byte.is_ascii_alphanumeric())?.len();
    let start = if plain >= 32 {
        authority
    } else {
        cursor.hold = cursor.text.len();
        let colon =
            authority + cursor.run(authority, 256, |byte| inside(byte) && byte != b':')?.len();
        if !cursor.has(colon, b":")? {
            return Ok(None);
        }
        colon + 1
    };
    cursor.hold = start;
    let rest = cursor.run(start, MAX_VALUE, inside)?;
    // `docker://alpine:3@sha256:…` has no password.
    Ok(memchr::memrchr(b'@', rest)
        .filter(|&at| !rest[at..].starts_with(b"@sha256:"))
        .map(|at| start..start + at))
}

fn token(cursor: &mut Cursor<'_>, prefix: Range<usize>) -> Decision {
    let kind = TOKENS.iter().find(|(known, ..)| known.as_bytes() == &cursor.text[prefix.clone()]);
    let Some((_, least, extra)) = kind else { return Ok(None) };
    let is_body = |byte: u8| byte.is_ascii_alphanumeric() || extra.as_bytes().contains(&byte);
    match cursor.text[..prefix.start] {
        [.., b'\\', b'n' | b't'] => {}
        [.., before] if is_body(before) => return Ok(None),
        _ => {}
    }
    cursor.hold = prefix.end;
    let body = cursor.run(prefix.end, MAX_VALUE, is_body)?;
    // Such as `sk-learn-compatible-estimators`.
    let is_words =
        body.contains(&b'-') && body.iter().all(|&byte| byte.is_ascii_lowercase() || byte == b'-');
    Ok((body.len() >= *least && !is_words).then(|| prefix.end..prefix.end + body.len()))
}

/// The lines between PEM armour. They may be joined by `\n` in a JSON string, or by spaces, and
/// may have a prefix. The first line that is not key material ends the block.
fn key_block(cursor: &mut Cursor<'_>, words: Range<usize>) -> Decision {
    let before = &cursor.text[words.start.saturating_sub(24)..words.start];
    let mut at = words.end + if cursor.has(words.end, b" BLOCK")? { 6 } else { 0 };
    if memchr::memmem::find(before, b"-----BEGIN ").is_none() || !cursor.has(at, b"-----")? {
        return Ok(None);
    }
    at += 5;
    let mut block: Option<Range<usize>> = None;
    let mut after_long_line = false;
    while at < words.end + MAX_KEY_BLOCK {
        if cursor.peek(at)?.is_some_and(|byte| byte.is_ascii_whitespace()) {
            at += 1;
            continue;
        }
        if cursor.has(at, br"\n")? || cursor.has(at, br"\r")? {
            at += 2;
            continue;
        }
        cursor.hold = cursor.hold.min(at);
        let line = cursor.run(at, MAX_VALUE, |byte| !b"\r\n\\\"".contains(&byte))?;
        let armour = memchr::memmem::find(line, b"-----");
        let line = line[..armour.unwrap_or(line.len())].trim_ascii_end();
        let is_long = line.split(|&byte| !is_base64(byte)).any(|run| run.len() >= 24);
        let is_header = [&b"Proc-Type:"[..], b"DEK-Info:", b"Version:", b"Comment:"]
            .iter()
            .any(|name| line.starts_with(name));
        let is_bare = line.iter().all(|&byte| is_base64(byte));
        if line.is_empty()
            || !(is_long || is_header || is_bare || (after_long_line && armour.is_none()))
        {
            break;
        }
        block.get_or_insert(at..at).end = at + line.len();
        after_long_line = is_long;
        at += line.len();
    }
    Ok(block)
}
