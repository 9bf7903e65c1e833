//! Loads: which connection is fetching a key's value from the database. A load begins with a miss
//! under `coalesce-misses`, or with a lease that is tied to its connection.
//!
//! Invariant: a key has at most one load. It ends at any attempt to write the key, when its connection
//! closes, or at its deadline. Like notes, loads are neither saved nor replicated.

use super::{Keyspace, notes};
use crate::client::Client;
use crate::watches::KeyMap;
use ostraca_order::ShardSet;
use ostraca_runtime::lock;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// Past these bounds a miss begins no load, and so makes nobody wait. Tied leases are bounded as all
/// leases are.
const MOST_PER_SHARD: usize = 4096;
const LONGEST_KEY: usize = 1024;

/// A database and a key.
type Name = (u32, Arc<[u8]>);

/// What a connection's session keeps of its loads.
#[derive(Default)]
struct Loader {
    count: AtomicUsize,
    /// The shards on which it may have any.
    shards: Mutex<ShardSet>,
}

struct Load {
    name: Name,
    client: u64,
    loader: Arc<Loader>,
    /// Unix milliseconds.
    deadline: i64,
    /// The lease that is tied to the connection. Without one, the load began with a miss.
    lease: Option<u64>,
}

/// The loads of one shard.
#[derive(Default)]
pub(crate) struct Loads {
    by_key: KeyMap<Option<Load>>,
    by_client: BTreeSet<(u64, Name)>,
    by_deadline: BTreeSet<(i64, Name)>,
}

impl Loads {
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    fn add(&mut self, load: Load) {
        let (db, key) = load.name.clone();
        self.remove(db, &key);
        load.loader.count.fetch_add(1, Relaxed);
        self.by_client.insert((load.client, load.name.clone()));
        self.by_deadline.insert((load.deadline, load.name.clone()));
        *self.by_key.get_or_default(db, &key) = Some(load);
    }

    fn remove(&mut self, db: u32, key: &[u8]) -> Option<Load> {
        let load = self.by_key.get_mut(db, key)?.take()?;
        self.by_key.remove(db, key);
        load.loader.count.fetch_sub(1, Relaxed);
        self.by_client.remove(&(load.client, load.name.clone()));
        self.by_deadline.remove(&(load.deadline, load.name.clone()));
        Some(load)
    }

    /// Drops up to `most` loads that are due. Their waiters have timers of their own.
    pub fn expire(&mut self, now: i64, most: usize) {
        for _ in 0..most {
            let due = self.by_deadline.first().filter(|(deadline, _)| *deadline <= now);
            let Some((_, (db, key))) = due.cloned() else { return };
            self.remove(db, &key);
        }
    }
}

fn find<'d>(db: &'d Keyspace<'_>, key: &[u8]) -> Option<&'d Load> {
    db.shards[db.locate(key).shard].loads.by_key.get(db.caller.db, key)?.as_ref()
}

pub(super) fn exists(db: &Keyspace<'_>, key: &[u8]) -> bool {
    find(db, key).is_some()
}

/// The deadline of the load that a miss of this key has begun, unless that has passed.
pub fn awaited_until(db: &Keyspace<'_>, key: &[u8]) -> Option<i64> {
    let load = find(db, key).filter(|load| load.lease.is_none() && load.deadline > db.now)?;
    Some(load.deadline)
}

pub fn is_loading(client: &Client) -> bool {
    client.session().attachments.get::<Arc<Loader>>().is_some_and(|it| it.count.load(Relaxed) > 0)
}

/// The shards on which [`end_all_of`] must run when the connection closes.
pub fn shards_of(client: &Client) -> Option<ShardSet> {
    let loader = Arc::clone(client.session().attachments.get::<Arc<Loader>>()?);
    Some(*lock(&loader.shards))
}

/// Has the closing of the caller's connection reach this key's shard. A command that may begin a load
/// after it has blocked must call this before it blocks.
pub fn expect(db: &Keyspace<'_>, key: &[u8]) {
    loader(db, key);
}

fn loader(db: &Keyspace<'_>, key: &[u8]) -> Arc<Loader> {
    let loader = Arc::clone(db.client().session().attachments.entry::<Arc<Loader>>().or_default());
    lock(&loader.shards).insert(db.shared.sharding.shard_of(key));
    loader
}

fn begin(db: &mut Keyspace<'_>, key: &[u8], deadline: i64, lease: Option<u64>) {
    let (name, client) = ((db.caller.db, key.into()), db.client().reference.id);
    let load = Load { name, client, loader: loader(db, key), deadline, lease };
    let shard = &mut db.shards[db.locate(key).shard];
    // The write hooks test this flag anyway.
    shard.has_notes = true;
    shard.loads.add(load);
}

/// Makes the caller the loader of a key that it has missed, unless the key has one.
pub fn begin_after_miss(db: &mut Keyspace<'_>, key: &[u8], deadline: i64) {
    let loads = &mut db.shards[db.locate(key).shard].loads;
    // Two go for each that comes, so a flood of misses leaves no dead loads to fill the room.
    loads.expire(db.call.now, 2);
    if loads.by_deadline.len() < MOST_PER_SHARD
        && key.len() <= LONGEST_KEY
        && find(db, key).is_none_or(|load| load.deadline <= db.now)
    {
        begin(db, key, deadline, None);
    }
}

/// Has a lease end when the caller's connection closes.
pub fn tie(db: &mut Keyspace<'_>, key: &[u8], lease: u64, deadline: i64) {
    // A tentative run gets no lease: it starts over.
    if !db.is_tentative() {
        begin(db, key, deadline, Some(lease));
    }
}

/// Follows the extension of a lease, if that is tied.
pub(super) fn extend(db: &mut Keyspace<'_>, key: &[u8], lease: u64, deadline: i64) {
    if find(db, key).is_some_and(|load| load.lease == Some(lease)) {
        let loads = &mut db.shards[db.locate(key).shard].loads;
        if let Some(load) = loads.remove(db.call.caller.db, key) {
            loads.add(Load { deadline, ..load });
        }
    }
}

/// Ends the key's load, if it has one, and has its waiters look again.
pub(super) fn end(db: &mut Keyspace<'_>, key: &[u8]) {
    if db.shards[db.locate(key).shard].loads.remove(db.call.caller.db, key).is_some() {
        notes::wake_waiters(db, key);
    }
}

/// Ends a closed connection's loads and tied leases on the held shards.
pub fn end_all_of(db: &mut Keyspace<'_>, client: u64) {
    let first: (u64, Name) = (client, (0, Arc::default()));
    let all = db.shards().flat_map(|shard| {
        shard.loads.by_client.range(&first..).take_while(|(owner, _)| *owner == client)
    });
    let names: Vec<Name> = all.map(|(_, name)| name.clone()).collect();
    for (number, key) in names {
        db.caller.db = number;
        let lease = find(db, &key).and_then(|load| load.lease);
        if lease.is_some() && lease == notes::last_lease(db, &key) {
            notes::end(db, &key);
        } else {
            end(db, &key);
        }
    }
}
