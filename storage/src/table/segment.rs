//! A small open-addressing table for the keys whose hashes share a prefix.
//!
//! A key's tag is the 16 bits of its hash after that prefix, and its home bucket follows from the
//! tag alone. So a segment changes size without visiting any entry, and lies in hash order.
//!
//! Invariant: every bucket from a slot's home up to the one that holds it is full, and some bucket
//! is not. Removal keeps that true by moving slots back, so there are no tombstones.

use super::bucket::{Bucket, SLOTS};
use super::buckets::{Buckets, MAX_BUCKETS};
use super::slot::Slot;
use crate::prefetch::prefetch_address;
use std::ops::Range;

pub const TAGS: usize = 1 << 16;
/// A stripe's earliest deadline is capped at this, so that it differs from a stripe without
/// deadlines.
const LATEST: i64 = i64::MAX - 1;
const STRIPES: usize = 64;
const STRIPE_TAGS: usize = TAGS / STRIPES;

/// A bucket, and a slot in it.
pub type Place = (usize, usize);

/// What a lookup reads comes first, on one cache line.
#[repr(C, align(64))]
pub struct Segment {
    /// The length of the prefix, in bits.
    pub depth: u32,
    len: u32,
    buckets: Buckets,
    /// The lowest hash that belongs here.
    pub start: u64,
    /// No deadline here is earlier.
    pub earliest: i64,
    /// The same bound for each range of tags. This is the whole expiry index.
    stripes: Option<Box<[i64; STRIPES]>>,
}

/// The keys that fill buckets to 85%, past which probes grow long.
const fn capacity(buckets: usize) -> usize {
    buckets * SLOTS * 17 / 20
}

const fn buckets_for(len: usize) -> usize {
    (len * 20).div_ceil(17 * SLOTS)
}

impl Segment {
    /// Two segments that hold no more than this between them become one.
    pub const MERGE_LEN: usize = capacity(MAX_BUCKETS) / 3;

    pub fn new(start: u64, depth: u32, len: usize) -> Self {
        let mut buckets = Buckets::default();
        buckets.resize(buckets_for(len));
        Self { buckets, start, depth, len: 0, earliest: i64::MAX, stripes: None }
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn bucket_count(&self) -> usize {
        self.buckets.len()
    }

    pub fn heap_bytes(&self) -> usize {
        self.buckets.allocated() * size_of::<Bucket>()
            + self.stripes.as_deref().map_or(0, size_of_val)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= capacity(self.buckets.allocated())
    }

    pub fn must_split(&self) -> bool {
        self.buckets.len() >= MAX_BUCKETS
    }

    #[inline]
    pub fn tag(&self, hash: u64) -> u16 {
        (hash << self.depth >> 48) as u16
    }

    /// The lowest hash with this tag. One past the last tag is the start of the next segment.
    pub fn hash_at(&self, tag: usize) -> u64 {
        self.start.wrapping_add(((tag as u128) << (48 - self.depth)) as u64)
    }

    #[inline]
    fn home(&self, tag: u16) -> usize {
        usize::from(tag) * self.buckets.len() / TAGS
    }

    #[inline]
    pub fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    #[inline]
    pub fn bucket(&self, at: usize) -> &Bucket {
        &self.buckets[at]
    }

    #[inline]
    pub fn slot(&self, (bucket, index): Place) -> &Slot {
        &self.buckets[bucket].0[index]
    }

    #[inline]
    pub fn full_slot(&self, (bucket, index): Place) -> Option<&Slot> {
        Some(&self.buckets.get(bucket)?.0[index % SLOTS]).filter(|slot| !slot.is_empty())
    }

    #[inline]
    pub fn slot_mut(&mut self, (bucket, index): Place) -> &mut Slot {
        &mut self.buckets[bucket].0[index]
    }

    /// The index of the hash's home bucket, its tag, and the bucket's address.
    #[inline]
    pub fn locate_bucket(&self, hash: u64) -> (usize, u16, usize) {
        let tag = self.tag(hash);
        let home = self.home(tag);
        (home, tag, std::ptr::from_ref(&self.buckets[home]).addr())
    }

    /// The first slot with this hash's tag that `accept` takes.
    #[inline]
    pub fn find(&self, hash: u64, mut accept: impl FnMut(&Slot) -> bool) -> Option<(Place, &Slot)> {
        let tag = self.tag(hash);
        let mut at = self.home(tag);
        loop {
            let bucket = &self.buckets[at];
            if let Some(index) = bucket.matches(tag).find(|index| accept(&bucket.0[*index])) {
                return Some(((at, index), &bucket.0[index]));
            }
            if !bucket.is_full() {
                return None;
            }
            at = self.after(at);
        }
    }

    /// Adds a tagged slot. The segment must not be full.
    #[inline]
    pub fn insert(&mut self, slot: Slot) -> Place {
        let mut at = self.home(slot.tag());
        while self.buckets[at].is_full() {
            at = self.after(at);
        }
        let index = self.buckets[at].len();
        self.buckets[at].0[index] = slot;
        self.len += 1;
        (at, index)
    }

    pub fn remove(&mut self, (mut gap, index): Place) -> Slot {
        let mut may_hide_others = self.buckets[gap].is_full();
        let removed = self.buckets[gap].remove(index);
        let count = self.buckets.len();
        let distance =
            |from: usize, to: usize| if to < from { to + count - from } else { to - from };
        let mut at = gap;
        while may_hide_others {
            at = self.after(at);
            may_hide_others = self.buckets[at].is_full();
            let passed_the_gap = |slot: &Slot| {
                !slot.is_empty() && distance(self.home(slot.tag()), at) >= distance(gap, at)
            };
            if let Some(index) = self.buckets[at].0.iter().position(passed_the_gap) {
                self.buckets[gap].0[SLOTS - 1] = self.buckets[at].remove(index);
                gap = at;
            }
        }
        self.len -= 1;
        if self.len() < capacity(count) / 3 && self.buckets.can_shrink() {
            self.resize(self.len() * 3 / 2);
        }
        removed
    }

    pub fn resize(&mut self, len: usize) {
        let mut slots = Vec::with_capacity(self.len());
        slots.extend(self.take_slots());
        self.buckets.resize(buckets_for(len));
        for slot in slots {
            self.insert(slot);
        }
    }

    pub fn sink_buckets(&mut self) {
        self.buckets.sink();
    }

    /// Empties the segment.
    pub fn take_slots(&mut self) -> impl Iterator<Item = Slot> {
        self.len = 0;
        let slots = self.buckets.iter_mut().flat_map(|bucket| &mut bucket.0);
        slots.filter(|slot| !slot.is_empty()).map(std::mem::take)
    }

    /// Keeps the lower half of the hashes, and returns the upper. Tags need one more bit of each
    /// hash, so this alone visits the entries.
    pub fn split(&mut self) -> Self {
        const AHEAD: usize = 16;
        let mut slots = Vec::with_capacity(self.len());
        slots.extend(self.take_slots());
        let lower = slots.iter().filter(|slot| slot.tag() >> 15 == 0).count();
        let (start, depth) = (self.start, self.depth + 1);
        let mut halves = [
            Self::new(start, depth, lower + 1),
            Self::new(start | 1 << (64 - depth), depth, slots.len() - lower + 1),
        ];
        for index in 0..slots.len() {
            if let Some(coming) = slots.get(index + AHEAD) {
                prefetch_address(coming.address());
                prefetch_address(coming.address() + 31);
            }
            let mut slot = std::mem::take(&mut slots[index]);
            let half = &mut halves[usize::from(slot.tag() >> 15)];
            slot.set_tag(half.tag(crate::hash(slot.entry().key())));
            if let Some(deadline) = slot.entry().deadline() {
                half.note_deadline(slot.tag(), deadline);
            }
            half.insert(slot);
        }
        let [lower, upper] = halves;
        *self = lower;
        upper
    }

    /// Takes in the segment that holds the other half of this one's shorter prefix.
    pub fn merge(&mut self, mut other: Self) {
        let mut whole =
            Self::new(self.start.min(other.start), self.depth - 1, self.len() + other.len());
        for half in [&mut *self, &mut other] {
            let top_bit = u16::from(half.start != whole.start) << 15;
            for mut slot in half.take_slots() {
                slot.set_tag(top_bit | slot.tag() >> 1);
                whole.insert(slot);
            }
            for (stripe, bound) in
                half.stripes.iter().flat_map(|stripes| stripes.iter().enumerate())
            {
                whole.note_deadline(top_bit | (stripe * STRIPE_TAGS / 2) as u16, *bound);
            }
        }
        *self = whole;
    }

    /// The tags from `tag` on that share its home bucket.
    pub fn tags_at_home(&self, tag: u16) -> Range<usize> {
        usize::from(tag)..((self.home(tag) + 1) * TAGS).div_ceil(self.buckets.len())
    }

    /// The places of all slots whose tags lie in a range that is not empty.
    pub fn places(&self, tags: Range<usize>) -> impl Iterator<Item = Place> {
        let first = self.home(tags.start as u16);
        let homes = self.home((tags.end - 1) as u16) - first + 1;
        let mut visited = 0;
        let buckets = std::iter::successors(Some(first), move |at| {
            visited += 1;
            let goes_on = visited < homes || self.buckets[*at].is_full();
            (goes_on && visited < self.buckets.len()).then(|| self.after(*at))
        });
        buckets.flat_map(|at| (0..SLOTS).map(move |index| (at, index))).filter(move |place| {
            let slot = self.slot(*place);
            !slot.is_empty() && tags.contains(&slot.tag().into())
        })
    }

    /// Visits the slots at [`Self::places`], in a tighter loop.
    #[inline]
    pub fn for_each_slot<'a>(&'a self, tags: Range<usize>, mut visit: impl FnMut(&'a Slot)) {
        let mut at = self.home(tags.start as u16);
        let homes = self.home((tags.end - 1) as u16) - at + 1;
        for visited in 1..=self.buckets.len() {
            let bucket = &self.buckets[at];
            let wanted = |slot: &&Slot| !slot.is_empty() && tags.contains(&slot.tag().into());
            for slot in bucket.0.iter().filter(wanted) {
                visit(slot);
            }
            if visited >= homes && !bucket.is_full() {
                return;
            }
            at = self.after(at);
        }
    }

    pub fn may_have_deadlines(&self) -> bool {
        self.stripes.is_some()
    }

    #[inline]
    pub fn note_deadline(&mut self, tag: u16, deadline: i64) {
        self.earliest = self.earliest.min(deadline);
        let stripes = self.stripes.get_or_insert_with(|| Box::new([i64::MAX; STRIPES]));
        let bound = &mut stripes[usize::from(tag) / STRIPE_TAGS];
        *bound = deadline.min(*bound).min(LATEST);
    }

    /// Reports every slot with a deadline before `now`, and tightens the bounds as if those were
    /// gone. Returns how many entries it visited.
    pub fn report_due(&mut self, now: i64, mut report: impl FnMut(&Slot)) -> usize {
        let Some(mut stripes) = self.stripes.take() else { return 0 };
        let mut visited = 0;
        for (stripe, bound) in stripes.iter_mut().enumerate().filter(|(_, bound)| **bound < now) {
            let volatile = || {
                let places = self.places(stripe * STRIPE_TAGS..(stripe + 1) * STRIPE_TAGS);
                places.map(|place| self.slot(place)).filter(|slot| slot.is_volatile())
            };
            for slot in volatile() {
                prefetch_address(slot.address());
            }
            *bound = i64::MAX;
            for slot in volatile() {
                visited += 1;
                match slot.entry().deadline().expect("the slot is volatile") {
                    deadline if deadline < now => report(slot),
                    deadline => *bound = deadline.min(*bound).min(LATEST),
                }
            }
        }
        self.earliest = stripes.iter().copied().min().unwrap_or(i64::MAX);
        self.stripes = (self.earliest != i64::MAX).then_some(stripes);
        visited
    }
}
