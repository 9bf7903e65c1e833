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
/// Eviction compacts once the holes between entries take one part in this many of `maxmemory`.
const IDLE_SHARE: usize = 48;
/// The pages that it then empties for each batch of victims.
const PAGES_PER_BATCH: usize = 2;
/// About what the program and the allocator's own tables take, which `used_memory` leaves out.
const FIXED_BYTES: usize = 12 << 20;
/// The same for each worker: its stack, its io_uring and its partly used allocator pages.
const WORKER_BYTES: usize = 256 << 10;
/// The heap gets huge pages at this size, and this much more for each worker. The few megabytes of
/// them that each worker leaves empty are then a small share.
const HUGE_HEAP_BYTES: usize = 32 << 20;
const HUGE_HEAP_WORKER_BYTES: usize = 16 << 20;
/// After a pass over the values, a shard pauses this many times as long as the pass took.
const REST_FACTOR: i64 = 3;
const SHORTEST_REST: i64 = 1000;
/// In a process smaller than this, the allocator's per-thread caches matter, and are quick to free.
const SMALL_PROCESS: usize = 64 << 20;
/// The RSS headroom grows by this many bytes for each byte that RSS grows past [`rss_ceiling`].
const HEADROOM_GAIN: usize = 8;

/// The RSS that is neither data nor fragmentation.
fn fixed_bytes(shared: &Shared) -> usize {
    FIXED_BYTES + WORKER_BYTES * shared.stats.len()
}

fn idle_bytes(shard: &Shard) -> usize {
    shard.databases.iter().map(|database| database.table.idle_bytes()).sum()
}

/// Empties a page of the first table that can spare one and `is_due`. Returns whether it did.
fn compact(shard: &mut Shard, is_due: impl Fn(&Table) -> bool) -> bool {
    let mut tables = shard.databases.iter_mut().map(|database| &mut database.table);
    tables.any(|table| is_due(table) && table.compact())
}

/// Evicting small keys for large ones frees no page by itself. So once the holes of all shards take
/// more than their share of `maxmemory`, the shard that evicts also compacts its tables.
pub(crate) fn keep_pace(shared: &Shared, shard: &mut Shard, limit: usize) {
    let (gauges, idle) = (&shared.memory.gauges, idle_bytes(shard));
    gauges[shard.id].idle.store(idle, Relaxed);
    let most = limit / IDLE_SHARE;
    if idle > most / gauges.len()
        && gauges.iter().map(|gauge| gauge.idle.load(Relaxed)).sum::<usize>() > most
    {
        for _ in 0..PAGES_PER_BATCH {
            let tables = shard.databases.iter_mut().map(|database| &mut database.table);
            let sparsest = tables.max_by_key(|table| table.idle_bytes());
            if !sparsest.is_some_and(Table::compact) && !compact(shard, |_| true) {
                return;
            }
        }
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
    let moves = database.table.defragment(cursor, MOVES);
    counters.active_defrag_hits.add(moves.parts);
    counters.active_defrag_key_hits.add(moves.keys);
    counters.active_defrag_misses.add(moves.skipped_keys);
    counters.active_defrag_key_misses.add(moves.skipped_keys);
    *number += usize::from(cursor.is_at_start());
    true
}

/// The RSS past which eviction starts to keep headroom, when `maxmemory` is `limit`.
fn rss_ceiling(limit: usize, fixed: usize) -> usize {
    limit.saturating_add(limit / 10 + 2 * fixed)
}

/// The most headroom that `overhead` bytes of RSS beyond `used_memory` may cost.
fn most_headroom(limit: usize, overhead: usize, fixed: usize) -> usize {
    // A few megabytes are not worth any keys, even where they are much of a tiny budget.
    (overhead.saturating_sub(4 * fixed) * HEADROOM_GAIN).min(limit / 4)
}

/// Measures fragmentation, adjusts the RSS headroom, and has the lazyfree thread return free memory
/// to the system.
pub(crate) fn release(shared: &Shared, limit: usize) {
    let memory = &shared.memory;
    let (used, resident) = (memory::used(), memory::resident());
    let fixed = fixed_bytes(shared);
    let waste = resident.saturating_sub(used + fixed);
    let is_tight = limit > 0 && waste > 0 && resident > limit.saturating_add(limit / 16);
    memory.waste.store(waste, Relaxed);
    memory::set_frugal(is_tight);
    // The tier's many readers would each leave huge pages nearly empty.
    if shared.packing.tier.get().is_none() {
        memory::choose_heap_pages(HUGE_HEAP_BYTES + HUGE_HEAP_WORKER_BYTES * shared.stats.len());
    }

    // Only growth adds headroom, so that lowering `maxmemory` evicts no more keys than it must.
    let before = memory.last_resident.swap(resident, Relaxed);
    let ceiling = rss_ceiling(limit, fixed);
    let growth = resident.saturating_sub(before.max(ceiling));
    // Well past the ceiling, the headroom must decay more slowly than a creeping RSS builds it.
    let decay = limit / if resident > ceiling.saturating_add(limit / 32) { 4096 } else { 256 };
    let relief = before.max(ceiling).saturating_sub(resident) + decay;
    let rss_headroom =
        (memory.rss_headroom.load(Relaxed) + HEADROOM_GAIN * growth).saturating_sub(relief);
    let most = most_headroom(limit, resident.saturating_sub(used), fixed);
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

/// Decides when the workers should call [`collect_thread`].
///
/// mimalloc keeps a page for the thread that owns it, even once other threads have freed all its
/// blocks, until that thread looks. An idle worker never would. So all are asked when fragmentation
/// has grown, and again at doubling intervals while it lasts, since the last few blocks to be freed
/// can hold many pages.
#[derive(Default)]
pub struct CollectionSchedule {
    /// The least waste since the intervals last started over.
    least_waste: usize,
    /// The cron ticks since then.
    ticks: u64,
}

impl CollectionSchedule {
    /// The longest interval, in ticks: under a minute.
    const LONGEST: u64 = 512;

    /// Must be called once a cron tick.
    pub fn is_due(&mut self, shared: &Shared) -> bool {
        self.advance(shared.memory.waste.load(Relaxed), memory::used())
    }

    fn advance(&mut self, waste: usize, used: usize) -> bool {
        let step = (used / 32).max(1 << 20);
        if waste > self.least_waste + step {
            *self = Self { least_waste: waste, ticks: 0 };
        }
        self.least_waste = self.least_waste.min(waste);
        self.ticks += 1;
        waste > step && (self.ticks.is_power_of_two() || self.ticks.is_multiple_of(Self::LONGEST))
    }
}

/// Gives up the calling thread's empty pages, which cron then returns to the system.
pub fn collect_thread() {
    memory::collect_own(false);
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn the_headroom_is_at_most_a_quarter_and_ignores_fixed_costs() {
        assert_eq!(most_headroom(256 * MIB, 4096 * MIB, FIXED_BYTES), 64 * MIB);
        assert_eq!(most_headroom(256 * MIB, 2 * FIXED_BYTES, FIXED_BYTES), 0);
    }

    #[test]
    fn workers_collect_when_waste_grows_and_ever_more_rarely_while_it_lasts() {
        let mut schedule = CollectionSchedule::default();
        let mut due = |ticks: u32, waste: usize| -> Vec<u32> {
            (1..=ticks).filter(|_| schedule.advance(waste, 64 * MIB)).collect()
        };
        assert_eq!(due(2000, MIB), []);
        assert_eq!(due(1600, 30 * MIB), [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1536]);
        assert_eq!(due(5, 10 * MIB), []);
        assert_eq!(due(5, 20 * MIB), [1, 2, 4]);
    }
}
