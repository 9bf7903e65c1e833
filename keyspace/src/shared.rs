//! What all shards share.

use crate::hit_curve::HitCurve;
use crate::large_keys::LargeKeys;
use crate::offload::Waker;
use crate::packing::Packing;
use crate::shard_sizes::ShardSizes;
use crate::stats::{Counter, Counters, Stats};
use crate::{Lazyfree, MemoryState, Sharding};
use crossbeam_utils::CachePadded;
use ostraca_order::ShardId;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

/// Background work that a shard does in short slices.
#[derive(Clone, Copy)]
pub enum Job {
    Expire,
    Evict,
    Defragment,
    /// KEYS.
    Walk,
    Purge,
    Pack,
}

impl Job {
    /// Its event in LATENCY.
    pub fn name(self) -> &'static str {
        match self {
            Self::Expire => "expire-cycle",
            Self::Evict => "eviction-cycle",
            Self::Defragment => "active-defrag-cycle",
            Self::Walk => "keys-walk",
            Self::Purge => "purge-cycle",
            Self::Pack => "packing-cycle",
        }
    }
}

/// Arranges for [`crate::cron::run_slice`] to be called soon, with the shard held.
type Scheduler = Box<dyn Fn(ShardId, Job) + Send + Sync>;

pub struct Shared {
    pub sharding: Sharding,
    pub shard_sizes: ShardSizes,
    pub lazyfree: Lazyfree,
    pub memory: MemoryState,
    pub packing: Arc<Packing>,
    pub(crate) hit_curve: HitCurve,
    pub tracked: CachePadded<Tracked>,
    /// By worker.
    pub stats: Box<[CachePadded<Stats>]>,
    slices: Arc<Slices>,
    pub large_keys: LargeKeys,
    pub purges: Arc<crate::offload::purge::Admission>,
    /// Set once slow commands can be offloaded.
    pub waker: OnceLock<Waker>,
}

pub(crate) struct Slices {
    /// By shard and job: whether a slice is queued.
    queued: Box<[CachePadded<[AtomicBool; 6]>]>,
    scheduler: Scheduler,
}

impl Slices {
    pub fn request(&self, shard: ShardId, job: Job) {
        let queued = &self.queued[shard][job as usize];
        if !queued.load(Relaxed) && !queued.swap(true, Relaxed) {
            (self.scheduler)(shard, job);
        }
    }
}

/// The size of all shards' tables for client-side caching.
#[derive(Default)]
pub struct Tracked {
    pub keys: AtomicUsize,
    /// Counts a key once for each of its readers.
    pub items: AtomicUsize,
}

impl Shared {
    pub fn new(workers: usize, commands: usize, maxmemory: u64, scheduler: Scheduler) -> Self {
        let queued = (0..workers).map(|_| CachePadded::default()).collect();
        let slices = Arc::new(Slices { queued, scheduler });
        Self {
            sharding: Sharding::new(workers),
            shard_sizes: ShardSizes::new(workers),
            lazyfree: Lazyfree::start(),
            tracked: CachePadded::default(),
            stats: (0..workers).map(|_| Stats::new(commands).into()).collect(),
            memory: MemoryState::new(workers, maxmemory),
            hit_curve: HitCurve::default(),
            packing: Arc::new(Packing::new(workers, &slices)),
            slices,
            large_keys: LargeKeys::default(),
            purges: Arc::default(),
            waker: OnceLock::new(),
        }
    }

    #[inline]
    pub fn has_pool(&self) -> bool {
        self.waker.get().is_some()
    }

    pub fn waker(&self) -> &Waker {
        self.waker.get().expect("nothing is offloaded without a pool")
    }

    pub fn stats(&self) -> impl Iterator<Item = &Stats> + Clone {
        self.stats.iter().map(|stats| &**stats)
    }

    /// The sum of one counter over all workers.
    pub fn total(&self, counter: impl Fn(&Counters) -> &Counter) -> u64 {
        self.stats().map(|stats| counter(&stats.counters).get()).sum()
    }

    /// Counts the pool's time on a command towards the shard of its first key, if it has one.
    pub fn note_offloaded(&self, keys: &[&[u8]], nanoseconds: u64) {
        if let Some(key) = keys.first() {
            let owner = self.sharding.owner(self.sharding.shard_of(key));
            self.stats[owner].offloaded_nanoseconds.add_shared(nanoseconds);
        }
    }

    /// Asks for one more slice of a job, unless one is queued already, so slices cannot pile up.
    pub(crate) fn request_slice(&self, shard: ShardId, job: Job) {
        self.slices.request(shard, job);
    }

    /// Calls [`Self::request_slice`], on any thread.
    pub(crate) fn slice_requester(&self, shard: ShardId, job: Job) -> Arc<dyn Fn() + Send + Sync> {
        let slices = Arc::clone(&self.slices);
        Arc::new(move || slices.request(shard, job))
    }

    pub fn is_queued(&self, shard: ShardId, job: Job) -> bool {
        self.slices.queued[shard][job as usize].load(Relaxed)
    }

    pub(crate) fn begin_slice(&self, shard: ShardId, job: Job) {
        self.slices.queued[shard][job as usize].store(false, Relaxed);
    }
}
