//! A lookup in steps, so that other work can be done while each step waits for memory.
//!
//! 1. [`Table::locate_bucket`], then [`PrefetchHint::prefetch_bucket`].
//! 2. [`Table::locate_slot`], then [`PrefetchHint::prefetch_entry`].
//! 3. For long entries, [`Table::prefetch_rest`].
//! 4. For long strings, [`Table::prefetch_string_header`], then [`Table::prefetch_string`].
//! 5. [`Table::find_hinted`].
//!
//! Invariant: a hint may be wrong or out of date, or come from another table. That costs time,
//! and never changes an answer.
//!
//! The two `inline(always)` here and those of `ostraca-protocol` together save 3% of the
//! instructions of a small GET or SET at pipeline 64.

use super::bucket::Bucket;
use super::layout::MAX_SHORT_STRING;
use super::{Entry, SlotId, Table};
use crate::collections::short_hash;
use crate::compare::are_equal;
use crate::prefetch::prefetch_address;
use crate::string::LongString;
use crate::value::ValueRef;
use std::sync::Arc;

/// Where a key probably is.
#[derive(Clone, Copy, Default)]
pub struct PrefetchHint {
    /// The key's slot. Until that is located, the first slot of the bucket to search.
    id: SlotId,
    /// Only 16 bits are used. A narrower field would be loaded together with its neighbour, and
    /// wait for the store to that.
    tag: u32,
    is_unfinished: bool,
    /// The address of the entry, or until then of the bucket, or 0. It is never dereferenced.
    address: usize,
}

impl PrefetchHint {
    #[inline]
    pub fn prefetch_bucket(&self) {
        self.prefetch(size_of::<Bucket>());
    }

    #[inline]
    pub fn prefetch_entry(&self) {
        self.prefetch(63);
    }

    /// Whether [`Table::locate_slot`] stopped at a bucket that was not prefetched. If so,
    /// [`Self::prefetch_entry`] fetches that bucket, and the step is worth repeating.
    #[inline]
    pub fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    #[inline]
    fn prefetch(&self, last: usize) {
        // Prefetching an unmapped address, such as 0, would cost a walk of the page table.
        let harmless = std::ptr::from_ref(self).addr();
        let address = std::hint::select_unpredictable(self.address == 0, harmless, self.address);
        prefetch_address(address);
        prefetch_address(address + last);
    }
}

impl Table {
    /// Prefetches what [`Table::locate_bucket`] reads.
    #[inline]
    pub fn prefetch_segment(&self, hash: u64) {
        prefetch_address(self.segments.as_ptr().wrapping_add(self.segment_of(hash)).addr());
    }

    /// Finds the key's home bucket, without reading it.
    #[inline]
    pub fn locate_bucket(&self, hash: u64) -> PrefetchHint {
        let segment = self.segment_of(hash);
        let (home, tag, address) = self.segments[segment].locate_bucket(hash);
        let id = SlotId::new(segment, (home, 0));
        PrefetchHint { id, tag: tag.into(), is_unfinished: false, address }
    }

    /// Finds the first slot with the key's tag, in the two buckets that were prefetched.
    #[inline]
    pub fn locate_slot(&self, hint: &mut PrefetchHint) {
        let number = hint.id.segment as usize;
        let Some(segment) = self.segments.get(number) else { return };
        let mut at = usize::from(hint.id.bucket);
        hint.is_unfinished = false;
        loop {
            let bucket = segment.bucket(at);
            let address = std::ptr::from_ref(bucket).addr();
            if address.wrapping_sub(hint.address) > size_of_val(bucket) {
                hint.id = SlotId::new(number, (at, 0));
                hint.address = address;
                hint.is_unfinished = true;
                return;
            }
            let mut matches = bucket.matches(hint.tag as u16);
            if let Some(index) = matches.next() {
                hint.id = SlotId::new(number, (at, index));
                hint.address = bucket.0[index].address();
                // One key in a hundred has the tag of an earlier one.
                for other in matches {
                    prefetch_address(bucket.0[other].address());
                }
                return;
            }
            if !bucket.is_full() {
                return;
            }
            at = segment.after(at);
        }
    }

    /// The entry in the hinted slot, if it has the key's tag. It may still be another key's.
    #[inline]
    pub fn hinted_entry(&self, hint: &PrefetchHint) -> Option<Entry<'_>> {
        let slot = self.segments.get(hint.id.segment as usize)?.full_slot(hint.id.place())?;
        (slot.tag() == hint.tag as u16).then(|| slot.entry())
    }

    /// Whether most entries are longer than what [`PrefetchHint::prefetch_entry`] fetches.
    #[inline]
    pub fn has_long_entries(&self) -> bool {
        self.slab.live_bytes() > self.len * 72
    }

    /// Prefetches more of a long entry, once its header has had time to arrive.
    #[inline]
    pub fn prefetch_rest(&self, hint: &PrefetchHint) {
        if let Some(entry) = self.hinted_entry(hint) {
            // After three cache lines, the processor's own prefetcher follows a copy.
            let last = entry.block_size().min(192) - 1;
            prefetch_address(hint.address + last.min(127));
            prefetch_address(hint.address + last);
        }
    }

    #[inline]
    pub fn has_long_strings(&self) -> bool {
        self.has_long_strings
    }

    /// Prefetches what says where a long string's bytes are, once its entry has had time to arrive.
    #[inline]
    pub fn prefetch_string_header(&self, hint: &PrefetchHint) {
        if let Some(string) = self.hinted_entry(hint).and_then(Entry::object::<LongString>) {
            prefetch_address(Arc::as_ptr(string).addr());
            prefetch_address(Arc::as_ptr(string).addr() + size_of_val(&**string) - 1);
        }
    }

    /// Prefetches the start of a long string, once its header has had time to arrive.
    #[inline]
    pub fn prefetch_string(&self, hint: &PrefetchHint) {
        if let Some(string) = self.hinted_entry(hint).and_then(Entry::object::<LongString>) {
            for offset in (0..=MAX_SHORT_STRING).step_by(64) {
                prefetch_address(string.as_ptr().addr() + offset);
            }
        }
    }

    /// Like [`Table::find`], but tries the hinted slot first.
    #[inline(always)]
    pub fn find_hinted(
        &self,
        hint: &PrefetchHint,
        hash: u64,
        key: &[u8],
    ) -> Option<(SlotId, Entry<'_>)> {
        if let Some(entry) = self.hinted_entry(hint)
            && are_equal(entry.key(), key)
        {
            return Some((hint.id, entry));
        }
        self.find(hash, key)
    }

    /// Like [`Table::find_hinted`], for a caller that only reads.
    #[inline(always)]
    pub fn get_hinted(&self, hint: &PrefetchHint, hash: u64, key: &[u8]) -> Option<Entry<'_>> {
        self.find_hinted(hint, hash, key).map(|(_, entry)| entry)
    }
}

/// Prefetches the member that a command will probably look for in each entry's collection.
///
/// The way to a member of a large collection is about six loads, each of which needs the one before.
/// All the lookups advance one load at a time, so that their cache misses overlap.
pub fn prefetch_members<const N: usize>(lookups: [Option<(Entry<'_>, &[u8])>; N]) {
    // The first level needs no hash, and a small collection has no other.
    let mut unfinished = lookups.map(|lookup| {
        let (entry, member) = lookup?;
        let value = ValueRef::from(entry);
        value.prefetch_member(0, 0).then(|| (value, short_hash(member)))
    });
    let mut level = 1;
    while unfinished.iter().any(Option::is_some) {
        for lookup in &mut unfinished {
            lookup.take_if(|(value, hash)| !value.prefetch_member(*hash, level));
        }
        level += 1;
    }
}
