//! How many keys SCAN last found on each shard, from which planners choose the next call's shards.
//!
//! Invariant: these are only hints. A wrong one costs a call or a barrier, and never a key.

use ostraca_order::{ShardId, ShardSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Higher databases share the hints of these.
const DATABASES: usize = 16;

pub struct ShardSizes(Box<[[AtomicUsize; DATABASES]]>);

impl ShardSizes {
    pub(crate) fn new(shards: usize) -> Self {
        Self((0..shards).map(|_| Default::default()).collect())
    }

    pub(crate) fn note(&self, shard_id: ShardId, db: u32, keys: usize) {
        self.0[shard_id][db as usize % DATABASES].store(keys, Relaxed);
    }

    /// The shards from `first` on for a call that wants about `keys` keys: all if they have no more,
    /// as Redis answers for a small database in one call, or else enough for a quarter of that.
    pub fn shards_for(&self, first: ShardId, db: u32, keys: usize) -> ShardSet {
        let size = |shard_id: ShardId| self.0[shard_id][db as usize % DATABASES].load(Relaxed);
        let (mut enough, mut sum) = (None, 0);
        for shard_id in first..self.0.len() {
            sum += size(shard_id);
            if sum >= keys / 4 && (sum > 0 || keys == 0) {
                enough.get_or_insert(shard_id);
            }
            if let Some(last) = enough.filter(|_| sum > keys || keys == 0) {
                return (first..=last).collect();
            }
        }
        (first..self.0.len()).collect()
    }
}
