//! Client-side caching: which connections have read which of a shard's keys.
//!
//! Invariant: a key leaves the table only with an effect that tells its readers, or once nobody is
//! tracking. As in Redis, keys of all databases share one table.
//!
//! A command only notes its reads and changes among its effects. When its op ends, they are applied
//! to the tables of the held shards, and only what somebody must hear of is left for commit.

use super::Keyspace;
use crate::{Effect, Effects, Shard};
use indexmap::IndexMap;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// The most keys that one read evicts from a table that is too large.
const READ_EFFORT: usize = 100;

/// Each key's readers, in order of id. Some may have left since.
pub(crate) type Readers = IndexMap<Box<[u8]>, SmallVec<[u64; 2]>>;

impl Keyspace<'_> {
    fn held_index_of(&self, key: &[u8]) -> Option<usize> {
        let id = self.shared.sharding.shard_of(key);
        self.shards.binary_search_by_key(&id, |shard| shard.id).ok()
    }

    /// Notes a change for the clients that cache the key, or for all if it is `None`.
    #[inline]
    pub(super) fn invalidate(&mut self, key: Option<&[u8]>, by_client: bool) {
        if self.state().tracking {
            let by = by_client.then_some(self.client.reference.id);
            self.emit(|effects| Effect::Changed { by, key: key.map(|key| effects.keep(key)) });
        }
    }

    /// Applies the reads and changes since the last call, in order. `is_open` tells whether a
    /// connection is still there.
    #[inline(never)]
    pub fn update_tracked(&mut self, is_open: impl Fn(u64) -> bool) {
        let Effects { items, applied_to_tracking, .. } = &mut *self.call.effects;
        let noted: SmallVec<[_; 4]> =
            items.drain(items.len().min(*applied_to_tracking)..).collect();
        for (op, effect) in noted {
            match &effect {
                Effect::Read { client, key } => {
                    self.add_reader(key.clone(), *client, &is_open);
                    self.trim_tracked(self.config().tracking_table_max_keys, READ_EFFORT);
                    continue;
                }
                Effect::Changed { by, key: Some(key) } => {
                    self.tell_readers(key.clone(), *by);
                    if !self.state().tracks_prefixes {
                        continue;
                    }
                }
                Effect::Changed { key: None, .. } => self.forget_tracked(),
                _ => {}
            }
            self.call.effects.items.push((op, effect));
        }
        self.call.effects.applied_to_tracking = self.call.effects.items.len();
    }

    fn add_reader(&mut self, key: Range<usize>, client: u64, is_open: impl Fn(u64) -> bool) {
        let (key, counts) = (&self.call.effects.bytes.copied()[key], &self.shared.tracked);
        let Some(shard) = self.held_index_of(key) else { return };
        let table = &mut self.shards[shard].readers;
        let index = table.get_index_of(key).unwrap_or_else(|| {
            counts.keys.fetch_add(1, Relaxed);
            table.insert_full(key.into(), SmallVec::new()).0
        });
        let readers = &mut table[index];
        if let Err(position) = readers.binary_search(&client) {
            let is_full = readers.spilled() && readers.len() == readers.capacity();
            readers.insert(position, client);
            counts.items.fetch_add(1, Relaxed);
            // A key that never changes must not collect every connection that ever read it.
            if is_full {
                let before = readers.len();
                readers.retain(|reader| is_open(*reader));
                counts.items.fetch_sub(before - readers.len(), Relaxed);
                readers.grow(2 * readers.len());
            }
        }
    }

    /// Invalidates up to `effort` random keys of the held shards, while all shards together have
    /// more than `limit`. A shard with under half its share keeps them: otherwise it could track
    /// nothing once the others had filled the table. Cron takes the excess from those.
    pub fn trim_tracked(&mut self, limit: usize, effort: usize) {
        let (shared, size) = (self.shared, |shard: &Shard| shard.readers.len());
        if limit == 0 || shared.tracked.keys.load(Relaxed) <= limit {
            return;
        }
        let least = (limit / shared.sharding.shards() / 2).max(1);
        let claim = |keys| (keys > limit).then(|| keys - 1);
        for _ in 0..effort {
            let fullest = (0..self.shards.len()).max_by_key(|index| size(&self.shards[*index]));
            let Some(shard) = fullest.filter(|index| size(&self.shards[*index]) >= least) else {
                return;
            };
            if shared.tracked.keys.fetch_update(Relaxed, Relaxed, claim).is_err() {
                return;
            }
            self.drop_tracked(shard, fastrand::usize(..size(&self.shards[shard])), None);
        }
    }

    fn tell_readers(&mut self, key: Range<usize>, by: Option<u64>) {
        let key = &self.call.effects.bytes.copied()[key];
        if let Some(shard) = self.held_index_of(key)
            && let Some(index) = self.shards[shard].readers.get_index_of(key)
        {
            self.shared.tracked.keys.fetch_sub(1, Relaxed);
            self.drop_tracked(shard, index, by);
        }
    }

    /// The caller has taken the key off the count.
    fn drop_tracked(&mut self, shard: usize, index: usize, by: Option<u64>) {
        let entry = self.shards[shard].readers.swap_remove_index(index);
        let (key, readers) = entry.expect("the key is there");
        self.shared.tracked.items.fetch_sub(readers.len(), Relaxed);
        self.emit(|effects| Effect::Invalidate { by, key: effects.keep(&key), readers });
    }

    /// Empties the tables of the held shards, and tells nobody.
    pub fn forget_tracked(&mut self) {
        let shared = self.shared;
        for shard in self.shards_mut() {
            let table = std::mem::take(&mut shard.readers);
            if !table.is_empty() {
                shared.tracked.keys.fetch_sub(table.len(), Relaxed);
                shared.tracked.items.fetch_sub(table.values().map(SmallVec::len).sum(), Relaxed);
                shared.lazyfree.then(move || drop(table));
            }
        }
    }
}
