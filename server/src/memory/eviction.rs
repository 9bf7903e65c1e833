//! Evicts from the shards on loan, against a threshold that all shards share.
//!
//! Each shard publishes its *level*: how cold its next victims are. The threshold is a step below
//! the highest. A shard under it evicts nothing and calls on the coldest shard instead, so one hot
//! tag can take the whole budget from shards that see no traffic.
//!
//! Invariant: a shard has at most one chain of background slices going.

use super::budget::{self, Supply};
use super::victims::{Judge, STEP, Score};
use super::{Memory, ShardMemory, resident};
use crate::engine::{Keyspace, Shard};
use crate::server::Server;
use ostraca_config::MaxmemoryPolicy;
use ostraca_order::{Lane, LaneSet};
use std::sync::atomic::Ordering::Relaxed;

/// The keys that a background slice evicts: about a fifth of a millisecond's worth.
const SLICE: usize = 512;
/// The records of evictions are not counted until their round retires, so a part stops at this many,
/// or at its effort.
const MOST_EFFECTS: usize = 4096;

impl Memory {
    fn level(&self, lane: Lane) -> Score {
        self.gauges[lane].level.load(Relaxed)
    }

    fn threshold(&self) -> Score {
        let highest = (0..self.gauges.len()).map(|lane| self.level(lane)).max();
        highest.unwrap_or(0).saturating_sub(STEP).max(1)
    }
}

fn is_allowed(db: &Keyspace<'_>) -> bool {
    db.config().maxmemory > 0
        && db.config().maxmemory_policy != MaxmemoryPolicy::NoEviction
        && db.regime().may_evict(db.now())
}

/// Evicts until at most `tolerated` bytes are past the budget, or `effort` keys are gone. Leaves
/// the rest to background slices. Returns false if it ran out of keys while past the budget.
pub(super) fn evict(db: &mut Keyspace<'_>, tolerated: usize, mut effort: usize) -> bool {
    let (server, judge) = (db.server, Judge::new(db));
    let (shared, limit) = (&server.memory, db.config().maxmemory as usize);
    // Past this, holding the limit comes before latency and before the choice of keys.
    let runaway = shared.grace.load(Relaxed) + (limit / 16).max(1 << 20);
    let most_effects = effort.max(MOST_EFFECTS);
    let mut is_surveyed = !shared.has_supply(Supply::Flowing);
    if is_surveyed {
        survey(db, &judge);
    }
    loop {
        let excess = budget::surplus(db);
        if excess == 0 {
            return true;
        }
        let coldest = db.shards().enumerate().max_by_key(|(_, shard)| shared.level(shard.lane));
        let Some((index, shard)) = coldest else { return true };
        let is_spent = shard.memory.hand.victims.is_empty();
        if is_spent && (shared.level(shard.lane) == 0 || judge.candidates(&shard.databases) == 0) {
            shared.gauges[shard.lane].level.store(0, Relaxed);
            // Levels are hints. Only a fresh look can tell that there is nothing to evict.
            if is_surveyed && db.shards().all(|shard| shared.level(shard.lane) == 0) {
                if db.holds(server.sharding.data()) {
                    shared.set_supply(Supply::Exhausted);
                } else if (0..shared.gauges.len()).any(|lane| shared.level(lane) > 0) {
                    start_slices(server);
                } else if shared.has_supply(Supply::Flowing) {
                    shared.set_supply(Supply::Unknown);
                }
                return false;
            }
            survey(db, &judge);
            is_surveyed = true;
            continue;
        }
        shared.set_supply(Supply::Flowing);
        let is_runaway = excess > runaway && budget::excess(db) > runaway;
        let yields = is_spent && shared.level(shard.lane) < shared.threshold();
        let is_backed_up = db.effect_count() >= most_effects;
        if excess <= tolerated || is_backed_up || !is_runaway && (effort == 0 || yields) {
            if excess > tolerated {
                start_slices(server);
            }
            return true;
        }
        if is_spent {
            let floor = if is_runaway { 0 } else { shared.threshold() };
            move_hand(db, index, &judge, floor.saturating_sub(3 * STEP));
        }
        evict_one(db, index, &judge);
        effort = effort.saturating_sub(1);
    }
}

/// Measures the level of each shard on loan.
fn survey(db: &Keyspace<'_>, judge: &Judge<'_>) {
    for Shard { lane, memory, databases, .. } in db.shards() {
        let level = memory.hand.look_ahead(judge, databases);
        db.server.memory.gauges[*lane].level.store(level, Relaxed);
    }
}

fn move_hand(db: &mut Keyspace<'_>, index: usize, judge: &Judge<'_>, floor: Score) {
    let (server, tally, limit) = (db.server, &db.stats.tally, db.config().maxmemory as usize);
    let shard = db.shard_mut(index);
    let ShardMemory { hand, ghosts, .. } = &mut shard.memory;
    let freed = std::mem::take(&mut hand.freed_bytes);
    resident::note_eviction(server, freed, limit);
    if judge.is_adaptive() {
        ghosts.fit(judge.candidates(&shard.databases));
        super::pass_time(server, freed, limit);
    }
    let score = hand.advance(judge, &shard.databases, tally, floor);
    if score > 0 {
        // One batch is a noisy measure.
        let level = &server.memory.gauges[shard.lane].level;
        level.store(score.midpoint(level.load(Relaxed).min(score + 4 * STEP)), Relaxed);
    }
    resident::keep_pace(server, shard, limit);
}

#[inline]
fn evict_one(db: &mut Keyspace<'_>, index: usize, judge: &Judge<'_>) {
    let mut victims = std::mem::take(&mut db.shard_mut(index).memory.hand.victims);
    let mut evicted = None;
    if let Some((victim, key)) = victims.pop() {
        let selected = std::mem::replace(&mut db.caller.db, victim.db);
        evicted = db.evict_if(key, |entry| {
            judge.confirms(entry, victim).then(|| (entry.usage(), entry.total_bytes()))
        });
        db.caller.db = selected;
    }
    let model = &db.server.memory.model;
    let ShardMemory { hand, ghosts, .. } = &mut db.shard_mut(index).memory;
    hand.victims = victims;
    if let Some((hash, (usage, bytes))) = evicted {
        if judge.is_adaptive() {
            ghosts.remember(hash, model.legacy(usage));
        }
        hand.freed_bytes += bytes;
    }
}

/// Starts a chain of slices on each shard that is cold enough and has none.
fn start_slices(server: &Server) {
    let threshold = server.memory.threshold();
    for (lane, gauge) in server.memory.gauges.iter().enumerate() {
        if gauge.level.load(Relaxed) >= threshold
            && !gauge.is_evicting.load(Relaxed)
            && !gauge.is_evicting.swap(true, Relaxed)
        {
            server.run(LaneSet::of(lane), |db| {
                db.server.memory.gauges[db.home().lane].is_evicting.store(false, Relaxed);
                slice(db);
            });
        }
    }
}

/// Evicts a little towards the budget, and has more slices follow if that was not enough.
fn slice(db: &mut Keyspace<'_>) {
    if is_allowed(db) {
        evict(db, 0, SLICE);
        db.server.memory.grace.fetch_min(budget::excess(db), Relaxed);
    }
}

pub(super) fn tend(db: &mut Keyspace<'_>) {
    let limit = db.config().maxmemory as usize;
    if !is_allowed(db) {
        // What a load or a pause leaves past the budget is not for the next write to pay.
        db.server.memory.grace.store(budget::excess(db), Relaxed);
    } else if budget::counted(db.server) > limit - limit / 8 || budget::surplus(db) > 0 {
        survey(db, &Judge::new(db));
        slice(db);
    } else {
        db.server.memory.grace.store(0, Relaxed);
    }
}

/// Follows a change of `maxmemory` or its policy. The step holds everything.
pub fn adopt_settings(db: &mut Keyspace<'_>) {
    resident::choose_page_size(db.config().maxmemory as usize);
    let is_adaptive = Judge::new(db).is_adaptive() && db.config().maxmemory > 0;
    for shard in db.shards_mut() {
        shard.memory.hand.victims = Default::default();
        if !is_adaptive {
            shard.memory.ghosts = Default::default();
        }
    }
    db.server.memory.set_supply(Supply::Unknown);
    db.server.memory.grace.store(budget::excess(db), Relaxed);
    slice(db);
}
