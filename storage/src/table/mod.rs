//! The keys of one database on one shard.
//!
//! ```text
//! hash = prefix · tag · rest
//!          │       └──────────────┐
//!          ▼                      ▼
//!      directory ──▶ segment ──▶ bucket (a cache line of 8 slots) ──▶ entry (key and value)
//! ```
//!
//! Invariant: segments partition the hashes by prefix. One segment at a time grows, shrinks,
//! splits or merges, so no operation moves more than about 1,500 slots. A cursor is a point
//! among the hashes, which none of that disturbs.
//!
//! Callers bring each key's [`crate::hash`]. The table keeps deadlines but reads no clock.

mod blocks;
mod bucket;
mod buckets;
mod entry;
mod footprint;
mod groups;
mod hint;
mod layout;
mod ownership;
mod packing;
mod segment;
mod sizes;
mod slab;
mod slot;
mod sweep;
#[cfg(test)]
mod tests;

pub use entry::{Content, Entry};
pub use footprint::DefragCursor;
pub use hint::{PrefetchHint, prefetch_members};
pub use layout::{Extension, Meta};
pub use packing::{LEAST_COMPRESSED, LEAST_MOVED, PackedTotals};
pub use sizes::{Histogram, SizeClass};
pub use sweep::CURSOR_BITS;

use crate::compare::are_equal;
use crate::string::LongString;
use crate::value::{Object, Value};
use layout::MAX_SHORT_STRING;
use segment::{Place, Segment};
use sizes::Sizes;
use slab::Slab;
use slot::Slot;
use std::sync::Arc;

/// The slot that holds an entry. It is valid until the next insertion or removal.
///
/// A stale one, or another table's, is a bug but never unsafe: the method that is given it panics,
/// or acts on whichever key lies there now.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlotId {
    segment: u32,
    bucket: u16,
    index: u16,
}

impl SlotId {
    #[inline]
    fn new(segment: usize, (bucket, index): Place) -> Self {
        Self { segment: segment as u32, bucket: bucket as u16, index: index as u16 }
    }

    #[inline]
    fn place(self) -> Place {
        (self.bucket.into(), self.index.into())
    }
}

pub struct Table {
    /// The segment for each prefix of `depth` bits.
    directory: Vec<u32>,
    depth: u32,
    segments: Vec<Segment>,
    /// How many segments have a prefix of the full depth. At none, the directory halves.
    deepest: usize,
    slab: Slab,
    len: usize,
    volatile: usize,
    /// No deadline is earlier.
    earliest: i64,
    /// The segment at which the search for due keys goes on.
    due_cursor: usize,
    /// The segment whose buckets were the last to be packed.
    packing_cursor: usize,
    /// The mark of the entries that the current or last snapshot does not need.
    saved_mark: bool,
    groups: Option<Box<groups::Groups>>,
    /// Some string has been stored outside its entry.
    has_long_strings: bool,
    sizes: Sizes,
    /// `None` until a string has been packed or tried.
    census: Option<Box<packing::Census>>,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            directory: vec![0],
            depth: 0,
            segments: vec![Segment::new(0, 0, 0)],
            deepest: 1,
            slab: Slab::default(),
            len: 0,
            volatile: 0,
            earliest: i64::MAX,
            due_cursor: 0,
            packing_cursor: 0,
            saved_mark: false,
            groups: None,
            has_long_strings: false,
            sizes: Sizes::default(),
            census: None,
        }
    }
}

impl Table {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many keys have a deadline.
    pub fn volatile_len(&self) -> usize {
        self.volatile
    }

    /// The bytes of the entries' own blocks, without what their values point to.
    pub fn entry_bytes(&self) -> usize {
        self.slab.live_bytes()
    }

    /// The bytes that lie free between entries, which [`Table::compact`] can give back.
    pub fn idle_bytes(&self) -> usize {
        self.slab.idle_bytes()
    }

    /// The bytes of buckets, directory and expiry index.
    pub fn index_bytes(&self) -> usize {
        let segments =
            self.segments.iter().map(|segment| size_of::<Segment>() + segment.heap_bytes());
        size_of_val(self.directory.as_slice()) + segments.sum::<usize>()
    }

    #[inline]
    fn prefix(&self, hash: u64) -> usize {
        (hash >> 1 >> (63 - self.depth)) as usize
    }

    #[inline]
    fn segment_of(&self, hash: u64) -> usize {
        self.directory[self.prefix(hash)] as usize
    }

    #[inline]
    fn slot(&self, id: SlotId) -> &Slot {
        self.segments[id.segment as usize].slot(id.place())
    }

    #[inline(never)]
    pub fn find(&self, hash: u64, key: &[u8]) -> Option<(SlotId, Entry<'_>)> {
        let segment = self.segment_of(hash);
        let has_key = |slot: &Slot| are_equal(slot.entry().key(), key);
        let (place, slot) = self.segments[segment].find(hash, has_key)?;
        Some((SlotId::new(segment, place), slot.entry()))
    }

    #[inline]
    pub fn entry(&self, id: SlotId) -> Entry<'_> {
        self.slot(id).entry()
    }

    /// A change that may alter its length or weight must be followed by [`Table::reclassify`].
    #[inline]
    pub fn object_mut<T: Object>(&mut self, id: SlotId) -> Option<&mut T> {
        self.slot_mut(id).into_object()
    }

    /// Adds a key that is not in the table. A duplicate or a wrong hash is a bug but never unsafe:
    /// the key may not be found again, and a later [`Table::compact`] may panic.
    #[inline]
    pub fn insert(&mut self, hash: u64, key: &[u8], content: Content<'_>, meta: &Meta) -> SlotId {
        if self.segments[self.segment_of(hash)].is_full() {
            self.make_room(hash);
        }
        self.note_content(&content);
        let segment = self.segment_of(hash);
        let mut slot = Slot::new(&mut self.slab, key, content, meta);
        slot.set_tag(self.segments[segment].tag(hash));
        slot.set_mark(self.saved_mark);
        let id = SlotId::new(segment, self.segments[segment].insert(slot));
        self.len += 1;
        if let Some(groups) = &mut self.groups {
            groups.add(hash, key);
        }
        self.note_deadline(id, false, meta);
        self.count(id, self.entry(id).size_class());
        id
    }

    /// Like [`Self::replace`], if the old value is a short string of this length, as counters, tokens
    /// and records of a fixed size are. Nothing then moves, and no count changes.
    #[inline]
    pub fn overwrite_alike(&mut self, id: SlotId, string: &[u8], meta: &Meta) -> bool {
        let is_alike = self.slot_mut(id).overwrite_alike(string, meta);
        if is_alike && meta.deadline.is_some() {
            self.note_deadline(id, true, meta);
        }
        is_alike
    }

    /// Gives a key a new value. Returns the old one if it was an object, for the caller to free.
    #[inline]
    pub fn replace(&mut self, id: SlotId, content: Content<'_>, meta: &Meta) -> Option<Value> {
        self.leave_census(id);
        self.note_content(&content);
        let mut slot = self.slot_mut(id);
        let was_volatile = slot.is_volatile();
        let layout = slot.entry().layout();
        // Two numbers have the same highest bit if they differ in less than they share.
        let shares_highest_bit = |a: usize, b: usize| a ^ b < a & b;
        let keeps_class = layout.is_short_string()
            && matches!(content, Content::String(new) if shares_highest_bit(new.len(), layout.value_size()));
        let before = (!keeps_class).then(|| slot.entry().size_class());
        let old = slot.replace(content, meta);
        self.note_deadline(id, was_volatile, meta);
        if let Some(before) = before {
            self.reclassify(id, before);
        }
        old
    }

    pub fn set_meta(&mut self, id: SlotId, meta: &Meta) {
        let mut slot = self.slot_mut(id);
        let was_volatile = slot.is_volatile();
        slot.set_meta(meta);
        self.note_deadline(id, was_volatile, meta);
    }

    /// The plain string at `id`, padded with zeroes to at least `length`, to change in place.
    pub fn edit_string(&mut self, id: SlotId, length: usize) -> Option<&mut [u8]> {
        let before = self.entry(id).size_class();
        let was_tried = self.census.is_some() && self.forget_tried(id);
        let is_short = self.pad_string(id, length)? <= MAX_SHORT_STRING;
        self.reclassify(id, before);
        self.entry(id).set_idle(false);
        // Trying a long string again after each change would cost too much.
        if was_tried && !is_short {
            self.mark_tried(id);
        }
        let slot = self.slot_mut(id);
        if is_short {
            return slot.into_short_string();
        }
        let long = Arc::make_mut(slot.into_object::<LongString>()?);
        Some(long)
    }

    /// Returns the string's new length.
    fn pad_string(&mut self, id: SlotId, length: usize) -> Option<usize> {
        /// Spare room keeps repeated appends linear; the cap keeps it from doubling a huge value.
        const MAX_SPARE: usize = 1 << 20;
        let mut slot = self.slot_mut(id);
        let entry = slot.entry();
        let string = entry.string()?;
        let length = length.max(string.len());
        if length <= MAX_SHORT_STRING {
            if length > string.len() || !entry.is_edited() {
                slot.pad_short_string(length);
            }
            return Some(length);
        }
        if string.len() <= MAX_SHORT_STRING {
            let mut long = vec![0; length];
            long[..string.len()].copy_from_slice(string);
            let meta = entry.meta();
            slot.replace(Content::Value(long.into()), &meta);
        }
        let long = Arc::make_mut(slot.into_object::<LongString>()?);
        if length > long.capacity() {
            long.reserve_exact(length - long.len() + length.min(MAX_SPARE).max(length / 16));
        }
        long.resize(length, 0);
        Some(length)
    }

    /// Removes a key. Returns its value if that was an object, for the caller to keep or free.
    pub fn remove(&mut self, id: SlotId) -> Option<Value> {
        let segment = id.segment as usize;
        let (slot, buckets) = (self.slot(id), self.segments[segment].bucket_count());
        assert!(!slot.is_empty(), "the id is stale");
        self.volatile -= usize::from(slot.is_volatile());
        self.leave_census(id);
        self.uncount(id, self.entry(id).size_class());
        if self.groups.is_some() {
            self.remove_from_group(id);
        }
        let value = self.free_slot(id);
        if self.segments[segment].bucket_count() < buckets {
            self.pack_buckets();
        }
        self.len -= 1;
        if self.segments[segment].len() <= Segment::MERGE_LEN {
            self.merge(segment);
        }
        value
    }

    #[inline]
    fn note_content(&mut self, content: &Content<'_>) {
        let length = match content {
            Content::String(string) => string.len(),
            Content::Value(Value::String(string)) => string.len(),
            Content::Value(Value::Packed(string)) => return self.enter_census(string),
            Content::Value(_) => 0,
        };
        self.has_long_strings |= length > MAX_SHORT_STRING;
    }

    #[inline]
    fn note_deadline(&mut self, id: SlotId, was_volatile: bool, meta: &Meta) {
        self.volatile -= usize::from(was_volatile);
        if let Some(deadline) = meta.deadline {
            self.volatile += 1;
            self.earliest = self.earliest.min(deadline);
            let tag = self.slot(id).tag();
            self.segments[id.segment as usize].note_deadline(tag, deadline);
        }
    }

    #[cold]
    fn make_room(&mut self, hash: u64) {
        let index = self.segment_of(hash);
        let segment = &mut self.segments[index];
        if !segment.must_split() {
            return segment.resize(segment.len() + 1);
        }
        let upper = segment.split();
        if upper.depth > self.depth {
            self.directory = self.directory.iter().flat_map(|index| [*index; 2]).collect();
            self.depth += 1;
            self.deepest = 0;
        }
        if upper.depth == self.depth {
            self.deepest += 2;
        }
        self.segments.push(upper);
        self.point_at(self.segments.len() - 1);
    }

    /// Joins a small segment with its sibling, and so on, while they are small together.
    fn merge(&mut self, mut index: usize) {
        while self.segments[index].depth > 0 {
            let segment = &self.segments[index];
            let sibling = self.segment_of(segment.start ^ 1 << (64 - segment.depth));
            let other = &self.segments[sibling];
            if other.depth != segment.depth || other.len() + segment.len() > Segment::MERGE_LEN {
                return;
            }
            if segment.depth == self.depth {
                self.deepest -= 2;
            }
            let dropped = index.max(sibling);
            index = index.min(sibling);
            let other = self.segments.swap_remove(dropped);
            self.segments[index].merge(other);
            self.point_at(index);
            if dropped < self.segments.len() {
                self.point_at(dropped);
            }
            if self.deepest == 0 {
                self.directory = self.directory.iter().step_by(2).copied().collect();
                self.depth -= 1;
                self.deepest =
                    self.segments.iter().filter(|segment| segment.depth == self.depth).count();
                self.segments.shrink_to_fit();
            }
            self.pack_buckets();
        }
    }

    /// A segment that shrinks leaves holes in the pages of buckets, so this moves a few other
    /// segments' buckets into them. Otherwise half of the buckets' memory would stay resident, and
    /// hold nothing.
    #[cold]
    fn pack_buckets(&mut self) {
        const SEGMENTS: usize = 8;
        if blocks::are_scattered() {
            for _ in 0..SEGMENTS.min(self.segments.len()) {
                self.packing_cursor = (self.packing_cursor + 1) % self.segments.len();
                self.segments[self.packing_cursor].sink_buckets();
            }
        }
    }

    fn point_at(&mut self, index: usize) {
        let segment = &self.segments[index];
        let first = self.prefix(segment.start);
        self.directory[first..][..1 << (self.depth - segment.depth)].fill(index as u32);
    }
}
