//! The door for changes to whole databases. The step must hold every shard.

use super::Keyspace;
use crate::engine::Disposal;
use crate::engine::shard::Database;
use ostraca_storage::Entry;
use std::collections::BTreeSet;

const FEW_KEYS: usize = 64;

impl Keyspace<'_> {
    /// Empties one database, or all. Returns the number of keys, which are freed in the background.
    pub fn flush(&mut self, only: Option<u32>) -> usize {
        let (mut removed, mut keys): (Vec<Database>, _) = (Vec::new(), 0);
        let count = self.shards().map(|shard| shard.databases.len()).max().unwrap_or(0) as u32;
        for db in only.map_or(0..count, |db| db..count.min(db + 1)) {
            self.announce_replacement(db, None);
            for shard in self.shards_mut() {
                if let Some(database) = shard.databases.get_mut(db as usize) {
                    let database = std::mem::take(database);
                    keys += database.table.len();
                    shard.changes += database.table.len() as u64;
                    removed.extend(shard.keep_for_snapshot(database));
                }
            }
        }
        let values = removed.iter().map(|database| database.table.len()).sum();
        let bytes = removed.iter().map(|database| database.table.entry_bytes()).sum();
        // A transaction cannot wait for the disposal thread, so it frees a few small keys itself.
        let entries = || removed.iter().flat_map(|database| database.table.iter());
        let is_trifle = self.is_nested()
            && values <= FEW_KEYS
            && entries().map(Entry::total_bytes).sum::<usize>() < Disposal::LARGE;
        if values > 0 && !is_trifle {
            self.server.disposal.discard(removed, values, bytes);
        }
        self.invalidate(None, true);
        self.is_dirty = true;
        keys
    }

    pub fn swap_databases(&mut self, one: u32, other: u32) {
        if one != other {
            self.announce_replacement(one, Some(other));
            self.announce_replacement(other, Some(one));
            for shard in self.shards_mut() {
                shard.database_mut(one.max(other));
                shard.databases.swap(one as usize, other as usize);
                [one, other].into_iter().for_each(|db| shard.database_mut(db).notes = None);
            }
        }
        self.mark_dirty();
    }

    /// Tells watchers and waiters that `db` is about to hold the keys of `source`, or none.
    fn announce_replacement(&mut self, db: u32, source: Option<u32>) {
        // Sorted, so that the order of service depends neither on shards nor on a hash's secret.
        let awaited = self.shards().flat_map(|shard| shard.waiters.keys(db));
        let awaited: BTreeSet<Vec<u8>> = awaited.map(Vec::from).collect();
        awaited.iter().for_each(|key| self.mark_ready(db, key));
        for index in 0..self.shards.len() {
            let shard = &self.shards[index];
            let watched: Vec<Vec<u8>> = shard.watches.keys(db).map(Vec::from).collect();
            for key in watched {
                let liveness = |db| self.stored(db, &key).map(|entry| self.is_live(entry));
                let (old, new) = (liveness(db), source.and_then(liveness));
                let watches = &mut self.shards[index].watches;
                if old == Some(true) || new == Some(true) {
                    watches.touch(db, &key, false);
                } else {
                    watches.stays_gone(db, &key, old.is_some(), new.is_some());
                }
            }
        }
    }
}
