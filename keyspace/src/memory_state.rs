//! What the shards know of each other's memory, for one `maxmemory` over all of them.

use crossbeam_utils::CachePadded;
use ostraca_order::ShardId;
use ostraca_storage::eviction::Model;
use ostraca_storage::memory;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicUsize};

/// Half-used huge pages take about ten megabytes, which is too much of a budget below this.
const SMALL_BUDGET: usize = 256 << 20;

/// What all threads share.
pub struct MemoryState {
    pub model: CachePadded<Model>,
    /// The bytes over the budget that writes need not pay for.
    pub(crate) grace: AtomicUsize,
    /// A [`Supply`].
    pub(crate) supply: AtomicU8,
    /// For each shard that holds keys.
    pub(crate) gauges: Box<[CachePadded<Gauge>]>,
    pub startup: AtomicUsize,
    pub peak: AtomicUsize,
    /// Unix milliseconds.
    pub peak_time: AtomicI64,
    /// The bytes in use at the last tick.
    pub(crate) last_used: AtomicUsize,
    pub(crate) is_releasing: Arc<AtomicBool>,
    /// The resident bytes that hold nothing, as last measured.
    pub(crate) waste: AtomicUsize,
    pub(crate) last_resident: AtomicUsize,
    /// The bytes of the budget that eviction keeps free, because fragmentation has them.
    pub(crate) rss_headroom: AtomicUsize,
    pub(crate) evicted_bytes: AtomicUsize,
}

/// What a shard tells the others of itself.
#[derive(Default)]
pub(crate) struct Gauge {
    /// The [`victims::Score`] of the keys that it would evict next, or 0 if it has none.
    pub(crate) coldness: AtomicU32,
    /// The bytes that lie free between its entries.
    pub(crate) idle: AtomicUsize,
}

impl MemoryState {
    pub fn new(shards: usize, limit: u64) -> Self {
        Self::choose_page_size(limit as usize);
        Self {
            model: CachePadded::default(),
            grace: AtomicUsize::new(0),
            supply: AtomicU8::new(0),
            gauges: (0..shards).map(|_| CachePadded::default()).collect(),
            startup: AtomicUsize::new(memory::used()),
            peak: AtomicUsize::new(0),
            peak_time: AtomicI64::new(0),
            last_used: AtomicUsize::new(0),
            is_releasing: Arc::default(),
            waste: AtomicUsize::new(0),
            last_resident: AtomicUsize::new(0),
            rss_headroom: AtomicUsize::new(0),
            evicted_bytes: AtomicUsize::new(0),
        }
    }

    /// Returns the bytes in use.
    pub fn note_peak(&self, now: i64) -> usize {
        let used = memory::used();
        if self.peak.fetch_max(used, Relaxed) < used {
            self.peak_time.store(now, Relaxed);
        }
        used
    }

    #[inline]
    pub(crate) fn has_supply(&self, supply: Supply) -> bool {
        self.supply.load(Relaxed) == supply as u8
    }

    #[inline]
    pub(crate) fn set_supply(&self, supply: Supply) {
        if !self.has_supply(supply) {
            self.supply.store(supply as u8, Relaxed);
        }
    }

    pub(crate) fn coldness(&self, shard: ShardId) -> u32 {
        self.gauges[shard].coldness.load(Relaxed)
    }

    pub(crate) fn choose_page_size(limit: usize) {
        memory::forbid_huge_pages((1..SMALL_BUDGET).contains(&limit));
    }

    pub fn reset_peak(&self) {
        self.peak.store(0, Relaxed);
    }
}

/// What the last search for a key to evict found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Supply {
    Unknown,
    Flowing,
    /// No shard had one.
    Exhausted,
}
