//! Tells whether a program printed what was expected, and shows where not.

use std::time::Duration;

use super::submission::as_text;
use crate::redact::{Redacted, Redactor};

const LINES_BEFORE: usize = 3;
const LINES_SHOWN: usize = 30;
const MAX_LINE: usize = 200;

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_end().lines().map(str::trim_end)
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
        return (expected != printed).then(|| redactor.text(&sizes));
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
            .take(LINES_SHOWN)
            .map(|line| near(line, column))
            .collect::<String>()
    };
    let (expected, printed) = (part(&expected), part(&printed));
    let diff = similar::TextDiff::from_lines(&expected, &printed);
    let changes: String =
        diff.iter_all_changes().map(|change| format!("{}{change}", change.tag())).collect();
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
        let start = "line\n".repeat(500) + &"x".repeat(900);
        let diff = compare(&format!("{start}1"), &format!("{start}2")).unwrap();
        assert!(
            diff.contains("from line 498") && diff.contains("x1\n+…x") && diff.len() < 600,
            "{diff}"
        );
    }
}
