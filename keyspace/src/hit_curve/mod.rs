//! Estimates the hit ratio that the server would have with less or more memory.
//!
//! ```text
//! reads and writes of sampled keys  ──▶ a shard's buffer ──▶ five miniature caches ──▶ misses
//! ```
//!
//! Keys are sampled by their hash, so the sample has all the uses of the keys that it has. A cache
//! of a sixty-fourth of some size then misses on them about as often as one of the whole size would.
//!
//! A key is charged its plain size, so packing it later needs no event. Instead, each cache holds its
//! multiple of what the server really holds, which includes what compression saves. A disk tier adds
//! its capacity to every size, as far as that size has room for the keys.
//!
//! Invariant: the sample is bounded. When it has too many keys, it is halved.

mod miniature;
mod simulation;

pub use simulation::FACTORS;

use crate::client::CallerFlags;
use crate::victims::Policy;
use crate::{Database, Keyspace, Shard, Shared, budget};
use crossbeam_utils::CachePadded;
use miniature::{Id, Rules, Stored};
use ostraca_config::Config;
use ostraca_storage::{Entry, Kind, LEAST_MOVED, PackedRef};
use simulation::{Access, Event, FIRST_LEVEL, Simulation, Tables, mask};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A shard hands its events over when it has so many, unless another shard is doing that.
const BUFFERED: usize = 16;
/// With so many, it waits for its turn.
const MOST_BUFFERED: usize = 256;
/// About the memory of a key whose string is on disk, beside its name.
const TIERED_KEY_BYTES: usize = 64;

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

/// The share of recent reads that found their value in the disk tier.
pub fn tier_hit_ratio(shared: &Shared) -> f64 {
    let totals = totals(shared);
    shared.hit_curve.lock().as_ref().map_or(0.0, |simulation| simulation.tier_hit_ratio(totals))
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
    let packed = entry.and_then(Entry::packed);
    let access = access(entry.map(|entry| {
        let is_collection = entry.kind() != Kind::String;
        // Weighing a large collection is slow, so a busy one is weighed once for each buffer.
        let mut earlier = events.iter().rev().filter(|it| is_collection && it.id == id);
        let earlier = earlier.find_map(|it| it.access.stored().filter(|it| it.is_collection));
        let weigh = if packed.is_some() { Entry::plain_bytes } else { Entry::total_bytes };
        let bytes = earlier.map_or_else(|| weigh(entry), |it| it.bytes);
        let can_move = entry.string_length().is_some_and(|length| length >= LEAST_MOVED);
        let unmovable_bytes = if can_move { key.len() + TIERED_KEY_BYTES } else { bytes };
        Stored {
            bytes,
            unmovable_bytes,
            deadline: entry.deadline().unwrap_or(i64::MAX),
            is_collection,
        }
    }));
    let touches = !db.caller.flags.contains(CallerFlags::NO_TOUCH);
    let is_on_disk = packed.is_some_and(PackedRef::is_on_disk);
    match events.last_mut() {
        Some(last)
            if (last.id, last.access, last.is_on_disk) == (id, access, is_on_disk)
                && last.times < u32::MAX =>
        {
            last.times += 1;
        }
        _ => events.push(Event { id, access, times: 1, touches, is_on_disk }),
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
    let (shared, config) = (db.shared, db.config());
    let simulation =
        simulation.get_or_insert_with(|| Box::new(Simulation::new(shared.sharding.shards())));
    let tier = shared.packing.tier.get().filter(|_| config.maxmemory > 0);
    let too_long = tier.map(|tier| tier.too_long());
    let mut tables: Tables = shard.databases.iter().map(|it| measure(it, too_long)).sum();
    tables.bytes += shard.memory.ghosts.bytes();
    simulation.note_tables(shard.id, tables);
    let (size, startup) = (reference_size(config), shared.memory.startup.load(Relaxed));
    let (used, tier) = (budget::counted(shared), tier.map(|tier| tier.figures()));
    simulation.resize((size, config.maxmemory > 0), (used, startup), tier.as_ref());
    let policy = Policy::new(db.state(), db.now, &shared.memory);
    simulation.run(&Rules { policy, config, meter: db.state().fast.meter, now: db.now }, events);
    events.clear();
    shared.hit_curve.set_mask(mask(simulation.level));
}

/// The disk tier, if there is one, takes no string of `too_long` bytes.
fn measure(Database { table, .. }: &Database, too_long: Option<usize>) -> Tables {
    /// The table's bytes for a key, beside its entry.
    const INDEX_BYTES: usize = 10;
    let packed = table.packed_totals();
    Tables {
        bytes: table.entry_bytes() + INDEX_BYTES * table.len(),
        keys: table.len(),
        packed_values: packed.compressed_values + packed.tiered_values,
        // The table's estimate may be a quarter short, and leaves out the allocator's rounding.
        movable_bytes: too_long.map_or(0, |too_long| table.movable_bytes(too_long) / 2 * 3),
    }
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
