//! Evicts keys from the held shards, against a threshold that all shards share.
//!
//! Each shard publishes its *coldness*: the score of its next victims. The threshold is one
//! `STEP` below the highest. A shard under it leaves the work to colder shards, so one hot hash
//! tag can take the whole budget from shards that see no traffic.
//!
//! Invariant: coldness is only a hint. No write is refused until it has been measured afresh.

use crate::memory_state::VictimSearch;
use crate::shard::ShardMemory;
use crate::victims::{Policy, STEP, Score, is_volatile};
use crate::{Job, Keyspace, MemoryState, Shard, Shared, budget, defrag};
use ostraca_config::MaxmemoryPolicy;
use std::sync::atomic::Ordering::Relaxed;

/// A write evicts at most this many keys, plus one for each [`BYTES_PER_KEY`] of its round.
const EFFORT: usize = 256;
const BYTES_PER_KEY: usize = 16;
/// A short request can allocate much memory. This far over `maxmemory`, a write that holds only
/// some shards is refused too, if they have nothing to evict and the others may not either.
const LAST_RESORT: usize = 64 << 20;

/// The keys that a background slice evicts: about a fifth of a millisecond's worth.
const SLICE: usize = 512;
/// Effects are not counted against `maxmemory` until their round commits. So a shard batch stops
/// evicting at this many effects, or at its effort if that is more.
const MOST_EFFECTS: usize = 4096;

/// A shard whose next victims are warmer than this evicts nothing.
fn threshold(memory: &MemoryState) -> Score {
    let highest = (0..memory.gauges.len()).map(|shard| memory.coldness(shard)).max();
    highest.unwrap_or(0).saturating_sub(STEP).max(1)
}

fn policy_of<'a>(db: &Keyspace<'a>) -> Policy<'a> {
    Policy::new(db.state(), db.now(), &db.shared.memory.model)
}

/// Tells the adaptive policy that `bytes` have entered the cache, or made way for others.
pub(crate) fn pass_time(shared: &Shared, bytes: usize, capacity: usize) {
    shared.memory.model.advance(bytes, capacity, shared.stats().map(|stats| &stats.tally));
}

fn is_allowed(db: &Keyspace<'_>) -> bool {
    db.config().maxmemory > 0
        && db.config().maxmemory_policy != MaxmemoryPolicy::NoEviction
        && db.state().may_evict()
}

/// Evicts until at most `tolerated` bytes are over `maxmemory`, or `effort` keys are gone, and
/// leaves the rest to background slices. Returns false if it ran out of keys while over the limit.
pub(crate) fn evict(db: &mut Keyspace<'_>, tolerated: usize, mut effort: usize) -> bool {
    let (shared, policy) = (db.shared, policy_of(db));
    let (memory, limit) = (&shared.memory, db.config().maxmemory as usize);
    // Past this excess, holding the limit matters more than latency or the choice of keys.
    let runaway = memory.tolerated_excess.load(Relaxed) + (limit / 16).max(1 << 20);
    let most_effects = effort.max(MOST_EFFECTS);
    let mut is_coldness_fresh = !memory.last_search_was(VictimSearch::Found);
    if is_coldness_fresh {
        measure_coldness(db, &policy);
    }
    loop {
        let excess = budget::surplus(db.shared, db.state());
        if excess == 0 {
            return true;
        }
        let coldest = db.shards().enumerate().max_by_key(|(_, shard)| memory.coldness(shard.id));
        let Some((index, shard)) = coldest else { return true };
        let needs_victims = shard.memory.hand.victims.is_empty();
        if needs_victims
            && (memory.coldness(shard.id) == 0 || policy.candidates(&shard.databases) == 0)
        {
            memory.gauges[shard.id].coldness.store(0, Relaxed);
            // Coldness may be stale. Only a fresh measurement shows that there is nothing to evict.
            if is_coldness_fresh && db.shards().all(|shard| memory.coldness(shard.id) == 0) {
                if db.holds(shared.sharding.data()) {
                    memory.note_search(VictimSearch::Exhausted);
                } else if (0..memory.gauges.len()).any(|shard_id| memory.coldness(shard_id) > 0) {
                    start_slices(shared);
                } else if memory.last_search_was(VictimSearch::Found) {
                    memory.note_search(VictimSearch::Unknown);
                }
                return false;
            }
            measure_coldness(db, &policy);
            is_coldness_fresh = true;
            continue;
        }
        memory.note_search(VictimSearch::Found);
        let is_runaway = excess > runaway && budget::excess(db.shared, db.state()) > runaway;
        let others_are_colder = needs_victims && memory.coldness(shard.id) < threshold(memory);
        let is_backed_up = db.call.effects.items.len() >= most_effects;
        if excess <= tolerated || is_backed_up || !is_runaway && (effort == 0 || others_are_colder)
        {
            if excess > tolerated {
                start_slices(shared);
            }
            return true;
        }
        if needs_victims {
            let floor = if is_runaway { 0 } else { threshold(memory) };
            move_hand(db, index, &policy, floor.saturating_sub(3 * STEP));
        }
        evict_one(db, index, &policy);
        effort = effort.saturating_sub(1);
    }
}

/// Measures and publishes the coldness of each held shard.
fn measure_coldness(db: &Keyspace<'_>, policy: &Policy<'_>) {
    for Shard { id: shard_id, memory, databases, .. } in db.shards() {
        let coldness = memory.hand.next_coldness(policy, databases);
        db.shared.memory.gauges[*shard_id].coldness.store(coldness, Relaxed);
    }
}

fn move_hand(db: &mut Keyspace<'_>, index: usize, policy: &Policy<'_>, floor: Score) {
    let (shared, tally, limit) = (db.shared, &db.stats.tally, db.config().maxmemory as usize);
    let shard = db.shard_mut(index);
    let ShardMemory { hand, ghosts, .. } = &mut shard.memory;
    let freed = std::mem::take(&mut hand.freed_bytes);
    defrag::note_eviction(shared, freed, limit);
    if policy.is_adaptive() {
        ghosts.fit(policy.candidates(&shard.databases));
        pass_time(shared, freed, limit);
    }
    let score = hand.advance(policy, &shard.databases, tally, floor);
    if score > 0 {
        // One batch of victims is a noisy measure, so it is averaged with the last.
        let coldness = &shared.memory.gauges[shard.id].coldness;
        coldness.store(score.midpoint(coldness.load(Relaxed).min(score + 4 * STEP)), Relaxed);
    }
    defrag::keep_pace(shared, shard, limit);
}

#[inline]
fn evict_one(db: &mut Keyspace<'_>, index: usize, policy: &Policy<'_>) {
    let mut victims = std::mem::take(&mut db.shard_mut(index).memory.hand.victims);
    let mut evicted = None;
    if let Some((victim, key)) = victims.pop() {
        let selected = std::mem::replace(&mut db.caller.db, victim.db);
        evicted = db.evict_if(key, |entry| {
            policy.confirms(entry, victim).then(|| (entry.usage(), entry.total_bytes()))
        });
        db.caller.db = selected;
    }
    let model = &db.shared.memory.model;
    let ShardMemory { hand, ghosts, .. } = &mut db.shard_mut(index).memory;
    hand.victims = victims;
    if let Some((hash, (usage, bytes))) = evicted {
        if policy.is_adaptive() {
            ghosts.remember(hash, model.legacy(usage));
        }
        hand.freed_bytes += bytes;
    }
}

/// Asks for a background slice on each shard that is cold enough.
fn start_slices(shared: &Shared) {
    let threshold = threshold(&shared.memory);
    for (shard_id, gauge) in shared.memory.gauges.iter().enumerate() {
        if gauge.coldness.load(Relaxed) >= threshold {
            shared.request_slice(shard_id, Job::Evict);
        }
    }
}

/// Evicts a little towards the budget, and has more slices follow if that was not enough.
pub(crate) fn slice(db: &mut Keyspace<'_>) {
    if is_allowed(db) {
        evict(db, 0, SLICE);
        db.shared.memory.tolerated_excess.fetch_min(budget::excess(db.shared, db.state()), Relaxed);
    }
}

pub(crate) fn cron(db: &mut Keyspace<'_>) {
    let limit = db.config().maxmemory as usize;
    if !is_allowed(db) {
        // The excess left by loading or a pause is evicted in the background, not by the next
        // write.
        db.shared.memory.tolerated_excess.store(budget::excess(db.shared, db.state()), Relaxed);
    } else if budget::counted(db.shared) > limit - limit / 8
        || budget::surplus(db.shared, db.state()) > 0
    {
        measure_coldness(db, &policy_of(db));
        slice(db);
    } else {
        db.shared.memory.tolerated_excess.store(0, Relaxed);
    }
}

/// Applies a change of `maxmemory` or its policy. The op must hold every shard.
pub fn adopt_settings(db: &mut Keyspace<'_>) {
    MemoryState::choose_page_size(db.config().maxmemory as usize);
    let is_adaptive = policy_of(db).is_adaptive() && db.config().maxmemory > 0;
    for shard in db.shards_mut() {
        shard.memory.hand.victims = Default::default();
        if !is_adaptive {
            shard.memory.ghosts = Default::default();
        }
    }
    db.shared.memory.note_search(VictimSearch::Unknown);
    db.shared.memory.tolerated_excess.store(budget::excess(db.shared, db.state()), Relaxed);
    slice(db);
}

/// Evicts before an op runs, with more effort in a round of more `round_bytes`. Returns whether the
/// op may take more memory.
#[inline]
pub fn make_room(db: &mut Keyspace<'_>, round_bytes: usize) -> bool {
    budget::surplus(db.shared, db.state()) == 0 || db.is_replay() || evict_for_op(db, round_bytes)
}

fn evict_for_op(db: &mut Keyspace<'_>, round_bytes: usize) -> bool {
    let policy = db.config().maxmemory_policy;
    if policy != MaxmemoryPolicy::NoEviction {
        let tolerated_excess = db.shared.memory.tolerated_excess.load(Relaxed);
        if !db.state().may_evict()
            || evict(db, tolerated_excess, EFFORT + round_bytes / BYTES_PER_KEY)
        {
            return true;
        }
    }
    if budget::excess(db.shared, db.state()) == 0 {
        return true;
    }
    let others_have_keys = policy != MaxmemoryPolicy::NoEviction && !is_volatile(policy);
    !db.holds(db.shared.sharding.data())
        && (others_have_keys || budget::excess(db.shared, db.state()) < LAST_RESORT)
}
