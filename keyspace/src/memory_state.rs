//! The memory figures that all shards share, so that one `maxmemory` covers them all.
//!
//! Invariant: each figure is a relaxed atomic, and may be slightly out of date when it is read.

use crate::threshold::Threshold;
use crossbeam_utils::CachePadded;
use ostraca_storage::eviction::Model;
use ostraca_storage::memory;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};

/// Half-used huge pages waste about ten megabytes, so they are off under a `maxmemory` below this.
const SMALL_BUDGET: usize = 256 << 20;

/// What all threads share.
pub struct MemoryState {
    pub model: CachePadded<Model>,
    /// The bytes over `maxmemory` that background slices evict, so that writes need not.
    pub(crate) tolerated_excess: AtomicUsize,
    /// The cache is full, the threshold has been measured, and there were keys to evict.
    is_evicting: AtomicBool,
    pub(crate) threshold: Threshold,
    /// One for each shard that holds keys.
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
    /// The bytes of `maxmemory` that eviction keeps free, to make up for fragmentation.
    pub(crate) rss_headroom: AtomicUsize,
    pub(crate) evicted_bytes: AtomicUsize,
}

/// What one shard publishes for the others.
#[derive(Default)]
pub(crate) struct Gauge {
    /// The bytes that lie free between its entries.
    pub(crate) idle: AtomicUsize,
}

impl MemoryState {
    pub fn new(shards: usize, limit: u64) -> Self {
        Self::choose_page_size(limit as usize);
        Self {
            model: CachePadded::default(),
            tolerated_excess: AtomicUsize::new(0),
            is_evicting: AtomicBool::new(false),
            threshold: Threshold::new(shards),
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

    /// Updates `used_memory_peak`, and returns the bytes in use.
    pub fn note_peak(&self, now: i64) -> usize {
        let used = memory::used();
        if self.peak.fetch_max(used, Relaxed) < used {
            self.peak_time.store(now, Relaxed);
        }
        used
    }

    #[inline]
    pub(crate) fn is_evicting(&self) -> bool {
        self.is_evicting.load(Relaxed)
    }

    pub(crate) fn set_evicting(&self, is_evicting: bool) {
        if self.is_evicting() != is_evicting {
            self.is_evicting.store(is_evicting, Relaxed);
        }
    }

    pub(crate) fn choose_page_size(limit: usize) {
        memory::forbid_huge_pages((1..SMALL_BUDGET).contains(&limit));
    }

    pub fn reset_peak(&self) {
        self.peak.store(0, Relaxed);
    }
}
