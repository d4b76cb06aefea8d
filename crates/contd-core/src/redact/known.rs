//! Finds the forms of known secrets.
//!
//! Twenty secrets have hundreds of forms, too many for a SIMD searcher, and an automaton reads
//! every byte. This reads four bytes once per stride: each form is indexed by its first `stride`
//! four-byte windows, so one of them is always sampled.

use super::findings::{Findings, Mask, is_base64, is_word};
use super::forms::{Breaks, Form};

const WINDOW: usize = 4;
const MAX_STRIDE: usize = 12;
/// Shorter forms match only as whole words.
const MATCH_ANYWHERE: usize = 6;
/// A longer gap between lines ends any match, which bounds what is held back.
const MAX_GAP: usize = 64;
/// A line that ends in this much base64 may have been wrapped.
const WRAPPED_RUN: usize = 16;

#[derive(Default)]
pub(super) struct Known {
    /// Sorted by their bytes.
    forms: Vec<Form>,
    longest: usize,
    stride: usize,
    /// Sorted: a window, its form, and its offset in the form.
    windows: Vec<(u32, usize, usize)>,
    /// Whether any window has this hash.
    filter: Vec<bool>,
}

fn window(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

fn hash(window: u32) -> usize {
    (window.wrapping_mul(0x9E37_79B1) >> 16) as usize
}

impl Known {
    pub(super) fn new(forms: impl Iterator<Item = Form>) -> Self {
        let mut forms: Vec<_> = forms.filter(|form| form.bytes.len() >= WINDOW).collect();
        forms.sort();
        forms.dedup();
        let lengths = forms.iter().map(|form| form.bytes.len());
        let (Some(shortest), Some(longest)) = (lengths.clone().min(), lengths.max()) else {
            return Self::default();
        };
        let stride = (shortest - WINDOW + 1).min(MAX_STRIDE);
        let mut windows = Vec::new();
        let mut filter = vec![false; 1 << 16];
        for (index, form) in forms.iter().enumerate() {
            for offset in 0..stride {
                let window = window(&form.bytes[offset..]);
                windows.push((window, index, offset));
                filter[hash(window)] = true;
            }
        }
        windows.sort_unstable();
        Self { forms, longest, stride, windows, filter }
    }

    /// Adds the matches that start at `from` or later, and returns the owner of one of them.
    pub(super) fn find(
        &self,
        text: &[u8],
        from: usize,
        complete: bool,
        findings: &mut Findings,
    ) -> Option<usize> {
        self.forms.first()?;
        let joined = Joined::new(text, from);
        let bytes = &joined.bytes[..];
        let mut owner = None;
        for (step, sample) in bytes.windows(WINDOW).step_by(self.stride).map(window).enumerate() {
            if !self.filter[hash(sample)] {
                continue;
            }
            let first = self.windows.partition_point(|entry| entry.0 < sample);
            for &(_, form, offset) in
                self.windows[first..].iter().take_while(|entry| entry.0 == sample)
            {
                let form = &self.forms[form];
                let Some(start) = (step * self.stride).checked_sub(offset) else { continue };
                let end = start + form.bytes.len();
                if !bytes[start..].starts_with(&form.bytes) || !joined.allows(form, start, end) {
                    continue;
                }
                let range = joined.position(start)..joined.position(end - 1) + 1;
                if form.bytes.len() < MATCH_ANYWHERE {
                    match text.get(range.end) {
                        None if !complete => {
                            findings.leave_open(range.start, range.start);
                            continue;
                        }
                        Some(&next) if is_word(next) => continue,
                        _ => {}
                    }
                }
                owner = Some(form.owner);
                findings.masks.push(Mask { anchor: range.start, range, quoted: false });
            }
        }
        if !complete && let Some(start) = self.unfinished_match(&joined) {
            findings.leave_open(start, start);
        }
        owner
    }

    /// Where the earliest match starts that more text could complete.
    fn unfinished_match(&self, joined: &Joined<'_>) -> Option<usize> {
        let length = joined.bytes.len();
        let start = (length.saturating_sub(self.longest)..length).find(|&start| {
            let tail = &joined.bytes[start..];
            self.forms[self.forms.partition_point(|form| &form.bytes[..] <= tail)..]
                .iter()
                .take_while(|form| form.bytes.starts_with(tail))
                .any(|form| joined.allows(form, start, length + 1))
        })?;
        Some(joined.position(start))
    }
}

pub(super) fn join_lines(text: &[u8]) -> Vec<u8> {
    Joined::new(text, 0).bytes
}

/// Text with its line breaks and indentation taken out.
struct Joined<'a> {
    text: &'a [u8],
    from: usize,
    bytes: Vec<u8>,
    gaps: Vec<Gap>,
}

/// What stood between two lines: `length` bytes of text from `start`, which stood before `bytes[at]`.
struct Gap {
    at: usize,
    start: usize,
    length: usize,
}

impl<'a> Joined<'a> {
    fn new(text: &'a [u8], from: usize) -> Self {
        let mut bytes = Vec::with_capacity(text.len() - from);
        let mut gaps: Vec<Gap> = Vec::new();
        let mut copied = from;
        for start in memchr::memchr2_iter(b'\n', b'\r', &text[from..]).map(|at| from + at) {
            if start >= copied {
                bytes.extend_from_slice(&text[copied..start]);
                let length = text[start..]
                    .iter()
                    .take_while(|byte| matches!(byte, b'\n' | b'\r' | b' ' | b'\t'))
                    .count();
                gaps.push(Gap { at: bytes.len(), start, length });
                copied = start + length;
            }
        }
        bytes.extend_from_slice(&text[copied..]);
        Self { text, from, bytes, gaps }
    }

    /// Where `bytes[at]` is in the text.
    fn position(&self, at: usize) -> usize {
        let before = &self.gaps[..self.gaps.partition_point(|gap| gap.at <= at)];
        before.last().map_or(self.from + at, |gap| gap.start + gap.length + at - gap.at)
    }

    /// Whether what precedes `start`, and the line breaks up to `end`, let `form` match there.
    fn allows(&self, form: &Form, start: usize, end: usize) -> bool {
        if form.bytes.len() < MATCH_ANYWHERE
            && self.text[..self.position(start)].last().is_some_and(|&byte| is_word(byte))
        {
            return false;
        }
        let later = &self.gaps[self.gaps.partition_point(|gap| gap.at <= start)..];
        let mut inside = later.iter().take_while(|gap| gap.at < end).peekable();
        let Some(first) = inside.peek() else { return true };
        let plausible = match form.breaks {
            Breaks::Never => false,
            Breaks::After(length) => first.at - start == length,
            // Otherwise the last letter of nearly any line would be held back.
            Breaks::Wrapped => {
                let run = self.text[..first.start].last_chunk::<WRAPPED_RUN>();
                first.at - start >= WINDOW
                    || run.is_some_and(|run| run.iter().all(|&byte| is_base64(byte)))
            }
        };
        plausible && inside.all(|gap| gap.length <= MAX_GAP)
    }
}
