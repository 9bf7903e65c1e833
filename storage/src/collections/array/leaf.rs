//! A run of an array's elements, in one allocation.
//!
//! ```text
//! | base: u64 | a slot for each element: start: u16, offset: 0 to 8 bytes | values ... |
//! ```
//!
//! An element's index is the base plus its offset. Consecutive indexes need no offsets, and
//! otherwise all have one width, which is the buffer's tag. A value ends where the next starts.
//!
//! Invariant: indexes ascend, and a leaf of several elements has at most [`MOST_BYTES`] of values.

use crate::collections::packed::Packed;
use std::ops::Range;

pub const MOST_ELEMENTS: usize = if cfg!(test) { 6 } else { 128 };
pub const MOST_BYTES: usize = 4096;
const BASE: usize = size_of::<u64>();
const START: usize = size_of::<u16>();

#[derive(Clone, Default)]
pub struct Leaf(pub Packed);

fn width_of(offset: u64) -> usize {
    (u64::BITS - offset.leading_zeros()).div_ceil(8) as usize
}

fn write_slot(slot: &mut [u8], start: usize, offset: u64) {
    let (head, tail) = slot.split_at_mut(START);
    head.copy_from_slice(&(start as u16).to_le_bytes());
    tail.copy_from_slice(&offset.to_le_bytes()[..tail.len()]);
}

impl Leaf {
    pub fn of<'a>(elements: impl Iterator<Item = (u64, &'a [u8])> + Clone) -> Self {
        let Some((base, _)) = elements.clone().next() else { return Self::default() };
        let (mut count, mut bytes, mut span) = (0, 0, 0);
        for (index, value) in elements.clone() {
            count += 1;
            bytes += value.len();
            span = index - base;
        }
        let width = if span == count as u64 - 1 { 0 } else { width_of(span) };
        let head = BASE + count * (START + width);
        let mut packed = Packed::with_capacity(head + bytes);
        packed.label(count, width);
        packed.set_payload_length(head + bytes);
        let (slots, values) = packed.room().split_at_mut(head);
        slots[..BASE].copy_from_slice(&base.to_le_bytes());
        let mut start = 0;
        for (slot, (index, value)) in slots[BASE..].chunks_mut(START + width).zip(elements) {
            write_slot(slot, start, index - base);
            values[start..start + value.len()].copy_from_slice(value);
            start += value.len();
        }
        Self(packed)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.count()
    }

    #[inline]
    fn width(&self) -> usize {
        self.0.tag()
    }

    #[inline]
    fn base(&self) -> u64 {
        self.0.payload().first_chunk().map_or(0, |base| u64::from_le_bytes(*base))
    }

    /// Where a slot lies. That of the position after the last is where the values begin.
    #[inline]
    fn slot(&self, position: usize) -> usize {
        BASE + position * (START + self.width())
    }

    /// Where a value starts among the values.
    #[inline]
    fn start(&self, position: usize) -> usize {
        let (payload, at) = (self.0.payload(), self.slot(position));
        if position == self.len() {
            return payload.len().saturating_sub(at);
        }
        u16::from_le_bytes([payload[at], payload[at + 1]]).into()
    }

    /// Where the values at these positions lie.
    #[inline]
    fn span(&self, positions: Range<usize>) -> Range<usize> {
        let values = self.slot(self.len());
        values + self.start(positions.start)..values + self.start(positions.end)
    }

    #[inline]
    pub fn index(&self, position: usize) -> u64 {
        if self.width() == 0 {
            return self.base() + position as u64;
        }
        let offset = &self.0.payload()[self.slot(position) + START..self.slot(position + 1)];
        self.base() + offset.iter().rfold(0, |high, byte| high << 8 | u64::from(*byte))
    }

    #[inline]
    pub fn value(&self, position: usize) -> &[u8] {
        &self.0.payload()[self.span(position..position + 1)]
    }

    pub fn value_bytes(&self, positions: Range<usize>) -> usize {
        self.span(positions).len()
    }

    pub fn elements(&self, positions: Range<usize>) -> impl Iterator<Item = (u64, &[u8])> + Clone {
        positions.map(|position| (self.index(position), self.value(position)))
    }

    /// The position of an index, or else the one that it would take.
    #[inline]
    pub fn search(&self, index: u64) -> Result<usize, usize> {
        let (mut low, mut high) = (0, self.len());
        if self.width() == 0 {
            let offset = index.checked_sub(self.base()).ok_or(low)?;
            return if offset < high as u64 { Ok(offset as usize) } else { Err(high) };
        }
        while low < high {
            let middle = (low + high) / 2;
            match self.index(middle) {
                found if found == index => return Ok(middle),
                found if found < index => low = middle + 1,
                _ => high = middle,
            }
        }
        Err(low)
    }

    /// The positions of the indexes from `low` to `high`, both included.
    pub fn positions(&self, low: u64, high: u64) -> Range<usize> {
        let (Ok(start) | Err(start)) = self.search(low);
        start..self.search(high).map_or_else(|next| next, |last| last + 1)
    }

    /// Whether a value of this length fits at the place that [`Self::search`] found.
    #[inline]
    pub fn has_room(&self, place: Result<usize, usize>, length: usize) -> bool {
        let others = self.len() - usize::from(place.is_ok());
        let replaced = place.map_or(0, |position| self.value(position).len());
        others == 0
            || others < MOST_ELEMENTS && self.start(self.len()) - replaced + length <= MOST_BYTES
    }

    /// Adds `change` to the starts of the values from `position` on.
    fn shift(&mut self, position: usize, change: isize) {
        if change != 0 {
            let (slots, size) = (self.slot(position)..self.slot(self.len()), START + self.width());
            for slot in self.0.room()[slots].chunks_exact_mut(size) {
                let start = u16::from_le_bytes([slot[0], slot[1]]).wrapping_add(change as u16);
                slot[..START].copy_from_slice(&start.to_le_bytes());
            }
        }
    }

    pub fn replace(&mut self, position: usize, value: &[u8]) {
        let old = self.span(position..position + 1);
        let change = value.len() as isize - old.len() as isize;
        self.0.splice(old, value.len()).copy_from_slice(value);
        self.shift(position + 1, change);
    }

    pub fn insert(&mut self, position: usize, index: u64, value: &[u8]) {
        let (count, width) = (self.len(), self.width());
        let is_writable = |offset: &u64| match width {
            0 => *offset == count as u64,
            _ => width_of(*offset) <= width,
        };
        let Some(offset) = index.checked_sub(self.base()).filter(is_writable) else {
            let (before, after) = (self.elements(0..position), self.elements(position..count));
            *self = Self::of(before.chain([(index, value)]).chain(after));
            return;
        };
        let (start, slot) = (self.start(position), self.slot(position));
        let span = self.span(position..position);
        self.0.splice(span, value.len()).copy_from_slice(value);
        write_slot(self.0.splice(slot..slot, START + width), start, offset);
        self.0.set_count(count + 1);
        self.shift(position + 1, value.len() as isize);
    }

    pub fn remove(&mut self, positions: Range<usize>) {
        let Range { start, end } = positions;
        if self.width() == 0 && end < self.len() {
            if start > 0 {
                *self = Self::of(self.elements(0..start).chain(self.elements(end..self.len())));
                return;
            }
            let base = self.index(end);
            self.0.room()[..BASE].copy_from_slice(&base.to_le_bytes());
        }
        let values = self.span(start..end);
        self.0.splice(values.clone(), 0);
        self.0.remove(self.slot(start)..self.slot(end), end - start);
        self.shift(start, -(values.len() as isize));
    }
}
