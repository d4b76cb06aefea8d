//! Where the bytes that SQLite means lie in a sealed file.
//!
//! SQLite writes whole pages and whole headers. Each is a *unit*, which is sealed by itself, so
//! that no write touches another's bytes.

use super::OVERHEAD;

pub(crate) const PAGE: u64 = 4096;
const WAL_HEADER: u64 = 32;
const FRAME_HEADER: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    /// Pages.
    Database,
    /// A header, and then frames that each have a header and a page.
    Wal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Unit {
    index: u64,
    /// As SQLite counts, like `len`.
    pub start: u64,
    pub len: usize,
}

impl Unit {
    /// Where it starts in the file.
    pub(super) fn offset(self) -> u64 {
        self.start + self.index * OVERHEAD as u64
    }
}

impl Layout {
    pub(super) fn unit_at(self, offset: u64) -> Unit {
        self.find(offset, 0)
    }

    /// The bytes in the whole units of a file of this size.
    pub(super) fn capacity(self, file_size: u64) -> u64 {
        self.find(file_size, OVERHEAD as u64).start
    }

    /// What a unit's seal binds it to.
    pub(super) fn place(self, unit: Unit) -> [u8; 9] {
        let mut place = [self as u8; 9];
        place[1..].copy_from_slice(&unit.index.to_le_bytes());
        place
    }

    /// The unit at `offset`, if each takes `extra` bytes more than its length.
    fn find(self, offset: u64, extra: u64) -> Unit {
        let unit = |index, start, len: u64| Unit { index, start, len: len as usize };
        match (self, offset.checked_sub(WAL_HEADER + extra)) {
            (Self::Database, _) => {
                let index = offset / (PAGE + extra);
                unit(index, index * PAGE, PAGE)
            }
            (Self::Wal, None) => unit(0, 0, WAL_HEADER),
            (Self::Wal, Some(offset)) => {
                let size = FRAME_HEADER + PAGE + 2 * extra;
                let frame = offset / size;
                let start = WAL_HEADER + frame * (FRAME_HEADER + PAGE);
                if offset % size < FRAME_HEADER + extra {
                    unit(2 * frame + 1, start, FRAME_HEADER)
                } else {
                    unit(2 * frame + 2, start + FRAME_HEADER, PAGE)
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_follow_each_other_and_a_part_of_one_counts_for_nothing() {
        for layout in [Layout::Database, Layout::Wal] {
            let (mut start, mut offset) = (0, 0);
            for _ in 0..9 {
                let unit = layout.unit_at(start);
                assert_eq!((unit.start, unit.offset()), (start, offset));
                assert_eq!(layout.unit_at(start + unit.len as u64 - 1), unit);
                offset += (unit.len + OVERHEAD) as u64;
                assert_eq!(layout.capacity(offset - 1), start);
                start += unit.len as u64;
                assert_eq!(layout.capacity(offset), start);
            }
        }
    }
}
