//! The slow commands that must hear of changes to a database's keys.
//!
//! Invariant: an observer stays with its keys through SWAPDB, and leaves with them in a flush.

use super::feed::Pinned;
use super::keys_walk::KeysWalk;
use super::purge::Purges;
use super::values_walk::ValuesWalk;
use crate::client::Client;
use crate::{Database, Shard, Uncounted};
use ostraca_storage::{Entry, Table};
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock, Weak};

#[derive(Default)]
pub(crate) struct Observers {
    clones: HashMap<Box<[u8]>, Vec<Weak<CloneWatch>>>,
    /// The oldest first.
    pub(super) walks: VecDeque<KeysWalk>,
    pub(super) values: Vec<ValuesWalk>,
    pub(super) purges: Purges,
}

/// Tells whether a key may have changed since it was cloned.
#[derive(Default)]
pub(super) struct CloneWatch {
    /// For a reply: its connection, and the size of the value. Once the key changes, the clone may
    /// be all that keeps that much alive.
    reader: Option<(Arc<Client>, usize)>,
    change: OnceLock<Option<(Pinned, Uncounted)>>,
}

impl CloneWatch {
    /// Starts to watch a key, which need not exist.
    pub fn begin(
        shard: &mut Shard,
        db: u32,
        key: &[u8],
        reader: Option<(Arc<Client>, usize)>,
    ) -> Arc<Self> {
        let watch = Arc::new(Self { reader, change: OnceLock::new() });
        let watches = Observers::of(shard, db).clones.entry(key.into()).or_default();
        if watches.len() == watches.capacity() {
            watches.retain(|watch| watch.strong_count() > 0);
        }
        watches.push(Arc::downgrade(&watch));
        watch
    }

    /// Whether the key is as it was. After a flush or a swap, its database has no such watch.
    pub fn holds(self: &Arc<Self>, shard: &Shard, db: u32, key: &[u8]) -> bool {
        let observers = shard.databases.get(db as usize).and_then(|it| it.observers.as_ref());
        let mut watches = observers.and_then(|it| it.clones.get(key)).into_iter().flatten();
        watches.any(|watch| watch.as_ptr() == Arc::as_ptr(self))
    }

    fn end_all(watches: Vec<Weak<Self>>) {
        for watch in watches.iter().filter_map(Weak::upgrade) {
            watch.change.get_or_init(|| {
                let (client, bytes) = watch.reader.as_ref()?;
                let mut uncounted = Uncounted::default();
                uncounted.raise_to(*bytes);
                Some((Pinned::new(client, *bytes), uncounted))
            });
        }
    }
}

impl Observers {
    pub(super) fn of(shard: &mut Shard, db: u32) -> &mut Self {
        shard.has_observers = true;
        shard.database_mut(db).observers.get_or_insert_default()
    }

    /// Lets go of a table whose keys are all about to be freed.
    pub fn end(mut self, table: &Table) {
        self.finish_walks(table);
        for watches in self.clones.into_values() {
            CloneWatch::end_all(watches);
        }
        for walk in self.values {
            walk.end(table);
        }
        self.purges.end(table);
    }

    pub(super) fn finish_walks(&mut self, table: &Table) {
        for mut walk in self.walks.drain(..) {
            while walk.step(table, &self.purges) {}
        }
    }
}

/// Must be called before a key is created, changed or removed.
#[inline(never)]
pub(crate) fn note_change(database: &mut Database, hash: u64, key: &[u8]) {
    let Some(observers) = &mut database.observers else { return };
    if let Some(watches) = observers.clones.remove(key) {
        CloneWatch::end_all(watches);
    }
    let entry = || -> Option<Entry<'_>> { Some(database.table.find(hash, key)?.1) };
    // The walks must hear first, while the purges still cover the key.
    for walk in &mut observers.walks {
        walk.decide(hash, key, entry, &observers.purges);
    }
    for walk in &mut observers.values {
        walk.decide(hash, key, entry);
    }
    observers.purges.decide(hash, key, entry);
}

/// Drops the observers of commands that have ended, so that writes stop paying for them.
pub(crate) fn forget_finished(shard: &mut Shard) {
    for database in &mut shard.databases {
        database.observers.take_if(|observers| {
            observers.clones.retain(|_, watches| watches.iter().any(|it| it.strong_count() > 0));
            observers.values.retain(ValuesWalk::is_wanted);
            observers.clones.is_empty()
                && observers.walks.is_empty()
                && observers.values.is_empty()
                && observers.purges.is_empty()
        });
    }
    shard.has_observers = shard.databases.iter().any(|database| database.observers.is_some());
}
