//! Visits a table as it was at one position, in slices between which other commands run.
//!
//! Invariant: each key of that time is visited once, with the value that it had then. The cursor
//! goes up the hashes, and a key ahead of it is decided just before its first change.

use crate::Uncounted;
use ostraca_storage::{Entry, Table};
use std::collections::HashSet;

/// About the keys of one slice.
const SLICE_KEYS: usize = 2048;
/// A table tells hashes apart by this many bits at least, so ranges can end at no finer point.
const FINEST_BITS: u32 = 16;
/// About what the set of decided keys takes for each, besides the name.
pub(super) const DECIDED_BYTES: usize = 48;
/// Every write consults every walk of its database, so further ones run at once instead.
pub(super) const MOST_WALKS: usize = 64;

pub(super) struct Cursor {
    /// The first hash that has not been visited, and how many hashes a step covers.
    next: u128,
    width: u128,
    /// The keys ahead of the cursor that have changed.
    decided: HashSet<Box<[u8]>>,
    decided_bytes: usize,
    uncounted: Uncounted,
}

impl Cursor {
    /// For a table of `length` keys, in steps of no more than about `most_keys`.
    pub fn new(length: usize, most_keys: usize) -> Self {
        let bits = (length / most_keys.clamp(1, SLICE_KEYS)).max(1).ilog2().min(FINEST_BITS);
        Self {
            next: 0,
            width: 1 << (64 - bits),
            decided: HashSet::new(),
            decided_bytes: 0,
            uncounted: Uncounted::default(),
        }
    }

    /// A second cursor that goes on from the same point.
    pub fn fork(&self) -> Self {
        let mut uncounted = Uncounted::default();
        uncounted.raise_to(self.decided_bytes);
        Self { decided: self.decided.clone(), uncounted, ..*self }
    }

    pub fn decided_bytes(&self) -> usize {
        self.decided_bytes
    }

    pub fn is_at_end(&self) -> bool {
        self.next >= 1 << 64
    }

    /// The undecided entries in the next range of hashes.
    pub fn step<'t>(&mut self, table: &'t Table) -> Vec<Entry<'t>> {
        let mut entries = Vec::new();
        table.fetch_range(self.next as u64, self.width, false, |entry| entries.push(entry));
        if !self.decided.is_empty() {
            entries.retain(|entry| !self.decided.contains(entry.key()));
        }
        self.next += self.width;
        entries
    }

    /// Whether a later step would return this key.
    pub fn will_visit(&self, hash: u64, key: &[u8]) -> bool {
        u128::from(hash) >= self.next && !self.decided.contains(key)
    }

    /// Returns whether a key that is about to change must be visited now. No step will return it.
    pub fn decide(&mut self, hash: u64, key: &[u8]) -> bool {
        if !self.will_visit(hash, key) {
            return false;
        }
        self.decided_bytes += key.len() + DECIDED_BYTES;
        self.uncounted.raise_to(self.decided_bytes);
        self.decided.insert(key.into())
    }
}
