//! When a shard packs: before a write that needs room, and in background slices.

use super::hand::Hand;
use super::packer::{Packer, Progress};
use super::{Goal, SHARE, arrivals, forced};
use crate::{Job, Keyspace, Shard, budget, defrag};
use ostraca_runtime::clock;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The effort of one slice, and the most of one write: about a third of a millisecond's worth.
const SLICE: usize = 48 * 1024;
/// Once it has begun, a write spends this much, so that its locks serve several strings.
const LEAST_EFFORT: usize = SLICE / 4;
/// The slices of a sweep that may come between a shard's commands in one tick of cron.
const BUSY_SLICES: u32 = 60;
/// The milliseconds between two laps, and between two if the first left strings for later.
const REST: i64 = 3000;
const SHORT_REST: i64 = 300;
/// A large shard rests longer: a millisecond for so many keys, which keeps idle laps to 2% of a core.
const KEYS_PER_MILLISECOND: usize = 1000;

#[derive(Default)]
pub(crate) struct ShardPacking {
    /// The hand that frees memory, and the one that compresses cold strings at leisure.
    relief: Hand,
    sweep: Hand,
    /// In monotonic milliseconds.
    rests_until: i64,
    has_left_some: bool,
    /// The slices left in this tick, and the shard's count of ops after the last.
    slices_left: u32,
    seen_ops: u64,
}

fn packing_of(shard: &mut Shard) -> (&mut ShardPacking, &mut [crate::Database]) {
    (shard.memory.packing.get_or_insert_default(), &mut shard.databases)
}

/// Publishes what the held shards could pack. While packing is on, it must follow each shard batch.
pub fn note_shards(db: &Keyspace<'_>) {
    for shard in db.shards() {
        db.shared.packing.publish(shard.id, &shard.databases, db.state());
    }
}

/// What the next string should be packed for, if memory is short.
fn urgent_goal(db: &Keyspace<'_>) -> Option<Goal> {
    let (shared, packing, state) = (db.shared, &db.shared.packing, db.state());
    if packing.is_behind_load(state, budget::counted(shared), 2) {
        return Some(Goal::Compress);
    }
    (packing.surplus(shared, state) > 0).then(|| packing.goal(state)).flatten()
}

/// Packs the coldest strings of one held shard. Returns whether it should go on at once.
fn relieve(db: &mut Keyspace<'_>, index: usize, goal: Goal) -> bool {
    let (shared, state, now) = (db.shared, Arc::clone(&db.scratch.state), db.now());
    let (packing, shard) = (&shared.packing, db.shard_mut(index));
    let (mut packer, mut progress) = (Packer::new(shared, &state, now, true), Progress::Made);
    let (own, databases) = packing_of(shard);
    while progress != Progress::Waiting
        && packer.spent < SLICE
        && packing.allows(goal, &state)
        && (packer.spent < LEAST_EFFORT || state.loading || packing.surplus(shared, &state) > 0)
    {
        progress = packer.relieve(&mut own.relief, databases, goal);
    }
    packing.publish(shard.id, &shard.databases, &state);
    if state.config.maxmemory > 0 {
        defrag::keep_pace(shared, shard, state.config.maxmemory as usize);
    }
    let is_stuck = progress == Progress::Waiting
        && goal == Goal::Compress
        && packing.excess(shared, &state) > 0;
    if is_stuck && packing.allows(Goal::Move, &state) && packing.has_share(shard.id, Goal::Move) {
        return relieve(db, index, Goal::Move);
    }
    progress != Progress::Waiting
}

/// Packs a little before an op runs. Returns false if packing can free no more memory.
#[inline(never)]
pub(crate) fn make_room(db: &mut Keyspace<'_>) -> bool {
    let packing = &db.shared.packing;
    if packing.surplus(db.shared, db.state()) == 0 && packing.in_progress.load(Relaxed) == 0 {
        return true;
    }
    note_shards(db);
    if let Some(goal) = urgent_goal(db) {
        let own = db.shards().position(|shard| packing.has_share(shard.id, goal));
        match own {
            Some(index) => _ = relieve(db, index, goal),
            None => packing.request_slices(Some(goal)),
        }
    }
    packing.can_free(db.state())
}

pub(crate) fn slice(db: &mut Keyspace<'_>) {
    let (shared, id) = (db.shared, db.home().id);
    arrivals::take(db);
    if !db.state().fast.packs {
        return;
    }
    note_shards(db);
    let has_more = match urgent_goal(db) {
        Some(goal) if shared.packing.has_share(id, goal) => relieve(db, 0, goal),
        _ => db.config().value_compression && sweep(db),
    };
    let excess = shared.packing.excess(shared, db.state());
    let slack = if excess > 0 { db.config().maxmemory as usize / SHARE } else { 0 };
    if shared.packing.tolerated_excess.load(Relaxed) > 0 {
        shared.packing.tolerated_excess.fetch_min(excess + slack, Relaxed);
    }
    if has_more {
        shared.request_slice(id, Job::Pack);
    }
}

/// Continues the lap that compresses cold strings, if one is due. Returns whether to go on at once.
fn sweep(db: &mut Keyspace<'_>) -> bool {
    let (shared, state, now) = (db.shared, Arc::clone(&db.scratch.state), db.now());
    let (time, ops) = (clock::monotonic(), db.home().ops);
    let (own, databases) = packing_of(db.home());
    let is_busy = ops > std::mem::replace(&mut own.seen_ops, ops) + 1;
    if time < own.rests_until
        || is_busy && own.slices_left == 0
        || shared.packing.candidates_in(databases, Goal::Compress) == 0
    {
        return false;
    }
    own.slices_left -= u32::from(is_busy);
    let mut packer = Packer::new(shared, &state, now, true);
    while packer.spent < SLICE {
        let progress = packer.sweep(&mut own.sweep, databases);
        own.has_left_some |= progress != Progress::Made;
        if own.sweep.is_at_start() {
            let keys: usize = databases.iter().map(|database| database.table.len()).sum();
            let rest = if std::mem::take(&mut own.has_left_some) { SHORT_REST } else { REST };
            own.rests_until = time + rest.max((keys / KEYS_PER_MILLISECOND) as i64);
            return false;
        }
        if progress == Progress::Waiting {
            return false;
        }
    }
    true
}

pub(crate) fn cron(db: &mut Keyspace<'_>) {
    let packing = &db.shared.packing;
    if db.home().id == 0 {
        if db.state().fast.packs || packing.families.dictionaries() > 0 {
            packing.families.cron(clock::monotonic());
        }
        if packing.shortest_refused.load(Relaxed) < usize::MAX {
            packing.shortest_refused.store(usize::MAX, Relaxed);
        }
        if let Some(tier) = packing.tier.get() {
            tier.cron(Duration::from_micros(db.config().debug_tier_delay));
        }
    }
    if !db.state().fast.packs {
        db.home().memory.packing = None;
        return arrivals::take(db);
    }
    packing_of(db.home()).0.slices_left = BUSY_SLICES;
    if db.state().fast.forces_packing {
        forced::pack_everything(db);
    }
    if !db.shared.is_queued(db.home().id, Job::Pack) {
        slice(db);
    }
}

/// Follows a change of `maxmemory` or of `value-compression`. The op must hold every shard.
pub fn adopt_settings(db: &mut Keyspace<'_>) {
    let packing = &db.shared.packing;
    if !db.config().value_compression {
        packing.families.forget();
    }
    if let Some(tier) = packing.tier.get() {
        tier.cron(Duration::from_micros(db.config().debug_tier_delay));
    }
    note_shards(db);
    packing.tolerated_excess.store(packing.excess(db.shared, db.state()), Relaxed);
}
