//! Whether a write may run, and what it must evict first.
//!
//! Invariant: a write is refused whole, and only if no shard has a key to evict. So the planner
//! gives every shard to a write that may have to be refused, and any other write just runs.

use crate::memory_state::Supply;
use crate::{RuntimeState, Shared, uncounted};
use ostraca_config::MaxmemoryPolicy;
use ostraca_storage::memory;
use std::sync::atomic::Ordering::Relaxed;

pub const OUT_OF_MEMORY: &str = "OOM command not allowed when used memory > 'maxmemory'.";

/// A write this close to the budget may find it used up by those in flight.
const IN_FLIGHT: usize = 1 << 20;
/// The bytes in use, without those that are about to be freed or wait for replicas.
#[inline]
pub fn counted(shared: &Shared) -> usize {
    let pending = shared.lazyfree.counts.pending_bytes.load(Relaxed) as usize;
    memory::used().saturating_sub(pending + uncounted::total())
}

/// The bytes past the budget, if there is one.
#[inline]
pub(crate) fn excess(shared: &Shared, state: &RuntimeState) -> usize {
    match state.config.maxmemory as usize {
        0 => 0,
        limit => counted(shared).saturating_sub(limit),
    }
}

/// The bytes that eviction should free: those past the budget, and the rss_headroom if it can be had.
#[inline]
pub(crate) fn surplus(shared: &Shared, state: &RuntimeState) -> usize {
    let memory = &shared.memory;
    let rss_headroom =
        if memory.has_supply(Supply::Flowing) { memory.rss_headroom.load(Relaxed) } else { 0 };
    (counted(shared) + rss_headroom).saturating_sub(state.config.maxmemory as usize)
}

/// What a write can expect when its turn comes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pressure {
    /// There is room, or its own shards can make some.
    Clear,
    /// It needs every shard.
    Tight,
    /// As things stand, it will be refused.
    Full,
}

/// For a write that is planned after `planned` bytes of requests in its round.
#[inline]
pub fn pressure(shared: &Shared, state: &RuntimeState, planned: usize) -> Pressure {
    let (memory, limit) = (&shared.memory, state.config.maxmemory as usize);
    let counted = counted(shared);
    if memory.has_supply(Supply::Flowing) {
        let ceiling = limit.saturating_add(memory.grace.load(Relaxed) + limit / 64);
        return if counted > ceiling { Pressure::Tight } else { Pressure::Clear };
    }
    let never_evicts = state.config.maxmemory_policy == MaxmemoryPolicy::NoEviction;
    match () {
        () if counted + 2 * planned + IN_FLIGHT <= limit => Pressure::Clear,
        () if counted > limit && (never_evicts || memory.has_supply(Supply::Exhausted)) => {
            Pressure::Full
        }
        () => Pressure::Tight,
    }
}
