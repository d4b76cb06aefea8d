//! Mistakes in a pipeline file, each pointing at the user's text.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::redact::Redactor;

/// Further mistakes are only counted, which keeps the refusal of a huge file quick.
const MAX_SHOWN: usize = 50;

/// A place in the file, in characters as the YAML parser counts.
pub(super) type Span = Range<usize>;

#[derive(Debug)]
struct Diagnostic {
    span: Span,
    message: String,
    help: String,
}

#[derive(Debug, Default)]
pub struct Diagnostics {
    text: String,
    shown: Vec<Diagnostic>,
    more: usize,
}

impl Diagnostics {
    pub(super) fn error(
        &mut self,
        span: &Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        let message = message.into();
        // A mistake under an anchor is met once for each alias.
        if self.shown.iter().any(|seen| seen.span == *span && seen.message == message) {
            return;
        }
        if self.shown.len() == MAX_SHOWN {
            self.more += 1;
        } else {
            self.shown.push(Diagnostic { span: span.clone(), message, help: help.into() });
        }
    }

    /// Reports a name that is not among `known`, with the likely spelling.
    pub(super) fn unknown<'a>(
        &mut self,
        span: &Span,
        what: &str,
        name: &str,
        known: impl Iterator<Item = &'a str> + Clone,
    ) {
        let searched = self.shown.len() < MAX_SHOWN;
        let help =
            searched.then(|| did_you_mean(name, known.clone())).flatten().unwrap_or_else(|| {
                format!("expected one of: {}", known.take(30).collect::<Vec<_>>().join(", "))
            });
        self.error(span, format!("unknown {what} `{name}`"), help);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }

    pub(super) fn about(mut self, text: String) -> Self {
        self.shown.sort_by_key(|diagnostic| diagnostic.span.start);
        Self { text, ..self }
    }

    pub fn render(&self, file: &str, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let mut rendered: Vec<_> = self
            .shown
            .iter()
            .map(|Diagnostic { span, message, help }| {
                let caret = AnnotationKind::Primary.span(self.first_line_of(span));
                renderer.render(&[Level::ERROR
                    .primary_title(message)
                    .element(Snippet::source(&self.text).path(file).annotation(caret))
                    .element(Level::HELP.message(help))])
            })
            .collect();
        if self.more > 0 {
            rendered.push(format!("… and {} more", self.more));
        }
        // The quoted lines may hold a token, and an unquoted `Authorization: …` is a likely mistake.
        Redactor::default().text(&rendered.join("\n\n")).to_string()
    }

    fn first_line_of(&self, span: &Span) -> Range<usize> {
        let start = self.text.char_indices().nth(span.start).map_or(self.text.len(), |(at, _)| at);
        let chars = self.text[start..].chars().take(span.len()).take_while(|&char| char != '\n');
        start..start + chars.map(char::len_utf8).sum::<usize>()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render("pipeline", false))
    }
}

impl std::error::Error for Diagnostics {}

/// A question that offers the closest of `known`, if one is close.
pub fn did_you_mean<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let name = name.to_lowercase();
    let tolerance = (name.len() / 3).clamp(1, 4);
    known
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= tolerance)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= tolerance)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| format!("did you mean `{candidate}`?"))
}
