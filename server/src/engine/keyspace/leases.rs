//! Leases and absences: what the cache knows of a key beside its value.
//!
//! Invariant: a key has at most one note, and any attempt to write the key removes it, even one
//! that changes nothing. So whoever still holds a lease knows that nothing was invalidated since.
//!
//! A lease's deadline only lets another client take it over. Until one does, its record stays for
//! [`GRACE`] more, so that a load that is slower than its lease can still be stored.
//!
//! Notes live in a table of their own, which no other command, snapshot or replica sees.

use super::Keyspace;
use crate::clock;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::{Content, Entry, Meta, Table, memory};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Notes may take one part in this many of `maxmemory`, so made-up keys cannot empty the cache.
const SHARE_OF_BUDGET: u64 = 10;
/// The entries that one slice of housekeeping looks at, in each database.
const EFFORT: usize = 1000;
/// How long the record of a lease outlives its deadline, in milliseconds.
const GRACE: i64 = 5 * 60 * 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// Whoever knows this number is loading the value.
    Lease(u64),
    /// The source has no such row.
    Absent,
}

/// A note as the table holds it. Its length tells the three apart.
#[derive(Clone, Copy)]
enum Record {
    Absent,
    Lease(u64),
    /// A lease whose deadline has passed. Only its holder can tell that it is there.
    Lapsed(u64),
}

impl Record {
    fn of(entry: Entry<'_>) -> Self {
        match entry.string().and_then(<[u8]>::split_first_chunk) {
            None => Self::Absent,
            Some((number, [])) => Self::Lease(u64::from_le_bytes(*number)),
            Some((number, _)) => Self::Lapsed(u64::from_le_bytes(*number)),
        }
    }

    fn encode(self, buffer: &mut [u8; 9]) -> &[u8] {
        let (number, length) = match self {
            Self::Absent => (0, 0),
            Self::Lease(number) => (number, 8),
            Self::Lapsed(number) => (number, 9),
        };
        buffer[..8].copy_from_slice(&number.to_le_bytes());
        &buffer[..length]
    }
}

/// A number that this process gives once. It starts from the time, so that the next process does
/// not repeat those in this one's files.
pub fn unique_number() -> u64 {
    static NEXT: LazyLock<AtomicU64> =
        LazyLock::new(|| AtomicU64::new((clock::now() as u64) << 20));
    NEXT.fetch_add(1, Relaxed)
}

impl Keyspace<'_> {
    fn note_record(&self, key: &[u8]) -> Option<(Record, i64)> {
        let located = self.locate(key);
        let database = self.shards[located.shard].databases.get(self.caller.db as usize)?;
        let (_, entry) = database.notes.as_ref()?.find(located.hash, key)?;
        Some((Record::of(entry), entry.deadline()?))
    }

    /// The key's note and its deadline, unless that has passed.
    pub fn note(&self, key: &[u8]) -> Option<(Note, i64)> {
        match self.note_record(key).filter(|(_, deadline)| *deadline > self.now)? {
            (Record::Absent, deadline) => Some((Note::Absent, deadline)),
            (Record::Lease(number), deadline) => Some((Note::Lease(number), deadline)),
            (Record::Lapsed(_), _) => None,
        }
    }

    /// The number of the lease whose load may be stored, even if its deadline has passed.
    pub fn last_lease(&self, key: &[u8]) -> Option<u64> {
        match self.note_record(key)?.0 {
            Record::Lease(number) | Record::Lapsed(number) => Some(number),
            Record::Absent => None,
        }
    }

    /// Gives the caller the key's lease until `deadline`, and returns its number.
    pub fn grant_lease(&mut self, key: &[u8], deadline: i64) -> u64 {
        let number = unique_number();
        self.add_note(key, Record::Lease(number), deadline);
        self.stats.counters.cache_leases_granted.add(1);
        number
    }

    pub fn note_absence(&mut self, key: &[u8], deadline: i64) {
        self.add_note(key, Record::Absent, deadline);
    }

    fn add_note(&mut self, key: &[u8], record: Record, deadline: i64) {
        // Two are evicted for each that is added, so under pressure the notes shrink.
        self.evict_notes(self.locate(key).shard, 2);
        self.put_note(key, record, deadline);
    }

    fn put_note(&mut self, key: &[u8], record: Record, deadline: i64) {
        let located = self.locate(key);
        let shard = &mut self.shards[located.shard];
        shard.has_notes = true;
        let notes = shard.database_mut(self.caller.db).notes.get_or_insert_default();
        let mut buffer = [0; 9];
        let content = Content::String(record.encode(&mut buffer));
        let meta = Meta { deadline: Some(deadline), ..Meta::default() };
        match notes.find(located.hash, key) {
            Some((position, _)) => drop(notes.replace(position, content, &meta)),
            None => drop(notes.insert(located.hash, key, content, &meta)),
        }
    }

    /// Removes the key's note, if it has one, and has its waiters look again.
    #[cold]
    pub fn end_note(&mut self, key: &[u8]) {
        let located = self.locate(key);
        if let Some(notes) = &mut self.shards[located.shard].database_mut(self.caller.db).notes
            && let Some((position, _)) = notes.find(located.hash, key)
        {
            notes.remove(position);
            self.wake_lease_waiters(key);
        }
    }

    /// Acts on a note's deadline: a lease lapses, and anything else goes.
    fn expire_note(&mut self, key: &[u8]) {
        if let Some((Record::Lease(number), _)) = self.note_record(key) {
            self.put_note(key, Record::Lapsed(number), self.now + GRACE);
            self.wake_lease_waiters(key);
        } else {
            self.end_note(key);
        }
    }

    fn wake_lease_waiters(&mut self, key: &[u8]) {
        let db = self.caller.db;
        if self.shards[self.locate(key).shard].waiters.is_awaited(db, key) {
            self.mark_ready(db, key);
        }
    }

    /// Removes every note of the selected database.
    pub fn end_all_notes(&mut self) {
        let db = self.caller.db as usize;
        let tables = self.shards().filter_map(|shard| shard.databases.get(db)?.notes.as_deref());
        let keys: Vec<ArgBuffer> =
            tables.map(|notes| notes.iter().map(|entry| entry.key()).collect()).collect();
        keys.iter().flat_map(|keys| keys.args().iter()).for_each(|key| self.end_note(key));
    }

    /// Removes up to `most` of a shard's notes in the selected database, if memory is short.
    fn evict_notes(&mut self, shard: usize, most: usize) {
        /// So few notes are not worth the loads that losing them would cause.
        const SPARED: usize = 256;
        let budget = self.config().maxmemory;
        let share = budget / SHARE_OF_BUDGET / self.server.sharding.shards() as u64;
        let databases = &self.shards[shard].databases;
        let Some(notes) = databases.get(self.caller.db as usize).and_then(|it| it.notes.as_deref())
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
        let (mut victims, mut random) = (ArgBuffer::default(), self.random());
        for _ in 0..most {
            let mut sample = Vec::new();
            notes.sample(&mut random, false, |entry| sample.push(entry));
            // Lapsed leases go first: most of their holders have died.
            let worth = |entry: &Entry<'_>| {
                (!matches!(Record::of(*entry), Record::Lapsed(_)), entry.deadline())
            };
            victims.extend(sample.into_iter().min_by_key(worth).map(|entry| entry.key()));
        }
        victims.args().iter().for_each(|key| self.end_note(key));
    }

    /// Expires some notes of the home shard that are due. Returns whether more are.
    pub(in crate::engine) fn sweep_notes(&mut self) -> bool {
        let (now, mut has_more) = (self.now + 1, false);
        let mut due = ArgBuffer::default();
        for number in 0..self.home().databases.len() {
            self.caller.db = number as u32;
            let Some(notes) = &mut self.home().databases[number].notes else { continue };
            due.clear();
            notes.report_due(now, EFFORT, |key| due.push(key));
            has_more |= notes.earliest_deadline() < now;
            for key in due.args().iter() {
                self.expire_note(key);
            }
            self.evict_notes(0, EFFORT / 10);
            self.home().databases[number].notes.take_if(|notes| notes.is_empty());
        }
        let shard = self.home();
        shard.has_notes = shard.databases.iter().any(|database| database.notes.is_some());
        has_more
    }
}
