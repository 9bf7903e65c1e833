//! The connections that are blocked on one shard's keys.
//!
//! Invariant: a key's waiters are served in order of position, so oldest first.

use crate::client::{Caller, Client};
use crate::watches::KeyMap;
use ostraca_order::ShardSet;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::Kind;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

/// An op's place in the server's one order: its round's ticket, then its index in the round.
pub type Position = (u64, u32);

/// A command to run again once one of its keys may have something for it.
pub struct Waiter {
    pub position: Position,
    pub client: Arc<Client>,
    pub caller: Caller,
    /// The command's id.
    pub command: usize,
    pub request: ArgBuffer,
    pub keys: ArgBuffer,
    pub kind: Kind,
    /// Also runs when a key goes away or changes its type.
    pub wakes_on_removal: bool,
    /// Every shard that the command needs.
    pub shards: ShardSet,
}

#[derive(Default)]
struct Queue {
    waiters: BTreeMap<Position, Arc<Waiter>>,
    waking_on_removal: usize,
}

#[derive(Default)]
pub struct Waiters {
    queues: KeyMap<Queue>,
    by_client: HashMap<u64, Arc<Waiter>>,
    /// The keys whose waiters the next cron tick retries.
    pub(crate) polled: HashSet<(u32, Box<[u8]>)>,
}

impl Waiters {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// The number of keys that somebody waits on.
    pub fn len(&self) -> usize {
        self.queues.len()
    }

    /// The number of keys whose removal would wake somebody.
    pub fn len_waking_on_removal(&self) -> usize {
        self.queues.values().filter(|queue| queue.waking_on_removal > 0).count()
    }

    pub fn keys(&self, db: u32) -> impl Iterator<Item = &[u8]> {
        self.queues.keys(db)
    }

    pub fn is_awaited(&self, db: u32, key: &[u8]) -> bool {
        self.queues.get(db, key).is_some()
    }

    pub fn on(&self, db: u32, key: &[u8]) -> impl Iterator<Item = &Arc<Waiter>> {
        self.queues.get(db, key).into_iter().flat_map(|queue| queue.waiters.values())
    }

    pub fn of_client(&self, client: u64) -> Option<Arc<Waiter>> {
        self.by_client.get(&client).cloned()
    }

    pub fn add(&mut self, key: &[u8], waiter: &Arc<Waiter>) {
        let queue = self.queues.get_or_default(waiter.caller.db, key);
        if queue.waiters.insert(waiter.position, Arc::clone(waiter)).is_none() {
            queue.waking_on_removal += usize::from(waiter.wakes_on_removal);
        }
        self.by_client.insert(waiter.client.reference.id, Arc::clone(waiter));
    }

    pub fn remove(&mut self, key: &[u8], waiter: &Waiter) {
        self.by_client.remove(&waiter.client.reference.id);
        let Some(queue) = self.queues.get_mut(waiter.caller.db, key) else { return };
        if queue.waiters.remove(&waiter.position).is_some() {
            queue.waking_on_removal -= usize::from(waiter.wakes_on_removal);
        }
        if queue.waiters.is_empty() {
            self.queues.remove(waiter.caller.db, key);
        }
    }

    /// The oldest waiter from `from` on that can use a key of this `kind`, or of none if it is
    /// missing.
    pub fn next(
        &self,
        db: u32,
        key: &[u8],
        kind: Option<Kind>,
        from: Position,
    ) -> Option<Arc<Waiter>> {
        let queue = self.queues.get(db, key)?;
        if kind.is_none() && queue.waking_on_removal == 0 {
            return None;
        }
        let mut waiters = queue.waiters.range(from..).map(|(_, waiter)| waiter);
        waiters.find(|waiter| Some(waiter.kind) == kind || waiter.wakes_on_removal).cloned()
    }
}
