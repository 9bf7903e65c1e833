//! A lookup in steps, so that other work can be done while each waits for memory.
//!
//! Invariant: a hint may be wrong or out of date, or come from another table. That costs time,
//! and never changes an answer.

use super::slot::CachedPtr;
use super::{Entry, SlotId, Table, bucket};
use crate::collections::short_hash;
use crate::compare::are_equal;
use crate::prefetch::prefetch_address;
use crate::value::ValueRef;

/// Where a key probably is.
#[derive(Clone, Copy, Default)]
pub struct PrefetchHint {
    /// At first only its home bucket.
    id: SlotId,
    /// Sixteen bits. Any narrower, and loading it would overlap a store beside it, and wait for that.
    tag: u32,
    is_unfinished: bool,
    /// At first only the address of that bucket.
    cached_ptr: CachedPtr,
}

impl PrefetchHint {
    /// The first step.
    #[inline(always)]
    pub fn prefetch_bucket(&self) {
        self.prefetch(size_of::<bucket::Bucket>());
    }

    /// The third step.
    #[inline(always)]
    pub fn prefetch_entry(&self) {
        self.prefetch(63);
    }

    /// Whether the second and third steps are worth taking again.
    #[inline(always)]
    pub fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    #[inline(always)]
    fn prefetch(&self, last: usize) {
        // An unmapped address costs a walk of the page table.
        let (address, harmless) = (self.cached_ptr.address(), std::ptr::from_ref(self).addr());
        let address = std::hint::select_unpredictable(address == 0, harmless, address);
        prefetch_address(address);
        prefetch_address(address + last);
    }
}

impl Table {
    /// Fetches what [`Table::locate_bucket`] reads.
    #[inline(always)]
    pub fn prefetch_segment(&self, hash: u64) {
        prefetch_address(self.segments.as_ptr().wrapping_add(self.segment_of(hash)).addr());
    }

    /// Where to look for a key. Nothing is fetched yet.
    #[inline(always)]
    pub fn locate_bucket(&self, hash: u64) -> PrefetchHint {
        let segment = self.segment_of(hash);
        let (home, tag, address) = self.segments[segment].locate_bucket(hash);
        let id = SlotId::new(segment, (home, 0));
        let cached_ptr = CachedPtr::address_only(address);
        PrefetchHint { id, tag: tag.into(), is_unfinished: false, cached_ptr }
    }

    /// The second step, once the bucket has had time to arrive. It stops short of a bucket that was
    /// not fetched, which the third step then fetches in place of an entry.
    #[inline(always)]
    pub fn locate_slot(&self, hint: &mut PrefetchHint) {
        let number = hint.id.segment as usize;
        let Some(segment) = self.segments.get(number) else { return };
        let mut at = usize::from(hint.id.bucket);
        hint.is_unfinished = false;
        loop {
            let Some(view) = self.bucket_view(number, at) else { return };
            let bucket = view.bucket();
            let address = std::ptr::from_ref(bucket).addr();
            if address.wrapping_sub(hint.cached_ptr.address()) > size_of_val(bucket) {
                hint.id = SlotId::new(number, (at, 0));
                (hint.cached_ptr, hint.is_unfinished) = (CachedPtr::address_only(address), true);
                return;
            }
            let mut matches = bucket.matches(hint.tag as u16);
            if let Some(index) = matches.next() {
                hint.id = SlotId::new(number, (at, index));
                hint.cached_ptr = view.cached_ptr(index);
                // One key in a hundred has the tag of an earlier one.
                return matches.for_each(|other| prefetch_address(bucket.0[other].address()));
            }
            if !bucket.is_full() {
                return;
            }
            at = segment.after(at);
        }
    }

    /// The entry that the second step saw, if it is still there. It may be another key's.
    #[inline(always)]
    pub fn hinted_entry(&self, hint: &PrefetchHint) -> Option<Entry<'_>> {
        self.cached_entry(&hint.cached_ptr)
    }

    /// Whether most entries are longer than what [`PrefetchHint::prefetch_entry`] fetches.
    #[inline(always)]
    pub fn has_long_entries(&self) -> bool {
        self.slab.live_bytes() > self.len * 72
    }

    /// The fourth step, for those, once the entry's header has had time to arrive.
    #[inline(always)]
    pub fn prefetch_rest(&self, hint: &PrefetchHint) {
        if let Some(entry) = self.hinted_entry(hint) {
            // From there on the processor sees by itself where a copy is going.
            let last = entry.block_size().min(192) - 1;
            prefetch_address(hint.cached_ptr.address() + last.min(127));
            prefetch_address(hint.cached_ptr.address() + last);
        }
    }

    /// Like [`Table::find`], but first tries a hint.
    #[inline(always)]
    pub fn find_hinted(
        &self,
        hint: &PrefetchHint,
        hash: u64,
        key: &[u8],
    ) -> Option<(SlotId, Entry<'_>)> {
        if let Some(segment) = self.segments.get(hint.id.segment as usize)
            && let Some(slot) = segment.full_slot(hint.id.place())
            && slot.tag() == hint.tag as u16
            && are_equal(slot.entry().key(), key)
        {
            return Some((hint.id, slot.entry()));
        }
        self.find(hash, key)
    }

    /// The same for a read, which needs no id, and so no second look at the bucket.
    #[inline(always)]
    pub fn get_hinted(&self, hint: &PrefetchHint, hash: u64, key: &[u8]) -> Option<Entry<'_>> {
        let seen = self.hinted_entry(hint).filter(|entry| are_equal(entry.key(), key));
        seen.or_else(|| self.find(hash, key).map(|(_, entry)| entry))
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
