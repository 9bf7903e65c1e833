//! Removes the keys that match a filter as of one position, in slices between which commands run.
//!
//! Invariant: from that position on such a key is *purged*: reads hide it as they hide an expired key,
//! and its first change is its removal, which is propagated as a DEL. A key that has changed since is
//! a new one, which the purge spares.

use super::cursor::{Cursor, MOST_WALKS};
use super::keys_walk::is_unexpired;
use super::observers::Observers;
use crate::{Database, Job, Keyspace, notes};
use ostraca_protocol::Names;
use ostraca_storage::{Entry, Kind, Table};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// About the keys that one slice looks at. It may have to remove them all.
const SLICE_KEYS: usize = 512;

pub enum Filter {
    Pattern(Box<[u8]>),
    Strings,
}

impl Filter {
    fn takes_name(&self, key: &[u8]) -> bool {
        match self {
            Self::Pattern(pattern) => **pattern == *b"*" || ostraca_text::glob_match(pattern, key),
            Self::Strings => true,
        }
    }

    fn takes(&self, entry: Entry<'_>) -> bool {
        match self {
            Self::Pattern(_) => self.takes_name(entry.key()),
            Self::Strings => entry.kind() == Kind::String,
        }
    }
}

/// Is told how many keys were removed, or `None` if the server became a replica first. It may be
/// called on any thread.
pub type OnEnd = Box<dyn FnOnce(Option<usize>) + Send + Sync>;

/// What the shards' parts of one purge share. The purge ends when the last of them is dropped.
struct Progress {
    filter: Filter,
    /// The time of the command. A key that had expired by then is not counted.
    now: i64,
    removed: AtomicUsize,
    is_abandoned: AtomicBool,
    running: Arc<AtomicUsize>,
    on_end: Option<OnEnd>,
}

impl Progress {
    fn count(&self, entry: Entry<'_>) {
        self.removed.fetch_add(is_unexpired(entry, self.now).into(), Relaxed);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.running.fetch_sub(1, Relaxed);
        if let Some(on_end) = self.on_end.take() {
            on_end((!self.is_abandoned.load(Relaxed)).then(|| self.removed.load(Relaxed)));
        }
    }
}

/// The purges of one table, oldest first. Only the oldest moves its cursor.
#[derive(Default)]
pub(super) struct Purges {
    parts: VecDeque<(Cursor, Arc<Progress>)>,
    /// A slice is removing keys that it has counted, so no cursor need remember them.
    is_sweeping: bool,
}

impl Purges {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    fn cover(&self, hash: u64, entry: Entry<'_>) -> bool {
        let covers = |(cursor, progress): &(Cursor, Arc<Progress>)| {
            cursor.will_visit(hash, entry.key()) && progress.filter.takes(entry)
        };
        self.parts.iter().any(covers)
    }

    /// Decides a key that is about to change. The oldest purge that covers it counts it.
    pub fn decide<'t>(&mut self, hash: u64, key: &[u8], entry: impl Fn() -> Option<Entry<'t>>) {
        let mut is_counted = false;
        for (cursor, progress) in self.parts.iter_mut().filter(|_| !self.is_sweeping) {
            if progress.filter.takes_name(key)
                && cursor.decide(hash, key)
                && let Some(entry) = entry().filter(|it| !is_counted && progress.filter.takes(*it))
            {
                progress.count(entry);
                is_counted = true;
            }
        }
    }

    /// Counts what is left in a table that has been flushed.
    pub fn end(mut self, table: &Table) {
        while let Some((mut cursor, progress)) = self.parts.pop_front() {
            let mut taken = Vec::new();
            while !cursor.is_at_end() {
                taken
                    .extend(cursor.step(table).into_iter().filter(|it| progress.filter.takes(*it)));
            }
            for entry in taken {
                progress.count(entry);
                for (later, _) in &mut self.parts {
                    later.decide(ostraca_storage::hash(entry.key()), entry.key());
                }
            }
        }
    }
}

fn purges_of(database: &Database) -> Option<&Purges> {
    Some(&database.observers.as_ref()?.purges).filter(|purges| !purges.is_empty())
}

pub(super) fn is_running_in(database: &Database) -> bool {
    purges_of(database).is_some()
}

impl Keyspace<'_> {
    /// Whether a purge may be running on any shard. One that covers a held shard is never missed.
    #[inline(always)]
    pub fn may_be_purging(&self) -> bool {
        self.shared.purges.load(Relaxed) > 0
    }

    /// Whether a purge has yet to finish with a held shard.
    pub fn is_purging(&self) -> bool {
        self.may_be_purging() && self.shards().flat_map(|it| &it.databases).any(is_running_in)
    }

    #[inline(always)]
    pub(crate) fn is_purged(&self, entry: Entry<'_>) -> bool {
        self.may_be_purging() && self.is_covered(entry)
    }

    /// The entry's address tells which database it is in.
    #[cold]
    #[inline(never)]
    fn is_covered(&self, entry: Entry<'_>) -> bool {
        let (key, id) = (entry.key(), self.shared.sharding.shard_of(entry.key()));
        let shard = self.shards().find(|shard| shard.id == id && shard.has_observers);
        let Some(shard) = shard.filter(|_| !self.state().is_replica()) else { return false };
        let hash = ostraca_storage::hash(key);
        shard.databases.iter().any(|database| {
            let is_own = |(_, own): (_, Entry<'_>)| std::ptr::eq(own.key(), key);
            purges_of(database).is_some_and(|purges| purges.cover(hash, entry))
                && database.table.find(hash, key).is_some_and(is_own)
        })
    }

    /// Removes the key if it is purged, and returns whether it was.
    pub(crate) fn remove_if_purged(&mut self, key: &[u8]) -> bool {
        let is_purged = self.may_be_purging()
            && self.stored(self.caller.db, key).is_some_and(|entry| self.is_purged(entry));
        if is_purged {
            self.remove_purged(key);
        }
        is_purged
    }
}

/// Purges the selected database, and ends its matching leases and absences. Every shard must be held.
///
/// If that is slow and `defer` gives someone to tell of its end, it goes on in slices. Otherwise it is
/// done at once, and the count is returned.
pub fn begin(
    db: &mut Keyspace<'_>,
    filter: Filter,
    defer: impl FnOnce(&mut Keyspace<'_>) -> Option<OnEnd>,
) -> Option<usize> {
    notes::end_matching(db, |key| filter.takes_name(key));
    let (number, keys) = (db.caller.db, db.tables().map(Table::len).sum());
    let databases = db.shards().filter_map(|shard| shard.databases.get(number as usize));
    let running = databases.filter_map(purges_of).map(|it| it.parts.len()).max().unwrap_or(0);
    let is_slow = db.is_costly(keys) && running < MOST_WALKS && !db.state().is_replica();
    let Some(on_end) = is_slow.then(|| defer(db)).flatten() else {
        let entries = db.tables().flat_map(Table::iter);
        let doomed = entries.filter(|entry| filter.takes(*entry) && db.is_live(*entry));
        let keys: Names = doomed.map(Entry::key).collect();
        for key in keys.iter() {
            db.remove_purged(key);
        }
        return Some(keys.len());
    };
    let (shared, most_keys) = (db.shared, SLICE_KEYS.min(db.state().fast.offload_from));
    shared.purges.fetch_add(1, Relaxed);
    let progress = Arc::new(Progress {
        filter,
        now: db.now,
        removed: AtomicUsize::new(0),
        is_abandoned: AtomicBool::new(false),
        running: Arc::clone(&shared.purges),
        on_end: Some(on_end),
    });
    for shard in db.shards_mut() {
        if let length @ 1.. = shard.table(number).map_or(0, Table::len) {
            let part = (Cursor::new(length, most_keys), Arc::clone(&progress));
            Observers::of(shard, number).purges.parts.push_back(part);
            shared.request_slice(shard.id, Job::Purge);
        }
    }
    None
}

/// Takes the purges of the held shards a step further. Under a pause of writes they rest, and cron
/// resumes them.
pub(crate) fn slice(db: &mut Keyspace<'_>) {
    if db.state().is_replica() || db.state().loading {
        abandon(db);
    } else if db.state().may_remove_keys() && step(db) {
        db.shared.request_slice(db.home().id, Job::Purge);
    }
}

/// Runs every purge of the held shards to its end.
pub fn finish(db: &mut Keyspace<'_>) {
    while !db.state().is_replica() && db.is_purging() {
        step(db);
    }
}

/// A replica's keys are its primary's to remove.
fn abandon(db: &mut Keyspace<'_>) {
    let databases = db.shards_mut().flat_map(|shard| &mut shard.databases);
    for observers in databases.filter_map(|database| database.observers.as_mut()) {
        for (_, progress) in observers.purges.parts.drain(..) {
            progress.is_abandoned.store(true, Relaxed);
        }
    }
}

/// Returns whether more is left to do.
fn step(db: &mut Keyspace<'_>) -> bool {
    let selected = db.caller.db;
    for shard in 0..db.shards().count() {
        for number in 0..db.held_shards()[shard].databases.len() {
            db.caller.db = number as u32;
            step_database(db, shard, number);
        }
    }
    db.caller.db = selected;
    db.is_purging()
}

fn step_database(db: &mut Keyspace<'_>, shard: usize, number: usize) {
    let Database { table, observers, .. } = &mut db.shard_mut(shard).databases[number];
    let Some(Observers { purges, .. }) = observers.as_deref_mut() else { return };
    let Some((cursor, progress)) = purges.parts.front_mut() else { return };
    let mut keys = Names::default();
    for entry in cursor.step(table).into_iter().filter(|entry| progress.filter.takes(*entry)) {
        progress.count(entry);
        keys.push(entry.key());
    }
    purges.is_sweeping = true;
    for key in keys.iter() {
        db.remove_purged(key);
    }
    let purges = &mut Observers::of(db.shard_mut(shard), number as u32).purges;
    purges.is_sweeping = false;
    purges.parts.pop_front_if(|(cursor, _)| cursor.is_at_end());
}
