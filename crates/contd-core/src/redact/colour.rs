//! Sets colour codes aside, so that `grep --color` cannot hide a secret by painting part of it.

use std::collections::VecDeque;

const ESCAPE: u8 = 0x1b;
const MAX_CODE: usize = 48;
/// Further codes with no text between them count as text, which bounds what is held back.
const MAX_CODES_IN_A_ROW: usize = 16;

#[derive(Default)]
pub(super) struct Uncoloured {
    pub text: Vec<u8>,
    /// Each code, and the position in `text` that it precedes.
    pub codes: VecDeque<(usize, Vec<u8>)>,
    /// The start of what may be a code.
    unfinished: Vec<u8>,
    in_a_row: usize,
}

impl Uncoloured {
    pub(super) fn push(&mut self, chunk: &[u8], complete: bool) {
        let mut carried = std::mem::take(&mut self.unfinished);
        let mut rest = chunk;
        if !carried.is_empty() {
            carried.extend_from_slice(chunk);
            rest = &carried;
        }
        while let Some(at) = memchr::memchr(ESCAPE, rest) {
            self.push_text(&rest[..at]);
            rest = &rest[at..];
            let parameters = rest
                .iter()
                .take(MAX_CODE)
                .skip(2)
                .take_while(|byte| matches!(byte, b'0'..=b';'))
                .count();
            let length = match (rest.get(1), rest.get(2 + parameters)) {
                (None | Some(b'['), None) if !complete => {
                    return self.unfinished.extend_from_slice(rest);
                }
                (Some(b'['), Some(b'm' | b'K')) if self.in_a_row < MAX_CODES_IN_A_ROW => {
                    self.codes.push_back((self.text.len(), rest[..parameters + 3].to_vec()));
                    self.in_a_row += 1;
                    parameters + 3
                }
                _ => {
                    self.push_text(&[ESCAPE]);
                    1
                }
            };
            rest = &rest[length..];
        }
        self.push_text(rest);
    }

    fn push_text(&mut self, text: &[u8]) {
        if !text.is_empty() {
            self.text.extend_from_slice(text);
            self.in_a_row = 0;
        }
    }

    pub(super) fn forget(&mut self, length: usize) {
        self.text.drain(..length);
        self.codes.iter_mut().for_each(|(at, _)| *at -= length);
    }
}
