//! Changes how a string is stored, and counts the strings that could take less memory.
//!
//! Invariant: each packed or tried string is in the table's [`Census`]. The plain ones are only in
//! the histogram of lengths, so a table that packs nothing pays nothing.

use super::sizes::bits;
use super::{Content, SlotId, Table};
use crate::string::LongString;
use crate::value::{Kind, Value};
use ostraca_packing::{Packed, PackedRef};
use std::ops::Range;

/// A shorter string is not compressed.
pub const LEAST_COMPRESSED: usize = 64;
/// With fewer bytes in memory, a string would free too little by moving to disk.
pub const LEAST_MOVED: usize = 128;

/// A count for each number of bits in a length.
type Counts = [usize; usize::BITS as usize + 1];

/// The packed strings of some tables. A *length* is that of the plain strings.
#[derive(Clone, Copy, Default)]
pub struct PackedTotals {
    pub compressed_values: usize,
    pub compressed_length: usize,
    pub compressed_bytes: usize,
    pub tiered_values: usize,
    pub tiered_length: usize,
}

impl PackedTotals {
    fn of(string: PackedRef<'_>) -> Self {
        match string.frame() {
            Some(frame) => Self {
                compressed_values: 1,
                compressed_length: string.len(),
                compressed_bytes: frame.len(),
                ..Self::default()
            },
            None => Self { tiered_values: 1, tiered_length: string.len(), ..Self::default() },
        }
    }

    pub fn add(&mut self, other: Self) {
        self.combine(other, usize::strict_add);
    }

    fn combine(&mut self, other: Self, operation: fn(usize, usize) -> usize) {
        for (own, other) in [
            (&mut self.compressed_values, other.compressed_values),
            (&mut self.compressed_length, other.compressed_length),
            (&mut self.compressed_bytes, other.compressed_bytes),
            (&mut self.tiered_values, other.tiered_values),
            (&mut self.tiered_length, other.tiered_length),
        ] {
            *own = operation(*own, other);
        }
    }
}

pub(super) struct Census {
    totals: PackedTotals,
    /// The packed strings and the tried ones by their plain length.
    packed: Counts,
    tried: Counts,
    /// The compressed strings in memory, by the length of their frame.
    frames: Counts,
}

const EMPTY_COUNTS: Counts = [0; _];

impl Default for Census {
    fn default() -> Self {
        let totals = PackedTotals::default();
        Self { totals, packed: EMPTY_COUNTS, tried: EMPTY_COUNTS, frames: EMPTY_COUNTS }
    }
}

fn class(length: usize) -> usize {
    bits(length).into()
}

impl Census {
    fn count(&mut self, string: PackedRef<'_>, operation: fn(usize, usize) -> usize) {
        self.totals.combine(PackedTotals::of(string), operation);
        let packed = &mut self.packed[class(string.len())];
        *packed = operation(*packed, 1);
        if let Some(frame) = string.frame() {
            let frames = &mut self.frames[class(frame.len())];
            *frames = operation(*frames, 1);
        }
    }
}

impl Table {
    #[cold]
    pub(super) fn enter_census(&mut self, string: &Packed) {
        self.census.get_or_insert_default().count(PackedRef::Object(string), usize::strict_add);
    }

    /// Must be called before the value at `id` leaves its key.
    #[inline]
    pub(super) fn leave_census(&mut self, id: SlotId) {
        if self.census.is_some() {
            self.uncount_packed(id);
        }
    }

    #[inline(never)]
    fn uncount_packed(&mut self, id: SlotId) {
        self.forget_tried(id);
        let mut census = self.census.take();
        if let Some((census, string)) = census.as_mut().zip(self.entry(id).packed()) {
            census.count(string, usize::strict_sub);
        }
        self.census = census;
    }

    /// Marks a plain string as one that compression is not to try. A new value clears the mark, and
    /// so does a change to a short one.
    pub fn mark_tried(&mut self, id: SlotId) {
        let entry = self.entry(id);
        if let Some(length) = entry.string().filter(|_| !entry.is_tried()).map(<[u8]>::len) {
            self.slot_mut(id).set_tried(true);
            self.census.get_or_insert_default().tried[class(length)] += 1;
        }
    }

    /// Returns whether the string was marked.
    pub fn forget_tried(&mut self, id: SlotId) -> bool {
        let entry = self.entry(id);
        let Some(length) = entry.string().filter(|_| entry.is_tried()).map(<[u8]>::len) else {
            return false;
        };
        self.slot_mut(id).set_tried(false);
        self.census.get_or_insert_default().tried[class(length)] -= 1;
        true
    }

    /// Puts a new packed form in place of the same string. Returns the old one if it was an object.
    pub fn pack(&mut self, id: SlotId, mut string: Packed) -> Option<Value> {
        let entry = self.entry(id);
        // The encoding of a longer string is `raw` in any case.
        if entry.is_edited() && PackedRef::Object(&string).len() < LEAST_COMPRESSED {
            string.mark_edited();
        }
        let old = self.replace(id, Content::Value(string.into()), &entry.meta());
        self.entry(id).set_idle(true);
        old
    }

    /// Puts the plain bytes in place of a packed string. Returns that if it was an object.
    pub fn unpack(&mut self, id: SlotId, plain: LongString) -> Option<Value> {
        let entry = self.entry(id);
        let is_edited = entry.packed().is_some_and(PackedRef::is_edited);
        let old = self.replace(id, Content::Value(plain.into()), &entry.meta());
        if is_edited {
            self.edit_string(id, 0);
        }
        old
    }

    pub fn packed_totals(&self) -> PackedTotals {
        self.census.as_ref().map(|census| census.totals).unwrap_or_default()
    }

    fn string_counts(&self) -> &[usize] {
        self.histograms().get(Kind::String as usize).map_or(&[], |strings| &strings.counts)
    }

    /// How many strings are plain, and how many are compressed in memory.
    pub fn strings_in_memory(&self) -> (usize, usize) {
        let PackedTotals { compressed_values, tiered_values, .. } = self.packed_totals();
        let all: usize = self.string_counts().iter().sum();
        (all - compressed_values - tiered_values, compressed_values)
    }

    /// About the bytes of the strings with these lengths, whose ends are powers of two. `adjust`
    /// corrects the count of all strings in a class.
    fn estimate(&self, lengths: Range<usize>, adjust: fn(usize, &Census, usize) -> usize) -> usize {
        let counts = self.string_counts().iter().enumerate().take(class(lengths.end));
        let bytes = counts.skip(class(lengths.start)).map(|(class, &all)| {
            self.census.as_ref().map_or(all, |census| adjust(all, census, class))
                * (3 << class >> 2)
        });
        bytes.sum()
    }

    /// About the bytes of the plain strings that compression has yet to try.
    pub fn compressible_bytes(&self) -> usize {
        let lengths = LEAST_COMPRESSED..1 << (usize::BITS - 1);
        self.estimate(lengths, |all, census, class| {
            all - census.packed[class] - census.tried[class]
        })
    }

    /// About the bytes in memory of the strings that could move to a disk which takes none of
    /// `too_long` bytes, a power of two.
    pub fn movable_bytes(&self, too_long: usize) -> usize {
        let lengths = LEAST_MOVED..too_long;
        self.estimate(lengths, |all, census, class| {
            all - census.packed[class] + census.frames[class]
        })
    }
}
