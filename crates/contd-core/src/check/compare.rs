//! Tells whether a program printed what was expected, and shows where not.

use std::time::Duration;

use super::submission::{as_text, is_plain};
use crate::redact::{Redacted, Redactor};

const LINES_BEFORE: usize = 3;
/// Far more than are shown, as the end of this stretch would read as a difference.
const LINES_COMPARED: usize = 1000;
const LINES_SHOWN: usize = 30;
const MAX_LINE: usize = 200;

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_end().lines().map(str::trim_end)
}

fn byte_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.trim_ascii_end().split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end)
}

/// `None` if they are the same. In a text, blanks at the end of a line or of the whole do not count.
pub fn compare(expected: &[u8], printed: &[u8], redactor: &Redactor) -> Option<Redacted> {
    let Some((expected, printed)) = as_text(expected).zip(as_text(printed)) else {
        let same = expected.iter().zip(printed).take_while(|(a, b)| a == b).count();
        let sizes = format!(
            "{} bytes were expected and {} printed. They first differ at byte {same}.\n",
            expected.len(),
            printed.len()
        );
        // Such as Latin-1.
        let is_same_text =
            is_plain(expected) && is_plain(printed) && byte_lines(expected).eq(byte_lines(printed));
        return (expected != printed && !is_same_text).then(|| redactor.text(&sizes));
    };
    if lines(expected).eq(lines(printed)) {
        return None;
    }
    // Cutting first could leave half a secret that no longer matches.
    let [expected, printed] = [expected, printed].map(|text| redactor.lines(text));
    if lines(&expected).eq(lines(&printed)) {
        return Some(redactor.text("They differ only in what is masked.\n"));
    }
    let same = lines(&expected).zip(lines(&printed)).take_while(|(a, b)| a == b).count();
    let skipped = same.saturating_sub(LINES_BEFORE);
    let differing = lines(&expected).zip(lines(&printed)).nth(same);
    let column =
        differing.map_or(0, |(a, b)| a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count());
    let part = |text: &str| {
        lines(text)
            .skip(skipped)
            .take(LINES_COMPARED)
            .map(|line| near(line, column))
            .collect::<String>()
    };
    let (expected, printed) = (part(&expected), part(&printed));
    let diff = similar::TextDiff::from_lines(&expected, &printed);
    let mut all = diff.iter_all_changes().map(|change| format!("{}{change}", change.tag()));
    let mut changes: Vec<_> = all.by_ref().take(LINES_SHOWN).collect();
    let unchanged_end = changes.iter().rev().take_while(|line| line.starts_with(' ')).count();
    changes.truncate(changes.len() - unchanged_end.saturating_sub(LINES_BEFORE));
    changes.extend(
        all.take(LINES_COMPARED / 2)
            .any(|line| !line.starts_with(' '))
            .then(|| "@@ and more @@\n".to_owned()),
    );
    let changes = changes.concat();
    Some(redactor.text(&format!("@@ -expected +printed, from line {} @@\n{changes}", skipped + 1)))
}

/// Of a long line, the part around `column`.
fn near(line: &str, column: usize) -> String {
    let start = line.floor_char_boundary(
        column.saturating_sub(MAX_LINE / 2).min(line.len().saturating_sub(MAX_LINE)),
    );
    let end = line.floor_char_boundary(start + MAX_LINE);
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}\n", dots(start > 0), &line[start..end], dots(end < line.len()))
}

/// The change of one file, as `patch -p1` takes it.
pub fn unified(name: &str, old: &str, new: &str) -> String {
    let diff =
        similar::TextDiff::configure().timeout(Duration::from_millis(500)).diff_lines(old, new);
    diff.unified_diff().header(&format!("a/{name}"), &format!("b/{name}")).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trailing_blanks_are_forgiven_and_a_difference_is_always_in_view() {
        let redactor = Redactor::default();
        let compare = |expected: &str, printed: &str| {
            compare(expected.as_bytes(), printed.as_bytes(), &redactor).map(|diff| diff.to_string())
        };
        assert_eq!(compare("a\nb\n", "a \r\nb\n\n"), None);
        for (expected, printed) in [
            ("a\nb", "a\n\nb"),
            ("a", " a"),
            ("a", ""),
            ("\0 ", "\0"),
            ("password=hunter2222", "password=hunter3333"),
        ] {
            assert!(
                compare(expected, printed).is_some_and(|diff| !diff.contains("hunter")),
                "{expected:?}"
            );
        }
        let counting = |missing| {
            (1..=100)
                .filter(|&line| line != missing)
                .map(|line| format!("{line}\n"))
                .collect::<String>()
        };
        assert!(
            compare(&counting(0), &counting(5))
                .unwrap()
                .ends_with("@@\n 2\n 3\n 4\n-5\n 6\n 7\n 8\n")
        );
        assert_eq!(super::compare(b"caf\xe9\r\n", b"caf\xe9\n", &redactor), None);
        let start = "line\n".repeat(500) + &"x".repeat(900);
        let diff = compare(&format!("{start}1"), &format!("{start}2")).unwrap();
        assert!(
            diff.contains("from line 498") && diff.contains("x1\n+…x") && diff.len() < 600,
            "{diff}"
        );
    }
}
