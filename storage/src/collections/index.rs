//! A hash index from 32-bit hashes to 32-bit values, by extendible hashing.
//!
//! Invariant: each segment owns the hashes that begin with its `depth` bits, so segments are
//! consecutive ranges of the hash space. They split and merge one at a time.
//!
//! ```text
//! directory   00    01    10    11      the hash's leading bits
//!              \    /      |     |
//! segments    depth 1   depth 2  depth 2    each a small table with linear probing
//! ```
//!
//! A scan's cursor is a point in the hash space, which no resizing moves. What a value means is
//! the owner's business; it may refer to a `Store` that travels with the segment.

use super::chunks::{self, size_class};
use super::cow::{CowArc, Part, array_bytes};
use crate::Random;
use crate::prefetch::prefetch;

const SPLIT_AT: usize = 800;
const MERGE_AT: usize = 256;
/// Bounds the directory. Deeper segments grow instead of splitting.
const DEEPEST: u32 = 24;
const VACANT: Slot = Slot { hash: 0, value: u32::MAX };

/// The part of the process-wide hash that collections keep, skewed so that low hashes are twice as
/// common as high ones. Otherwise the segments would fill equally, all grow at once, and leave the
/// allocator's size classes half empty behind them.
#[inline]
pub fn short_hash(bytes: &[u8]) -> u32 {
    let even = crate::hash(bytes) >> 32;
    ((2 * even + ((even * even) >> 32)) / 3) as u32
}

/// How many of `entries` hashes to expect below a fraction of the hash space.
fn expected_below(entries: usize, fraction: f64) -> usize {
    (entries as f64 * ((1.0 + 3.0 * fraction).sqrt() - 1.0)).round() as usize
}

/// What a segment's values refer to.
pub trait Store: Clone + Default {
    /// Copies what `values` refer to from `source`, and updates them.
    fn adopt<'a>(&mut self, _source: &Self, _values: impl Iterator<Item = &'a mut u32>) {}

    fn defragment(&mut self) {}

    fn heap_bytes(&self) -> usize {
        0
    }

    /// See [`Part::own_bytes`].
    fn own_bytes(&self) -> usize {
        0
    }
}

impl Store for () {}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub hash: u32,
    pub value: u32,
}

impl Slot {
    #[inline]
    fn is_used(&self) -> bool {
        self.value != VACANT.value
    }
}

/// Always has a vacant slot, which ends every probe.
#[derive(Clone)]
pub struct Segment<S> {
    slots: Box<[Slot]>,
    len: usize,
    depth: u32,
    first_hash: u32,
    pub store: S,
}

fn vacant_slots(entries: usize) -> Box<[Slot]> {
    vec![VACANT; size_class((entries * 3 / 2 + 4) * size_of::<Slot>()) / size_of::<Slot>()].into()
}

impl<S: Store> Segment<S> {
    fn new(first_hash: u32, depth: u32, capacity: usize) -> Self {
        Self { slots: vacant_slots(capacity), len: 0, depth, first_hash, store: S::default() }
    }

    /// How many hashes it owns.
    fn span(&self) -> u64 {
        1 << (32 - self.depth)
    }

    /// The first slot to probe. The hash is scrambled, since a segment's hashes share their leading
    /// bits and may arrive in order.
    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash.wrapping_mul(0x9E37_79B1)) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, place: usize) -> usize {
        if place + 1 == self.slots.len() { 0 } else { place + 1 }
    }

    /// The place of the first slot with this hash whose value `accept` takes.
    #[inline]
    pub fn find(&self, hash: u32, mut accept: impl FnMut(u32) -> bool) -> Option<usize> {
        let mut place = self.home(hash);
        while self.slots[place].is_used() {
            if self.slots[place].hash == hash && accept(self.slots[place].value) {
                return Some(place);
            }
            place = self.after(place);
        }
        None
    }

    #[inline]
    pub fn value(&self, place: usize) -> u32 {
        self.slots[place].value
    }

    pub fn set_value(&mut self, place: usize, value: u32) {
        self.slots[place].value = value;
    }

    #[inline]
    fn put(&mut self, slot: Slot) {
        let mut place = self.home(slot.hash);
        while self.slots[place].is_used() {
            place = self.after(place);
        }
        self.slots[place] = slot;
        self.len += 1;
    }

    /// Closes the gap by moving back the slots that had probed past it.
    fn vacate(&mut self, mut gap: usize) {
        let mut place = self.after(gap);
        while self.slots[place].is_used() {
            let home = self.home(self.slots[place].hash);
            if home.wrapping_sub(gap + 1) > place.wrapping_sub(gap + 1) {
                self.slots[gap] = self.slots[place];
                gap = place;
            }
            place = self.after(place);
        }
        self.slots[gap] = VACANT;
        self.len -= 1;
    }

    fn refit(&mut self) {
        let old = std::mem::replace(&mut self.slots, vacant_slots(self.len));
        self.len = 0;
        for &slot in old.iter().filter(|slot| slot.is_used()) {
            self.put(slot);
        }
    }

    fn used(&self) -> impl Iterator<Item = Slot> {
        self.slots.iter().copied().filter(Slot::is_used)
    }

    /// Copies the slots of `source` that fall in this segment's range.
    fn absorb(&mut self, source: &Self) {
        let owned = |slot: &Slot| u64::from(slot.hash ^ self.first_hash) < self.span();
        let mut slots = Vec::with_capacity(source.len);
        slots.extend(source.used().filter(owned));
        self.store.adopt(&source.store, slots.iter_mut().map(|slot| &mut slot.value));
        if (self.len + slots.len()) * 3 / 2 >= self.slots.len() {
            self.len += slots.len();
            self.refit();
        }
        for slot in slots {
            self.put(slot);
        }
    }

    /// Rebuilds the store with only what the slots refer to.
    pub fn compact(&mut self) {
        let old = std::mem::take(&mut self.store);
        let used = self.slots.iter_mut().filter(|slot| slot.is_used());
        self.store.adopt(&old, used.map(|slot| &mut slot.value));
    }
}

#[derive(Clone)]
pub struct Index<S: Store> {
    directory: Vec<u32>,
    segments: Vec<CowArc<Segment<S>>>,
    len: usize,
    /// No segment has more slots than this.
    widest: usize,
}

impl<S: Store> Index<S> {
    /// An index sized for the entries that the caller is about to insert.
    pub fn with_capacity(entries: usize) -> Self {
        // The first segment is the fullest, with half as many again as the mean.
        let count =
            (entries * 3 / 2).div_ceil(SPLIT_AT * 7 / 8).next_power_of_two().min(1 << DEEPEST);
        let below = |i| expected_below(entries, i as f64 / count as f64);
        let depth = count.ilog2();
        let segment = |i| Segment::new(((i << 32) >> depth) as u32, depth, below(i + 1) - below(i));
        let segments: Vec<_> = (0..count as u64).map(|i| CowArc::new(segment(i))).collect();
        let widest = segments.iter().map(|segment| segment.slots.len()).max().unwrap_or(0);
        Self { directory: (0..count as u32).collect(), segments, len: 0, widest }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn row(&self, hash: u64) -> usize {
        ((hash * self.directory.len() as u64) >> 32) as usize
    }

    #[inline]
    fn number(&self, hash: u32) -> usize {
        self.directory[self.row(hash.into())] as usize
    }

    #[inline]
    pub fn segment(&self, hash: u32) -> &Segment<S> {
        &self.segments[self.number(hash)]
    }

    #[inline]
    pub fn segment_mut(&mut self, hash: u32) -> &mut Segment<S> {
        let number = self.number(hash);
        CowArc::make_mut(&mut self.segments[number])
    }

    /// As [`crate::prefetch::PrefetchMember`]. `beyond` is given the likely value, and the levels past it.
    #[inline]
    pub fn prefetch_member(
        &self,
        hash: u32,
        level: u8,
        beyond: impl FnOnce(&S, u32, u8) -> bool,
    ) -> bool {
        let segment = || self.segment(hash);
        match level {
            0 => {
                prefetch(&self.directory[self.row(hash.into())]);
                prefetch(self.segments.as_slice());
            }
            1 => {
                prefetch(&segment().slots);
                prefetch(&segment().store);
            }
            2 => prefetch(&segment().slots[segment().home(hash)]),
            _ => {
                let value = segment().find(hash, |_| true).map(|place| segment().value(place));
                return value.is_some_and(|value| beyond(&segment().store, value, level - 3));
            }
        }
        true
    }

    /// Adds a slot, even if there is an equal one.
    #[inline]
    pub fn insert(&mut self, hash: u32, value: impl FnOnce(&mut S) -> u32) {
        self.len += 1;
        let segment = self.segment_mut(hash);
        let value = value(&mut segment.store);
        segment.put(Slot { hash, value });
        if segment.len >= SPLIT_AT && segment.depth < DEEPEST {
            self.split(self.number(hash));
        } else if segment.len * 5 > segment.slots.len() * 4 {
            segment.refit();
            let width = segment.slots.len();
            self.widest = self.widest.max(width);
        }
    }

    /// Removes the slot that [`Segment::find`] found, and lets `release` tidy the store.
    pub fn remove(&mut self, hash: u32, place: usize, release: impl FnOnce(&mut Segment<S>, u32)) {
        self.len -= 1;
        let segment = self.segment_mut(hash);
        let value = segment.value(place);
        segment.vacate(place);
        release(segment, value);
        if segment.len * 4 + 8 < segment.slots.len() {
            segment.refit();
        }
        while self.merge(self.number(hash)) {}
    }

    /// Points the directory at a segment.
    fn enter(&mut self, number: usize) {
        let segment = &self.segments[number];
        let first = u64::from(segment.first_hash);
        let rows = self.row(first)..self.row(first + segment.span());
        self.widest = self.widest.max(segment.slots.len());
        self.directory[rows].fill(number as u32);
    }

    fn split(&mut self, number: usize) {
        let old = &self.segments[number];
        if 1 << old.depth == self.directory.len() {
            self.directory = self.directory.iter().flat_map(|&number| [number; 2]).collect();
        }
        let [low, high] = [0, (old.span() / 2) as u32].map(|start| {
            let mut half = Segment::new(old.first_hash + start, old.depth + 1, 0);
            half.absorb(old);
            CowArc::new(half)
        });
        self.segments[number] = low;
        self.segments.push(high);
        self.enter(number);
        self.enter(self.segments.len() - 1);
    }

    /// Joins a segment with its other half, if both are sparse.
    fn merge(&mut self, number: usize) -> bool {
        let one = &self.segments[number];
        if one.depth == 0 || one.len > MERGE_AT {
            return false;
        }
        let bit = one.span() as u32;
        let partner = self.number(one.first_hash ^ bit);
        let other = &self.segments[partner];
        if other.depth != one.depth || one.len + other.len > MERGE_AT {
            return false;
        }
        let mut joined = Segment::new(one.first_hash & !bit, one.depth - 1, one.len + other.len);
        joined.absorb(one);
        joined.absorb(other);
        let (kept, dropped) = (number.min(partner), number.max(partner));
        self.segments[kept] = CowArc::new(joined);
        self.segments.swap_remove(dropped);
        self.enter(kept);
        if dropped < self.segments.len() {
            self.enter(dropped);
        }
        if self.segments.iter().all(|segment| 1 << segment.depth < self.directory.len()) {
            self.directory = self.directory.iter().copied().step_by(2).collect();
            self.segments.shrink_to(self.directory.len());
        }
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = (&S, Slot)> {
        self.segments.iter().flat_map(|segment| segment.used().map(|slot| (&segment.store, slot)))
    }

    /// Draws until it hits a used slot, so that each is equally likely. There must be one.
    pub fn random(&self, random: &mut Random) -> (&S, Slot) {
        let width = if let [only] = &self.segments[..] { only.slots.len() } else { self.widest };
        loop {
            let segment = &self.segments[random.usize(..self.segments.len())];
            if let Some(&slot) = segment.slots.get(random.usize(..width)).filter(|s| s.is_used()) {
                return (&segment.store, slot);
            }
        }
    }

    /// Visits about `count` slots, from the hash `cursor` up. Returns the next cursor, or 0.
    pub fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&'a S, Slot),
    ) -> u64 {
        let mut start = u64::from(cursor as u32);
        let mut wanted = count.clamp(1, 1 << 30) as u64;
        while wanted > 0 && start < 1 << 32 {
            let segment = self.segment(start as u32);
            let width = (wanted * segment.span()).div_ceil(segment.len.max(1) as u64);
            let end = (start + width).min(u64::from(segment.first_hash) + segment.span());
            // An empty range also counts towards `count`, which bounds the work of one call.
            wanted -= 1;
            let due = segment.used().filter(|slot| (start..end).contains(&slot.hash.into()));
            let found = due.map(|slot| visit(&segment.store, slot)).count() as u64;
            wanted = wanted.saturating_sub(found.saturating_sub(1));
            start = end;
        }
        u64::from(start as u32)
    }

    /// See [`Part::own_bytes`].
    pub fn own_bytes(&self) -> usize {
        array_bytes::<u32>(self.directory.capacity())
            + array_bytes::<usize>(self.segments.capacity())
    }

    pub fn heap_bytes(&self) -> usize {
        let segments = chunks::estimate(self.segments.len(), |number| {
            let Segment { slots, store, .. } = &*self.segments[number];
            chunks::shared_bytes::<Segment<S>>() + size_of_val(&**slots) + store.heap_bytes()
        });
        // Segments differ twofold in size, but hardly in bytes per entry.
        let entries = chunks::estimate(self.segments.len(), |number| self.segments[number].len);
        let scaled = segments as f64 * (self.len + 1) as f64 / (entries + 1) as f64;
        scaled as usize + size_of_val(&*self.directory) + size_of_val(&*self.segments)
    }

    pub fn defragment(&mut self, cursor: u64) -> u64 {
        chunks::defragment(self.segments.len(), cursor, |number| {
            if let Some(segment) = chunks::relocate(&mut self.segments[number]) {
                segment.store.defragment();
            }
        })
    }
}

impl<S: Store> Part for Segment<S> {
    fn own_bytes(&self) -> usize {
        array_bytes::<Slot>(self.slots.len()) + self.store.own_bytes()
    }
}
