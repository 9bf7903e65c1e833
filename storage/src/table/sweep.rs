//! Walks over a table in short steps: scans, samples, expiry, snapshots and compaction.

use super::entry::Entry;
use super::segment::TAGS;
use super::{SlotId, Table};
use crate::Random;
use crate::prefetch::prefetch_address;
use std::ops::Range;

/// A cursor is the top of a hash: enough bits for any table, and few enough that a client can keep
/// it in a double with a shard's number beside it.
pub const CURSOR_BITS: u32 = 44;

impl Table {
    /// The segment and tags that one step from `cursor` covers, and the cursor after them.
    fn step(&self, cursor: u64) -> (usize, Range<usize>, u64) {
        let hash = cursor << (64 - CURSOR_BITS);
        let index = self.segment_of(hash);
        let segment = &self.segments[index];
        let tags = segment.tags_at_home(segment.tag(hash));
        let next = segment.hash_at(tags.end) >> (64 - CURSOR_BITS);
        (index, tags, next)
    }

    /// Visits about a bucket of entries, and returns the next cursor. A walk from 0 back to 0
    /// visits every key that was there throughout, and rarely one twice.
    pub fn scan<'a>(&'a self, cursor: u64, mut visit: impl FnMut(Entry<'a>)) -> u64 {
        let (index, tags, next) = self.step(cursor);
        let segment = &self.segments[index];
        for place in segment.places(tags) {
            visit(segment.slot(place).entry());
        }
        next
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.segments.iter().flat_map(|segment| {
            for place in segment.places(0..TAGS) {
                prefetch_address(segment.slot(place).address());
            }
            segment.places(0..TAGS).map(|place| segment.slot(place).entry())
        })
    }

    /// Visits the entries, or those with a deadline, of about one bucket chosen at random. There
    /// may be none.
    pub fn sample<'a>(
        &'a self,
        random: &mut Random,
        volatile_only: bool,
        mut visit: impl FnMut(Entry<'a>),
    ) {
        let hash = random.u64(..);
        let segment = &self.segments[self.segment_of(hash)];
        let tags = segment.tags_at_home(segment.tag(hash));
        let width = TAGS / segment.bucket_count();
        let tags = tags.end.saturating_sub(width + 1)..tags.end;
        let slots = || {
            let slots = segment.places(tags.clone()).map(|place| segment.slot(place));
            slots.filter(|slot| slot.is_volatile() || !volatile_only)
        };
        for slot in slots() {
            prefetch_address(slot.address());
        }
        for slot in slots() {
            visit(slot.entry());
        }
    }

    /// Prefetches and visits the entries, or those with a deadline, among the `width` hashes from
    /// `start` on, round the end if need be. Adjoining ranges share no entry and skip none.
    pub fn fetch_range<'a>(
        &'a self,
        mut start: u64,
        mut width: u128,
        volatile_only: bool,
        mut visit: impl FnMut(Entry<'a>),
    ) {
        while width > 0 && self.len > 0 {
            let segment = &self.segments[self.segment_of(start)];
            let rest = (1 << (64 - segment.depth)) - u128::from(start - segment.start);
            let end = start.wrapping_add(width.min(rest) as u64);
            let last_tag = if width < rest { segment.tag(end).into() } else { TAGS };
            let tags = segment.tag(start).into()..last_tag;
            if !tags.is_empty() && (!volatile_only || segment.may_have_deadlines()) {
                segment.for_each_slot(tags, |slot| {
                    if slot.is_volatile() || !volatile_only {
                        prefetch_address(slot.address());
                        visit(slot.entry());
                    }
                });
            }
            (start, width) = (end, width.saturating_sub(rest));
        }
    }

    /// No key has an earlier deadline.
    pub fn earliest_deadline(&self) -> i64 {
        self.earliest
    }

    /// Reports keys with a deadline before `now`, until it has visited about `effort` entries.
    /// The caller must remove them all: they will not be reported again.
    pub fn report_due(&mut self, now: i64, effort: usize, mut report: impl FnMut(&[u8])) {
        if self.earliest >= now {
            return;
        }
        let (mut visited, mut earliest) = (0, i64::MAX);
        for _ in 0..self.segments.len() {
            if visited >= effort {
                return;
            }
            self.due_cursor =
                if self.due_cursor + 1 < self.segments.len() { self.due_cursor + 1 } else { 0 };
            let segment = &mut self.segments[self.due_cursor];
            if segment.earliest < now {
                visited += 1 + segment.report_due(now, |slot| report(slot.entry().key()));
            }
            earliest = earliest.min(segment.earliest);
        }
        self.earliest = earliest;
    }

    /// Marks every present entry as unsaved. Later ones count as saved. The previous snapshot must
    /// have walked to its end, if only to discard what it found.
    pub fn begin_snapshot(&mut self) {
        self.saved_mark = !self.saved_mark;
    }

    /// The entry, if the snapshot has yet to take it. It counts as taken from now on.
    #[inline]
    pub fn take_unsaved(&mut self, id: SlotId) -> Option<Entry<'_>> {
        let saved = self.saved_mark;
        let slot = self.segments[id.segment as usize].slot_mut(id.place());
        (slot.mark() != saved).then(|| {
            slot.set_mark(saved);
            slot.entry()
        })
    }

    /// Takes the unsaved entries among about a hundred, and returns the next cursor; 0 at the end.
    pub fn scan_unsaved(&mut self, cursor: u64, mut save: impl FnMut(Entry<'_>)) -> u64 {
        let (index, tags, _) = self.step(cursor);
        let segment = &self.segments[index];
        let end = (tags.start + 16 * TAGS / segment.bucket_count()).min(TAGS);
        let next = segment.hash_at(end) >> (64 - CURSOR_BITS);
        let mut unsaved = Vec::with_capacity(160);
        for place in segment.places(tags.start..end) {
            let slot = segment.slot(place);
            if slot.mark() != self.saved_mark {
                prefetch_address(slot.address());
                prefetch_address(slot.address() + 63);
                unsaved.push(SlotId::new(index, place));
            }
        }
        for id in unsaved {
            if let Some(entry) = self.take_unsaved(id) {
                save(entry);
            }
        }
        next
    }

    /// Empties one sparse page of entries, if that frees it. Returns whether it did.
    pub fn compact(&mut self) -> bool {
        let entries = self.entries_to_move();
        for (hash, _) in entries.iter() {
            self.locate_bucket(*hash).prefetch_bucket();
        }
        for &(hash, address) in &entries {
            let segment = self.segment_of(hash);
            let found = self.segments[segment].find(hash, |slot| slot.address() == address);
            let (place, _) = found.expect("a live block has a slot");
            let mut slot = self.slot_mut(SlotId::new(segment, place));
            slot.relocate(&slot.entry().meta());
        }
        !entries.is_empty()
    }
}
