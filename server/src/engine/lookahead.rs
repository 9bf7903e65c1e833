//! Overlaps the cache misses of a part's steps with the work of those before them.
//!
//! ```text
//! step:   n               n + 8                n + 16
//!         runs            prefetch its entry   hash its key, prefetch its bucket
//! ```
//!
//! Invariant: only a step's shard and hash must be right. Its position is a guess, which the steps
//! in between may spoil.

use super::Shard;
use super::keyspace::Located;
use super::plan::Round;

/// How many steps a load from memory is given to arrive.
const DISTANCE: usize = 8;
const RING: usize = 4 * DISTANCE;
/// In place of a database, for a step without a key.
const NO_KEY: u32 = u32::MAX;

pub(super) struct Lookahead<'a> {
    round: &'a Round,
    steps: &'a [u32],
    /// Each with its database.
    ring: [(Located, u32); RING],
}

impl<'a> Lookahead<'a> {
    #[inline(always)]
    pub fn start(round: &'a Round, steps: &'a [u32], shards: &[Box<Shard>]) -> Self {
        let mut ahead = Self { round, steps, ring: [Default::default(); RING] };
        (0..steps.len().min(2 * DISTANCE))
            .for_each(|position| ahead.fetch_bucket(position, shards));
        (0..steps.len().min(DISTANCE)).for_each(|position| ahead.fetch_entry(position, shards));
        ahead
    }

    /// Returns where the key of the step at `position` is. Positions must come in order.
    #[inline(always)]
    pub fn advance(&mut self, position: usize, shards: &[Box<Shard>]) -> Located {
        if position + DISTANCE < self.steps.len() {
            self.fetch_entry(position + DISTANCE, shards);
            self.fetch_bucket(position + 2 * DISTANCE, shards);
        }
        self.ring[position % RING].0
    }

    #[inline(always)]
    fn fetch_bucket(&mut self, position: usize, shards: &[Box<Shard>]) {
        let Some(index) = self.steps.get(position) else { return };
        let step = &self.round.steps[*index as usize];
        let (located, db) = &mut self.ring[position % RING];
        located.shard = match shards {
            [_] => 0,
            _ => shards.partition_point(|shard| shard.lane < step.lane.into()),
        };
        *db = NO_KEY;
        if let Some(key) = step.key {
            (located.hash, *db) =
                (ostraca_storage::hash(key.of(&self.round.input)), step.caller.db);
            if let Some(table) = shards[located.shard].table(*db) {
                table.prefetch_bucket(located.hash);
            }
        }
    }

    #[inline(always)]
    fn fetch_entry(&mut self, position: usize, shards: &[Box<Shard>]) {
        let (located, db) = &mut self.ring[position % RING];
        located.guess = match shards[located.shard].table(*db) {
            Some(table) => table.prefetch_entry(located.hash),
            None => None,
        };
    }
}
