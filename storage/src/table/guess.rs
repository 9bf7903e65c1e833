//! A lookup in steps, so that other work can be done while each waits for memory.
//!
//! Invariant: a guess may be wrong or out of date, or come from another table. That costs time,
//! and never changes an answer.

use super::slot::Sighting;
use super::{Entry, Position, Table, are_equal, bucket};

/// Where a key probably is.
#[derive(Clone, Copy, Default)]
pub struct Guess {
    /// At first only its home bucket.
    position: Position,
    /// Sixteen bits. Any narrower, and loading it would overlap a store beside it, and wait for that.
    tag: u32,
    is_unfinished: bool,
    /// At first only the address of that bucket.
    sighting: Sighting,
}

impl Guess {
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
        let (address, harmless) = (self.sighting.address(), std::ptr::from_ref(self).addr());
        let address = std::hint::select_unpredictable(address == 0, harmless, address);
        bucket::prefetch(address);
        bucket::prefetch(address + last);
    }
}

impl Table {
    /// Fetches what [`Table::aim`] reads.
    #[inline(always)]
    pub fn prefetch_segment(&self, hash: u64) {
        bucket::prefetch(self.segments.as_ptr().wrapping_add(self.segment_of(hash)).addr());
    }

    /// Where to look for a key. Nothing is fetched yet.
    #[inline(always)]
    pub fn aim(&self, hash: u64) -> Guess {
        let segment = self.segment_of(hash);
        let (home, tag, address) = self.segments[segment].aim(hash);
        let position = Position::new(segment, (home, 0));
        let sighting = Sighting::of_nothing(address);
        Guess { position, tag: tag.into(), is_unfinished: false, sighting }
    }

    /// The second step, once the bucket has had time to arrive. It stops short of a bucket that was
    /// not fetched, which the third step then fetches in place of an entry.
    #[inline(always)]
    pub fn refine(&self, guess: &mut Guess) {
        let number = guess.position.segment as usize;
        let Some(segment) = self.segments.get(number) else { return };
        let mut at = usize::from(guess.position.bucket);
        guess.is_unfinished = false;
        loop {
            let Some(view) = self.bucket_view(number, at) else { return };
            let bucket = view.bucket();
            let address = std::ptr::from_ref(bucket).addr();
            if address.wrapping_sub(guess.sighting.address()) > size_of_val(bucket) {
                guess.position = Position::new(number, (at, 0));
                (guess.sighting, guess.is_unfinished) = (Sighting::of_nothing(address), true);
                return;
            }
            let mut matches = bucket.matches(guess.tag as u16);
            if let Some(index) = matches.next() {
                guess.position = Position::new(number, (at, index));
                guess.sighting = view.sighting(index);
                // One key in a hundred has the tag of an earlier one.
                return matches.for_each(|other| bucket::prefetch(bucket.0[other].address()));
            }
            if !bucket.is_full() {
                return;
            }
            at = segment.after(at);
        }
    }

    /// The entry that the second step saw, if it is still there. It may be another key's.
    #[inline(always)]
    pub fn guessed_entry(&self, guess: &Guess) -> Option<Entry<'_>> {
        self.sighted_entry(&guess.sighting)
    }

    /// Whether most entries are longer than what [`Guess::prefetch_entry`] fetches.
    #[inline(always)]
    pub fn has_long_entries(&self) -> bool {
        self.slab.live_bytes() > self.len * 72
    }

    /// The fourth step, for those, once the entry's header has had time to arrive.
    #[inline(always)]
    pub fn prefetch_rest(&self, guess: &Guess) {
        if let Some(entry) = self.guessed_entry(guess) {
            // From there on the processor sees by itself where a copy is going.
            let last = entry.block_size().min(192) - 1;
            bucket::prefetch(guess.sighting.address() + last.min(127));
            bucket::prefetch(guess.sighting.address() + last);
        }
    }

    /// Like [`Table::find`], but first tries a guess.
    #[inline(always)]
    pub fn find_from(&self, guess: &Guess, hash: u64, key: &[u8]) -> Option<(Position, Entry<'_>)> {
        if let Some(segment) = self.segments.get(guess.position.segment as usize)
            && let Some(slot) = segment.full_slot(guess.position.place())
            && slot.tag() == guess.tag as u16
            && are_equal(slot.entry().key(), key)
        {
            return Some((guess.position, slot.entry()));
        }
        self.find(hash, key)
    }

    /// The same for a read, which needs no position, and so no second look at the bucket.
    #[inline(always)]
    pub fn read_from(&self, guess: &Guess, hash: u64, key: &[u8]) -> Option<Entry<'_>> {
        let seen = self.guessed_entry(guess).filter(|entry| are_equal(entry.key(), key));
        seen.or_else(|| self.find(hash, key).map(|(_, entry)| entry))
    }
}
