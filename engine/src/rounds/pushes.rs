//! A round's pushes for one worker, which fans the messages out to its own subscribers.

use crate::Batch;
use indexmap::IndexSet;
use ostraca_buffers::{Chain, Part};
use ostraca_keyspace::client::ClientRef;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// Until a round has published this many bytes, counting each for its receiver is not worth it.
const UNMETERED_BYTES: usize = 1 << 20;

/// Messages are joined up to this size.
const JOINED_BYTES: usize = 8 * 1024;

/// Connections of one worker that get the same messages. It is copied on write, so a message goes
/// to those who were subscribed at its position.
pub type Audience = Arc<IndexSet<ClientRef>>;

pub struct Push {
    pub client: ClientRef,
    /// The push follows this op's reply.
    pub op: u32,
    pub(super) bytes: Range<usize>,
}

/// A message that has yet to become a push for each of its audience.
pub(super) struct Published {
    pub audience: Audience,
    pub op: u32,
    pub bytes: Range<usize>,
    pub size: usize,
    /// The most bytes that a subscriber may have waiting.
    pub limit: usize,
    /// How many of the other pushes come before it.
    pub after: usize,
}

/// The pushes that one round makes for one worker's connections, in order of position. The worker
/// calls [`Pushes::fan_out`] before it reads them.
#[derive(Default)]
pub struct Pushes {
    /// What the round pushes to anyone, so that a message for many workers is kept once.
    pub(super) bytes: Option<Arc<Chain>>,
    pub items: Vec<Push>,
    pub(super) published: Vec<Published>,
    /// The connections for which the round had more than their output limit. They must be closed.
    pub overflowed: Vec<ClientRef>,
}

impl Pushes {
    /// Bytes for one connection, which belong to no round.
    pub fn single(client: ClientRef, bytes: impl Into<Chain>) -> Self {
        let bytes = bytes.into();
        let items = vec![Push { client, op: 0, bytes: 0..bytes.mark() }];
        Self { items, bytes: Some(Arc::new(bytes)), ..Self::default() }
    }

    #[inline]
    pub fn bytes_of(&self, push: &Push) -> Part<'_> {
        self.bytes.as_ref().expect("sent pushes have bytes").part(push.bytes.clone())
    }

    /// Joins neighbouring messages for one audience, so that each subscriber's copy is made at once.
    /// A connection with one of `batches` needs each message by itself, among its own replies.
    #[inline]
    pub fn join(&mut self, batches: &[Batch]) -> &mut Self {
        self.published.dedup_by(|next, last| {
            let joins = Arc::ptr_eq(&last.audience, &next.audience)
                && (last.after, last.bytes.end) == (next.after, next.bytes.start)
                && last.size + next.size <= JOINED_BYTES
                && batches.len() < last.audience.len()
                && !batches.iter().any(|batch| last.audience.contains(&batch.client.reference));
            if joins {
                last.bytes.end = next.bytes.end;
                last.size += next.size;
            }
            joins
        });
        self
    }

    /// Adds a push for each receiver of each message. A subscriber that this round alone takes past
    /// its limit gets no more, and is listed as overflowed.
    #[inline]
    pub fn fan_out(&mut self) -> &Self {
        if !self.published.is_empty() {
            self.expand();
        }
        self
    }

    fn expand(&mut self) {
        let (mut direct, mut taken) = (std::mem::take(&mut self.items).into_iter(), 0);
        let mut total = 0;
        let mut shares = HashMap::<u64, usize>::new();
        for Published { audience, op, bytes, size, limit, after } in self.published.drain(..) {
            self.items.extend(direct.by_ref().take(after - taken));
            taken = after;
            for &client in audience.iter() {
                total += size;
                if total > UNMETERED_BYTES {
                    let share = shares.entry(client.id).or_default();
                    if *share >= limit {
                        continue;
                    }
                    *share += size;
                    if *share >= limit {
                        self.overflowed.push(client);
                        continue;
                    }
                }
                self.items.push(Push { client, op, bytes: bytes.clone() });
            }
        }
        self.items.extend(direct);
    }
}
