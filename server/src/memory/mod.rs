//! `maxmemory`: one budget over all shards, and the return of what is free to the system.
//!
//! Invariant: the bytes in use stay within the budget, apart from writes in flight and from the
//! *grace* that a lowered budget leaves while background slices work it off.
//!
//! [`budget`] decides whether a write may run, [`eviction`] removes the keys that [`victims`]
//! picks, [`resident`] keeps what the process holds close to what it uses, [`clients`] bounds the
//! connections' buffers, and [`report`] describes it all.

mod budget;
mod clients;
mod eviction;
mod report;
mod resident;
mod victims;

pub use budget::{OUT_OF_MEMORY, Outlook, Uncounted, make_room, outlook};
pub use eviction::adopt_settings;
pub use report::{Accounts, info};
pub use resident::{purge, rest};

use crate::engine::Keyspace;
use crate::server::Server;
use crossbeam_utils::CachePadded;
use ostraca_storage::eviction::{Ghosts, Model};
use ostraca_storage::memory;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicUsize};

/// What all threads share.
pub struct Memory {
    pub model: CachePadded<Model>,
    /// The bytes over the budget that writes need not pay for.
    grace: AtomicUsize,
    /// A [`budget::Supply`].
    supply: AtomicU8,
    /// For each shard that holds keys.
    gauges: Box<[CachePadded<Gauge>]>,
    startup: AtomicUsize,
    peak: AtomicUsize,
    /// Unix milliseconds.
    peak_time: AtomicI64,
    /// The bytes in use at the last tick.
    last_used: AtomicUsize,
    is_releasing: AtomicBool,
    /// The resident bytes that hold nothing, as last measured.
    waste: AtomicUsize,
    last_resident: AtomicUsize,
    /// The bytes of the budget that eviction keeps free, because fragmentation has them.
    reserve: AtomicUsize,
    evicted_bytes: AtomicUsize,
}

/// What a shard tells the others of itself.
#[derive(Default)]
struct Gauge {
    /// The [`victims::Score`] of the keys that it would evict next, or 0 if it has none.
    level: AtomicU32,
    /// The bytes that lie free between its entries.
    idle: AtomicUsize,
    /// A chain of eviction slices is going there.
    is_evicting: AtomicBool,
    is_defragmenting: AtomicBool,
}

/// What one shard keeps.
#[derive(Default)]
pub struct ShardMemory {
    pub ghosts: Ghosts,
    hand: victims::Hand,
    defragmentation: resident::Defragmentation,
}

impl Memory {
    pub fn new(shards: usize, limit: u64) -> Self {
        resident::choose_page_size(limit as usize);
        Self {
            model: CachePadded::default(),
            grace: AtomicUsize::new(0),
            supply: AtomicU8::new(0),
            gauges: (0..shards).map(|_| CachePadded::default()).collect(),
            startup: AtomicUsize::new(memory::used()),
            peak: AtomicUsize::new(0),
            peak_time: AtomicI64::new(0),
            last_used: AtomicUsize::new(0),
            is_releasing: AtomicBool::new(false),
            waste: AtomicUsize::new(0),
            last_resident: AtomicUsize::new(0),
            reserve: AtomicUsize::new(0),
            evicted_bytes: AtomicUsize::new(0),
        }
    }

    /// Returns the bytes in use.
    fn note_peak(&self, now: i64) -> usize {
        let used = memory::used();
        if self.peak.fetch_max(used, Relaxed) < used {
            self.peak_time.store(now, Relaxed);
        }
        used
    }

    pub fn reset_peak(&self) {
        self.peak.store(0, Relaxed);
    }
}

/// The housekeeping of one shard, once a tick. The first shard also does the server's.
pub fn tend(db: &mut Keyspace<'_>) {
    memory::publish();
    if db.home().lane == 0 {
        let (server, shared) = (db.server, &db.server.memory);
        let used = shared.note_peak(db.now());
        let growth = used.saturating_sub(shared.last_used.swap(used, Relaxed));
        pass_time(server, growth, (db.config().maxmemory as usize).max(used));
        clients::enforce_limit(db);
        resident::release(server, db.config().maxmemory as usize);
    }
    eviction::tend(db);
    resident::tend(db);
}

/// Tells the adaptive policy that `bytes` have entered the cache, or made way for others.
fn pass_time(server: &Server, bytes: usize, capacity: usize) {
    server.memory.model.advance(bytes, capacity, server.stats().map(|stats| &stats.tally));
}
