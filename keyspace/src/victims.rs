//! Picks the keys that one shard should evict next.
//!
//! A clock hand sweeps the space of hashes, over all databases at once. Each move passes a batch of
//! keys, whose entries are prefetched together, and picks the coldest one in `maxmemory-samples`.
//! Unlike random sampling, that looks at every key once before it looks at any twice.
//!
//! Invariant: a victim is only a name and a score. It is scored again before it is evicted.

use crate::usage::{self, Meter};
use crate::{Database, RuntimeState};
use ostraca_config::MaxmemoryPolicy;
use ostraca_protocol::Names;
use ostraca_storage::eviction::{Model, Tally};
use ostraca_storage::{Entry, Table};
use std::cmp::Reverse;

const BATCH: usize = 128;
/// The adaptive policy gains from seeing a key soon after it arrives, so it compares no fewer.
const ADAPTIVE_SAMPLES: usize = 8;
/// The most memory that the buffer of victims' names keeps between moves.
const KEPT_BYTES: usize = 16 * 1024;

/// How cold a key is, on a logarithmic scale that all shards share. Never 0.
pub(crate) type Score = u32;
/// About one and a half times as cold.
pub(crate) const STEP: Score = 1 << 22;

/// The eviction policy and its settings, as of one round's time.
#[derive(Clone, Copy)]
pub(crate) struct Policy<'a> {
    policy: MaxmemoryPolicy,
    meter: Meter,
    samples: usize,
    decay_minutes: u32,
    now: i64,
    model: &'a Model,
}

impl<'a> Policy<'a> {
    pub(crate) fn new(state: &RuntimeState, now: i64, model: &'a Model) -> Self {
        let (config, meter) = (&state.config, state.fast.meter);
        let fewest = if meter == Meter::Adaptive { ADAPTIVE_SAMPLES } else { 2 };
        Self {
            policy: config.maxmemory_policy,
            meter,
            samples: config.maxmemory_samples.max(fewest),
            decay_minutes: config.lfu_decay_time,
            now,
            model,
        }
    }

    pub(crate) fn is_adaptive(&self) -> bool {
        self.meter == Meter::Adaptive
    }

    fn is_random(&self) -> bool {
        matches!(self.policy, MaxmemoryPolicy::AllkeysRandom | MaxmemoryPolicy::VolatileRandom)
    }

    /// Scores an entry by the bits of a positive float, which rise as its logarithm does.
    #[inline]
    fn score(&self, entry: Entry<'_>) -> Score {
        let usage = entry.usage();
        match self.meter {
            Meter::Adaptive => self.model.coldness(usage, entry.total_bytes()).to_bits().max(1),
            Meter::Frequency => {
                (256 - u32::from(usage::count(usage, self.now, self.decay_minutes))) * STEP
            }
            _ if self.policy == MaxmemoryPolicy::VolatileTtl => {
                let left = entry.deadline().unwrap_or(i64::MAX).saturating_sub(self.now);
                (1.0 / left.max(1) as f32).to_bits()
            }
            _ => ((usage::idle_seconds(usage, self.now) + 1) as f32).to_bits(),
        }
    }

    /// Whether the entry may be evicted, and is about as cold as when it was picked.
    #[inline]
    pub(crate) fn confirms(&self, entry: Entry<'_>, victim: Victim) -> bool {
        (entry.deadline().is_some() || !is_volatile(self.policy))
            && self.score(entry) + STEP / 2 > victim.score
    }

    /// How many keys the policy may evict.
    pub(crate) fn candidates(&self, databases: &[Database]) -> usize {
        let count = if is_volatile(self.policy) { Table::volatile_len } else { Table::len };
        databases.iter().map(|database| count(&database.table)).sum()
    }

    /// About a batch of candidates from the hash `start` on, and the hash after them.
    fn batch<'t>(&self, databases: &'t [Database], start: u64) -> (Vec<Candidate<'t>>, u64) {
        let width = ((BATCH as u128) << 64) / self.candidates(databases).max(BATCH) as u128;
        let mut batch = Vec::with_capacity(BATCH * 3 / 2);
        for (db, Database { table, .. }) in databases.iter().enumerate() {
            table.fetch_range(start, width, is_volatile(self.policy), |entry| {
                batch.push(Candidate { score: 0, db: db as u32, entry })
            });
        }
        (batch, start.wrapping_add(width as u64))
    }

    /// The coldest of a batch, coldest last, and the hash after the batch.
    fn select<'t>(&self, databases: &'t [Database], start: u64) -> (Vec<Candidate<'t>>, u64) {
        let (mut batch, end) = self.batch(databases, start);
        for candidate in batch.iter_mut() {
            candidate.score = self.score(candidate.entry);
        }
        let count = batch.len().div_ceil(self.samples);
        if self.is_random() {
            fastrand::shuffle(&mut batch);
            batch.truncate(count);
        } else if count > 0 {
            batch.select_nth_unstable_by_key(count - 1, |candidate| Reverse(candidate.score));
            batch.truncate(count);
            batch.sort_unstable_by_key(|candidate| candidate.score);
        }
        (batch, end)
    }
}

struct Candidate<'t> {
    score: Score,
    db: u32,
    entry: Entry<'t>,
}

fn mean_score(candidates: &[Candidate<'_>]) -> Score {
    let sum: u64 = candidates.iter().map(|candidate| u64::from(candidate.score)).sum();
    (sum / candidates.len().max(1) as u64) as Score
}

#[derive(Clone, Copy)]
pub(crate) struct Victim {
    pub(crate) db: u32,
    score: Score,
}

/// The victims of one batch, coldest last.
#[derive(Default)]
pub(crate) struct Victims {
    victims: Vec<Victim>,
    keys: Names,
}

impl Victims {
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(Victim, &[u8])> {
        let victim = self.victims.pop()?;
        Some((victim, self.keys.at(self.victims.len())))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.victims.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct ClockHand {
    next_hash: u64,
    moves: usize,
    pub(crate) victims: Victims,
    /// The bytes evicted since the last move.
    pub(crate) freed_bytes: usize,
}

impl ClockHand {
    /// The mean score of the victims that the next move would find, or 0 if there can be none.
    pub(crate) fn next_coldness(&self, policy: &Policy<'_>, databases: &[Database]) -> Score {
        let has_candidates = policy.candidates(databases) > 0;
        mean_score(&policy.select(databases, self.next_hash).0).max(has_candidates.into())
    }

    /// Selects the next victims, and returns their mean score. Those under `floor` are spared, so
    /// there may be none although the shard has candidates.
    pub(crate) fn advance(
        &mut self,
        policy: &Policy<'_>,
        databases: &[Database],
        tally: &Tally,
        floor: Score,
    ) -> Score {
        self.moves += 1;
        if policy.is_adaptive() && self.moves.is_multiple_of(policy.samples) {
            // Sample from a random hash. The keys just ahead of the hand are biased towards cold
            // ones.
            let (sample, _) = policy.batch(databases, fastrand::u64(..));
            for counted in sample.iter() {
                policy.model.observe(counted.entry.usage(), tally);
            }
        }
        let (selected, end) = policy.select(databases, self.next_hash);
        self.next_hash = end;
        let Victims { victims, keys } = &mut self.victims;
        if keys.size() > KEPT_BYTES {
            *keys = Names::default();
        }
        victims.clear();
        keys.clear();
        let is_cold = |candidate: &&Candidate| candidate.score >= floor || policy.is_random();
        for &Candidate { score, db, entry } in selected.iter().filter(is_cold) {
            victims.push(Victim { db, score });
            keys.push(entry.key());
        }
        mean_score(&selected)
    }
}

/// Whether the policy spares the keys that have no deadline.
pub(crate) fn is_volatile(policy: MaxmemoryPolicy) -> bool {
    use MaxmemoryPolicy::*;
    matches!(policy, VolatileLru | VolatileLfu | VolatileLrm | VolatileRandom | VolatileTtl)
}
