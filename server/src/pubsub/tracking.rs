//! Client-side caching: the connections that track keys, and the invalidations that they get.
//!
//! Each shard knows who has read its keys, so a read, and a write to a key that nobody caches or
//! follows, never come here.

use super::{Matches, PushContext, Subscriber, Subscriptions};

use ostraca_keyspace::client::{Tracking, TrackingMode};

use ostraca_protocol::{Protocol, Reply};

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Each key with the connection that changed it, unless several did.
type Changes = BTreeMap<Vec<u8>, Option<u64>>;

struct Tracker {
    own: Subscriber,
    tracking: Arc<Tracking>,
}

#[derive(Default)]
pub(super) struct Trackers {
    by_id: HashMap<u64, Tracker>,

    /// The connections that follow each prefix.
    prefixes: BTreeMap<Arc<[u8]>, BTreeSet<u64>>,
    /// For each prefix, the keys that this round changed.
    broadcasts: BTreeMap<Arc<[u8]>, Changes>,
    /// The count of prefixes may be out of date.
    is_in_use: bool,
}

impl Trackers {
    pub fn track(&mut self, own: Subscriber, tracking: Arc<Tracking>) {
        for prefix in &tracking.prefixes {
            self.prefixes.entry(prefix[..].into()).or_default().insert(own.client.id);
        }
        self.by_id.insert(own.client.id, Tracker { own, tracking });
        self.is_in_use = true;
    }

    pub fn untrack(&mut self, client: u64) {
        let Some(Tracker { tracking, .. }) = self.by_id.remove(&client) else { return };
        for prefix in tracking.prefixes.iter().map(Vec::as_slice) {
            let followers = self.prefixes.get_mut(prefix);
            if followers.is_some_and(|it| it.remove(&client) && it.is_empty()) {
                self.prefixes.remove(prefix);
            }
        }
    }

    pub fn set_protocol(&mut self, client: u64, protocol: Protocol) {
        if let Some(tracker) = self.by_id.get_mut(&client) {
            tracker.own.protocol = protocol;
        }
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &Arc<[u8]>> {
        self.prefixes.keys()
    }

    /// Notes a change for those who follow a prefix of `key`.
    pub fn note_change(&mut self, key: &[u8], by: Option<u64>, matches: Option<&mut Matches>) {
        let unmatched = matches.is_none().then(|| self.prefixes.keys()).into_iter().flatten();
        let matched = matches.into_iter().flat_map(Matches::next_prefixes);
        for prefix in matched.chain(unmatched.filter(|prefix| key.starts_with(prefix))) {
            let keys = self.broadcasts.entry(Arc::clone(prefix)).or_default();
            let author = keys.entry(key.to_vec()).or_insert(by);
            *author = by.filter(|_| *author == by);
        }
    }

    pub fn invalidate(
        &self,
        key: &[u8],
        readers: &[u64],
        by: Option<u64>,
        subscriptions: &Subscriptions,
        context: &mut PushContext<'_>,
    ) {
        for tracker in readers.iter().filter_map(|reader| self.by_id.get(reader)) {
            if tracker.tracking.mode != TrackingMode::Broadcast && tracker.hears_of(by) {
                tracker.send(Some(&[key]), subscriptions, context);
            }
        }
    }

    pub fn invalidate_all(&self, subscriptions: &Subscriptions, context: &mut PushContext<'_>) {
        for tracker in self.by_id.values() {
            tracker.send(None, subscriptions, context);
        }
    }

    /// Sends one message for each prefix, with all of its keys that the round changed.
    #[inline]
    pub fn end_round(&mut self, subscriptions: &Subscriptions, context: &mut PushContext<'_>) {
        if !self.is_in_use {
            return;
        }
        for (prefix, changes) in std::mem::take(&mut self.broadcasts) {
            for tracker in
                self.prefixes.get(&prefix).into_iter().flatten().map(|id| &self.by_id[id])
            {
                let heard = changes.iter().filter(|(_, by)| tracker.hears_of(**by));
                let keys: Vec<_> = heard.map(|(key, _)| key.as_slice()).collect();
                if !keys.is_empty() {
                    tracker.send(Some(&keys), subscriptions, context);
                }
            }
        }
        context.pubsub.prefixes.set(self.prefixes.len() as u64);
        self.is_in_use = !self.by_id.is_empty();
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
