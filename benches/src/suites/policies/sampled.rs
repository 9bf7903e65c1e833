//! The policies that score keys. As in the server, a clock hand scans a batch of keys in order of
//! their hashes, and evicts the coldest eighth.

use std::collections::BTreeSet;
use std::iter::once;

use fastrand::Rng;
use ostraca_storage::eviction::{Ghosts, Model, Tally};

use super::{Policy, Shape};
use crate::traces::hash;

const BATCH: usize = 128;
const SAMPLES: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Entry {
    hash: u64,
    bytes: u32,
    usage: u32,
    /// How many reads of any key came after this key's last. A real 24-bit clock is less exact.
    idle: u32,
}

pub trait Scorer {
    const METADATA_BYTES: u32 = 0;

    /// Returns the new usage of a key that was just read. `usage` is the old one, if it was cached.
    fn read(&mut self, _hash: u64, _usage: Option<u32>) -> u32 {
        0
    }

    fn coldness(&self, entry: Entry) -> f64;

    /// Called with about one random key per eviction, so that the policy can learn from it.
    fn observe(&mut self, _entry: Entry) {}

    fn evicted(&mut self, _entry: Entry) {}
}

pub struct Sampled<S> {
    scorer: S,
    /// The cached keys, each with the time of its last read.
    entries: Vec<(Entry, u32)>,
    cached: BTreeSet<(u64, u32)>,
    now: u32,
    hand: u64,
    moves: usize,
    /// The keys to evict next, coldest last, each with the time of its last read.
    victims: Vec<(u32, u32)>,
}

impl<S: Scorer> Sampled<S> {
    pub fn new(shape: Shape, scorer: S) -> Self {
        let (entries, cached) = (vec![Default::default(); shape.universe], BTreeSet::new());
        Self { scorer, entries, cached, now: 0, hand: 0, moves: 0, victims: Vec::new() }
    }

    fn batch(&self, start: u64) -> Vec<(u32, Entry)> {
        let keys = self.cached.range((start, 0)..).chain(&self.cached).take(BATCH);
        let describe = |&(_, key): &(u64, u32)| {
            let (entry, read_at) = self.entries[key as usize];
            (key, Entry { idle: self.now - read_at, ..entry })
        };
        keys.map(describe).collect()
    }

    fn move_hand(&mut self) {
        self.moves += 1;
        if self.moves.is_multiple_of(SAMPLES) {
            let census = self.batch(hash(self.moves as u32));
            census.into_iter().for_each(|(_, entry)| self.scorer.observe(entry));
        }
        let batch = self.batch(self.hand);
        self.hand = batch[BATCH - 1].1.hash.wrapping_add(1);
        let score = |(key, entry): (u32, Entry)| {
            (self.scorer.coldness(entry), (key, self.now - entry.idle))
        };
        let mut scored: Vec<_> = batch.into_iter().map(score).collect();
        scored.sort_by(|one, other| one.0.total_cmp(&other.0));
        self.victims.extend(scored[BATCH - BATCH / SAMPLES..].iter().map(|(_, victim)| victim));
    }
}

impl<S: Scorer> Policy for Sampled<S> {
    fn metadata_bytes(&self) -> u32 {
        S::METADATA_BYTES
    }

    fn hit(&mut self, key: u32) {
        self.now += 1;
        let (entry, read_at) = &mut self.entries[key as usize];
        (entry.usage, *read_at) = (self.scorer.read(entry.hash, Some(entry.usage)), self.now);
    }

    fn insert(&mut self, key: u32, bytes: u32) {
        self.now += 1;
        let hash = hash(key);
        let entry = Entry { hash, bytes, usage: self.scorer.read(hash, None), idle: 0 };
        self.entries[key as usize] = (entry, self.now);
        self.cached.insert((hash, key));
    }

    fn evict(&mut self) -> u32 {
        loop {
            match self.victims.pop() {
                None => self.move_hand(),
                Some((key, read_at)) if self.entries[key as usize].1 == read_at => {
                    let entry = self.entries[key as usize].0;
                    self.cached.remove(&(entry.hash, key));
                    self.scorer.evicted(entry);
                    return key;
                }
                Some(_) => {}
            }
        }
    }
}

pub struct Lru;

impl Scorer for Lru {
    fn coldness(&self, entry: Entry) -> f64 {
        entry.idle.into()
    }
}

/// Redis's logarithmic counter at its defaults, as if a minute had this many reads.
pub struct Lfu(Rng);

const READS_PER_MINUTE: u32 = 1_000_000;

impl Default for Lfu {
    fn default() -> Self {
        Self(Rng::with_seed(1))
    }
}

impl Scorer for Lfu {
    fn read(&mut self, _: u64, usage: Option<u32>) -> u32 {
        usage.map_or(5, |count| count + u32::from(self.0.u32(..=(count - 5) * 10) == 0))
    }

    fn coldness(&self, entry: Entry) -> f64 {
        f64::from(entry.idle / READS_PER_MINUTE) - f64::from(entry.usage)
    }
}

/// Evicts the key with the fewest reads in a count-min sketch, but spares a window of new keys.
pub struct TinyLfu {
    /// Four bits each.
    counters: Vec<u8>,
    reads: usize,
    capacity: usize,
}

impl TinyLfu {
    pub fn new(Shape { capacity, .. }: Shape) -> Self {
        let counters = vec![0; capacity * 2 * Self::METADATA_BYTES as usize];
        Self { counters, reads: 0, capacity }
    }

    fn places(&self, hash: u64) -> [usize; 4] {
        [0, 11, 22, 33].map(|shift| (hash >> shift) as usize % self.counters.len())
    }

    fn estimate(&self, hash: u64) -> u8 {
        self.places(hash).iter().map(|place| self.counters[*place]).min().unwrap()
    }
}

impl Scorer for TinyLfu {
    const METADATA_BYTES: u32 = 8;

    fn read(&mut self, hash: u64, _: Option<u32>) -> u32 {
        let raised = (self.estimate(hash) + 1).min(15);
        for place in self.places(hash) {
            self.counters[place] = self.counters[place].max(raised);
        }
        self.reads += 1;
        if self.reads.is_multiple_of(10 * self.capacity) {
            self.counters.iter_mut().for_each(|counter| *counter /= 2);
        }
        0
    }

    fn coldness(&self, entry: Entry) -> f64 {
        let is_in_window = (entry.idle as usize) < self.capacity / 100;
        let frequency = if is_in_window { 16 } else { self.estimate(entry.hash) };
        f64::from(entry.idle) / 1e9 - f64::from(frequency)
    }
}

/// `allkeys-adaptive`, with the server's own code for its model and its record of evicted keys.
pub struct Adaptive {
    model: Model,
    tally: Tally,
    ghosts: Ghosts,
    shape: Shape,
    inserted: usize,
}

impl Adaptive {
    pub fn new(shape: Shape) -> Self {
        let mut ghosts = Ghosts::default();
        ghosts.fit(shape.capacity);
        Self { model: Model::default(), tally: Tally::default(), ghosts, shape, inserted: 0 }
    }
}

impl Scorer for Adaptive {
    const METADATA_BYTES: u32 = 4;

    fn read(&mut self, hash: u64, usage: Option<u32>) -> u32 {
        if let Some(usage) = usage {
            return self.model.reuse(usage, &self.tally);
        }
        self.inserted += 1;
        if self.inserted < self.shape.capacity {
            self.model.advance(1, self.shape.capacity, once(&self.tally));
        }
        self.model.admit(hash, self.ghosts.recall(hash))
    }

    fn coldness(&self, entry: Entry) -> f64 {
        self.model.coldness(entry.usage, entry.bytes as usize).into()
    }

    fn observe(&mut self, entry: Entry) {
        self.model.observe(entry.usage, &self.tally);
    }

    fn evicted(&mut self, entry: Entry) {
        self.ghosts.remember(entry.hash, self.model.legacy(entry.usage));
        self.model.advance(entry.bytes as usize, self.shape.budget, once(&self.tally));
    }
}
