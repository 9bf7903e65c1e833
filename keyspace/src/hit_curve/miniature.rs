//! One simulated cache of the sampled keys, which evicts as the server's policy does.
//!
//! Like the server's hand, it goes round its keys in *laps*, and evicts the coldest of each lap:
//! one in `maxmemory-samples`.
//!
//! Invariant: `bytes` and `length` are the sums over the keys that have this cache's bit.

use crate::usage::{self, Meter};
use crate::victims::{Policy, is_volatile};
use ostraca_config::{Config, MaxmemoryPolicy};
use ostraca_storage::Random;
use ostraca_storage::eviction::{Ghosts, Model, Tally};
use std::cmp::Reverse;

pub const CACHES: usize = 5;
/// Updating the adaptive model takes as long as thousands of uses, so the uses between two updates
/// grow from this many.
const FIRST_LESSON: usize = 64;

/// More uses in a row than this would hardly change a key's rank.
const MOST_TOUCHES: u32 = 8;

/// A lap that finds no victim is not repeated for at least so many writes.
const FEWEST_REFUSALS: usize = 64;

/// A key's hash and database.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Id(pub u64, pub u32);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Stored {
    /// As if it were not packed.
    pub bytes: usize,
    /// Those that would stay in memory even with a disk tier.
    pub unmovable_bytes: usize,
    /// `i64::MAX` if there is none.
    pub deadline: i64,
    pub is_collection: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Key {
    pub id: Id,
    pub stored: Stored,
    usage: [u32; CACHES],
    /// A bit for each cache that holds it.
    pub held: u8,
    /// A bit for each cache whose `members` has its index.
    listed: u8,
    /// The server holds it.
    pub is_real: bool,
    /// The server missed it, so the next write is one that a cache which hit would not get.
    pub awaits_fill: bool,
}

/// The server's settings, as of one round's time.
pub struct Rules<'a> {
    pub policy: Policy<'a>,
    pub config: &'a Config,
    pub meter: Meter,
    pub now: i64,
}

#[derive(Default)]
pub struct Miniature {
    index: usize,
    pub capacity: usize,
    /// It never evicts, since the server has no limit and it is at least as large.
    pub is_boundless: bool,
    pub most_uses_per_lesson: usize,
    bytes: usize,
    length: usize,
    /// The indexes of the keys that it holds, and of some that it no longer does.
    members: Vec<u32>,
    /// Those that this lap has yet to evict, each with its rank.
    victims: Vec<(u64, u32)>,
    /// So many more writes are refused before the next lap, since the last found no victim.
    refusals: usize,
    model: Model,
    tally: Tally,
    ghosts: Ghosts,
    uses_since_lesson: usize,
    uses_per_lesson: usize,
}

/// Counts so many uses of a key, in each cache that holds it.
#[inline]
pub fn touch(
    caches: &mut [Miniature; CACHES],
    key: &mut Key,
    rules: &Rules<'_>,
    writes: bool,
    times: u32,
    random: &mut Random,
) {
    match rules.meter {
        Meter::Modification if !writes => {}
        Meter::Recency | Meter::Modification => key.usage = [usage::used_at(rules.now); CACHES],
        Meter::Frequency | Meter::Adaptive => {
            for cache in caches {
                if cache.holds(key) {
                    for _ in 0..times.min(MOST_TOUCHES) {
                        cache.count_use(key, rules, random);
                    }
                }
            }
        }
    }
}

impl Miniature {
    pub fn new(index: usize) -> Self {
        Self { index, uses_per_lesson: FIRST_LESSON, ..Self::default() }
    }

    pub fn allocated(&self) -> usize {
        self.members.capacity() * size_of::<u32>()
            + self.victims.capacity() * size_of::<(u64, u32)>()
            + self.ghosts.bytes()
    }

    #[inline]
    pub fn holds(&self, key: &Key) -> bool {
        key.held >> self.index & 1 == 1
    }

    #[inline]
    fn count_use(&mut self, key: &mut Key, rules: &Rules<'_>, random: &mut Random) {
        let usage = &mut key.usage[self.index];
        *usage = if rules.meter == Meter::Frequency {
            usage::count_use(*usage, rules.config, rules.now, random)
        } else {
            self.uses_since_lesson += 1;
            self.model.reuse(*usage, &self.tally)
        };
    }

    /// Follows a change in the size of a key that it holds.
    pub fn resize(&mut self, old: usize, new: usize) {
        self.bytes = self.bytes - old + new;
    }

    pub fn remove(&mut self, key: &mut Key) {
        if self.holds(key) {
            key.held &= !(1 << self.index);
            self.bytes -= key.stored.bytes;
            self.length -= 1;
        }
    }

    /// Adds a key that it does not hold.
    pub fn insert(&mut self, keys: &mut [Key], at: u32, rules: &Rules<'_>) {
        let (key, bit) = (&mut keys[at as usize], 1 << self.index);
        key.usage[self.index] = match rules.meter {
            Meter::Recency | Meter::Modification => usage::used_at(rules.now),
            Meter::Frequency => usage::first_count(rules.now),
            Meter::Adaptive => {
                self.pass_time(key.stored.bytes);
                self.model.admit(key.id.0, self.ghosts.recall(key.id.0))
            }
        };
        if key.listed & bit == 0 {
            self.members.push(at);
        }
        key.held |= bit;
        key.listed |= bit;
        self.bytes += key.stored.bytes;
        self.length += 1;
    }

    fn pass_time(&mut self, bytes: usize) {
        self.uses_since_lesson += 1;
        let is_due = self.model.pass(bytes.min(self.capacity / 8), self.capacity);
        if is_due && self.uses_since_lesson >= self.uses_per_lesson {
            self.model.learn([&self.tally].into_iter());
            self.uses_since_lesson = 0;
            self.uses_per_lesson = (self.uses_per_lesson * 9 / 8).min(self.most_uses_per_lesson);
        }
    }

    /// Evicts until it is within its capacity, and names each key that leaves to `left`. Returns
    /// false if the server would refuse a write.
    #[inline]
    pub fn make_room(
        &mut self,
        keys: &mut [Key],
        rules: &Rules<'_>,
        random: &mut Random,
        left: &mut Vec<u32>,
    ) -> bool {
        while self.bytes >= self.capacity && !self.is_boundless {
            if let Some((rank, at)) = self.victims.pop() {
                let key = &mut keys[at as usize];
                if self.holds(key) && rules.policy.is_as_cold(self.rank(key, rules), rank) {
                    if rules.meter == Meter::Adaptive {
                        self.ghosts.remember(key.id.0, self.model.legacy(key.usage[self.index]));
                    }
                    self.remove(key);
                    left.push(at);
                }
            } else if self.refusals > 0 {
                self.refusals -= 1;
                return false;
            } else {
                self.begin_lap(keys, rules, random, left);
            }
        }
        true
    }

    #[inline]
    fn rank(&self, key: &Key, rules: &Rules<'_>) -> u64 {
        let Stored { bytes, deadline, is_collection, .. } = key.stored;
        rules
            .policy
            .rank_by(&self.model, key.usage[self.index], deadline, || (bytes, is_collection))
    }

    #[inline(never)]
    fn begin_lap(
        &mut self,
        keys: &mut [Key],
        rules: &Rules<'_>,
        random: &mut Random,
        left: &mut Vec<u32>,
    ) {
        let (policy, samples) = (rules.config.maxmemory_policy, rules.policy.samples);
        let mut members = std::mem::take(&mut self.members);
        // The order breaks ties between ranks.
        random.shuffle(&mut members);
        members.retain(|&at| {
            let key = &mut keys[at as usize];
            if self.holds(key) && key.stored.deadline < rules.now {
                self.remove(key);
                left.push(at);
            }
            if !self.holds(key) {
                key.listed &= !(1 << self.index);
            } else if policy != MaxmemoryPolicy::NoEviction
                && (key.stored.deadline < i64::MAX || !is_volatile(policy))
            {
                self.victims.push((self.rank(key, rules), at));
            }
            self.holds(key)
        });
        if rules.meter == Meter::Adaptive {
            self.ghosts.fit(self.length);
            for &at in members.iter().step_by(samples) {
                self.model.observe(keys[at as usize].usage[self.index], &self.tally);
            }
        }
        self.members = members;
        let count = self.victims.len().div_ceil(samples);
        if count == 0 {
            self.refusals = self.length + FEWEST_REFUSALS;
        } else {
            self.victims.select_nth_unstable_by_key(count - 1, |(rank, _)| Reverse(*rank));
            self.victims.truncate(count);
        }
    }
}
