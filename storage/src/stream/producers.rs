//! What idempotent producers have added lately, so that a retry adds nothing.
//!
//! Invariant: every producer remembers between one and `max_size` messages, each once.
//!
//! A message's age is that of its entry's identifier. Old ones are hidden from reads at once,
//! and dropped a few producers at a time by [`Producers::expire`].

use super::{Fields, Id};
use crate::collections::cow::{CowArc, Part, array_bytes};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;
use xxhash_rust::xxh3::Xxh3Default;

/// The ID that IDMPAUTO gives a message, whatever the order of its fields. Snapshots hold these
/// IDs, so they must equal Redis's.
pub fn content_id<'a>(fields: impl Fields<'a>) -> [u8; 16] {
    let (mut sums, mut xors) = ([0u64; 2], [0u64; 2]);
    for (name, value) in fields {
        let mut hasher = Xxh3Default::new();
        for part in [name, &(name.len() as u64).to_le_bytes(), value] {
            hasher.update(part);
        }
        let hash = hasher.digest128();
        for (index, half) in [hash as u64, (hash >> 64) as u64].into_iter().enumerate() {
            sums[index] = sums[index].wrapping_add(half);
            xors[index] ^= half;
        }
    }
    let [low, high] = [0, 1].map(|index| u128::from(sums[index] ^ xors[1 - index].rotate_left(1)));
    (high << 64 | low).to_le_bytes()
}

#[derive(Clone)]
pub struct Producers {
    duration_seconds: u64,
    max_size: u64,
    /// How many messages were ever recorded.
    pub added: u64,
    /// How many retries were ever recognised.
    pub duplicates: u64,
    by_name: BTreeMap<Arc<[u8]>, CowArc<Producer>>,
    last_swept: Option<Arc<[u8]>>,
}

#[derive(Clone, Default)]
struct Producer {
    order: VecDeque<(Arc<[u8]>, Id)>,
    ids: HashMap<Arc<[u8]>, Id>,
}

impl Producer {
    fn forget_oldest(&mut self, count: usize) {
        for (message, _) in self.order.drain(..count) {
            self.ids.remove(&message);
        }
    }

    fn count_before(&self, horizon: u64) -> usize {
        self.order.iter().take_while(|(_, id)| id.millis < horizon).count()
    }
}

impl Default for Producers {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Producers {
    pub const DURATIONS: RangeInclusive<u64> = 1..=86_400;
    pub const SIZES: RangeInclusive<u64> = 1..=10_000;

    pub(super) const EMPTY: Self = Self {
        duration_seconds: 100,
        max_size: 100,
        added: 0,
        duplicates: 0,
        by_name: BTreeMap::new(),
        last_swept: None,
    };

    pub fn duration_seconds(&self) -> u64 {
        self.duration_seconds
    }

    pub fn max_size(&self) -> u64 {
        self.max_size
    }

    /// A change forgets every message. Returns false, and changes nothing, if out of range.
    pub fn configure(&mut self, duration_seconds: u64, max_size: u64) -> bool {
        let valid = Self::DURATIONS.contains(&duration_seconds) && Self::SIZES.contains(&max_size);
        if valid && (duration_seconds, max_size) != (self.duration_seconds, self.max_size) {
            (self.duration_seconds, self.max_size) = (duration_seconds, max_size);
            self.by_name.clear();
        }
        valid
    }

    /// The earliest time of an entry that is still remembered at `now`.
    fn horizon(&self, now: u64) -> u64 {
        now.saturating_add(1).saturating_sub(self.duration_seconds * 1000)
    }

    /// Each producer in order of name, with its messages from the oldest, expired or not.
    pub fn iter(
        &self,
    ) -> impl ExactSizeIterator<Item = (&[u8], impl ExactSizeIterator<Item = (&[u8], Id)>)> {
        self.by_name.iter().map(|(name, producer)| {
            (&**name, producer.order.iter().map(|(message, id)| (&**message, *id)))
        })
    }

    /// The numbers of producers and of messages that are remembered at `now`.
    pub fn tracked(&self, now: u64) -> (usize, usize) {
        let horizon = self.horizon(now);
        let counts = self.by_name.values().map(|p| p.order.len() - p.count_before(horizon));
        counts.fold((0, 0), |sum, count| (sum.0 + usize::from(count > 0), sum.1 + count))
    }

    pub fn find(&self, producer: &[u8], message: &[u8], now: u64) -> Option<Id> {
        let id = *self.by_name.get(producer)?.ids.get(message)?;
        (id.millis >= self.horizon(now)).then_some(id)
    }

    /// Remembers a message as the producer's newest. Counting it in `added` is the caller's job.
    pub fn record(&mut self, producer: &[u8], message: &[u8], id: Id) {
        let producer = match self.by_name.get_mut(producer) {
            Some(known) => known,
            None => self.by_name.entry(producer.into()).or_default(),
        };
        let producer = CowArc::make_mut(producer);
        let message: Arc<[u8]> = message.into();
        if producer.ids.insert(message.clone(), id).is_some() {
            producer.order.retain(|(other, _)| *other != message);
        }
        producer.order.push_back((message, id));
        producer.forget_oldest(producer.order.len().saturating_sub(self.max_size as usize));
    }

    /// Drops the expired messages of the next two producers, which outpaces their arrival.
    pub fn expire(&mut self, now: u64) {
        let horizon = self.horizon(now);
        for _ in 0..self.by_name.len().min(2) {
            let after = self.last_swept.take().map_or(Bound::Unbounded, Bound::Excluded);
            let Some((name, producer)) = self.by_name.range_mut((after, Bound::Unbounded)).next()
            else {
                continue;
            };
            let name = self.last_swept.insert(name.clone());
            match producer.count_before(horizon) {
                0 => {}
                all if all == producer.order.len() => drop(self.by_name.remove(name)),
                some => CowArc::make_mut(producer).forget_oldest(some),
            }
        }
    }

    /// Its memory without the producers, which a copy shares.
    pub(super) fn own_bytes(&self) -> usize {
        48 * self.by_name.len()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let sample = self.by_name.values().take(8).map(|producer| {
            192 + producer.order.len() * (96 + producer.order.front().map_or(0, |m| m.0.len()))
        });
        sample.sum::<usize>() * self.by_name.len() / self.by_name.len().clamp(1, 8)
    }
}

impl Part for Producer {
    fn own_bytes(&self) -> usize {
        array_bytes::<(Arc<[u8]>, Id)>(self.order.capacity() + self.ids.capacity())
    }
}
