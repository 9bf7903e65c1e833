//! Picks the keys that one shard should evict next.
//!
//! A clock hand sweeps the space of hashes, over all databases at once. Each move passes a batch of
//! keys, whose entries are prefetched together, and picks those at or past the server's threshold.
//! Unlike random sampling, that looks at every key once before it looks at any twice.
//!
//! Invariant: a victim is only a name and a score. It is scored again before it is evicted.

use crate::threshold::{LAP, Score, Threshold};
use crate::usage::{self, Meter};
use crate::{Database, MemoryState, RuntimeState, Shard};
use ostraca_config::MaxmemoryPolicy;
use ostraca_order::ShardId;
use ostraca_protocol::Names;
use ostraca_storage::eviction::{Model, Tally};
use ostraca_storage::{Entry, Kind, Table, ValueRef};
use std::cmp::Reverse;

const BATCH: usize = 128;
/// The adaptive policy gains from seeing a key soon after it arrives, so it compares no fewer.
const ADAPTIVE_SAMPLES: usize = 8;
/// The most memory that the buffer of victims' names keeps between moves.
const KEPT_BYTES: usize = 16 * 1024;

/// A score is a rank above so many random bits, which break ties evenly across the server.
const TIE_BITS: u32 = 16;
/// Above any time that matters, in milliseconds or seconds since 1970.
const END_OF_TIME: i64 = (1 << (Score::BITS - TIE_BITS)) - 1;
/// The adaptive model moves all ranks a little as it learns. This is about a fifth less cold.
const ADAPTIVE_DRIFT: u64 = 1 << 21;

/// The eviction policy and its settings, as of one round's time.
#[derive(Clone, Copy)]
pub(crate) struct Policy<'a> {
    policy: MaxmemoryPolicy,
    meter: Meter,
    pub(crate) samples: usize,
    decay_minutes: u32,
    now: i64,
    /// The tier is failing, so evicting a key that is on disk would free almost nothing.
    pub(crate) spares_disk: bool,
    model: &'a Model,
    threshold: &'a Threshold,
}

impl<'a> Policy<'a> {
    pub(crate) fn new(state: &RuntimeState, now: i64, memory: &'a MemoryState) -> Self {
        let (config, meter) = (&state.config, state.fast.meter);
        let fewest = if meter == Meter::Adaptive { ADAPTIVE_SAMPLES } else { 2 };
        Self {
            policy: config.maxmemory_policy,
            meter,
            samples: config.maxmemory_samples.max(fewest),
            decay_minutes: config.lfu_decay_time,
            now,
            spares_disk: false,
            model: &memory.model,
            threshold: &memory.threshold,
        }
    }

    pub(crate) fn is_adaptive(&self) -> bool {
        self.meter == Meter::Adaptive
    }

    /// Higher for a colder key. A rank by time does not change while the key is left alone, so that
    /// ranks taken at different times compare.
    #[inline]
    fn rank(&self, entry: Entry<'_>) -> u64 {
        if self.spares_disk && ValueRef::from(entry).is_on_disk() {
            return 0;
        }
        let size = || (charged_bytes(entry), entry.kind() != Kind::String);
        self.rank_by(self.model, entry.usage(), entry.deadline().unwrap_or(i64::MAX), size)
    }

    /// Like the rank, but by use alone, even under a policy that goes by chance or by deadlines.
    pub(crate) fn disuse(&self, entry: Entry<'_>) -> u64 {
        Self { policy: MaxmemoryPolicy::AllkeysLru, ..*self }.rank(entry)
    }

    /// The same for a key outside any table. `size` gives its bytes, and whether it is a collection.
    #[inline(always)]
    pub(crate) fn rank_by(
        &self,
        model: &Model,
        usage: u32,
        deadline: i64,
        size: impl FnOnce() -> (usize, bool),
    ) -> u64 {
        let earliness = |time: i64| (END_OF_TIME - time.clamp(0, END_OF_TIME)) as u64;
        match (self.policy, self.meter) {
            (MaxmemoryPolicy::AllkeysRandom | MaxmemoryPolicy::VolatileRandom, _) => 1,
            (MaxmemoryPolicy::VolatileTtl, _) => earliness(deadline),
            (_, Meter::Adaptive) => {
                let (bytes, is_collection) = size();
                let size = model.charged_size(usage, bytes, is_collection);
                // The bits of a positive float rise with it.
                model.coldness(usage, size).to_bits().into()
            }
            (_, Meter::Frequency) => {
                (u8::MAX - usage::count(usage, self.now, self.decay_minutes)).into()
            }
            _ => earliness(self.now / 1000 - usage::idle_seconds(usage, self.now)),
        }
    }

    /// Whether the entry may be evicted, and is as cold as when it was picked.
    #[inline]
    pub(crate) fn confirms(&self, entry: Entry<'_>, victim: Victim) -> bool {
        (entry.deadline().is_some() || !is_volatile(self.policy))
            && self.is_as_cold(self.rank(entry), victim.score >> TIE_BITS)
    }

    #[inline]
    pub(crate) fn is_as_cold(&self, rank: u64, earlier_rank: u64) -> bool {
        rank + if self.is_adaptive() { ADAPTIVE_DRIFT } else { 0 } >= earlier_rank
    }

    /// How many keys the policy may evict.
    pub(crate) fn candidates(&self, databases: &[Database]) -> usize {
        let count = if is_volatile(self.policy) { Table::volatile_len } else { Table::len };
        databases.iter().map(|database| count(&database.table)).sum()
    }

    /// About a batch of candidates from the hash `start` on, and the width of their hashes.
    fn batch<'t>(&self, databases: &'t [Database], start: u64) -> (Vec<Candidate<'t>>, u128) {
        let width = ((BATCH as u128) << 64) / self.candidates(databases).max(BATCH) as u128;
        let mut batch = Vec::with_capacity(BATCH * 3 / 2);
        for (db, Database { table, .. }) in databases.iter().enumerate() {
            table.fetch_range(start, width, is_volatile(self.policy), |entry| {
                batch.push(Candidate { score: 0, db: db as u32, entry })
            });
        }
        (batch, width)
    }

    /// Like [`Self::batch`], but scored and coldest first. The scores go into the threshold.
    fn scored_batch<'t>(
        &self,
        shard_id: ShardId,
        databases: &'t [Database],
        start: u64,
    ) -> (Vec<Candidate<'t>>, u128) {
        let (mut batch, width) = self.batch(databases, start);
        let mut random = fastrand::Rng::with_seed(fastrand::u64(..));
        for candidate in batch.iter_mut() {
            candidate.score = self.rank(candidate.entry) << TIE_BITS | u64::from(random.u16(..));
        }
        batch.sort_unstable_by_key(|candidate| Reverse(candidate.score));
        let candidates = self.candidates(databases);
        self.threshold.report(shard_id, candidates, &batch, |it| it.score, self.samples);
        (batch, width)
    }

    /// Tells the threshold how cold the keys just ahead of a shard's hand are.
    pub(crate) fn measure(&self, shard: &Shard) {
        self.scored_batch(shard.id, &shard.databases, shard.memory.hand.next_hash);
    }
}

/// The bytes that a key takes, in memory and on disk. Otherwise one on disk would seem nearly free.
#[inline]
pub(crate) fn charged_bytes(entry: Entry<'_>) -> usize {
    entry.total_bytes() + entry.packed().filter(|it| it.is_on_disk()).map_or(0, |it| it.len())
}

struct Candidate<'t> {
    score: Score,
    db: u32,
    entry: Entry<'t>,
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
    /// The shard's count of changes after its last background slice.
    pub(crate) seen_changes: u64,
}

impl ClockHand {
    /// Passes a batch of keys, and selects the victims among them, of which there may be none. If
    /// `must_select`, the batch's coldest are victims whatever the threshold.
    pub(crate) fn advance(
        &mut self,
        policy: &Policy<'_>,
        shard_id: ShardId,
        databases: &[Database],
        tally: &Tally,
        must_select: bool,
    ) {
        self.moves += 1;
        if policy.is_adaptive() && self.moves.is_multiple_of(policy.samples) {
            // Sample from a random hash. The keys just ahead of the hand are biased towards cold
            // ones.
            let (sample, _) = policy.batch(databases, fastrand::u64(..));
            for counted in sample.iter() {
                policy.model.observe(counted.entry.usage(), tally);
            }
        }
        let (batch, width) = policy.scored_batch(shard_id, databases, self.next_hash);
        self.next_hash = self.next_hash.wrapping_add(width as u64);
        policy.threshold.add_progress(shard_id, ((width * u128::from(LAP)) >> 64) as u64);
        let threshold = policy.threshold.score();
        let count = match batch.partition_point(|candidate| candidate.score >= threshold) {
            0 if must_select => batch.len().div_ceil(policy.samples),
            count => count,
        };
        let Victims { victims, keys } = &mut self.victims;
        if keys.size() > KEPT_BYTES {
            *keys = Names::default();
        }
        victims.clear();
        keys.clear();
        for &Candidate { score, db, entry } in batch[..count].iter().rev() {
            victims.push(Victim { db, score });
            keys.push(entry.key());
        }
    }
}

/// Whether the policy spares the keys that have no deadline.
pub(crate) fn is_volatile(policy: MaxmemoryPolicy) -> bool {
    use MaxmemoryPolicy::*;
    matches!(policy, VolatileLru | VolatileLfu | VolatileLrm | VolatileRandom | VolatileTtl)
}
