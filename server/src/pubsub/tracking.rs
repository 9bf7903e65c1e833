//! Client-side caching: which connections hold which keys, and telling them of changes.
//!
//! Invariant: a connection that has read a key is told before the table forgets that it did. As in
//! Redis, keys of all databases share one table.

use super::{PushContext, Subscriber, Subscriptions};
use indexmap::IndexMap;
use ostraca_engine::Engine;
use ostraca_keyspace::client::{Tracking, TrackingMode};
use ostraca_keyspace::stats::Counter;
use ostraca_protocol::{Protocol, Reply};
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The most keys that one read, and one change of `tracking-table-max-keys`, evict from a table
/// that is too large.
const READ_EFFORT: usize = 100;
const LIMIT_EFFORT: usize = 10_000;

/// The size of the table after the last round that committed.
#[derive(Default)]
pub struct TrackingStats {
    pub keys: Counter,
    pub items: Counter,
    pub prefixes: Counter,
}

/// Each key with the connection that changed it, unless several did.
type Changes = BTreeMap<Vec<u8>, Option<u64>>;

struct Tracker {
    own: Subscriber,
    tracking: Arc<Tracking>,
}

#[derive(Default)]
pub(super) struct Table {
    trackers: HashMap<u64, Tracker>,
    /// Each key's readers, in order. Some may have left since.
    readers: IndexMap<Box<[u8]>, SmallVec<[u64; 2]>>,
    items: usize,
    limit: usize,
    /// The connections that follow each prefix.
    prefixes: BTreeMap<Arc<[u8]>, BTreeSet<u64>>,
    /// For each prefix, the keys that this round changed.
    broadcasts: BTreeMap<Arc<[u8]>, Changes>,
    /// The [`TrackingStats`] may be out of date.
    is_in_use: bool,
}

impl Table {
    pub fn track(&mut self, own: Subscriber, tracking: Arc<Tracking>) {
        for prefix in &tracking.prefixes {
            self.prefixes.entry(prefix[..].into()).or_default().insert(own.client.id);
        }
        self.trackers.insert(own.client.id, Tracker { own, tracking });
        self.is_in_use = true;
    }

    pub fn untrack(&mut self, client: u64, engine: &Engine) {
        let Some(Tracker { tracking, .. }) = self.trackers.remove(&client) else { return };
        for prefix in tracking.prefixes.iter().map(Vec::as_slice) {
            let followers = self.prefixes.get_mut(prefix);
            if followers.is_some_and(|it| it.remove(&client) && it.is_empty()) {
                self.prefixes.remove(prefix);
            }
        }
        if self.trackers.is_empty() {
            self.clear(engine);
        }
    }

    pub fn set_protocol(&mut self, client: u64, protocol: Protocol) {
        if let Some(tracker) = self.trackers.get_mut(&client) {
            tracker.own.protocol = protocol;
        }
    }

    pub fn set_limit(
        &mut self,
        limit: usize,
        subscriptions: &Subscriptions,
        context: &mut PushContext<'_>,
    ) {
        self.limit = limit;
        self.trim(LIMIT_EFFORT, subscriptions, context);
    }

    pub fn remember(
        &mut self,
        client: u64,
        key: &[u8],
        subscriptions: &Subscriptions,
        context: &mut PushContext<'_>,
    ) {
        let index = self.readers.get_index_of(key);
        let index =
            index.unwrap_or_else(|| self.readers.insert_full(key.into(), SmallVec::new()).0);
        let readers = &mut self.readers[index];
        if let Err(position) = readers.binary_search(&client) {
            self.items -= readers.len();
            readers.insert(position, client);
            // A key that never changes must not collect every connection that ever read it.
            if readers.len() > 2 * self.trackers.len() + 16 {
                readers.retain(|reader| self.trackers.contains_key(reader));
            }
            self.items += readers.len();
        }
        self.trim(READ_EFFORT, subscriptions, context);
    }

    fn trim(
        &mut self,
        effort: usize,
        subscriptions: &Subscriptions,
        context: &mut PushContext<'_>,
    ) {
        let excess =
            if self.limit == 0 { 0 } else { self.readers.len().saturating_sub(self.limit) };
        for _ in 0..excess.min(effort) {
            self.drop_key(fastrand::usize(..self.readers.len()), None, subscriptions, context);
        }
    }

    pub fn invalidate(
        &mut self,
        key: &[u8],
        by: Option<u64>,
        subscriptions: &Subscriptions,
        context: &mut PushContext<'_>,
    ) {
        for prefix in self.prefixes.keys().filter(|prefix| key.starts_with(prefix)) {
            let keys = self.broadcasts.entry(Arc::clone(prefix)).or_default();
            let author = keys.entry(key.to_vec()).or_insert(by);
            *author = by.filter(|_| *author == by);
        }
        if let Some(index) = self.readers.get_index_of(key) {
            self.drop_key(index, by, subscriptions, context);
        }
    }

    fn drop_key(
        &mut self,
        index: usize,
        by: Option<u64>,
        subscriptions: &Subscriptions,
        context: &mut PushContext<'_>,
    ) {
        let (key, readers) = self.readers.swap_remove_index(index).expect("the key is there");
        self.items -= readers.len();
        for tracker in readers.iter().filter_map(|reader| self.trackers.get(reader)) {
            if tracker.tracking.mode != TrackingMode::Broadcast && tracker.hears_of(by) {
                tracker.send(Some(&[&key]), subscriptions, context);
            }
        }
    }

    pub fn invalidate_all(&mut self, subscriptions: &Subscriptions, context: &mut PushContext<'_>) {
        for tracker in self.trackers.values() {
            tracker.send(None, subscriptions, context);
        }
        self.clear(context.engine);
    }

    fn clear(&mut self, engine: &Engine) {
        let readers = std::mem::take(&mut self.readers);
        engine.shared.lazyfree.then(move || drop(readers));
        self.items = 0;
    }

    /// Sends one message for each prefix, with all of its keys that the round changed.
    #[inline]
    pub fn end_round(&mut self, subscriptions: &Subscriptions, context: &mut PushContext<'_>) {
        if !self.is_in_use {
            return;
        }
        for (prefix, changes) in std::mem::take(&mut self.broadcasts) {
            for tracker in
                self.prefixes.get(&prefix).into_iter().flatten().map(|id| &self.trackers[id])
            {
                let heard = changes.iter().filter(|(_, by)| tracker.hears_of(**by));
                let keys: Vec<_> = heard.map(|(key, _)| key.as_slice()).collect();
                if !keys.is_empty() {
                    tracker.send(Some(&keys), subscriptions, context);
                }
            }
        }
        let stats = &context.stats;
        stats.keys.set(self.readers.len() as u64);
        stats.items.set(self.items as u64);
        stats.prefixes.set(self.prefixes.len() as u64);
        self.is_in_use = !self.trackers.is_empty();
    }
}

impl Tracker {
    fn hears_of(&self, author: Option<u64>) -> bool {
        !self.tracking.no_loop || author != Some(self.own.client.id)
    }

    /// Invalidates these keys, or all.
    fn send(
        &self,
        keys: Option<&[&[u8]]>,
        subscriptions: &Subscriptions,
        context: &mut PushContext<'_>,
    ) {
        let Some(Subscriber { client, protocol }) = self.recipient(subscriptions, context) else {
            return;
        };
        let mut push = Reply::new(protocol);
        if push.is_resp3() {
            push.push(2);
            push.bulk("invalidate");
        } else {
            push.push(3);
            push.bulk("message");
            push.bulk("__redis__:invalidate");
        }
        match keys {
            Some(keys) => push.bulks(keys.iter()),
            None => push.null(),
        }
        context.outbox.push_bytes(client, context.op, push.bytes());
    }

    /// In RESP2, only another connection that is subscribed to something can take a push.
    fn recipient(
        &self,
        subscriptions: &Subscriptions,
        context: &mut PushContext<'_>,
    ) -> Option<Subscriber> {
        let speaks_resp3 = |subscriber: &Subscriber| subscriber.protocol == Protocol::Resp3;
        let Some(id) = self.tracking.redirect else { return Some(self.own).filter(speaks_resp3) };
        let Some(target) = context.engine.clients.get(id) else {
            self.tracking.is_broken.store(true, Relaxed);
            if speaks_resp3(&self.own) {
                let mut push = Reply::new(Protocol::Resp3);
                push.push(2);
                push.bulk("tracking-redir-broken");
                push.integer(id as i64);
                context.outbox.push_bytes(self.own.client, context.op, push.bytes());
            }
            return None;
        };
        subscriptions.subscriber(id).or_else(|| {
            Some(Subscriber { client: target.reference, protocol: target.session().protocol })
                .filter(speaks_resp3)
        })
    }
}
