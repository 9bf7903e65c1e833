//! Whether a write may run, and what it must evict first.
//!
//! Invariant: a write is refused whole, and only if no shard has a key to evict. So the planner
//! gives every shard to a write that may have to be refused, and any other write just runs.

use super::{Memory, eviction};
use crate::engine::{Keyspace, Regime};
use crate::server::Server;
use ostraca_config::MaxmemoryPolicy;
use ostraca_storage::memory;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const OUT_OF_MEMORY: &str = "OOM command not allowed when used memory > 'maxmemory'.";

/// A write this close to the budget may find it used up by those in flight.
const IN_FLIGHT: usize = 1 << 20;
/// The keys that a write evicts at most, and one more for every so many bytes of its round.
const EFFORT: usize = 256;
const BYTES_PER_KEY: usize = 16;
/// A few bytes of request can ask for much memory. This far past the budget, a write that holds
/// only some shards is refused too, if they have nothing to evict and the others may not either.
const LAST_RESORT: usize = 64 << 20;

/// What the last search for a key to evict found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Supply {
    Unknown,
    Flowing,
    /// No shard had one.
    Exhausted,
}

impl Memory {
    #[inline]
    pub(super) fn has_supply(&self, supply: Supply) -> bool {
        self.supply.load(Relaxed) == supply as u8
    }

    #[inline]
    pub(super) fn set_supply(&self, supply: Supply) {
        if !self.has_supply(supply) {
            self.supply.store(supply as u8, Relaxed);
        }
    }
}

static UNCOUNTED: AtomicUsize = AtomicUsize::new(0);

/// Bytes that will soon be freed, and that the budget leaves out until this is dropped.
#[derive(Default)]
pub struct Uncounted(usize);

impl Uncounted {
    pub fn bytes(&self) -> usize {
        self.0
    }

    #[inline]
    pub fn raise_to(&mut self, bytes: usize) {
        if bytes > self.0 {
            UNCOUNTED.fetch_add(bytes - std::mem::replace(&mut self.0, bytes), Relaxed);
        }
    }
}

impl Drop for Uncounted {
    #[inline]
    fn drop(&mut self) {
        if self.0 > 0 {
            UNCOUNTED.fetch_sub(self.0, Relaxed);
        }
    }
}

/// The bytes in use, without those that are about to be freed or wait for replicas.
#[inline]
pub(super) fn counted(server: &Server) -> usize {
    let pending = server.disposal.counts.pending_bytes.load(Relaxed) as usize;
    memory::used()
        .saturating_sub(pending + UNCOUNTED.load(Relaxed) + crate::replication::Charge::total())
}

/// The bytes past the budget, if there is one.
#[inline]
pub(super) fn excess(db: &Keyspace<'_>) -> usize {
    match db.config().maxmemory as usize {
        0 => 0,
        limit => counted(db.server).saturating_sub(limit),
    }
}

/// The bytes that eviction should free: those past the budget, and the reserve if it can be had.
#[inline]
pub(super) fn surplus(db: &Keyspace<'_>) -> usize {
    let shared = &db.server.memory;
    let reserve = if shared.has_supply(Supply::Flowing) { shared.reserve.load(Relaxed) } else { 0 };
    (counted(db.server) + reserve).saturating_sub(db.config().maxmemory as usize)
}

/// What a write can expect when its turn comes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outlook {
    /// There is room, or its own shards can make some.
    Clear,
    /// It needs every shard.
    Tight,
    /// As things stand, it will be refused.
    Full,
}

/// For a write that is planned after `planned` bytes of requests in its round.
#[inline]
pub fn outlook(server: &Server, regime: &Regime, planned: usize) -> Outlook {
    let (shared, limit) = (&server.memory, regime.config.maxmemory as usize);
    let counted = counted(server);
    if shared.has_supply(Supply::Flowing) {
        let ceiling = limit.saturating_add(shared.grace.load(Relaxed) + limit / 64);
        return if counted > ceiling { Outlook::Tight } else { Outlook::Clear };
    }
    let never_evicts = regime.config.maxmemory_policy == MaxmemoryPolicy::NoEviction;
    match () {
        () if counted + 2 * planned + IN_FLIGHT <= limit => Outlook::Clear,
        () if counted > limit && (never_evicts || shared.has_supply(Supply::Exhausted)) => {
            Outlook::Full
        }
        () => Outlook::Tight,
    }
}

/// Evicts what a step of a round of `round_bytes` should before it runs. Returns whether the step
/// may take more memory.
#[inline]
pub fn make_room(db: &mut Keyspace<'_>, round_bytes: usize) -> bool {
    surplus(db) == 0 || db.is_replay() || evict_for_step(db, round_bytes)
}

fn evict_for_step(db: &mut Keyspace<'_>, round_bytes: usize) -> bool {
    let policy = db.config().maxmemory_policy;
    if policy != MaxmemoryPolicy::NoEviction {
        let grace = db.server.memory.grace.load(Relaxed);
        if !db.regime().may_evict(db.now())
            || eviction::evict(db, grace, EFFORT + round_bytes / BYTES_PER_KEY)
        {
            return true;
        }
    }
    if excess(db) == 0 {
        return true;
    }
    let others_have_keys = policy != MaxmemoryPolicy::NoEviction && !is_volatile(policy);
    !db.holds(db.server.sharding.data()) && (others_have_keys || excess(db) < LAST_RESORT)
}

/// Whether the policy spares the keys that have no deadline.
pub(super) fn is_volatile(policy: MaxmemoryPolicy) -> bool {
    use MaxmemoryPolicy::*;
    matches!(policy, VolatileLru | VolatileLfu | VolatileLrm | VolatileRandom | VolatileTtl)
}
