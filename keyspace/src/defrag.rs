//! Keeps the memory that the process holds close to the memory that it uses.
//!
//! Entries are moved out of sparse pages, and free pages go back to the system. With
//! `activedefrag`, or with much waste under `maxmemory`, the values outside the entries are moved
//! too. If RSS still grows well past `maxmemory`, eviction keeps part of the budget free (the RSS
//! headroom) until defragmentation has caught up.
//!
//! Invariant: no data changes here, so nothing passes the write hooks.

use crate::{Job, Keyspace, Shard, Shared};
use ostraca_storage::{DefragCursor, Table, memory};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The pages that one slice empties.
const PAGES: usize = 4;
/// The values, or parts of collections, that one slice moves.
const MOVES: usize = 256;
/// About what the program, its stacks and the allocator's own tables take.
const FIXED_BYTES: usize = 12 << 20;
/// The most that they take with many threads. RSS up to this much over the limit evicts no keys.
const MOST_FIXED_BYTES: usize = 24 << 20;
/// After a pass over the values, a shard pauses this many times as long as the pass took.
const REST_FACTOR: i64 = 3;
const SHORTEST_REST: i64 = 1000;
/// In a process smaller than this, the allocator's per-thread caches matter, and are quick to free.
const SMALL_PROCESS: usize = 64 << 20;
/// The RSS headroom grows by this many bytes for each byte that RSS grows past [`rss_ceiling`].
const HEADROOM_GAIN: usize = 8;

fn idle_bytes(shard: &Shard) -> usize {
    shard.databases.iter().map(|database| database.table.idle_bytes()).sum()
}

/// Empties a page of the most wasteful table that `is_due`. Returns whether it did.
fn compact(shard: &mut Shard, is_due: impl Fn(&Table) -> bool) -> bool {
    let mut tables = shard.databases.iter_mut().map(|database| &mut database.table);
    tables.any(|table| is_due(table) && table.compact())
}

/// Evicting small keys for large ones frees no page by itself. So once the holes of all shards take
/// a twelfth of `maxmemory`, the shard that evicts also compacts a page.
pub(crate) fn keep_pace(shared: &Shared, shard: &mut Shard, limit: usize) {
    let (gauges, idle) = (&shared.memory.gauges, idle_bytes(shard));
    gauges[shard.id].idle.store(idle, Relaxed);
    if idle > limit / 12 / gauges.len()
        && gauges.iter().map(|gauge| gauge.idle.load(Relaxed)).sum::<usize>() > limit / 12
    {
        compact(shard, |_| true);
    }
}

pub(crate) fn cron(db: &mut Keyspace<'_>) {
    let (config, waste) = (db.config(), db.shared.memory.waste.load(Relaxed) as u64);
    let limit = config.maxmemory as usize;
    let is_asked = config.activedefrag
        && waste >= config.active_defrag_ignore_bytes
        && waste * 100 >= memory::used() as u64 * u64::from(config.active_defrag_threshold_lower);
    let is_needed = limit > 0
        && waste > config.maxmemory / 8
        && db.shared.memory.last_resident.load(Relaxed) > limit;
    let is_fragmented = is_asked || is_needed;
    let now = db.now();
    let state = &mut db.home().memory.defragmentation;
    if !is_fragmented {
        state.pass = None;
    } else if state.pass.is_none() && now >= state.rests_until {
        state.pass = Some((0, DefragCursor::default(), now));
    }
    if !db.shared.is_queued(db.home().id, Job::Defragment) {
        slice(db);
    }
}

pub(crate) fn slice(db: &mut Keyspace<'_>) {
    let (shared, shard) = (db.shared, db.home());
    let is_sparse = |table: &Table| table.idle_bytes() > table.entry_bytes() / 4;
    let has_holes = (0..PAGES).all(|_| compact(shard, is_sparse));
    let (shard_id, gauge) = (shard.id, &shared.memory.gauges[shard.id]);
    gauge.idle.store(idle_bytes(shard), Relaxed);
    let has_more = has_holes | move_values(db);

    if has_more {
        shared.request_slice(shard_id, Job::Defragment);
    }
}

/// Continues the pass over the values, if one is running. Returns whether it has more to do.
fn move_values(db: &mut Keyspace<'_>) -> bool {
    let (now, counters) = (db.now(), &db.stats.counters);
    let Shard { databases, memory, .. } = db.home();
    let state = &mut memory.defragmentation;
    let Some((number, cursor, began)) = &mut state.pass else { return false };
    let Some(database) = databases.get_mut(*number) else {
        state.rests_until = now + (REST_FACTOR * (now - *began)).max(SHORTEST_REST);
        state.pass = None;
        return false;
    };
    counters.active_defrag_hits.add(database.table.defragment(cursor, MOVES) as u64);
    *number += usize::from(cursor.is_at_start());
    true
}

/// The RSS past which eviction starts to keep headroom, when `maxmemory` is `limit`.
fn rss_ceiling(limit: usize) -> usize {
    limit.saturating_add(limit / 10 + MOST_FIXED_BYTES)
}

/// Measures fragmentation, adjusts the RSS headroom, and has the lazyfree thread return free memory
/// to the system.
pub(crate) fn release(shared: &Shared, limit: usize) {
    let memory = &shared.memory;
    let (used, resident) = (memory::used(), memory::resident());
    let waste = resident.saturating_sub(used + FIXED_BYTES);
    let is_tight = limit > 0 && waste > 0 && resident > limit.saturating_add(limit / 16);
    memory.waste.store(waste, Relaxed);
    memory::set_frugal(is_tight);

    // Only growth adds headroom, so that lowering `maxmemory` evicts no more keys than it must.
    let (before, ceiling) = (memory.last_resident.swap(resident, Relaxed), rss_ceiling(limit));
    let growth = resident.saturating_sub(before.max(ceiling));
    // Well past the ceiling, the headroom must decay more slowly than a creeping RSS builds it.
    let decay = limit / if resident > ceiling.saturating_add(limit / 32) { 4096 } else { 256 };
    let relief = before.max(ceiling).saturating_sub(resident) + decay;
    let rss_headroom =
        (memory.rss_headroom.load(Relaxed) + HEADROOM_GAIN * growth).saturating_sub(relief);
    // A few megabytes are not worth any keys, even where they are much of a tiny budget.
    let most =
        (resident.saturating_sub(used + 2 * MOST_FIXED_BYTES) * HEADROOM_GAIN).min(limit / 4 * 3);
    memory.rss_headroom.store(rss_headroom.min(most), Relaxed);

    if !memory.is_releasing.swap(true, Relaxed) {
        let is_releasing = Arc::clone(&memory.is_releasing);
        shared.lazyfree.then(move || {
            memory::release_free(is_tight || waste > used / 2);
            is_releasing.store(false, Relaxed);
        });
    }
}

/// Under heavy eviction the next cron tick is too late, so RSS is also measured every so many
/// evicted bytes.
pub(crate) fn note_eviction(shared: &Shared, bytes: usize, limit: usize) {
    let period = (limit / 128).max(1 << 20);
    let before = shared.memory.evicted_bytes.fetch_add(bytes, Relaxed);
    if before % period + bytes >= period {
        memory::collect_own(false);
        release(shared, limit);
    }
}

/// Returns all free memory to the system, soon.
pub fn purge(shared: &Shared) {
    shared.lazyfree.then(|| memory::release_free(true));
}

/// Called by a worker that has gone idle. Returns its free memory to the system, if there is enough
/// to be worth splitting huge pages.
pub fn trim_buffers(shared: &Shared) {
    memory::collect_own(shared.memory.last_resident.load(Relaxed) < SMALL_PROCESS);
    shared.lazyfree.then(|| {
        let used = memory::used();
        if memory::resident() > used + used / 16 {
            memory::release_spares();
            memory::release_free(true);
        }
    });
}
