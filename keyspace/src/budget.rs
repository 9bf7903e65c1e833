//! The budget, which is `maxmemory`: whether a write may run, and how much it must evict first.
//!
//! Invariant: a write is refused whole or not at all. The planner gives every shard to a write that
//! may have to be refused, or to evict much, so that it sees all that came before it and can evict
//! from any shard. Other writes run on their own shards. On a full server that evicts nothing, a write
//! need only follow those of its own connection.

use crate::{Keyspace, RuntimeState, Shared, uncounted};
use ostraca_config::{Config, MaxmemoryPolicy, available_memory};
use ostraca_runtime::simulated_memory;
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
    if let Some(bytes) = simulated_memory() {
        return bytes;
    }
    let pending = shared.lazyfree.counts.pending_bytes.load(Relaxed) as usize;
    memory::used().saturating_sub(pending + uncounted::total())
}

/// About the bytes of all keys and values.
pub fn data_bytes(shared: &Shared) -> usize {
    counted(shared).saturating_sub(shared.memory.startup.load(Relaxed))
}

/// The most bytes that a command may ask for at once. Under a policy that evicts, other keys can
/// make room. A replay must take whatever its original took.
pub fn room(db: &Keyspace) -> u64 {
    let config = db.config();
    match config.maxmemory {
        limit if limit == 0 || db.is_replay() => u64::MAX,
        limit if config.maxmemory_policy != MaxmemoryPolicy::NoEviction => limit,
        limit => limit.saturating_sub(counted(db.shared) as u64),
    }
}

/// The bytes over `maxmemory`, or 0 if it is not set.
#[inline]
pub(crate) fn excess(shared: &Shared, state: &RuntimeState) -> usize {
    match state.config.maxmemory as usize {
        0 => 0,
        limit => counted(shared).saturating_sub(limit),
    }
}

/// The bytes that eviction should free: those over `maxmemory`, plus the RSS headroom and the
/// spare bytes while there are keys to evict.
#[inline]
pub(crate) fn surplus(shared: &Shared, state: &RuntimeState) -> usize {
    let kept_free =
        if shared.memory.is_evicting() { rss_headroom(shared) + state.fast.spare_bytes } else { 0 };
    (counted(shared) + kept_free).saturating_sub(state.config.maxmemory as usize)
}

/// A simulated server has no resident memory of its own.
#[inline]
pub(crate) fn rss_headroom(shared: &Shared) -> usize {
    match shared.memory.rss_headroom.load(Relaxed) {
        bytes if bytes > 0 && simulated_memory().is_none() => bytes,
        _ => 0,
    }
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
    /// Packing will make room, and the write must wait for that.
    Packing,
}

/// The pressure on a write in a round of `round_bytes` of requests, if its connection's earlier
/// commands in that round may take `growth` bytes more.
#[inline]
pub fn pressure(
    shared: &Shared,
    state: &RuntimeState,
    round_bytes: usize,
    growth: usize,
) -> Pressure {
    let (memory, limit) = (&shared.memory, state.config.maxmemory as usize);
    let counted = counted(shared);
    if state.fast.packs && shared.packing.can_free(state) {
        let must_wait = shared.packing.delays_writes(state, counted, growth);
        return if must_wait { Pressure::Packing } else { Pressure::Clear };
    }
    let expected = (counted + round_bytes).saturating_add(growth);
    if memory.is_evicting() {
        let ceiling = limit.saturating_add(memory.tolerated_excess.load(Relaxed) + limit / 64);
        return if expected > ceiling { Pressure::Tight } else { Pressure::Clear };
    }
    let never_evicts = state.config.maxmemory_policy == MaxmemoryPolicy::NoEviction;
    if expected.saturating_add(round_bytes + IN_FLIGHT) <= limit {
        Pressure::Clear
    } else if counted > limit && (never_evicts || memory.threshold.is_exhausted()) {
        Pressure::Full
    } else {
        Pressure::Tight
    }
}

/// Whether eviction may be needed soon.
pub(crate) fn is_near_limit(shared: &Shared, state: &RuntimeState) -> bool {
    let limit = state.config.maxmemory as usize;
    counted(shared) + rss_headroom(shared) > limit - limit / 8
}

/// The excess past which holding the limit matters more than latency or the choice of keys.
pub(crate) fn runaway(state: &RuntimeState) -> usize {
    (state.config.maxmemory as usize / 16).max(IN_FLIGHT)
}

/// Warns if the system would end the process before it reached `maxmemory`.
pub fn warn_if_above_system(config: &Config) {
    if config.maxmemory > 0
        && let available = available_memory()
        && (1..config.maxmemory).contains(&available)
    {
        log::warn!(
            "maxmemory is {} MiB, but the cgroup or machine has only {} MiB: lower it, say to 75%",
            config.maxmemory >> 20,
            available >> 20
        );
    }
}
