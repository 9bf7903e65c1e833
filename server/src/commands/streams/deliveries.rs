//! One consumer's dealings with its group, during one command.
//!
//! Invariant: each change is logged as it is made, as a command that sets exactly that state.

use super::{StreamEdit, ids};
use crate::commands::prelude::*;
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
        let mut visit = Self { stream, key, group, consumer, now };
        match visit.group_mut().consumer_mut(consumer) {
            Some(known) => known.seen_at = now,
            None => {
                visit.group_mut().add_consumer(consumer, now, -1);
                visit.log(CONSUMER_CREATED, &[b"XGROUP", b"CREATECONSUMER", key, group, consumer]);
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

    fn log(&mut self, event: Event, words: &[&[u8]]) {
        self.stream.changed_unwatched(event);
        self.stream.propagate(words);
    }

    /// Hands an entry to the consumer, which counts as its activity.
    pub fn deliver(&mut self, id: Id, at: i64, deliveries: u64) {
        let (consumer, now) = (self.consumer, self.now);
        if let Some(consumer) = self.group_mut().consumer_mut(consumer) {
            consumer.active_at = now;
        }
        self.assign(id, at, deliveries);
    }

    pub fn assign(&mut self, id: Id, at: i64, deliveries: u64) {
        let (key, group, consumer) = (self.key, self.group, self.consumer);
        let deliveries = deliveries.min(MOST_DELIVERIES);
        self.group_mut().deliver(id, consumer, at, deliveries);
        if !self.stream.db().is_recording() {
            return self.stream.changed_unwatched(Event::NONE);
        }
        let (mut time, mut count) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (time, count) = (time.format(at).as_bytes(), count.format(deliveries).as_bytes());
        let (id, last) = (ids::text(id), ids::text(self.group().last_delivered));
        let claim: [&[u8]; 6] = [b"XCLAIM", key, group, consumer, b"0", &id];
        let state: [&[u8]; 8] =
            [b"TIME", time, b"RETRYCOUNT", count, b"FORCE", b"JUSTID", b"LASTID", &last];
        self.log(Event::NONE, &[&claim[..], &state].concat());
    }

    /// Drops a pending entry that the stream no longer holds.
    pub fn forget(&mut self, id: Id) {
        if self.group_mut().acknowledge(id) {
            self.log(Event::NONE, &[b"XACK", self.key, self.group, &ids::text(id)]);
        }
    }

    pub fn advance(&mut self, last_delivered: Id, entries_read: Option<u64>) {
        let group = self.group_mut();
        (group.last_delivered, group.entries_read) = (last_delivered, entries_read);
        let (id, mut read) = (ids::text(last_delivered), itoa::Buffer::new());
        let read = read.format(entries_read.map_or(-1, |read| read as i64)).as_bytes();
        self.log(
            Event::NONE,
            &[b"XGROUP", b"SETID", self.key, self.group, &id, b"ENTRIESREAD", read],
        );
    }
}
