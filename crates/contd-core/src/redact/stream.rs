//! Redacts a log as it arrives. Only what could still become a match is held back, and any
//! chunking gives the same output.

use super::colour::Uncoloured;
use super::findings::LOOKBEHIND;
use super::{MASK, Redacted, RedactedBytes, Redactor};

pub struct LogStream {
    redactor: Redactor,
    /// Some context that is already out, then all that is held back.
    input: Uncoloured,
    /// Anchors before this are settled.
    resume: usize,
    /// Text before this is out, as itself or under a mask.
    released: usize,
    keeps_lines: bool,
}

impl LogStream {
    pub(super) fn new(redactor: Redactor) -> Self {
        Self { redactor, input: Uncoloured::default(), resume: 0, released: 0, keeps_lines: false }
    }

    pub(super) fn keeping_lines(self) -> Self {
        Self { keeps_lines: true, ..self }
    }

    pub(super) fn whole(self, text: &str) -> Redacted {
        let mut masked = RedactedBytes::default();
        self.finish(text.as_bytes(), &mut masked);
        Redacted(String::from_utf8_lossy(&masked).into_owned())
    }

    /// Appends to `out` all that is now safe to show.
    pub fn push(&mut self, chunk: &[u8], out: &mut RedactedBytes) {
        self.advance(chunk, false, &mut out.0);
    }

    /// Ends the log with `chunk`, and appends all the rest to `out`.
    pub fn finish(mut self, chunk: &[u8], out: &mut RedactedBytes) {
        self.advance(chunk, true, &mut out.0);
    }

    fn advance(&mut self, chunk: &[u8], complete: bool, out: &mut Vec<u8>) {
        self.input.push(chunk, complete);
        let mut findings = self.redactor.find(&self.input.text, self.resume, complete);
        findings.masks.sort_unstable_by_key(|mask| (mask.range.start, !mask.quoted));
        for mask in findings.masks {
            if mask.range.start >= findings.hold {
                findings.resume = findings.resume.min(mask.anchor);
                continue;
            }
            // One that starts under the previous mask only extends it.
            if mask.range.start >= self.released {
                self.release(mask.range.start, out);
                let quote: &[u8] = if mask.quoted { b"\"" } else { b"" };
                out.extend([quote, MASK.as_bytes(), quote].concat());
            }
            if self.keeps_lines {
                let covered = self.input.text.get(self.released..mask.range.end);
                out.extend(covered.into_iter().flatten().filter(|&&byte| byte == b'\n'));
            }
            self.released = self.released.max(mask.range.end);
        }
        self.release(findings.hold.max(self.released), out);

        let spent = findings.resume.min(self.released).saturating_sub(LOOKBEHIND);
        self.input.forget(spent);
        self.resume = findings.resume - spent;
        self.released -= spent;
    }

    /// Writes the text up to `end` with its colour codes, those from under a mask first.
    fn release(&mut self, end: usize, out: &mut Vec<u8>) {
        while let Some((at, code)) = self.input.codes.pop_front_if(|(at, _)| *at <= end) {
            let at = at.max(self.released);
            out.extend_from_slice(&self.input.text[self.released..at]);
            out.extend(code);
            self.released = at;
        }
        out.extend_from_slice(&self.input.text[self.released..end]);
        self.released = end;
    }
}
