//! KEYS on a large table, in slices between which other commands run.
//!
//! Invariant: the answer is the keys that were live at the command's position.
//!
//! The reply starts with their number. So once a few chunks are unread, a second cursor goes ahead and
//! only counts, and the first then moves as fast as the client reads.

use super::cursor::{Cursor, MOST_WALKS};
use super::feed::{Consumer, Feed, Resume};
use super::observers::Observers;
use super::purge::Purges;
use crate::{Job, Keyspace, Position};
use ostraca_protocol::{Count, Protocol, Reply};
use ostraca_storage::{Entry, Table};
use std::sync::Arc;

const CHUNK_BYTES: usize = 128 * 1024;
const CHUNKS_AHEAD: usize = 4;
/// A walk that waits for its client slows every write down, and remembers each key that changes. Past
/// these bounds it ends its reply instead, which then counts as pinned.
const MOST_WAITING: usize = 8;
const MOST_DECIDED_BYTES: usize = 4 << 20;

type Filter = Box<dyn Fn(&[u8]) -> bool + Send>;
/// Writes what is to be told of an entry, which may be nothing. It is also given the command's time.
type Writer = fn(Entry<'_>, i64, &mut Reply);

/// The command's position and time, by which a key is judged to be live.
#[derive(Clone, Copy)]
struct Moment {
    position: Position,
    now: i64,
}

impl Moment {
    /// The entry must not have changed since.
    fn sees(self, entry: Entry<'_>, purges: &Purges) -> bool {
        is_unexpired(entry, self.now) && !purges.covered_at(self.position, entry)
    }
}

pub(super) struct KeysWalk {
    is_wanted: Filter,
    write: Writer,
    moment: Moment,
    cursor: Cursor,
    /// The cursor that only counts, and its count so far.
    counter: Option<(Cursor, usize)>,
    /// 0 under `offload-threshold 0`, where every command takes the path of the slowest.
    chunks_before_counting: usize,
    chunk: Reply,
    found: usize,
    budget: usize,
    count: Count,
    feed: Arc<Feed>,
    resume: Resume,
}

/// Writes the live keys of the held shards that are wanted, as elements of an array. Returns how
/// many it wrote at once. Those of a large table are left pending.
pub fn walk_keys(
    db: &mut Keyspace<'_>,
    is_wanted: impl Fn(&[u8]) -> bool + Clone + Send + 'static,
    reply: &mut Reply,
) -> usize {
    walk_entries(db, is_wanted, |entry, _, reply| reply.bulk(entry.key()), reply)
}

/// Like [`walk_keys`], for any form of reply.
pub fn walk_entries(
    db: &mut Keyspace<'_>,
    is_wanted: impl Fn(&[u8]) -> bool + Clone + Send + 'static,
    write: Writer,
    reply: &mut Reply,
) -> usize {
    let (number, mut written) = (db.caller.db, 0);
    for index in 0..db.shards().count() {
        let shard = &db.held_shards()[index];
        let Some(database) = shard.databases.get(number as usize) else { continue };
        let (id, length) = (shard.id, database.table.len());
        let walks = database.observers.as_ref().map_or(0, |observers| observers.walks.len());
        // The cost is that of all shards, which may run one after another on one thread.
        let cost = length.saturating_mul(db.shared.sharding.shards());
        if length == 0 || walks >= MOST_WALKS || db.offload_read(cost, reply).is_ok() {
            let entries = database.table.iter().filter(|entry| db.is_live(*entry));
            for entry in entries.filter(|entry| is_wanted(entry.key())) {
                write(entry, db.now, reply);
                written += 1;
            }
            continue;
        }

        let (feed, count) = (Feed::new(db.client(), db.shared.waker()), Count::default());
        let resume = db.shared.slice_requester(id, Job::Walk);
        reply.add_pending(Consumer::of_elements(feed.clone(), count.clone(), resume.clone()));
        let walk = KeysWalk {
            is_wanted: Box::new(is_wanted.clone()),
            write,
            moment: Moment { position: db.position(), now: db.now },
            cursor: Cursor::new(length, db.state().fast.offload_from),
            counter: None,
            chunks_before_counting: CHUNKS_AHEAD.min(db.state().fast.offload_from),
            chunk: Reply::new(Protocol::Resp2),
            found: 0,
            budget: reply.output_budget(),
            count,
            feed,
            resume,
        };
        Observers::of(db.shard_mut(index), number).walks.push_back(walk);
        db.shared.request_slice(id, Job::Walk);
    }
    written
}

/// In each of the home shard's databases, takes the oldest walk that need not wait a step further.
pub(crate) fn walk_slice(db: &mut Keyspace<'_>) {
    let (shared, shard, mut has_more) = (db.shared, db.home(), false);
    for database in &mut shard.databases {
        let Some(observers) = database.observers.as_deref_mut() else { continue };
        let may_wait = observers.walks.len() <= MOST_WAITING;
        let is_due = |walk: &KeysWalk| !(may_wait && walk.waits_for_client());
        let Some(index) = observers.walks.iter().position(is_due) else { continue };
        if !observers.walks[index].step(&database.table, &observers.purges) {
            observers.walks.remove(index);
        }
        has_more |= observers.walks.iter().any(is_due);
    }
    if has_more {
        shared.request_slice(shard.id, Job::Walk);
    }
}

impl KeysWalk {
    fn waits_for_client(&self) -> bool {
        self.count.get().is_some()
            && self.feed.unread_chunks() >= CHUNKS_AHEAD
            && self.cursor.decided_bytes() <= MOST_DECIDED_BYTES
    }

    /// Visits the next range of hashes. Returns false once the walk is over.
    pub fn step(&mut self, table: &Table, purges: &Purges) -> bool {
        if let Some((cursor, count)) = &mut self.counter {
            let is_listed = |entry: &Entry<'_>| {
                (self.is_wanted)(entry.key()) && self.moment.sees(*entry, purges)
            };
            *count += cursor.step(table).into_iter().filter(is_listed).count();
            if let Some((_, count)) = self.counter.take_if(|(cursor, _)| cursor.is_at_end()) {
                self.count.get_or_init(|| count);
                self.feed.wake();
            }
            return !self.feed.is_cancelled();
        }
        for entry in self.cursor.step(table) {
            if (self.is_wanted)(entry.key()) && self.moment.sees(entry, purges) {
                self.add(entry);
            }
        }
        let unread = self.feed.unread_chunks();
        let fits = unread * CHUNK_BYTES + self.chunk.size() <= self.budget;
        if fits && !self.cursor.is_at_end() {
            if self.count.get().is_none() && unread >= self.chunks_before_counting {
                self.counter = Some((self.cursor.fork(), self.found));
            }
            return !self.feed.is_cancelled();
        }
        self.count.get_or_init(|| self.found);
        self.feed.finish(fits.then(|| std::mem::take(self.chunk.chain_mut())));
        false
    }

    /// Decides a key that is about to change, for each cursor that has yet to reach it.
    pub fn decide<'t>(
        &mut self,
        hash: u64,
        key: &[u8],
        entry: impl Fn() -> Option<Entry<'t>>,
        purges: &Purges,
    ) {
        if !(self.is_wanted)(key) {
            return;
        }
        let moment = self.moment;
        let entry = || entry().filter(|entry| moment.sees(*entry, purges));
        if let Some((cursor, count)) = &mut self.counter
            && cursor.decide(hash, key)
        {
            *count += usize::from(entry().is_some());
        }
        if self.cursor.decide(hash, key) {
            if let Some(entry) = entry() {
                self.add(entry);
            }
            if self.cursor.decided_bytes() > MOST_DECIDED_BYTES {
                (self.resume)();
            }
        }
    }

    fn add(&mut self, entry: Entry<'_>) {
        (self.write)(entry, self.moment.now, &mut self.chunk);
        self.found += 1;
        if self.chunk.size() >= CHUNK_BYTES {
            self.feed.add(std::mem::take(self.chunk.chain_mut()));
            self.feed.wake();
        }
    }
}

pub(super) fn is_unexpired(entry: Entry<'_>, now: i64) -> bool {
    entry.deadline().is_none_or(|deadline| deadline >= now)
}
