//! A consumer group: how far it has read, and what it has not acknowledged.
//!
//! Invariant: each pending entry is in the group's index by identifier, in its queue by delivery
//! time and, unless it was released, in the index of the one consumer that owns it. Released
//! entries lead the queue, in the order of their release.

use super::Id;
use super::ordered::Ordered;
use crate::collections::cow::Part;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Group {
    pub last_delivered: Id,
    /// How many entries the stream had ever held up to `last_delivered`, if known.
    pub entries_read: Option<u64>,
    pending: Ordered<Id, Pending>,
    queue: Ordered<(i64, u64), Id>,
    consumers: BTreeMap<Arc<[u8]>, Consumer>,
    turns: u64,
}

/// An entry that was delivered and not acknowledged.
#[derive(Clone, Debug)]
pub struct Pending {
    owner: Option<Arc<[u8]>>,
    /// Unix milliseconds. Zero once released.
    pub delivered_at: i64,
    pub deliveries: u64,
    /// Orders entries that were delivered in the same millisecond.
    turn: u64,
}

impl Pending {
    /// Nobody owns an entry that XNACK released.
    pub fn owner(&self) -> Option<&[u8]> {
        self.owner.as_deref()
    }

    fn place(&self) -> (i64, u64) {
        (if self.owner.is_some() { self.delivered_at } else { i64::MIN }, self.turn)
    }
}

#[derive(Clone)]
pub struct Consumer {
    /// When it last tried to read or claim.
    pub seen_at: i64,
    /// When it last succeeded, or -1.
    pub active_at: i64,
    pending: Ordered<Id, ()>,
}

impl Consumer {
    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn pending_from(&self, start: Id) -> impl Iterator<Item = Id> {
        self.pending.from(start).map(|item| item.0)
    }
}

impl Group {
    pub fn new(last_delivered: Id, entries_read: Option<u64>) -> Self {
        Self { last_delivered, entries_read, ..Self::default() }
    }

    /// In order of name.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = (&[u8], &Consumer)> + Clone {
        self.consumers.iter().map(|(name, consumer)| (&**name, consumer))
    }

    pub fn consumer(&self, name: &[u8]) -> Option<&Consumer> {
        self.consumers.get(name)
    }

    pub fn consumer_mut(&mut self, name: &[u8]) -> Option<&mut Consumer> {
        self.consumers.get_mut(name)
    }

    /// Returns false, and changes nothing, if the name is taken.
    pub fn add_consumer(&mut self, name: &[u8], seen_at: i64, active_at: i64) -> bool {
        let is_new = !self.consumers.contains_key(name);
        if is_new {
            let consumer = Consumer { seen_at, active_at, pending: Ordered::default() };
            self.consumers.insert(name.into(), consumer);
        }
        is_new
    }

    /// Forgets its pending entries too, and returns their number.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(name)?;
        for id in consumer.pending_from(Id::ZERO) {
            self.acknowledge(id);
        }
        Some(consumer.pending_count())
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn pending(&self, id: Id) -> Option<&Pending> {
        self.pending.get(id)
    }

    pub fn pending_from(&self, start: Id) -> impl Iterator<Item = (Id, &Pending)> {
        self.pending.from(start).map(|(id, pending)| (*id, pending))
    }

    pub fn last_pending(&self) -> Option<Id> {
        self.pending.iter().next_back().map(|item| item.0)
    }

    /// The released entries in the order of their release.
    pub fn released(&self) -> impl Iterator<Item = Id> {
        self.delivered_by(i64::MIN)
    }

    /// The released entries, then those last delivered no later than `time`, oldest first.
    pub fn delivered_by(&self, time: i64) -> impl Iterator<Item = Id> {
        self.queue.iter().take_while(move |((at, _), _)| *at <= time).map(|item| item.1)
    }

    /// Makes an entry pending with a consumer, whoever had it before. Returns false, and changes
    /// nothing, if there is no such consumer.
    pub fn deliver(&mut self, id: Id, consumer: &[u8], at: i64, deliveries: u64) -> bool {
        let Some((name, _)) = self.consumers.get_key_value(consumer) else { return false };
        self.put(id, Some(name.clone()), at.max(i64::MIN + 1), deliveries);
        true
    }

    /// Makes an entry pending with nobody, behind those released before.
    pub fn release(&mut self, id: Id, deliveries: u64) {
        self.put(id, None, 0, deliveries);
    }

    fn put(&mut self, id: Id, owner: Option<Arc<[u8]>>, delivered_at: i64, deliveries: u64) {
        self.acknowledge(id);
        if let Some(consumer) = owner.as_ref().and_then(|name| self.consumers.get_mut(name)) {
            consumer.pending.insert(id, ());
        }
        self.turns += 1;
        let pending = Pending { owner, delivered_at, deliveries, turn: self.turns };
        self.queue.insert(pending.place(), id);
        self.pending.insert(id, pending);
    }

    /// Returns whether the entry was pending.
    pub fn acknowledge(&mut self, id: Id) -> bool {
        let Some(pending) = self.pending.remove(id) else { return false };
        self.queue.remove(pending.place());
        if let Some(consumer) = pending.owner().and_then(|name| self.consumers.get_mut(name)) {
            consumer.pending.remove(id);
        }
        true
    }

    /// Whether the group has yet to read the entry, or to acknowledge it.
    pub(super) fn needs(&self, id: Id) -> bool {
        id > self.last_delivered || self.pending(id).is_some()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + self.pending.heap_bytes()
            + self.queue.heap_bytes()
            + self.pending.len() * size_of::<Id>()
            + self.consumers.len() * (size_of::<Consumer>() + 64)
    }
}

impl Part for Group {
    fn own_bytes(&self) -> usize {
        let consumer = |it: &Consumer| size_of::<Consumer>() + 64 + it.pending.own_bytes();
        let consumers: usize = self.consumers.values().map(consumer).sum();
        self.pending.own_bytes() + self.queue.own_bytes() + consumers
    }

    fn whole_bytes(&self) -> usize {
        self.heap_bytes()
    }
}
