//! A run of list items that grows and shrinks at both ends without moving.
//!
//! Invariant: the items fill the payload from `start` to its end, and `weight` is what they would
//! take in a Redis listpack, the measure that `list-max-listpack-size` is stated in.
//!
//! ```text
//! | start: u32 | weight: u32 | code of the last item | gap | items | spare |
//! ```

use super::End;
use super::items::{Items, code, store, stored_size};
use crate::collections::chunks::size_class;
use crate::collections::member::as_integer;
use crate::collections::packed::{self, Packed, length_size, read_u32, write_u32};

const LAST_CODE: usize = 8;
const PREFIX: usize = 9;

#[derive(Clone, Default)]
pub struct Block(pub Packed);

/// The size of an item in a listpack.
#[inline]
fn weigh(item: &[u8]) -> usize {
    let body = match (as_integer(item), item.len()) {
        (Some(0..=127), _) => 1,
        (Some(-4096..=4095), _) => 2,
        (Some(-0x8000..=0x7FFF), _) => 3,
        (Some(-0x80_0000..=0x7F_FFFF), _) => 4,
        (Some(-0x8000_0000..=0x7FFF_FFFF), _) => 5,
        (Some(_), _) => 9,
        (None, length @ ..64) => 1 + length,
        (None, length @ ..4096) => 2 + length,
        (None, length) => 5 + length,
    };
    body + length_size(body)
}

impl Block {
    pub fn of<'a>(items: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut block = Self::default();
        for item in items {
            block.push(End::Back, item);
        }
        block
    }

    /// Empty, and `size` bytes in all, for pushes at `end`.
    pub fn of_size(size: usize, end: End) -> Self {
        let (mut block, room) = (Self::default(), size - packed::HEADER - PREFIX);
        let (front, back) = if end == End::Front { (room, 0) } else { (0, room) };
        block.relocate(front, back, end);
        block
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.count()
    }

    #[inline]
    fn start(&self) -> usize {
        read_u32(self.0.payload(), 0)
    }

    #[inline]
    pub fn weight(&self) -> usize {
        read_u32(self.0.payload(), 4)
    }

    #[inline]
    pub fn iter(&self) -> Items<'_> {
        let payload = self.0.payload();
        let last = payload.get(LAST_CODE).copied().unwrap_or(0);
        Items { bytes: &payload[self.start()..], before: 0, last }
    }

    /// The allocation that the items and one more would need.
    pub fn size_with(&self, item: &[u8]) -> usize {
        packed::HEADER + PREFIX + self.iter().bytes.len() + stored_size(item)
    }

    #[inline]
    fn describe(&mut self, start: usize, end: usize, len: usize, weight: usize) {
        write_u32(self.0.room(), 0, start);
        write_u32(self.0.room(), 4, weight);
        self.0.set_payload_length(end);
        self.0.label(len, 0);
    }

    /// Updates the joint at `at`, after the code of the item before it has changed by these bits.
    #[inline]
    fn rejoin(&mut self, at: usize, change: u8) {
        let at = if at == self.0.payload().len() { LAST_CODE } else { at };
        self.0.room()[at] ^= change;
    }

    /// Moves to a new allocation with `front` and `back` bytes free, and any rounding at `end`.
    fn relocate(&mut self, front: usize, back: usize, end: End) {
        let Items { bytes: items, last, .. } = self.iter();
        let mut moved = Self(Packed::with_capacity(PREFIX + front + items.len() + back));
        let room = moved.0.room();
        let start =
            if end == End::Front { room.len() - back - items.len() } else { PREFIX + front };
        room[LAST_CODE] = last;
        room[start..][..items.len()].copy_from_slice(items);
        moved.describe(start, start + items.len(), self.len(), self.weight());
        *self = moved;
    }

    #[inline]
    pub fn push(&mut self, end: End, item: &[u8]) {
        let size = stored_size(item);
        let front = self.start().saturating_sub(PREFIX);
        let back = self.0.room().len() - self.0.payload().len();
        // Room at the far end means both ends are in use. Slack at both keeps moves rare.
        let slack = |far: usize| if far > 0 { self.iter().bytes.len() / 8 } else { 0 };
        match end {
            End::Front if front < size => self.relocate(size + slack(back), slack(back), end),
            End::Back if back < size => self.relocate(slack(front), size + slack(front), end),
            _ => {}
        }
        let (start, stop) = (self.start(), self.0.payload().len());
        let (at, before, start, stop) = match end {
            End::Front => (start - size, 0, start - size, stop),
            End::Back => (stop, self.iter().last, start, stop + size),
        };
        store(&mut self.0.room()[at..at + size], before, item);
        self.describe(start, stop, self.len() + 1, self.weight() + weigh(item));
        self.rejoin(at + size, before ^ code(item));
    }

    /// Removes `count` items, which must exist, showing each to `visit`.
    #[inline]
    pub fn pop(&mut self, end: End, count: usize, visit: &mut impl FnMut(&[u8])) {
        let (mut items, mut weight) = (self.iter(), self.weight());
        for item in std::iter::from_fn(|| end.next(&mut items)).take(count) {
            weight -= weigh(item);
            visit(item);
        }
        let (left, start, stop) = (items.bytes.len(), self.start(), self.0.payload().len());
        let (start, gap, change) = match end {
            End::Front => (stop - left, stop - left, items.before),
            End::Back => (start, start + left, items.last ^ self.iter().last),
        };
        self.describe(start, start + left, self.len() - count, weight);
        self.rejoin(gap, change);
        if left * 4 + 128 < self.0.heap_bytes() {
            self.relocate(0, 0, end);
        }
    }

    /// Removes up to `most` copies of `item`, nearest to `from` first. Returns how many.
    pub fn remove(&mut self, item: &[u8], from: End, most: usize) -> usize {
        let (size, mut removed) = (stored_size(item), 0);
        let (mut start, mut stop) = (self.start(), self.0.payload().len());
        let Items { mut before, mut last, .. } = self.iter();
        while removed < most {
            let mut rest = Items { bytes: &self.0.payload()[start..stop], before, last };
            if !std::iter::from_fn(|| from.next(&mut rest)).any(|other| other == item) {
                break;
            }
            let left = rest.bytes.len();
            let (at, neighbour) = match from {
                End::Front => {
                    start = stop - left - size;
                    before = self.0.payload()[start] ^ code(item);
                    (start, before)
                }
                End::Back => {
                    last = rest.last;
                    (start + left, last)
                }
            };
            self.0.splice(at..at + size, 0);
            self.rejoin(at, neighbour ^ code(item));
            stop = start + left;
            removed += 1;
        }
        if removed > 0 {
            let weight = self.weight() - removed * weigh(item);
            self.describe(self.start(), self.0.payload().len(), self.len() - removed, weight);
        }
        removed
    }

    /// Frees the spare room, once no more pushes are expected.
    pub fn seal(&mut self) {
        if size_class(packed::HEADER + PREFIX + self.iter().bytes.len()) < self.0.heap_bytes() {
            self.relocate(0, 0, End::Back);
        }
    }

    /// Puts `item` at `position` in a block that has items, over the one there if `replace`.
    pub fn put(&mut self, position: usize, item: &[u8], replace: bool) {
        let stop = self.0.payload().len();
        let mut rest = self.iter().slice(position..self.len(), self.len());
        let (from, before) = (stop - rest.bytes.len(), rest.before);
        let old = if replace { rest.next().map_or(0, weigh) } else { 0 };
        let (to, change) = (stop - rest.bytes.len(), rest.before ^ code(item));
        let weight = self.weight() - old + weigh(item);
        store(self.0.splice(from..to, stored_size(item)), before, item);
        self.rejoin(from + stored_size(item), change);
        let len = self.len() + usize::from(!replace);
        self.describe(self.start(), self.0.payload().len(), len, weight);
    }
}
