//! The large form of a set (`N` = 1) or a hash (`N` = 2): records of `N` elements, found by the
//! first.
//!
//! Invariant: keys are unique, and a record lives in the arena of the segment that indexes it.
//! Callers pass a key's `short_hash`, so that one hash serves several tables.

use super::arena::Arena;
use super::chunks;
use super::cow::Part;
use super::index::{Index, Segment, Store};
use super::sample;
use crate::Random;
use crate::compare::are_equal;
use crate::prefetch::PrefetchMember;

#[derive(Clone, Default)]
struct Records<const N: usize>(Arena);

impl<const N: usize> Store for Records<N> {
    fn adopt<'a>(&mut self, source: &Self, values: impl Iterator<Item = &'a mut u32>) {
        self.0.adopt(&source.0, N, values);
    }

    fn defragment(&mut self) {
        self.0.defragment();
    }

    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    fn own_bytes(&self) -> usize {
        self.0.own_bytes()
    }
}

impl<const N: usize> Segment<Records<N>> {
    #[inline]
    fn place(&self, hash: u32, key: &[u8]) -> Option<usize> {
        self.find(hash, |offset| are_equal(self.store.0.get::<1>(offset)[0], key))
    }

    fn release(&mut self, offset: u32) {
        self.store.0.release(offset, N);
        if self.store.0.is_wasteful() {
            self.compact();
        }
    }
}

#[derive(Clone)]
pub struct Table<const N: usize>(Index<Records<N>>);

impl<const N: usize> Table<N> {
    /// A table sized for the records that the caller is about to insert.
    pub fn with_capacity(records: usize) -> Self {
        Self(Index::with_capacity(records))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn get(&self, hash: u32, key: &[u8]) -> Option<[&[u8]; N]> {
        let segment = self.0.segment(hash);
        Some(segment.store.0.get(segment.value(segment.place(hash, key)?)))
    }

    /// Adds a record whose key is known to be absent.
    #[inline]
    pub fn insert_new(&mut self, hash: u32, record: [&[u8]; N]) {
        self.0.insert(hash, |store| store.0.push(&record));
    }

    /// Adds or replaces a record. Returns whether its key is new.
    #[inline]
    pub fn insert(&mut self, hash: u32, record: [&[u8]; N]) -> bool {
        let Some(place) = self.0.segment(hash).place(hash, record[0]) else {
            self.insert_new(hash, record);
            return true;
        };
        if N > 1 {
            let segment = self.0.segment_mut(hash);
            let old = segment.value(place);
            if !segment.store.0.overwrite(old, N, record[N - 1]) {
                let new = segment.store.0.push(&record);
                segment.set_value(place, new);
                segment.release(old);
            }
        }
        false
    }

    pub fn remove(&mut self, hash: u32, key: &[u8]) -> bool {
        let place = self.0.segment(hash).place(hash, key);
        place.map(|place| self.0.remove(hash, place, Segment::release)).is_some()
    }

    /// Every record, with its key's hash.
    pub fn iter(&self) -> impl Iterator<Item = (u32, [&[u8]; N])> {
        self.0.iter().map(|(store, slot)| (slot.hash, store.0.get(slot.value)))
    }

    /// The table must not be empty.
    pub fn random(&self, random: &mut Random) -> [&[u8]; N] {
        let (store, slot) = self.0.random(random);
        store.0.get(slot.value)
    }

    pub fn sample(&self, count: usize, random: &mut Random) -> Vec<[&[u8]; N]> {
        if sample::is_most(count, self.len()) {
            return sample::choose(self.iter().map(|(_, record)| record), count, random);
        }
        sample::draw(count, || self.random(random), |record| record[0].as_ptr())
    }

    pub fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut([&'a [u8]; N]),
    ) -> u64 {
        self.0.scan(cursor, count, |store, slot| visit(store.0.get(slot.value)))
    }

    pub fn heap_bytes(&self) -> usize {
        chunks::shared_bytes::<Self>() + self.0.heap_bytes()
    }

    pub fn defragment(&mut self, cursor: u64) -> u64 {
        self.0.defragment(cursor)
    }
}

impl<const N: usize> PrefetchMember for Table<N> {
    #[inline]
    fn prefetch_member(&self, hash: u32, level: u8) -> bool {
        self.0.prefetch_member(hash, level, |store, offset, _| {
            store.0.prefetch(offset);
            false
        })
    }
}

impl<const N: usize> Part for Table<N> {
    fn own_bytes(&self) -> usize {
        self.0.own_bytes()
    }

    fn whole_bytes(&self) -> usize {
        self.heap_bytes()
    }
}
