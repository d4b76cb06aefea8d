//! What one look at the text so far has found, and what it cannot decide yet.
//!
//! Each decision hangs on an *anchor*, reads at most [`LOOKBEHIND`] bytes before it, and stays
//! open if it runs into the end of incomplete text. So no chunking can change a decision.

use std::ops::Range;

pub(super) const LOOKBEHIND: usize = 160;

pub(super) struct Mask {
    pub anchor: usize,
    pub range: Range<usize>,
    /// It replaces a JSON number, so it needs quotes for the line to stay JSON.
    pub quoted: bool,
}

pub(super) struct Findings {
    pub masks: Vec<Mask>,
    /// Text from here on may yet be masked.
    pub hold: usize,
    /// The next look must start here.
    pub resume: usize,
}

impl Findings {
    pub(super) fn new(text: &[u8]) -> Self {
        Self { masks: Vec::new(), hold: text.len(), resume: text.len() }
    }

    pub(super) fn leave_open(&mut self, anchor: usize, hold: usize) {
        self.resume = self.resume.min(anchor);
        self.hold = self.hold.min(hold);
    }
}

/// A rule needs bytes that have not come yet.
pub(super) struct Open;

/// Reads ahead of an anchor on behalf of one rule.
pub(super) struct Cursor<'a> {
    pub text: &'a [u8],
    pub complete: bool,
    /// Where the mask would start, once the rule knows.
    pub hold: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn peek(&self, at: usize) -> Result<Option<u8>, Open> {
        match self.text.get(at) {
            None if !self.complete => Err(Open),
            byte => Ok(byte.copied()),
        }
    }

    /// The bytes from `start` that `accept` takes, at most `limit` of them.
    pub(super) fn run(
        &self,
        start: usize,
        limit: usize,
        mut accept: impl FnMut(u8) -> bool,
    ) -> Result<&'a [u8], Open> {
        let length =
            self.text[start..].iter().take(limit).take_while(|&&byte| accept(byte)).count();
        if length < limit {
            self.peek(start + length)?;
        }
        Ok(&self.text[start..start + length])
    }

    pub(super) fn has(&self, at: usize, expected: &[u8]) -> Result<bool, Open> {
        let mut bytes = expected.iter();
        Ok(self.run(at, expected.len(), |byte| bytes.next() == Some(&byte))?.len()
            == expected.len())
    }
}

pub(super) fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=' | b'-' | b'_')
}

pub(super) fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
