//! The write hooks for whole databases: FLUSHDB, FLUSHALL and SWAPDB.
//!
//! Invariant: the op holds every shard, and watchers and waiters are signalled before the keys go.

use super::Keyspace;
use crate::{Database, Lazyfree, hit_curve, snapshot};
use ostraca_storage::Entry;
use std::collections::BTreeSet;

const FEW_KEYS: usize = 64;

/// Empties one database, or all. Returns the number of keys, which are freed in the background.
pub fn flush(db: &mut Keyspace<'_>, only: Option<u32>) -> usize {
    hit_curve::move_databases(db, |number| only.is_some_and(|it| it != number).then_some(number));
    let (mut removed, mut keys): (Vec<Database>, _) = (Vec::new(), 0);
    let count = db.shards().map(|shard| shard.databases.len()).max().unwrap_or(0) as u32;
    for number in only.map_or(0..count, |number| number..count.min(number + 1)) {
        signal_replacement(db, number, None);
        for shard in db.shards_mut() {
            if let Some(database) = shard.databases.get_mut(number as usize) {
                let database = std::mem::take(database);
                keys += database.table.len();
                shard.changes += database.table.len() as u64;
                removed.extend(snapshot::keep_flushed(&mut shard.saving, database));
            }
        }
    }
    let values = removed.iter().map(|database| database.table.len()).sum();
    let bytes = removed.iter().map(|database| database.table.entry_bytes()).sum();
    // A transaction cannot wait for the lazyfree thread, so it frees a few small keys itself.
    let entries = || removed.iter().flat_map(|database| database.table.iter());
    let frees_inline = db.is_nested()
        && values <= FEW_KEYS
        && entries().map(Entry::total_bytes).sum::<usize>() < Lazyfree::LARGE;
    if values > 0 && !frees_inline {
        db.shared.lazyfree.discard(removed, values, bytes);
    }
    if only.is_none() {
        db.shared.packing.families.forget();
    }
    db.invalidate(None, true);
    db.call.is_dirty = true;
    keys
}

pub fn swap(db: &mut Keyspace<'_>, one: u32, other: u32) {
    if one != other {
        let swapped =
            |number| if [one, other].contains(&number) { number ^ one ^ other } else { number };
        hit_curve::move_databases(db, |number| Some(swapped(number)));
        signal_replacement(db, one, Some(other));
        signal_replacement(db, other, Some(one));
        for shard in db.shards_mut() {
            shard.database_mut(one.max(other));
            shard.databases.swap(one as usize, other as usize);
            for number in [one, other] {
                shard.database_mut(number).notes = None;
            }
        }
    }
    db.mark_dirty();
}

/// Tells watchers and waiters that `number` is about to hold the keys of `source`, or none.
fn signal_replacement(db: &mut Keyspace<'_>, number: u32, source: Option<u32>) {
    // Sorted, so that the order of service depends neither on shards nor on a hash's secret.
    let awaited = db.shards().flat_map(|shard| shard.waiters.keys(number));
    let awaited: BTreeSet<Vec<u8>> = awaited.map(Vec::from).collect();
    for key in awaited.iter() {
        db.mark_ready(number, key);
    }
    for index in 0..db.shards.len() {
        let shard = &db.shards[index];
        let watched: Vec<Vec<u8>> = shard.watches.keys(number).map(Vec::from).collect();
        for key in watched {
            let liveness = |number| db.stored(number, &key).map(|entry| db.is_live(entry));
            let (old, new) = (liveness(number), source.and_then(liveness));
            let watches = &mut db.shards[index].watches;
            if old == Some(true) || new == Some(true) {
                watches.touch(number, &key, false);
            } else {
                watches.stays_gone(number, &key, old.is_some(), new.is_some());
            }
        }
    }
}

impl Keyspace<'_> {
    /// How many shards have keys, whether held or not.
    pub fn shard_count(&self) -> usize {
        self.shared.sharding.shards()
    }

    /// Publishes the size of the selected database on each held shard.
    pub fn note_sizes(&self) {
        let db = self.caller.db;
        for shard in self.shards() {
            let keys = shard.table(db).map_or(0, |table| table.len());
            self.shared.shard_sizes.note(shard.id, db, keys);
        }
    }
}
