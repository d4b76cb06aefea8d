//! The value after a sensitive name, as in `name=value`, `name: value` and `"name": "value"`.
//!
//! Compilers quote source code that looks much the same, and that should stay readable.

use std::collections::HashSet;
use std::ops::Range;

use super::findings::{Cursor, Open, is_word};
use super::is_sensitive;
use super::shapes::MAX_VALUE;

const MAX_NAME: usize = 128;
const MAX_SPACES: usize = 40;

const NO_VALUE: &[&str] = &["true", "false", "null", "none", "nil", "undefined"];
const DECLARATIONS: &[&str] = &["let ", "mut ", "const ", "var ", "pub "];
/// What may stand before the quote of a value that a program prints: lists, options, byte strings.
const WRAPPERS: &[&str] = &["[", "Some(", "b", "$"];
const CODE_WORDS: &[&str] = &[
    "str", "string", "bytes", "int", "bool", "boolean", "number", "any", "char", "u8", "u32",
    "u64", "i32", "i64", "usize", "impl", "dyn", "await", "new", "match", "if", "not", "self",
];

#[derive(Clone, Copy, PartialEq)]
enum Separator {
    Equals,
    SpacedEquals,
    Colon,
    /// A colon after a name in quotes.
    Json,
}

fn is_name(byte: u8) -> bool {
    is_word(byte) || matches!(byte, b'-' | b'.')
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// What to mask for the name around `anchor`, and whether the mask needs quotes of its own.
pub(super) fn value(
    cursor: &mut Cursor<'_>,
    anchor: usize,
    public: &HashSet<String>,
) -> Result<Option<(Range<usize>, bool)>, Open> {
    let text = cursor.text;
    let start = anchor
        - text[..anchor].iter().rev().take(MAX_NAME).take_while(|&&byte| is_name(byte)).count();
    let end = anchor + cursor.run(anchor, MAX_NAME, is_name)?.len();
    let name_quote = quote(cursor, end)?;
    let name = String::from_utf8_lossy(&text[start..end]);
    let is_header = text[start..end]
        .last_chunk::<13>()
        .is_some_and(|word| word.eq_ignore_ascii_case(b"authorization"));
    let Some((separator, at)) =
        separator(cursor, end + name_quote.len(), !name_quote.is_empty(), is_header)?
    else {
        return Ok(None);
    };
    if (separator == Separator::Colon && is_label(&text[..start], &name))
        || !is_sensitive(&name)
        || public.contains(&*name)
    {
        return Ok(None);
    }
    cursor.hold = at;
    for wrapper in [""].iter().chain(WRAPPERS) {
        let value_quote = if cursor.has(at, wrapper.as_bytes())? {
            quote(cursor, at + wrapper.len())?
        } else {
            b""
        };
        if !value_quote.is_empty() {
            let start = at + wrapper.len() + value_quote.len();
            let is_value = (separator == Separator::Json && name_quote == b"\"")
                || !closes_string(cursor, start)?;
            return Ok(is_value
                .then_some(start..start + quoted_length(cursor, start, value_quote)?)
                .zip(Some(false)));
        }
    }
    let (length, is_number) = if separator == Separator::Json {
        let number = cursor.run(at, MAX_VALUE, |byte| is_name(byte) || byte == b'+')?;
        let is_number = number.first().is_some_and(|&byte| byte.is_ascii_digit() || byte == b'-');
        (if is_number { number.len() } else { 0 }, name_quote == b"\"")
    } else if is_header && separator != Separator::SpacedEquals {
        let header =
            cursor.run(at, MAX_VALUE, |byte| byte >= b' ' && !b"\"'\\&".contains(&byte))?;
        (
            if header.starts_with(super::MASK.as_bytes()) {
                0
            } else {
                header.trim_ascii_end().len()
            },
            false,
        )
    } else if separator != Separator::Equals
        && DECLARATIONS.iter().any(|word| text[..start].ends_with(word.as_bytes()))
    {
        (0, false)
    } else {
        (bare_length(cursor, at, &name, separator)?, false)
    };
    Ok(Some((at..at + length, is_number)))
}

/// Whether `name:` introduces a message, as in `src/token: error`, `token.c: In function` and
/// `--- PASS: TestName`.
fn is_label(before: &[u8], name: &str) -> bool {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    before.ends_with(b"/")
        || name.eq_ignore_ascii_case("pass")
        || extension.is_some_and(|extension| {
            extension.len() <= 4 && !["key", "pass"].contains(&&*extension.to_ascii_lowercase())
        })
}

/// Whether the quote before `start` may close a string, as in `["token=", "x"]`.
fn closes_string(cursor: &Cursor<'_>, start: usize) -> Result<bool, Open> {
    let first = start + cursor.run(start, MAX_SPACES, is_blank)?.len();
    Ok(cursor.peek(first)?.is_none_or(|byte| b",:]})".contains(&byte)))
}

/// The quote at `at`, which is escaped when JSON is printed inside a JSON string.
fn quote(cursor: &Cursor<'_>, at: usize) -> Result<&'static [u8], Open> {
    for quote in [&b"\""[..], b"'", b"\\\""] {
        if cursor.has(at, quote)? {
            return Ok(quote);
        }
    }
    Ok(b"")
}

/// The separator at `at`, and where the value starts.
fn separator(
    cursor: &Cursor<'_>,
    at: usize,
    after_quote: bool,
    is_header: bool,
) -> Result<Option<(Separator, usize)>, Open> {
    let spaces = cursor.run(at, MAX_SPACES, is_blank)?.len();
    let Some(sign @ (b'=' | b':')) = cursor.peek(at + spaces)? else { return Ok(None) };
    let after = at + spaces + 1;
    let separator = match (sign, cursor.peek(after)?) {
        (_, Some(b'=' | b'>' | b':')) => return Ok(None),
        (b'=', _) if spaces == 0 => return Ok(Some((Separator::Equals, after))),
        (b'=', _) => Separator::SpacedEquals,
        _ if after_quote => Separator::Json,
        (_, Some(b' ' | b'\t' | b'"' | b'\'')) => Separator::Colon,
        _ if is_header => Separator::Colon,
        _ => return Ok(None),
    };
    Ok(Some((separator, after + cursor.run(after, MAX_SPACES, is_blank)?.len())))
}

fn quoted_length(cursor: &Cursor<'_>, start: usize, quote: &[u8]) -> Result<usize, Open> {
    let mut escaped = false;
    let value = cursor.run(start, MAX_VALUE, |byte| {
        let ends = match byte {
            b'\n' | b'\r' => true,
            b'"' => !escaped || quote == b"\\\"",
            b'\'' => quote == b"'",
            _ => false,
        };
        escaped = byte == b'\\' && !escaped;
        !ends
    })?;
    // An odd backslash at the end belongs to the closing quote.
    Ok(value.len() - value.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2)
}

fn bare_length(
    cursor: &Cursor<'_>,
    at: usize,
    name: &str,
    separator: Separator,
) -> Result<usize, Open> {
    // It ends where the next pair starts, as in `token=a&page=2`.
    let (mut offset, mut delimiter) = (0, None);
    let mut next_pair = None;
    let run = cursor.run(at, MAX_VALUE, |byte| {
        match byte {
            b'&' | b';' | b',' => delimiter = Some(offset),
            b'=' => next_pair = delimiter.take().filter(|delimiter| delimiter + 1 < offset),
            _ if is_name(byte) => {}
            _ => delimiter = None,
        }
        offset += 1;
        next_pair.is_none() && byte > b' ' && !b"\"'`\\".contains(&byte)
    })?;
    let run = &run[..next_pair.unwrap_or(run.len())];
    let length = run.len() - run.iter().rev().take_while(|byte| b",;&)]}>".contains(byte)).count();
    let written = String::from_utf8_lossy(run);
    let is_count =
        name.eq_ignore_ascii_case("pass") && run[..length].iter().all(u8::is_ascii_digit);
    let declares = separator == Separator::Colon
        && (cursor.has(at + run.len(), b" =")? || cursor.has(at + run.len(), b" {")?);
    Ok(if is_count || declares || is_code(&written, run.len() - length, name, separator) {
        0
    } else {
        length
    })
}

/// Whether `written`, which ends in `closers` bytes of punctuation, is an expression or a type.
fn is_code(written: &str, closers: usize, name: &str, separator: Separator) -> bool {
    let value = &written[..written.len() - closers];
    let among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value));
    let head =
        value.trim_start_matches(|char: char| char.is_ascii_alphabetic() || "_.:!".contains(char));
    let is_member = ["self.", "this."].iter().any(|owner| value.starts_with(owner));
    let is_path = head.is_empty()
        && (is_member || value.contains("::") || (closers > 0 && value.contains('.')));
    let is_applied = head.starts_with(['(', '[', '<', '{']);
    if among(NO_VALUE)
        || value.starts_with("${")
        || written.contains("()")
        || value.starts_with(super::MASK.trim_end_matches(']'))
    {
        return true;
    }
    if separator == Separator::Equals {
        return closers > 0 && (is_path || value == name);
    }
    let is_type = head.is_empty() && value.starts_with(char::is_uppercase);
    let plain =
        |text: &str| text.rsplit('.').next().unwrap_or(text).to_ascii_lowercase().replace('_', "");
    let (plain_name, plain_value) = (plain(name), plain(value));
    let is_named_alike = plain_name.ends_with(&plain_value) || plain_value.starts_with(&plain_name);
    let is_reference = value.strip_prefix(['&', '*', '|']).is_some_and(|rest| {
        !rest.contains(|char: char| char.is_ascii_digit()) || rest.starts_with('[')
    });
    among(CODE_WORDS)
        || is_path
        || is_applied
        || is_reference
        || value.len() <= 2
        || (is_type && (closers > 0 || is_named_alike))
        || (separator == Separator::SpacedEquals && head.is_empty() && plain_name == plain_value)
        || (separator == Separator::SpacedEquals && written.ends_with(';'))
}
