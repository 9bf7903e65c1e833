//! Removes the keys that match a filter as of one position, in slices between which commands run.
//!
//! Invariant: from that position on such a key is *purged*: reads hide it as they hide an expired key,
//! and its first change is its removal, which is propagated as a DEL. A key that has changed since is
//! a new one, which the purge spares. The same holds for the notes on matching keys.

use super::cursor::Cursor;
use super::keys_walk::is_unexpired;
use super::observers::Observers;
use crate::{Database, Job, Keyspace, Position, Shard, notes};
use ostraca_protocol::Names;
use ostraca_storage::{Entry, Kind, Table};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// About the keys that one slice looks at. It may have to remove them all.
const SLICE_KEYS: usize = 512;
/// Every read and write consults every purge of its database, so further ones wait to begin.
const MOST_PURGES: usize = 64;

/// How many purges the server is running, and whether another may begin.
#[derive(Default)]
pub struct Admission {
    running: AtomicUsize,
    is_closed: AtomicBool,
}

impl Admission {
    #[inline(always)]
    pub fn running(&self) -> usize {
        self.running.load(Relaxed)
    }

    /// Planners ask before a purge takes its position, so those in flight may still begin after a no.
    pub fn has_room(&self) -> bool {
        !self.is_closed.load(Relaxed) && self.running() < MOST_PURGES
    }

    /// Holds new purges back, or lets them go. A snapshot does so while it waits for the running ones.
    pub fn set_closed(&self, is_closed: bool) {
        self.is_closed.store(is_closed, Relaxed);
    }
}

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

/// Is told how many keys were removed, or `None` if the server became a replica or began to load
/// first. It may be called on any thread.
pub type OnEnd = Box<dyn FnOnce(Option<usize>) + Send + Sync>;

/// What the shards' parts of one purge share. The purge ends when the last of them is dropped.
struct Progress {
    filter: Filter,
    position: Position,
    /// The time of the command. A key that had expired by then is not counted.
    now: i64,
    removed: AtomicUsize,
    is_abandoned: AtomicBool,
    admission: Arc<Admission>,
    on_end: Option<OnEnd>,
}

impl Progress {
    fn count(&self, entry: Entry<'_>) {
        self.removed.fetch_add(is_unexpired(entry, self.now).into(), Relaxed);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.admission.running.fetch_sub(1, Relaxed);
        if let Some(on_end) = self.on_end.take() {
            on_end((!self.is_abandoned.load(Relaxed)).then(|| self.removed.load(Relaxed)));
        }
    }
}

/// One purge's pass over one table.
type Part = (Cursor, Arc<Progress>);

/// The purges of one shard's database, oldest first. Only the oldest moves its cursor.
#[derive(Default)]
pub(super) struct Purges {
    parts: VecDeque<Part>,
    /// The passes over the table of notes. They go first, since clients may be waiting for a lease.
    note_parts: VecDeque<Part>,
    /// A slice is removing keys that it has counted, so no cursor need remember them.
    is_sweeping: bool,
}

impl Purges {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.note_parts.is_empty()
    }

    fn cover(&self, hash: u64, entry: Entry<'_>) -> bool {
        self.parts.iter().any(|part| covers(part, hash, entry))
    }

    /// Whether an entry that has not changed since `position` was purged by then.
    pub fn covered_at(&self, position: Position, entry: Entry<'_>) -> bool {
        let mut earlier = self.parts.iter().take_while(|(_, it)| it.position < position);
        // A sweep has moved its cursor past the key that it is removing.
        earlier.any(|it| self.is_sweeping || covers(it, ostraca_storage::hash(entry.key()), entry))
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

fn covers((cursor, progress): &Part, hash: u64, entry: Entry<'_>) -> bool {
    cursor.will_visit(hash, entry.key()) && progress.filter.takes(entry)
}

fn purges_of(database: &Database) -> Option<&Purges> {
    Some(&database.observers.as_ref()?.purges).filter(|purges| !purges.is_empty())
}

/// Whether the key's note, if it has one, is purged.
pub(crate) fn covers_note(database: &Database, hash: u64, key: &[u8]) -> bool {
    let mut parts = purges_of(database).into_iter().flat_map(|purges| &purges.note_parts);
    parts.any(|(cursor, progress)| cursor.will_visit(hash, key) && progress.filter.takes_name(key))
}

/// Must be called when a key gets a note, so that the running purges leave it.
pub(crate) fn spare_note(database: &mut Database, hash: u64, key: &[u8]) {
    let parts = database.observers.iter_mut().flat_map(|it| &mut it.purges.note_parts);
    for (cursor, _) in parts.filter(|(_, progress)| progress.filter.takes_name(key)) {
        cursor.decide(hash, key);
    }
}

impl Keyspace<'_> {
    /// Whether a purge may be running on any shard. One that covers a held shard is never missed.
    #[inline(always)]
    pub fn may_be_purging(&self) -> bool {
        self.shared.purges.running() > 0
    }

    /// Whether a purge has yet to finish with a held shard.
    pub fn is_purging(&self) -> bool {
        let mut databases = self.shards().flat_map(|shard| &shard.databases);
        self.may_be_purging() && databases.any(|database| purges_of(database).is_some())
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

/// Purges the selected database, and ends its matching leases and absences. Every shard must be held,
/// and the server must be a primary.
///
/// If that is slow and `defer` gives someone to tell of its end, it goes on in slices. Otherwise it is
/// done at once, and the count is returned.
pub fn begin(
    db: &mut Keyspace<'_>,
    filter: Filter,
    defer: impl FnOnce(&mut Keyspace<'_>) -> Option<OnEnd>,
) -> Option<usize> {
    let number = db.caller.db;
    let sizes = |shard: &Shard| {
        let database = shard.databases.get(number as usize);
        let notes = database.and_then(|it| it.notes.as_deref());
        (database.map_or(0, |it| it.table.len()), notes.map_or(0, Table::len))
    };
    let cost = db.shards().map(sizes).map(|(keys, notes)| keys + notes).sum();
    let Some(on_end) = db.is_costly(cost).then(|| defer(db)).flatten() else {
        return Some(purge_at_once(db, &filter));
    };
    let (shared, most_keys) = (db.shared, SLICE_KEYS.min(db.state().fast.offload_from));
    shared.purges.running.fetch_add(1, Relaxed);
    let progress = Arc::new(Progress {
        filter,
        position: db.position(),
        now: db.now,
        removed: AtomicUsize::new(0),
        is_abandoned: AtomicBool::new(false),
        admission: Arc::clone(&shared.purges),
        on_end: Some(on_end),
    });
    let part = |length| (length > 0).then(|| (Cursor::new(length, most_keys), progress.clone()));
    for shard in db.shards_mut() {
        let (keys, notes) = sizes(shard);
        if keys + notes > 0 {
            let purges = &mut Observers::of(shard, number).purges;
            purges.parts.extend(part(keys));
            purges.note_parts.extend(part(notes));
            shared.request_slice(shard.id, Job::Purge);
        }
    }
    None
}

fn purge_at_once(db: &mut Keyspace<'_>, filter: &Filter) -> usize {
    let databases = db.shards().filter_map(|shard| shard.databases.get(db.caller.db as usize));
    let notes = databases.filter_map(|it| it.notes.as_deref()).flat_map(Table::iter);
    let noted: Names = notes.map(Entry::key).filter(|key| filter.takes_name(key)).collect();
    for key in noted.iter() {
        notes::end(db, key);
    }
    let entries = db.tables().flat_map(Table::iter);
    let doomed = entries.filter(|entry| filter.takes(*entry) && db.is_live(*entry));
    let keys: Names = doomed.map(Entry::key).collect();
    for key in keys.iter() {
        db.remove_purged(key);
    }
    keys.len()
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

/// Runs every purge of the held shards to its end, before the data is reloaded or the process ends.
pub fn finish(db: &mut Keyspace<'_>) {
    while !db.state().is_replica() && db.is_purging() {
        step(db);
    }
}

/// A replica's keys are its primary's to remove.
fn abandon(db: &mut Keyspace<'_>) {
    let databases = db.shards_mut().flat_map(|shard| &mut shard.databases);
    for Database { table, observers, .. } in databases {
        let Some(observers) = observers.as_deref_mut().filter(|it| !it.purges.is_empty()) else {
            continue;
        };
        // KEYS may have announced a count that leaves the purged keys out.
        observers.finish_walks(table);
        let Purges { parts, note_parts, .. } = std::mem::take(&mut observers.purges);
        for (_, progress) in parts.into_iter().chain(note_parts) {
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
    let Database { table, notes, observers, .. } = &mut db.shard_mut(shard).databases[number];
    let Some(Observers { purges, .. }) = observers.as_deref_mut() else { return };
    if let Some((cursor, progress)) = purges.note_parts.front_mut() {
        let noted = notes.iter().flat_map(|notes| cursor.step(notes)).map(Entry::key);
        let keys: Names = noted.filter(|key| progress.filter.takes_name(key)).collect();
        purges.note_parts.pop_front_if(|it| notes.is_none() || it.0.is_at_end());
        for key in keys.iter() {
            notes::end(db, key);
        }
        return;
    }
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
