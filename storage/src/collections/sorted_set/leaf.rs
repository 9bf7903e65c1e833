//! A run of consecutive members of a large sorted set.
//!
//! Invariant: the entries are in order, and each has its member in this leaf's arena.

use super::branch::Child;
use crate::collections::arena::Arena;
use crate::collections::chunks;
use crate::collections::cow::{Part, array_bytes};
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Entry {
    pub score: f64,
    pub hash: u32,
    offset: u32,
}

#[derive(Clone, Default)]
pub struct Leaf {
    pub entries: Vec<Entry>,
    pub arena: Arena,
}

fn offsets(entries: &mut [Entry]) -> impl Iterator<Item = &mut u32> {
    entries.iter_mut().map(|entry| &mut entry.offset)
}

impl Leaf {
    pub const CAPACITY: usize = 64;

    /// An empty leaf with room for these members.
    pub fn sized_for<'a>(members: impl ExactSizeIterator<Item = &'a [u8]>) -> Self {
        Self { entries: Vec::with_capacity(members.len()), arena: Arena::sized_for(members) }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn member(&self, entry: &Entry) -> &[u8] {
        self.arena.get::<1>(entry.offset)[0]
    }

    #[inline]
    pub fn get(&self, position: usize) -> (&[u8], f64) {
        let entry = &self.entries[position];
        (self.member(entry), entry.score)
    }

    #[inline]
    pub fn find(&self, hash: u32, member: &[u8]) -> Option<usize> {
        self.entries.iter().position(|entry| entry.hash == hash && self.member(entry) == member)
    }

    /// The summary that the parent branch keeps of this leaf. `None` if the leaf is empty.
    pub fn summary(&self, number: u32) -> Option<Child> {
        self.entries.first().map(|first| Child::leaf(number, self.len(), first.score))
    }

    #[inline]
    pub fn insert(&mut self, position: usize, hash: u32, member: &[u8], score: f64) {
        chunks::reserve(&mut self.entries, 1);
        self.entries.insert(position, Entry { score, hash, offset: self.arena.push(&[member]) });
    }

    pub fn remove(&mut self, positions: Range<usize>) {
        for entry in self.entries.drain(positions) {
            self.arena.release(entry.offset, 1);
        }
        if self.arena.is_wasteful() {
            self.arena.compact(1, offsets(&mut self.entries));
        }
        if self.entries.len() * 3 / 2 + 4 < self.entries.capacity() {
            self.entries = self.entries.clone();
        }
    }

    /// Appends copies of another leaf's entries.
    pub fn extend(&mut self, source: &Self, positions: Range<usize>) {
        let old = self.len();
        chunks::reserve(&mut self.entries, positions.len());
        self.entries.extend_from_slice(&source.entries[positions]);
        self.arena.adopt(&source.arena, 1, offsets(&mut self.entries[old..]));
    }

    pub fn heap_bytes(&self) -> usize {
        let entries = self.entries.capacity() * size_of::<Entry>();
        chunks::shared_bytes::<Self>() + size_of::<Child>() + entries + self.arena.heap_bytes()
    }
}

impl Part for Leaf {
    fn own_bytes(&self) -> usize {
        array_bytes::<Entry>(self.entries.capacity()) + self.arena.own_bytes()
    }

    fn whole_bytes(&self) -> usize {
        array_bytes::<Entry>(self.entries.capacity()) + self.arena.heap_bytes()
    }
}
