//! A lookup in steps, so that other work can be done while each waits for memory.
//!
//! Invariant: a guess may be wrong or out of date, or come from another table. That costs time,
//! and never changes an answer.

use super::entry::Sighting;
use super::{Entry, Position, Table, are_equal, bucket};

/// Where a key probably is.
#[derive(Clone, Copy, Default)]
pub struct Guess {
    /// At first only its home bucket.
    position: Position,
    tag: u16,
    sighting: Sighting,
}

impl Guess {
    /// The third step.
    #[inline(always)]
    pub fn prefetch_entry(&self) {
        // Hits and misses come in no order, and an unmapped address costs a walk of the page table.
        let (address, harmless) = (self.sighting.address(), std::ptr::from_ref(self).addr());
        let address = std::hint::select_unpredictable(address == 0, harmless, address);
        bucket::prefetch(address);
        bucket::prefetch(address + 63);
    }
}

impl Table {
    /// The first step.
    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: u64) -> Guess {
        let segment = self.segment_of(hash);
        let (home, tag) = self.segments[segment].prefetch_bucket(hash);
        Guess { position: Position::new(segment, (home, 0)), tag, sighting: Sighting::default() }
    }

    /// The second step, once the bucket has had time to arrive.
    #[inline(always)]
    pub fn refine(&self, guess: &mut Guess) {
        let Position { segment, bucket, .. } = guess.position;
        if let Some(found) = self.segments.get(segment as usize)
            && let Some((place, slot)) = found.probe(bucket.into(), guess.tag, |_| true)
        {
            guess.position = Position::new(segment as usize, place);
            guess.sighting = slot.sighting(&self.slab);
        }
    }

    /// The entry that the second step saw, if it is still there. It may be another key's.
    #[inline(always)]
    pub fn guessed_entry(&self, guess: &Guess) -> Option<Entry<'_>> {
        guess.sighting.entry(&self.slab)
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
