//! A run of list items that grows and shrinks at both ends without moving.
//!
//! Invariant: the items fill the payload from `start` to its end, and `weight` is what they would
//! take in a Redis listpack, the measure that `list-max-listpack-size` is stated in.
//!
//! ```text
//! | start: u32 | weight: u32 | gap | length, bytes, length backwards | ... | spare |
//! ```

use super::End;
use crate::collections::chunks::size_class;
use crate::collections::member::as_integer;
use crate::collections::packed::{self, Packed, length_size, read_u32, write_u32};
use std::ops::Range;

const PREFIX: usize = 8;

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

#[inline]
fn stored_size(item: &[u8]) -> usize {
    item.len() + 2 * length_size(item.len())
}

#[inline]
fn store(target: &mut [u8], item: &[u8]) {
    packed::write_length(packed::write_element(target, item).iter_mut().rev(), item.len());
}

impl Block {
    pub fn of<'a>(items: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut block = Self::default();
        items.into_iter().for_each(|item| block.push(End::Back, item));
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
        Items(&self.0.payload()[self.start()..])
    }

    #[inline]
    fn describe(&mut self, start: usize, end: usize, len: usize, weight: usize) {
        write_u32(self.0.room(), 0, start);
        write_u32(self.0.room(), 4, weight);
        self.0.set_payload_length(end);
        self.0.label(len, 0);
    }

    /// Moves to a new allocation with `front` and `back` bytes free, and any rounding at `end`.
    fn relocate(&mut self, front: usize, back: usize, end: End) {
        let items = self.iter().0;
        let mut moved = Self(Packed::with_capacity(PREFIX + front + items.len() + back));
        let room = moved.0.room();
        let start =
            if end == End::Front { room.len() - back - items.len() } else { PREFIX + front };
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
        let slack = |far: usize| if far > 0 { self.iter().0.len() / 8 } else { 0 };
        match end {
            End::Front if front < size => self.relocate(size + slack(back), slack(back), end),
            End::Back if back < size => self.relocate(slack(front), size + slack(front), end),
            _ => {}
        }
        let (start, stop) = (self.start(), self.0.payload().len());
        let (at, start, stop) = match end {
            End::Front => (start - size, start - size, stop),
            End::Back => (stop, start, stop + size),
        };
        store(&mut self.0.room()[at..at + size], item);
        self.describe(start, stop, self.len() + 1, self.weight() + weigh(item));
    }

    /// Removes `count` items, which must exist, showing each to `visit`.
    #[inline]
    pub fn pop(&mut self, end: End, count: usize, visit: &mut impl FnMut(&[u8])) {
        let (mut items, mut weight) = (self.iter(), self.weight());
        for item in std::iter::from_fn(|| end.next(&mut items)).take(count) {
            weight -= weigh(item);
            visit(item);
        }
        let (left, start, stop) = (items.0.len(), self.start(), self.0.payload().len());
        let start = if end == End::Front { stop - left } else { start };
        self.describe(start, start + left, self.len() - count, weight);
        if left * 4 + 128 < self.0.heap_bytes() {
            self.relocate(0, 0, end);
        }
    }

    /// Removes up to `most` copies of `item`, nearest to `from` first. Returns how many.
    pub fn remove(&mut self, item: &[u8], from: End, most: usize) -> usize {
        let (size, mut removed) = (stored_size(item), 0);
        let (mut start, mut stop) = (self.start(), self.0.payload().len());
        while removed < most {
            let mut rest = Items(&self.0.payload()[start..stop]);
            if !std::iter::from_fn(|| from.next(&mut rest)).any(|other| other == item) {
                break;
            }
            let left = rest.0.len();
            let at = if from == End::Front { stop - left - size } else { start + left };
            self.0.splice(at..at + size, 0);
            start = if from == End::Front { at } else { start };
            stop = start + left;
            removed += 1;
        }
        if removed > 0 {
            let weight = self.weight() - removed * weigh(item);
            self.describe(self.start(), self.0.payload().len(), self.len() - removed, weight);
        }
        removed
    }

    /// Gives up spare room, once no more pushes are expected.
    pub fn seal(&mut self) {
        if size_class(packed::HEADER + PREFIX + self.iter().0.len()) < self.0.heap_bytes() {
            self.relocate(0, 0, End::Back);
        }
    }

    /// Puts `item` at `position` in a block that has items, over the one there if `replace`.
    pub fn put(&mut self, position: usize, item: &[u8], replace: bool) {
        let stop = self.0.payload().len();
        let mut rest = self.iter().slice(position..self.len(), self.len());
        let from = stop - rest.0.len();
        let old = if replace { rest.next().map_or(0, weigh) } else { 0 };
        let (to, weight) = (stop - rest.0.len(), self.weight() - old + weigh(item));
        store(self.0.splice(from..to, stored_size(item)), item);
        let len = self.len() + usize::from(!replace);
        self.describe(self.start(), self.0.payload().len(), len, weight);
    }
}

#[derive(Clone, Default)]
pub struct Items<'a>(&'a [u8]);

impl Items<'_> {
    /// Narrows `len` items to `positions`, walking in from the nearer end.
    pub fn slice(self, positions: Range<usize>, len: usize) -> Self {
        Self(&self.0[self.offset(positions.start, len)..self.offset(positions.end, len)])
    }

    fn offset(&self, position: usize, len: usize) -> usize {
        if position <= len / 2 {
            self.clone().take(position).map(stored_size).sum()
        } else {
            self.0.len() - self.clone().rev().take(len - position).map(stored_size).sum::<usize>()
        }
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.0.first()?;
        let item = packed::read_element(self.0, &mut 0);
        self.0 = &self.0[stored_size(item)..];
        Some(item)
    }
}

impl DoubleEndedIterator for Items<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.0.last()?;
        let length = packed::read_length(self.0.iter().rev());
        let (rest, last) = self.0.split_at(self.0.len() - length - 2 * length_size(length));
        self.0 = rest;
        Some(&last[length_size(length)..][..length])
    }
}
