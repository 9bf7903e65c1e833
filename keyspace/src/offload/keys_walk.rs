//! KEYS on a large table, in slices between which other commands run.
//!
//! Invariant: the answer is the keys that were live at the command's position.

use super::cursor::{Cursor, MOST_WALKS};
use super::feed::{Consumer, Feed};
use super::observers::Observers;
use crate::{Job, Keyspace};
use ostraca_protocol::{Count, Protocol, Reply};
use ostraca_storage::{Entry, Table};
use std::sync::Arc;

const CHUNK_BYTES: usize = 128 * 1024;

type Filter = Box<dyn Fn(&[u8]) -> bool + Send>;

pub(super) struct KeysWalk {
    is_wanted: Filter,
    /// The time of the command, by which deadlines are judged.
    now: i64,
    cursor: Cursor,
    chunk: Reply,
    found: usize,
    budget: usize,
    count: Count,
    feed: Arc<Feed>,
}

/// Writes the live keys of the held shards that are wanted, as elements of an array. Returns how
/// many it wrote at once. Those of a large table are left pending.
pub fn walk_keys(
    db: &mut Keyspace<'_>,
    is_wanted: impl Fn(&[u8]) -> bool + Clone + Send + 'static,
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
            for key in entries.map(Entry::key).filter(|key| is_wanted(key)) {
                reply.bulk(key);
                written += 1;
            }
            continue;
        }

        let (feed, count) = (Feed::new(db.client(), db.shared.waker()), Count::default());
        reply.add_pending(Consumer::of_elements(Arc::clone(&feed), Arc::clone(&count)));
        let walk = KeysWalk {
            is_wanted: Box::new(is_wanted.clone()),
            now: db.now,
            cursor: Cursor::new(length, db.state().fast.offload_from),
            chunk: Reply::new(Protocol::Resp2),
            found: 0,
            budget: reply.output_budget(),
            count,
            feed,
        };
        Observers::of(db.shard_mut(index), number).walks.push_back(walk);
        db.shared.request_slice(id, Job::Walk);
    }
    written
}

/// Takes the oldest walk of each of the home shard's databases a step further.
pub(crate) fn walk_slice(db: &mut Keyspace<'_>) {
    let (shared, shard, mut has_more) = (db.shared, db.home(), false);
    for database in &mut shard.databases {
        let Some(observers) = &mut database.observers else { continue };
        observers.walks.pop_front_if(|walk| !walk.step(&database.table));
        has_more |= !observers.walks.is_empty();
    }
    if has_more {
        shared.request_slice(shard.id, Job::Walk);
    }
}

impl KeysWalk {
    /// Visits the next range of hashes. Returns false once the walk is over.
    pub fn step(&mut self, table: &Table) -> bool {
        for entry in self.cursor.step(table) {
            if (self.is_wanted)(entry.key()) {
                self.add(entry);
            }
        }
        let fits = self.chunk.size() <= self.budget;
        if fits && !self.cursor.is_at_end() {
            return !self.feed.is_cancelled();
        }
        self.count.get_or_init(|| self.found);
        self.feed.finish(fits.then(|| std::mem::take(self.chunk.chain_mut())));
        false
    }

    /// Decides a key that is about to change, if the cursor has yet to reach it.
    pub fn decide<'t>(&mut self, hash: u64, key: &[u8], entry: impl FnOnce() -> Option<Entry<'t>>) {
        if (self.is_wanted)(key)
            && self.cursor.decide(hash, key)
            && let Some(entry) = entry()
        {
            self.add(entry);
        }
    }

    fn add(&mut self, entry: Entry<'_>) {
        if entry.deadline().is_some_and(|deadline| deadline < self.now) {
            return;
        }
        self.chunk.bulk(entry.key());
        self.found += 1;
        if (CHUNK_BYTES..=self.budget).contains(&self.chunk.size()) {
            self.budget -= self.chunk.size();
            self.feed.add(std::mem::take(self.chunk.chain_mut()));
        }
    }
}
