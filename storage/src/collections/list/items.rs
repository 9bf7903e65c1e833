//! The bytes of a run of list items, which read in both directions at one byte for each item.
//!
//! An item's *code* is its length, or [`LONG`] if that stands in four bytes at both its ends. The
//! *joint* before an item is its code, XOR the code of the item before it. So whoever knows one of
//! the two learns the other.
//!
//! ```text
//! | 0 ^ 3 | a b c | 3 ^ 2 | d e | 2 ^ LONG | 300 | ... | 300 |
//! ```

use crate::collections::packed::{read_u32, write_u32};
use std::ops::Range;

const LONG: u8 = u8::MAX;

#[inline]
pub fn code(item: &[u8]) -> u8 {
    u8::try_from(item.len()).unwrap_or(LONG)
}

/// How many bytes the length takes at each end of an item.
#[inline]
fn margin(code: u8) -> usize {
    if code == LONG { 4 } else { 0 }
}

#[inline]
pub fn stored_size(item: &[u8]) -> usize {
    1 + item.len() + 2 * margin(code(item))
}

/// Fills [`stored_size`] bytes with an item that follows one of the code `before`.
#[inline]
pub fn store(target: &mut [u8], before: u8, item: &[u8]) {
    target[0] = before ^ code(item);
    target[1 + margin(code(item))..][..item.len()].copy_from_slice(item);
    if code(item) == LONG {
        write_u32(target, 1, item.len());
        write_u32(target, 5 + item.len(), item.len());
    }
}

#[derive(Clone, Default)]
pub struct Items<'a> {
    pub bytes: &'a [u8],
    /// The code of the item before the first, or 0.
    pub before: u8,
    /// The code of the last item. If there is none, it equals `before`.
    pub last: u8,
}

impl Items<'_> {
    /// Narrows `len` items to `positions`, walking in from the nearer end.
    pub fn slice(self, positions: Range<usize>, len: usize) -> Self {
        let (start, before) = self.boundary(positions.start, len);
        let (end, last) = self.boundary(positions.end, len);
        Self { bytes: &self.bytes[start..end], before, last }
    }

    /// The offset of a position, and the code of the item before it.
    fn boundary(&self, position: usize, len: usize) -> (usize, u8) {
        let mut rest = self.clone();
        if position <= len / 2 {
            for _ in 0..position {
                rest.next();
            }
            (self.bytes.len() - rest.bytes.len(), rest.before)
        } else {
            for _ in position..len {
                rest.next_back();
            }
            (rest.bytes.len(), rest.last)
        }
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (joint, rest) = self.bytes.split_first()?;
        self.before ^= joint;
        let margin = margin(self.before);
        let length = if margin == 0 { self.before.into() } else { read_u32(rest, 0) };
        self.bytes = &rest[length + 2 * margin..];
        Some(&rest[margin..margin + length])
    }
}

impl DoubleEndedIterator for Items<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.bytes.last()?;
        let margin = margin(self.last);
        let end = self.bytes.len() - margin;
        let length = if margin == 0 { self.last.into() } else { read_u32(self.bytes, end) };
        let (rest, stored) = self.bytes.split_at(end - length - margin - 1);
        self.bytes = rest;
        self.last ^= stored[0];
        Some(&stored[1 + margin..][..length])
    }
}
