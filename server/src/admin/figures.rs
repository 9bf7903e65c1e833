//! What INFO, MEMORY and the metrics know of the shards, read from one shard at a time or from all.

use crate::admin::prelude::*;
use crate::pubsub::{Kind, PubSubState};
use ostraca_keyspace::{Database, Shard};
use ostraca_storage::{Histogram, PackedTotals, Table};
use std::collections::BTreeMap;

/// About this many buckets of a database are sampled for its average time to live.
const SAMPLED_BUCKETS: usize = 64;

#[derive(Default)]
pub struct Figures {
    /// In order of id.
    pub shards: Vec<ShardFigures>,
    /// The names that have subscribers, for each of [`Kind::ALL`].
    pub subscriptions: [usize; 3],
}

pub struct ShardFigures {
    pub id: usize,
    pub changes: u64,
    pub ops: u64,
    pub busy_nanoseconds: u64,
    /// The expiring keys that a replica's own clients wrote.
    pub local_deadlines: usize,
    pub watched_keys: usize,
    pub awaited_keys: usize,
    pub keys_waking_on_removal: usize,
    pub ghost_bytes: usize,
    pub idle_bytes: usize,
    /// Those that have keys, by number.
    databases: Vec<(usize, DatabaseFigures)>,
}

#[derive(Default)]
pub struct DatabaseFigures {
    pub keys: usize,
    pub expires: usize,
    pub expiring_hashes: usize,
    pub index_bytes: usize,
    packed: PackedTotals,
    /// By kind of value.
    pub histograms: Vec<Histogram>,
    /// The milliseconds that sampled keys have left, and how many keys that stands for.
    lives: (f64, f64),
    /// The keys that are past their deadline and not yet removed, by the same sample.
    stale: f64,
}

impl Figures {
    /// The figures of the held shards.
    pub fn read(db: &mut Context<'_>) -> Self {
        let subscriptions = db.as_control().map_or([0; 3], |mut db| {
            Kind::ALL.map(|kind| db.control::<PubSubState>().subscriptions.names(kind).len())
        });
        Self {
            shards: db.shards().map(|shard| ShardFigures::read(db, shard)).collect(),
            subscriptions,
        }
    }

    pub fn join(parts: Vec<Self>) -> Self {
        let mut whole = Self::default();
        for part in parts {
            whole.shards.extend(part.shards);
            whole.subscriptions = whole.subscriptions.max(part.subscriptions);
        }
        whole.shards.sort_by_key(|shard| shard.id);
        whole
    }

    pub fn total(&self, figure: impl Fn(&ShardFigures) -> usize) -> usize {
        self.shards.iter().map(figure).sum()
    }

    pub fn packed(&self) -> PackedTotals {
        let mut totals = PackedTotals::default();
        for (_, database) in self.shards.iter().flat_map(|shard| &shard.databases) {
            totals.add(database.packed);
        }
        totals
    }

    /// The share of the expiring keys that are past their deadline, from a sample.
    pub fn stale_percentage(&self) -> f64 {
        let databases = self.shards.iter().flat_map(|shard| &shard.databases);
        let stale = databases.fold(0.0, |sum, (_, database)| sum + database.stale);
        100.0 * stale / self.total(ShardFigures::expires).max(1) as f64
    }

    /// The databases that have keys, by number.
    pub fn databases(&self) -> BTreeMap<usize, DatabaseFigures> {
        let mut all = BTreeMap::<_, DatabaseFigures>::new();
        for (number, part) in self.shards.iter().flat_map(|shard| &shard.databases) {
            let whole = all.entry(*number).or_default();
            whole.keys += part.keys;
            whole.expires += part.expires;
            whole.stale += part.stale;
            whole.expiring_hashes += part.expiring_hashes;
            whole.index_bytes += part.index_bytes;
            whole
                .histograms
                .resize(part.histograms.len().max(whole.histograms.len()), Histogram::default());
            for (whole, part) in whole.histograms.iter_mut().zip(&part.histograms) {
                whole.add(part);
            }
            whole.lives = (whole.lives.0 + part.lives.0, whole.lives.1 + part.lives.1);
        }
        all
    }
}

impl ShardFigures {
    fn read(db: &Context<'_>, shard: &Shard) -> Self {
        let used = shard.databases.iter().enumerate().filter(|(_, it)| !it.table.is_empty());
        Self {
            id: shard.id,
            changes: shard.changes,
            ops: shard.ops,
            busy_nanoseconds: shard.busy_nanoseconds,
            local_deadlines: shard
                .databases
                .iter()
                .flat_map(|it| &it.local_deadlines)
                .map(|it| it.len())
                .sum(),
            watched_keys: shard.watches.len(),
            awaited_keys: shard.waiters.len(),
            keys_waking_on_removal: shard.waiters.len_waking_on_removal(),
            ghost_bytes: shard.memory.ghosts.bytes(),
            idle_bytes: shard.databases.iter().map(|it| it.table.idle_bytes()).sum(),
            databases: used.map(|(number, it)| (number, DatabaseFigures::read(db, it))).collect(),
        }
    }

    pub fn keys(&self) -> usize {
        self.databases.iter().map(|(_, it)| it.keys).sum()
    }

    pub fn expires(&self) -> usize {
        self.databases.iter().map(|(_, it)| it.expires).sum()
    }
}

impl DatabaseFigures {
    fn read(db: &Context<'_>, database: &Database) -> Self {
        let table = &database.table;
        let (expires, buckets) =
            (table.volatile_len(), SAMPLED_BUCKETS.div_ceil(db.engine.sharding().shards()));
        let weigh = |life| (life * expires as f64, expires as f64);
        let (mean_life, stale_share) = sample_deadlines(db, table, buckets);
        Self {
            keys: table.len(),
            expires,
            expiring_hashes: database.field_deadlines.len(),
            index_bytes: table.index_bytes(),
            packed: table.packed_totals(),
            histograms: table.histograms().to_vec(),
            lives: mean_life.map_or((0.0, 0.0), weigh),
            stale: stale_share * expires as f64,
        }
    }

    /// In milliseconds, from a sample.
    pub fn mean_life(&self) -> u64 {
        (self.lives.0 / self.lives.1.max(1.0)) as u64
    }
}

/// The milliseconds that a sample of the table's expiring keys have left, and the share that have none.
fn sample_deadlines(db: &Keyspace, table: &Table, buckets: usize) -> (Option<f64>, f64) {
    let (mut random, mut sum, mut count, mut stale) = (db.random(), 0.0, 0, 0);
    for _ in 0..if table.volatile_len() > 0 { buckets } else { 0 } {
        table.sample(&mut random, true, |entry| {
            if let Some(deadline) = entry.deadline().filter(|deadline| *deadline > db.now()) {
                sum += (deadline - db.now()) as f64;
                count += 1;
            } else if entry.deadline().is_some() {
                stale += 1;
            }
        });
    }
    let stale_share = f64::from(stale) / f64::from((stale + count).max(1));
    ((count > 0).then(|| sum / f64::from(count)), stale_share)
}
