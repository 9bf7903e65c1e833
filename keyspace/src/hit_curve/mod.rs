//! Estimates the hit ratio that the server would have with less or more memory.
//!
//! ```text
//! reads and writes of sampled keys  ──▶ a shard's buffer ──▶ five miniature caches ──▶ misses
//! ```
//!
//! Keys are sampled by their hash, so the sample has all the uses of the keys that it has. A cache
//! of a sixty-fourth of some size then misses on them about as often as one of the whole size would.
//!
//! Invariant: the sample is bounded. When it has too many keys, it is halved.

mod miniature;
mod simulation;

pub use simulation::FACTORS;

use crate::client::CallerFlags;
use crate::victims::Policy;
use crate::{Keyspace, Shard, Shared, budget};
use crossbeam_utils::CachePadded;
use miniature::{Id, Rules, Stored};
use ostraca_config::Config;
use ostraca_storage::{Entry, Kind};
use simulation::{Access, Event, FIRST_LEVEL, Simulation, mask};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A shard hands its events over when it has so many, unless another shard is doing that.
const BUFFERED: usize = 16;
/// With so many, it waits for its turn.
const MOST_BUFFERED: usize = 256;

pub struct HitCurve {
    /// The bits that are zero in the hash of a sampled key. All are set while sampling is off.
    mask: AtomicU64,
    simulation: CachePadded<Mutex<Option<Box<Simulation>>>>,
}

/// A shard's events that the simulation has not seen yet.
#[derive(Default)]
pub(crate) struct Events(std::cell::RefCell<Vec<Event>>);

impl Default for HitCurve {
    fn default() -> Self {
        Self { mask: mask(FIRST_LEVEL).into(), simulation: CachePadded::default() }
    }
}

impl HitCurve {
    /// The only test that a key outside the sample costs.
    #[inline(always)]
    pub(crate) fn samples(&self, hash: u64) -> bool {
        hash & self.mask.load(Relaxed) == 0
    }

    /// Stores only a change, so that the mask stays in every core's cache.
    fn set_mask(&self, mask: u64) {
        if self.mask.load(Relaxed) != mask {
            self.mask.store(mask, Relaxed);
        }
    }

    /// Which keys come here depends on the hash's secret, so a simulated thread must not yield.
    fn lock(&self) -> MutexGuard<'_, Option<Box<Simulation>>> {
        self.simulation.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A point for each of [`FACTORS`]. The ratios are `None` until a key has been read.
pub fn estimate(shared: &Shared, config: &Config) -> [(u64, Option<f64>); FACTORS.len()] {
    let size = reference_size(config) as f64;
    let totals = totals(shared);
    let ratios = match shared.hit_curve.lock().as_ref() {
        Some(simulation) => simulation.hit_ratios(totals),
        None => Simulation::new(0).hit_ratios(totals),
    };
    std::array::from_fn(|at| ((size * FACTORS[at]) as u64, ratios.map(|ratios| ratios[at])))
}

fn reference_size(config: &Config) -> usize {
    if config.maxmemory > 0 { config.maxmemory as usize } else { ostraca_storage::memory::used() }
}

/// The server's hits and misses.
fn totals(shared: &Shared) -> [f64; 2] {
    [shared.total(|it| &it.keyspace_hits), shared.total(|it| &it.keyspace_misses)].map(|n| n as f64)
}

#[cold]
#[inline(never)]
pub(crate) fn note_read(db: &Keyspace<'_>, key: &[u8], entry: Option<Entry<'_>>) {
    note(db, key, entry, |stored| stored.map_or(Access::Miss, Access::Hit));
}

/// Follows a change by a client, after which the key is `entry`.
#[cold]
#[inline(never)]
pub(crate) fn note_write(db: &Keyspace<'_>, key: &[u8], entry: Option<Entry<'_>>) {
    note(db, key, entry, |stored| stored.map_or(Access::Removal, Access::Write));
}

#[cold]
#[inline(never)]
pub(crate) fn note_eviction(db: &Keyspace<'_>, key: &[u8]) {
    note(db, key, None, |_| Access::Eviction);
}

#[inline]
fn note(
    db: &Keyspace<'_>,
    key: &[u8],
    entry: Option<Entry<'_>>,
    access: impl FnOnce(Option<Stored>) -> Access,
) {
    if !db.config().hit_curve || db.is_sandboxed() {
        return;
    }
    let (located, curve) = (db.locate(key), &db.shared.hit_curve);

    let (id, shard) = (Id(located.hash, db.caller.db), &db.held_shards()[located.shard]);
    let mut events = shard.memory.events.0.borrow_mut();
    let access = access(entry.map(|entry| {
        let is_collection = entry.kind() != Kind::String;
        // Weighing a large collection is slow, so a busy one is weighed once for each buffer.
        let mut earlier = events.iter().rev().filter(|it| is_collection && it.id == id);
        let earlier = earlier.find_map(|it| it.access.stored().filter(|it| it.is_collection));
        let bytes = earlier.map_or_else(|| entry.total_bytes(), |it| it.bytes);
        Stored { bytes, deadline: entry.deadline().unwrap_or(i64::MAX), is_collection }
    }));
    let touches = !db.caller.flags.contains(CallerFlags::NO_TOUCH);
    match events.last_mut() {
        Some(last) if last.id == id && last.access == access && last.times < u32::MAX => {
            last.times += 1;
        }
        _ => events.push(Event { id, access, times: 1, touches }),
    }
    if events.len() >= MOST_BUFFERED {
        run(db, shard, &mut events, &mut curve.lock());
    } else if events.len() >= BUFFERED
        && let Ok(mut simulation) = curve.simulation.try_lock()
    {
        run(db, shard, &mut events, &mut simulation);
    }
}

#[inline(never)]
fn run(
    db: &Keyspace<'_>,
    shard: &Shard,
    events: &mut Vec<Event>,
    simulation: &mut Option<Box<Simulation>>,
) {
    /// The table's bytes for a key, beside its entry.
    const INDEX_BYTES: usize = 10;
    let (shared, config) = (db.shared, db.config());
    let simulation =
        simulation.get_or_insert_with(|| Box::new(Simulation::new(shared.sharding.shards())));
    let tables =
        shard.databases.iter().map(|it| it.table.entry_bytes() + INDEX_BYTES * it.table.len());
    simulation.note_tables(shard.id, tables.sum::<usize>() + shard.memory.ghosts.bytes());
    let (size, startup) = (reference_size(config), shared.memory.startup.load(Relaxed));
    simulation.resize(size, config.maxmemory > 0, budget::counted(shared), startup);
    let policy = Policy::new(db.state(), db.now, &shared.memory);
    simulation.run(&Rules { policy, config, meter: db.state().fast.meter, now: db.now }, events);
    events.clear();
    shared.hit_curve.set_mask(mask(simulation.level));
}

/// Has the simulation see all that the held shards have sampled.
pub fn catch_up(db: &Keyspace<'_>) {
    for shard in db.shards() {
        let mut events = shard.memory.events.0.borrow_mut();
        if db.config().hit_curve && !events.is_empty() {
            run(db, shard, &mut events, &mut db.shared.hit_curve.lock());
        }
        events.clear();
    }
}

pub(crate) fn cron(db: &Keyspace<'_>) {
    catch_up(db);
    let curve = &db.shared.hit_curve;
    if db.held_shards()[0].id == 0 {
        let mut simulation = curve.lock();
        simulation.take_if(|_| !db.config().hit_curve);
        if let Some(simulation) = simulation.as_mut() {
            simulation.fade(totals(db.shared));
            curve.set_mask(mask(simulation.level));
        } else if !db.config().hit_curve {
            curve.set_mask(u64::MAX);
        }
    }
}

/// Starts the counts of misses anew, after a change of settings or a reset of the statistics. The
/// op must hold every shard.
pub fn restart(db: &Keyspace<'_>) {
    catch_up(db);
    if db.config().hit_curve {
        let mut simulation = db.shared.hit_curve.lock();
        run(db, &db.held_shards()[0], &mut Vec::new(), &mut simulation);
        simulation.as_mut().expect("it has just run").restart(totals(db.shared));
    }
}

/// Follows a flush or a swap: `moved` says where each database's keys are now, if anywhere.
pub(crate) fn move_databases(db: &Keyspace<'_>, moved: impl Fn(u32) -> Option<u32>) {
    catch_up(db);
    if let Some(simulation) = db.shared.hit_curve.lock().as_mut() {
        simulation.move_databases(moved);
    }
}
