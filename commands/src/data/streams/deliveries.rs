//! The changes that one command makes to a consumer and its group.
//!
//! Invariant: each change is propagated as it is made, as a command that sets exactly that state.
//! As in Redis, a consumer's seen time and reads of its own history are not propagated.

use super::{StreamEdit, ids};
use crate::prelude::*;
use ostraca_storage::stream::{Group as ConsumerGroup, Id, Stream};

pub const CONSUMER_CREATED: Event = Event::stream("xgroup-createconsumer");

/// The count that XNACK FATAL sets, and that no delivery raises.
pub const MOST_DELIVERIES: u64 = i64::MAX as u64;

const HAS_GROUP: &str = "a visit starts with its group, and never removes it";

pub struct Visit<'k, 'a> {
    stream: StreamEdit<'k, 'a>,
    key: &'k [u8],
    group: &'k [u8],
    consumer: &'k [u8],
    pub now: i64,
    is_counted: bool,
}

impl<'k, 'a> Visit<'k, 'a> {
    /// The group must exist. The consumer is created if it does not.
    pub fn start(
        stream: StreamEdit<'k, 'a>,
        key: &'k [u8],
        group: &'k [u8],
        consumer: &'k [u8],
    ) -> Self {
        let now = stream.db().now();
        let mut visit = Self { stream, key, group, consumer, now, is_counted: false };
        match visit.group_mut().consumer_mut(consumer) {
            Some(known) => known.seen_at = now,
            None => {
                visit.group_mut().add_consumer(consumer, now, -1);
                visit.stream.changed_unwatched(CONSUMER_CREATED);
                visit.stream.propagate([&b"XGROUP"[..], b"CREATECONSUMER", key, group, consumer]);
            }
        }
        visit
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn group(&self) -> &ConsumerGroup {
        self.stream.group(self.group).expect(HAS_GROUP)
    }

    fn group_mut(&mut self) -> &mut ConsumerGroup {
        self.stream.group_mut(self.group).expect(HAS_GROUP)
    }

    /// However many entries it moves, a visit is one change.
    fn count_change(&mut self) {
        if !std::mem::replace(&mut self.is_counted, true) {
            self.stream.changed_unwatched(Event::NONE);
        }
    }

    fn propagate(&mut self, words: &[&[u8]]) {
        self.count_change();
        self.stream.propagate(words);
    }

    /// Hands an entry to the consumer, which counts as its activity.
    pub fn deliver(&mut self, id: Id, at: i64, deliveries: u64) {
        let (key, group, consumer, now) = (self.key, self.group, self.consumer, self.now);
        if let Some(consumer) = self.group_mut().consumer_mut(consumer) {
            consumer.active_at = now;
        }
        let deliveries = deliveries.min(MOST_DELIVERIES);
        self.group_mut().deliver(id, consumer, at, deliveries);
        if !self.stream.db().is_propagating() {
            return self.count_change();
        }
        let (mut time, mut count) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (time, count) = (time.format(at).as_bytes(), count.format(deliveries).as_bytes());
        let (id, last) = (ids::text(id), ids::text(self.group().last_delivered));
        let claim: [&[u8]; 6] = [b"XCLAIM", key, group, consumer, b"0", &id];
        let state: [&[u8]; 8] =
            [b"TIME", time, b"RETRYCOUNT", count, b"FORCE", b"JUSTID", b"LASTID", &last];
        self.propagate(&[&claim[..], &state].concat());
    }

    /// Counts another delivery of one of the consumer's own entries.
    pub fn repeat(&mut self, id: Id, deliveries: u64) {
        let (consumer, now) = (self.consumer, self.now);
        self.group_mut().deliver(id, consumer, now, deliveries.min(MOST_DELIVERIES));
    }

    /// Drops a pending entry that the stream no longer holds.
    pub fn forget(&mut self, id: Id) {
        if self.group_mut().acknowledge(id) {
            self.propagate(&[b"XACK", self.key, self.group, &ids::text(id)]);
        }
    }

    pub fn advance(&mut self, last_delivered: Id, entries_read: Option<u64>) {
        let group = self.group_mut();
        group.last_delivered = last_delivered;
        group.entries_read = entries_read;
        let (id, mut read) = (ids::text(last_delivered), itoa::Buffer::new());
        let read = read.format(entries_read.map_or(-1, |read| read as i64)).as_bytes();
        self.propagate(&[b"XGROUP", b"SETID", self.key, self.group, &id, b"ENTRIESREAD", read]);
    }
}
