//! A value that is too large to pack, and the index of an object's names.
//!
//! Invariant: an index is either empty or has an entry for each member.

use super::Node;
use super::names::Name;
use super::sequence::{Item, Sequence};
use crate::collections::cow::{Part, array_bytes};
use hashbrown::HashTable;
use std::ops::Range;

/// An object of up to this many members is searched in order.
const MOST_UNINDEXED: usize = 32;
/// Defragmentation copies no more than this at a time.
const LARGEST_MOVED: usize = 16 * 1024;

#[derive(Clone)]
pub enum Large {
    String(Vec<u8>),
    Container(Container),
}

#[derive(Clone)]
pub struct Container {
    pub items: Sequence,
    index: HashTable<Indexed>,
}

#[derive(Clone, Copy)]
struct Indexed {
    /// It is kept so that the table grows without reading names.
    hash: u32,
    position: u32,
}

fn hash_of(name: &[u8]) -> u32 {
    crate::hash(name) as u32
}

/// The table reads both ends of a hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Container {
    pub fn new(items: Sequence) -> Self {
        let mut container = Self { items, index: HashTable::new() };
        container.index_if_needed();
        container
    }

    fn index_if_needed(&mut self) {
        if self.items.is_named && self.index.is_empty() && self.items.len() > MOST_UNINDEXED {
            self.index = HashTable::with_capacity(self.items.len());
            self.add_to_index(0..self.items.len());
        }
    }

    fn add_to_index(&mut self, positions: Range<usize>) {
        for (position, (name, _)) in positions.clone().zip(self.items.iter_from(positions.start)) {
            let entry = Indexed { hash: hash_of(name.bytes()), position: position as u32 };
            self.index.insert_unique(spread(entry.hash), entry, |entry| spread(entry.hash));
        }
    }

    pub fn member(&self, wanted: &[u8]) -> Option<(usize, Node<'_>)> {
        if self.index.is_empty() {
            return self.items.iter_from(0).search(wanted);
        }
        let hash = hash_of(wanted);
        self.index.iter_hash(spread(hash)).filter(|entry| entry.hash == hash).find_map(|entry| {
            let (name, node) = self.items.iter_from(entry.position as usize).next()?;
            (name.bytes() == wanted).then_some((entry.position as usize, node))
        })
    }

    /// In an object, no other member may move: the counts are equal, or the range is at the end.
    pub fn splice(&mut self, range: Range<usize>, items: Vec<Item>) {
        let (is_indexed, added) = (!self.index.is_empty(), range.start..range.start + items.len());
        if is_indexed {
            debug_assert!(added == range || range.end == self.items.len());
            for (position, (name, _)) in range.clone().zip(self.items.iter_from(range.start)) {
                let is_own = |entry: &Indexed| entry.position as usize == position;
                if let Ok(entry) = self.index.find_entry(spread(hash_of(name.bytes())), is_own) {
                    entry.remove();
                }
            }
        }
        self.items.splice(range, items);
        if is_indexed {
            self.add_to_index(added);
            if self.index.len() < self.index.capacity() / 4 {
                self.index.shrink_to_fit(|entry| spread(entry.hash));
            }
        }
        self.index_if_needed();
    }
}

/// Whether any two of the names are equal.
pub fn has_repeats<'a>(names: impl Iterator<Item = Name<'a>>) -> bool {
    let mut names: Vec<_> = names.map(Name::bytes).collect();
    names.sort_unstable();
    names.windows(2).any(|pair| pair[0] == pair[1])
}

impl Large {
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.whole_bytes()
    }

    /// A copy that shares nothing.
    pub fn copy(&self) -> Self {
        match self {
            Self::String(_) => self.clone(),
            Self::Container(Container { items, index }) => {
                Self::Container(Container { items: items.copy(), index: index.clone() })
            }
        }
    }

    pub fn defragment(&mut self, cursor: u64) -> u64 {
        match self {
            Self::String(_) => 0,
            Self::Container(container) => container.items.defragment(cursor),
        }
    }

    pub fn is_worth_moving(&self) -> bool {
        self.own_bytes() <= LARGEST_MOVED
    }
}

impl Part for Large {
    fn own_bytes(&self) -> usize {
        match self {
            Self::String(string) => array_bytes::<u8>(string.capacity()),
            Self::Container(Container { items, index }) => {
                items.own_bytes() + array_bytes::<u8>(index.allocation_size())
            }
        }
    }

    fn whole_bytes(&self) -> usize {
        match self {
            Self::String(_) => self.own_bytes(),
            Self::Container(container) => self.own_bytes() + container.items.chunk_bytes(),
        }
    }
}
