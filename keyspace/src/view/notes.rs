//! Notes: the leases, absences and back-offs that the CACHE commands keep beside a key's value.
//!
//! Invariant: a key has at most one note, and any attempt to write the key removes it, even one
//! that changes nothing. So whoever still holds a lease knows that nothing was invalidated since.
//!
//! A lease's deadline only lets another client take it over. Until one does, its record stays for
//! five more minutes, so that a load that is slower than its lease can still be stored.
//!
//! Notes live in a table of their own, which no other command, snapshot or replica sees.

use super::{Keyspace, loads};
use crate::Database;
use crate::offload::purge;
use ostraca_protocol::Names;
use ostraca_storage::{Content, Entry, Meta, Table, memory};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Notes may take `maxmemory` divided by this, so requests for made-up keys cannot empty the cache.
const SHARE_OF_BUDGET: u64 = 10;
/// The entries that one cron slice looks at, in each database.
const EFFORT: usize = 1000;
/// How long the record of a lease outlives its deadline, in milliseconds.
const LAPSED_MILLISECONDS: i64 = 5 * 60 * 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// Whoever knows this number is loading the value.
    Lease(u64),
    /// The source has no such row.
    Absent,
    /// The last load failed, and nobody is to try again yet.
    Backoff,
}

/// A note as the table holds it. Its length tells the kinds apart.
#[derive(Clone, Copy)]
enum Record {
    Absent,
    Backoff,
    Lease(u64),
    /// A lease whose deadline has passed. Only its holder can tell that it is there.
    Lapsed(u64),
}

impl Record {
    fn of(entry: Entry<'_>) -> Self {
        let bytes = entry.string().unwrap_or_default();
        match bytes.split_first_chunk() {
            None if bytes.is_empty() => Self::Absent,
            None => Self::Backoff,
            Some((number, [])) => Self::Lease(u64::from_le_bytes(*number)),
            Some((number, _)) => Self::Lapsed(u64::from_le_bytes(*number)),
        }
    }

    fn encode(self, buffer: &mut [u8; 9]) -> &[u8] {
        let (number, length) = match self {
            Self::Absent => (0, 0),
            Self::Backoff => (0, 1),
            Self::Lease(number) => (number, 8),
            Self::Lapsed(number) => (number, 9),
        };
        buffer[..8].copy_from_slice(&number.to_le_bytes());
        &buffer[..length]
    }
}

/// A number that this process never repeats. It starts below 2³², since some memcached clients drop a
/// larger CAS value, and at random, so that a value from before a restart is unlikely to match.
pub fn unique_number() -> u64 {
    static NEXT: LazyLock<AtomicU64> =
        LazyLock::new(|| AtomicU64::new(1 + RandomState::new().hash_one(0) % (1 << 30)));
    NEXT.fetch_add(1, Relaxed)
}

/// The key's note, purged or not, with its database and hash.
fn find<'d>(db: &'d Keyspace<'_>, key: &[u8]) -> Option<(Entry<'d>, &'d Database, u64)> {
    let located = db.locate(key);
    let database = db.shards[located.shard].databases.get(db.call.caller.db as usize)?;
    let (_, entry) = database.notes.as_ref()?.find(located.hash, key)?;
    Some((entry, database, located.hash))
}

fn note_record(db: &Keyspace<'_>, key: &[u8]) -> Option<(Record, i64)> {
    let (entry, database, hash) = find(db, key)?;
    let deadline = entry.deadline().filter(|_| !purge::covers_note(database, hash, key))?;
    Some((Record::of(entry), deadline))
}

/// Whether a write to the key has a note to remove, if only a purged one.
pub(crate) fn exists(db: &Keyspace<'_>, key: &[u8]) -> bool {
    find(db, key).is_some()
}

/// The key's note and its deadline, unless that has passed.
pub fn get(db: &Keyspace<'_>, key: &[u8]) -> Option<(Note, i64)> {
    match note_record(db, key).filter(|(_, deadline)| *deadline > db.now)? {
        (Record::Absent, deadline) => Some((Note::Absent, deadline)),
        (Record::Backoff, deadline) => Some((Note::Backoff, deadline)),
        (Record::Lease(number), deadline) => Some((Note::Lease(number), deadline)),
        (Record::Lapsed(_), _) => None,
    }
}

/// The number of the lease whose load may be stored, even if its deadline has passed.
pub fn last_lease(db: &Keyspace<'_>, key: &[u8]) -> Option<u64> {
    match note_record(db, key)?.0 {
        Record::Lease(number) | Record::Lapsed(number) => Some(number),
        Record::Absent | Record::Backoff => None,
    }
}

/// Gives the caller the key's lease until `deadline`, and returns its number.
pub fn grant_lease(db: &mut Keyspace<'_>, key: &[u8], deadline: i64) -> u64 {
    let number = unique_number();
    add_note(db, key, Record::Lease(number), deadline);
    db.stats.counters.cache_leases_granted.add(1);
    number
}

/// Gives a lease that is still held a new deadline.
pub fn extend_lease(db: &mut Keyspace<'_>, key: &[u8], lease: u64, deadline: i64) {
    if db.is_tentative() {
        return db.miss();
    }
    put_note(db, key, Record::Lease(lease), deadline);
    loads::extend(db, key, lease, deadline);
}

/// Ends the key's lease, and has no other granted before `deadline`.
pub fn back_off(db: &mut Keyspace<'_>, key: &[u8], deadline: i64) {
    end(db, key);
    add_note(db, key, Record::Backoff, deadline);
}

pub fn mark_absent(db: &mut Keyspace<'_>, key: &[u8], deadline: i64) {
    add_note(db, key, Record::Absent, deadline);
}

fn add_note(db: &mut Keyspace<'_>, key: &[u8], record: Record, deadline: i64) {
    // Notes are not journalled, so a tentative run leaves them to the run that follows it.
    if db.is_tentative() {
        return db.miss();
    }
    // Two are evicted for each that is added, so under pressure the notes shrink.
    evict_notes(db, db.locate(key).shard, 2);
    put_note(db, key, record, deadline);
}

fn put_note(db: &mut Keyspace<'_>, key: &[u8], record: Record, deadline: i64) {
    let located = db.locate(key);
    let shard = &mut db.shards[located.shard];
    shard.has_notes = true;
    let database = shard.database_mut(db.call.caller.db);
    purge::spare_note(database, located.hash, key);
    let notes = database.notes.get_or_insert_default();
    let mut buffer = [0; 9];
    let content = Content::String(record.encode(&mut buffer));
    let meta = Meta { deadline: Some(deadline), ..Meta::default() };
    match notes.find(located.hash, key) {
        Some((slot, _)) => drop(notes.replace(slot, content, &meta)),
        None => drop(notes.insert(located.hash, key, content, &meta)),
    }
}

/// Removes the key's note and ends its load, if it has them, and has its waiters look again.
#[cold]
pub fn end(db: &mut Keyspace<'_>, key: &[u8]) {
    if db.is_tentative() && (exists(db, key) || loads::exists(db, key)) {
        return db.miss();
    }
    loads::end(db, key);
    let located = db.locate(key);
    if let Some(notes) = &mut db.shards[located.shard].database_mut(db.call.caller.db).notes
        && let Some((slot, _)) = notes.find(located.hash, key)
    {
        notes.remove(slot);
        wake_waiters(db, key);
    }
}

/// Acts on a note's deadline: a lease lapses, and anything else goes.
fn expire_note(db: &mut Keyspace<'_>, key: &[u8]) {
    if let Some((Record::Lease(number), _)) = note_record(db, key) {
        put_note(db, key, Record::Lapsed(number), db.now + LAPSED_MILLISECONDS);
        wake_waiters(db, key);
    } else {
        end(db, key);
    }
}

pub(super) fn wake_waiters(db: &mut Keyspace<'_>, key: &[u8]) {
    let number = db.call.caller.db;
    if db.shards[db.locate(key).shard].waiters.is_awaited(number, key) {
        db.mark_ready(number, key);
    }
}

/// Removes up to `most` of a shard's notes in the selected database, if memory is short.
fn evict_notes(db: &mut Keyspace<'_>, shard: usize, most: usize) {
    /// So few notes are not worth the loads that losing them would cause.
    const SPARED: usize = 256;
    let budget = db.config().maxmemory;
    let share = budget / SHARE_OF_BUDGET / db.shared.sharding.shards() as u64;
    let databases = &db.shards[shard].databases;
    let Some(notes) = databases.get(db.call.caller.db as usize).and_then(|it| it.notes.as_deref())
    else {
        return;
    };
    if budget == 0 || notes.len() <= SPARED {
        return;
    }
    let bytes: usize =
        databases.iter().filter_map(|it| it.notes.as_deref()).map(Table::entry_bytes).sum();
    if bytes as u64 <= share && memory::used() as u64 <= budget {
        return;
    }
    let (mut victims, mut random) = (Names::default(), db.random());
    for _ in 0..most {
        let mut sample = Vec::new();
        notes.sample(&mut random, false, |entry| sample.push(entry));
        // Lapsed leases go first: most of their holders have died.
        let worth = |entry: &Entry<'_>| {
            (!matches!(Record::of(*entry), Record::Lapsed(_)), entry.deadline())
        };
        if let Some(entry) = sample.into_iter().min_by_key(worth) {
            victims.push(entry.key());
        }
    }
    for key in victims.iter() {
        end(db, key);
    }
}

/// Expires some notes of the home shard that are due. Returns whether more are.
pub(crate) fn expire_some(db: &mut Keyspace<'_>) -> bool {
    let (now, mut has_more) = (db.now + 1, false);
    let mut due = Names::default();
    for number in 0..db.home().databases.len() {
        db.call.caller.db = number as u32;
        let Some(notes) = &mut db.home().databases[number].notes else { continue };
        due.clear();
        notes.report_due(now, EFFORT, |key| due.push(key));
        has_more |= notes.earliest_deadline() < now;
        for key in due.iter() {
            expire_note(db, key);
        }
        evict_notes(db, 0, EFFORT / 10);
        db.home().databases[number].notes.take_if(|notes| notes.is_empty());
    }
    let shard = db.home();
    shard.loads.expire(now - 1, EFFORT);
    shard.has_notes =
        !shard.loads.is_empty() || shard.databases.iter().any(|database| database.notes.is_some());
    has_more
}
