//! Evicts keys from the held shards, by the [threshold](crate::threshold) that all shards share.
//!
//! A write evicts from its own shard. If that shard's hand is ahead, or it has nothing to evict,
//! the other shards' writes make up for it, or else background slices, which hold every shard. If
//! those fall behind, the planner gives writes every shard.
//!
//! Invariant: only a write, a lower limit, or the end of a load or pause starts eviction, and no
//! write is refused while any shard has a key to evict. No key is evicted while [`packing`] can free
//! memory.

use crate::shard::ShardMemory;
use crate::victims::{self, Policy, is_volatile};
use crate::{Job, Keyspace, MemoryState, Shared, budget, defrag, packing};
use ostraca_config::MaxmemoryPolicy;
use ostraca_storage::Table;
use std::sync::atomic::Ordering::Relaxed;

/// A write evicts at most this many keys, plus one for each [`BYTES_PER_KEY`] of its round.
const EFFORT: usize = 256;
const BYTES_PER_KEY: usize = 16;
/// A move of the hand that finds no victim takes about as long as evicting this many keys.
const EMPTY_MOVE: usize = 16;
/// A write leaves up to `maxmemory` divided by this to later writes and cron, so that even traffic
/// needs no background slices.
const LEFT_TO_OTHERS: usize = 256;

/// The keys that a background slice evicts: about a fifth of a millisecond's worth.
const SLICE: usize = 512;
/// Effects are not counted against `maxmemory` until their round commits. So a shard batch stops
/// evicting at this many effects, or at its effort if that is more.
const MOST_EFFECTS: usize = 4096;

/// What an op that may take memory tells eviction.
#[derive(Clone, Copy)]
pub struct Demand {
    /// The bytes of the requests in its round.
    pub round_bytes: usize,
    /// It takes about as much memory as its request, so the planner has seen it coming.
    pub is_bounded: bool,
    /// Whatever its connection sent before it has freed its memory.
    pub follows_writers: bool,
}

fn policy_of<'a>(db: &Keyspace<'a>) -> Policy<'a> {
    let mut policy = Policy::new(db.state(), db.now(), &db.shared.memory);
    policy.spares_disk = db.shared.packing.tier.get().is_some_and(|tier| tier.is_failing());
    policy
}

/// Tells the adaptive policy that `bytes` have entered the cache, or made way for others.
pub(crate) fn pass_time(shared: &Shared, bytes: usize, capacity: usize) {
    // In one long step, even the busiest keys would seem to have been idle.
    let bytes = bytes.min(capacity / 8);
    shared.memory.model.advance(bytes, capacity, shared.stats().map(|stats| &stats.tally));
}

fn can_pack(db: &Keyspace<'_>) -> bool {
    db.state().fast.packs && db.shared.packing.can_free(db.state())
}

fn is_allowed(db: &Keyspace<'_>) -> bool {
    db.config().maxmemory > 0
        && db.config().maxmemory_policy != MaxmemoryPolicy::NoEviction
        && db.state().may_evict()
}

/// Publishes which of the held shards have keys that the policy may evict. Under `maxmemory`, it
/// must follow each shard batch.
pub fn note_candidates(db: &Keyspace<'_>) {
    let count = match db.config().maxmemory_policy {
        MaxmemoryPolicy::NoEviction => return,
        policy if is_volatile(policy) => Table::volatile_len,
        _ => Table::len,
    };
    for shard in db.shards() {
        let has_candidates = shard.databases.iter().any(|database| count(&database.table) > 0);
        db.shared.memory.threshold.set_has_candidates(shard.id, has_candidates);
    }
}

/// Evicts until at most `tolerated` bytes are over `maxmemory`, or `effort` keys are gone, and
/// leaves the rest to background slices. Returns false if no shard has a key left to evict.
fn evict(db: &mut Keyspace<'_>, tolerated: usize, mut effort: usize, is_bounded: bool) -> bool {
    let (shared, policy) = (db.shared, policy_of(db));
    let (memory, threshold) = (&shared.memory, &shared.memory.threshold);
    let runaway = memory.tolerated_excess.load(Relaxed) + budget::runaway(db.state());
    let most_effects = effort.max(MOST_EFFECTS);
    if !memory.is_evicting() {
        measure(db, &policy);
        if threshold.is_exhausted() {
            return false;
        }
        let is_urgent = !is_bounded && budget::excess(shared, db.state()) > runaway;
        if !is_urgent && !threshold.shards_with_candidates().all(|it| threshold.is_measured(it)) {
            request_slice(shared);
            return true;
        }
        threshold.update(policy.samples);
        memory.set_evicting(true);
    }
    loop {
        let excess = budget::surplus(shared, db.state());
        // A key that was on disk frees little memory, but may have made room there.
        if excess <= tolerated || can_pack(db) {
            return true;
        }
        let is_runaway = excess > runaway && budget::excess(shared, db.state()) > runaway;
        // A pipeline of such ops would take any amount of memory before another shard could help.
        let is_urgent = is_runaway && !is_bounded;
        let is_backed_up = db.call.effects.items.len() >= most_effects;
        if is_backed_up && !is_urgent || effort == 0 && !is_runaway {
            break;
        }
        let queued = db.shards().position(|shard| !shard.memory.hand.victims.is_empty());
        if let Some(index) = queued {
            evict_one(db, index, &policy);
            effort = effort.saturating_sub(1);
            continue;
        }
        let Some((index, shard_id)) = slowest_held_shard(db) else {
            if threshold.is_exhausted() {
                memory.set_evicting(false);
                return false;
            }
            break;
        };
        let is_ahead = threshold.is_ahead(shard_id);
        if is_ahead && !is_urgent {
            break;
        }
        move_hand(db, index, &policy, is_ahead);
        if db.shard_mut(index).memory.hand.victims.is_empty() {
            effort = effort.saturating_sub(EMPTY_MOVE);
        }
    }
    let limit = db.config().maxmemory as usize;
    if budget::surplus(shared, db.state()) > tolerated + limit / LEFT_TO_OTHERS {
        request_slice(shared);
    }
    true
}

/// The index and id of the held shard whose hand should move next, if any has candidates.
fn slowest_held_shard(db: &Keyspace<'_>) -> Option<(usize, usize)> {
    note_candidates(db);
    let threshold = &db.shared.memory.threshold;
    let held = db.shards().enumerate();
    held.map(|(index, shard)| (index, shard.id))
        .filter(|(_, shard_id)| threshold.has_candidates(*shard_id))
        .min_by_key(|(_, shard_id)| threshold.progress(*shard_id))
}

/// Publishes how cold each held shard's keys are.
fn measure(db: &Keyspace<'_>, policy: &Policy<'_>) {
    note_candidates(db);
    for shard in db.shards().filter(|shard| policy.candidates(&shard.databases) > 0) {
        policy.measure(shard);
    }
}

fn move_hand(db: &mut Keyspace<'_>, index: usize, policy: &Policy<'_>, must_select: bool) {
    let (shared, tally, limit) = (db.shared, &db.stats.tally, db.config().maxmemory as usize);
    let shard = db.shard_mut(index);
    let ShardMemory { hand, ghosts, .. } = &mut shard.memory;
    let freed = std::mem::take(&mut hand.freed_bytes);
    defrag::note_eviction(shared, freed, limit);
    if policy.is_adaptive() {
        ghosts.fit(policy.candidates(&shard.databases));
        pass_time(shared, freed, limit);
    }
    hand.advance(policy, shard.id, &shard.databases, tally, must_select);
    defrag::keep_pace(shared, shard, limit);
}

#[inline]
fn evict_one(db: &mut Keyspace<'_>, index: usize, policy: &Policy<'_>) {
    let mut victims = std::mem::take(&mut db.shard_mut(index).memory.hand.victims);
    let mut evicted = None;
    if let Some((victim, key)) = victims.pop() {
        let selected = std::mem::replace(&mut db.caller.db, victim.db);
        evicted = db.evict_if(key, |entry| {
            policy.confirms(entry, victim).then(|| (entry.usage(), victims::charged_bytes(entry)))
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

/// Evicts a key whose value is lost, if the policy may evict it, so that its next read is a miss.
pub(crate) fn evict_unreadable(db: &mut Keyspace<'_>, number: u32, key: &[u8]) {
    if is_allowed(db) && db.state().may_remove_keys() {
        let needs_deadline = is_volatile(db.config().maxmemory_policy);
        let selected = std::mem::replace(&mut db.caller.db, number);
        db.evict_if(key, |entry| (entry.deadline().is_some() || !needs_deadline).then_some(()));
        db.caller.db = selected;
    }
}

/// Asks for a background slice. It holds every shard, and is queued as the first one's.
fn request_slice(shared: &Shared) {
    shared.request_slice(0, Job::Evict);
}

/// Evicts a little towards the budget, and has another slice follow if that was not enough.
pub(crate) fn slice(db: &mut Keyspace<'_>) {
    if is_allowed(db) {
        let is_over =
            |db: &Keyspace<'_>| budget::surplus(db.shared, db.state()) > 0 && !can_pack(db);
        if is_over(db) && evict(db, 0, SLICE, true) && is_over(db) {
            request_slice(db.shared);
        }
        db.shared.memory.tolerated_excess.fetch_min(budget::excess(db.shared, db.state()), Relaxed);
    }
    for shard in db.shards_mut() {
        shard.memory.hand.seen_changes = shard.changes;
    }
}

pub(crate) fn cron(db: &mut Keyspace<'_>) {
    let memory = &db.shared.memory;
    if !is_allowed(db) {
        // The excess left by loading or a pause is evicted in the background, not by the next
        // write.
        memory.tolerated_excess.store(budget::excess(db.shared, db.state()), Relaxed);
    } else if budget::is_near_limit(db.shared, db.state()) {
        measure(db, &policy_of(db));
        // A write evicts before it runs, so the last one may have left an excess.
        let shard = db.home();
        let was_written = shard.changes != shard.memory.hand.seen_changes;
        if was_written || memory.tolerated_excess.load(Relaxed) > 0 {
            slice(db);
        }
    } else {
        // The keys may be quite different by the time that the cache is full.
        let shard = db.home();
        shard.memory.hand.victims = Default::default();
        shard.memory.hand.seen_changes = shard.changes;
        memory.threshold.forget(shard.id);
        memory.set_evicting(false);
        memory.tolerated_excess.store(0, Relaxed);
    }
}

/// Applies a change of `maxmemory` or its policy. The op must hold every shard.
pub fn adopt_settings(db: &mut Keyspace<'_>) {
    budget::warn_if_above_system(db.config());
    MemoryState::choose_page_size(db.config().maxmemory as usize);
    let is_adaptive = policy_of(db).is_adaptive() && db.config().maxmemory > 0;
    let memory = &db.shared.memory;
    for shard in db.shards_mut() {
        shard.memory.hand.victims = Default::default();
        memory.threshold.forget(shard.id);
        if !is_adaptive {
            shard.memory.ghosts = Default::default();
        }
    }
    note_candidates(db);
    memory.set_evicting(false);
    memory.tolerated_excess.store(budget::excess(db.shared, db.state()), Relaxed);
    slice(db);
}

/// Packs or evicts before an op runs. Returns whether the op may take more memory.
#[inline]
pub fn make_room(db: &mut Keyspace<'_>, demand: Demand) -> bool {
    db.state().fast.packs && packing::make_room(db)
        || budget::surplus(db.shared, db.state()) == 0
        || db.is_replay()
        || evict_for_op(db, demand)
}

fn evict_for_op(db: &mut Keyspace<'_>, demand: Demand) -> bool {
    let Demand { round_bytes, is_bounded, follows_writers } = demand;
    if db.config().maxmemory_policy != MaxmemoryPolicy::NoEviction {
        let tolerated_excess = db.shared.memory.tolerated_excess.load(Relaxed);
        if !db.state().may_evict()
            || evict(db, tolerated_excess, EFFORT + round_bytes / BYTES_PER_KEY, is_bounded)
        {
            return true;
        }
    }
    let excess = budget::excess(db.shared, db.state());
    if follows_writers || db.holds(db.shared.sharding.data()) {
        return excess == 0;
    }
    // The op was planned while there was room, and commands before it may yet free memory on other
    // shards. So it is refused only where nothing else would bound the excess.
    is_bounded || excess <= budget::runaway(db.state())
}
