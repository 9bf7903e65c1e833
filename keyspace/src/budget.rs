//! The budget, which is `maxmemory`: whether a write may run, and how much it must evict first.
//!
//! Invariant: a write is refused whole or not at all. The planner gives every shard to a write that
//! may have to be refused, so that it can first evict from any of them. Other writes run on their
//! own shards.

use crate::memory_state::VictimSearch;
use crate::{RuntimeState, Shared, uncounted};
use ostraca_config::MaxmemoryPolicy;
use ostraca_storage::memory;
use std::sync::atomic::Ordering::Relaxed;

pub const OUT_OF_MEMORY: &str = "OOM command not allowed when used memory > 'maxmemory'.";

/// The bytes that writes in flight may still take. A write this close to the budget may find it
/// used up when it runs.
const IN_FLIGHT: usize = 1 << 20;
/// The bytes that count against `maxmemory`: those in use, less those about to be freed or buffered
/// for replicas.
#[inline]
pub fn counted(shared: &Shared) -> usize {
    let pending = shared.lazyfree.counts.pending_bytes.load(Relaxed) as usize;
    memory::used().saturating_sub(pending + uncounted::total())
}

/// The bytes over `maxmemory`, or 0 if it is not set.
#[inline]
pub(crate) fn excess(shared: &Shared, state: &RuntimeState) -> usize {
    match state.config.maxmemory as usize {
        0 => 0,
        limit => counted(shared).saturating_sub(limit),
    }
}

/// The bytes that eviction should free: those over `maxmemory`, plus the RSS headroom while there
/// are keys to evict.
#[inline]
pub(crate) fn surplus(shared: &Shared, state: &RuntimeState) -> usize {
    let memory = &shared.memory;
    let rss_headroom = if memory.last_search_was(VictimSearch::Found) {
        memory.rss_headroom.load(Relaxed)
    } else {
        0
    };
    (counted(shared) + rss_headroom).saturating_sub(state.config.maxmemory as usize)
}

/// How close memory is to `maxmemory`, which decides how a write is planned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pressure {
    /// There is room, or the write's own shards can make some.
    Clear,
    /// The write may be refused, so it needs every shard.
    Tight,
    /// The write will be refused unless something frees memory first.
    Full,
}

/// The pressure on a write that follows `planned` bytes of requests in its round.
#[inline]
pub fn pressure(shared: &Shared, state: &RuntimeState, planned: usize) -> Pressure {
    let (memory, limit) = (&shared.memory, state.config.maxmemory as usize);
    let counted = counted(shared);
    if memory.last_search_was(VictimSearch::Found) {
        let ceiling = limit.saturating_add(memory.tolerated_excess.load(Relaxed) + limit / 64);
        return if counted > ceiling { Pressure::Tight } else { Pressure::Clear };
    }
    let never_evicts = state.config.maxmemory_policy == MaxmemoryPolicy::NoEviction;
    if counted + 2 * planned + IN_FLIGHT <= limit {
        Pressure::Clear
    } else if counted > limit && (never_evicts || memory.last_search_was(VictimSearch::Exhausted)) {
        Pressure::Full
    } else {
        Pressure::Tight
    }
}
