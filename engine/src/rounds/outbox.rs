//! What a committing round has to send: pushes, and the replies of blocked commands.
//!
//! Invariant: a message is kept once, and listed once for each [`Audience`], however many
//! connections it is for.

use super::pushes::{Published, Push};
use super::{Audience, Mail, Mailboxes, Pushes, Round};
use ostraca_buffers::{Chain, Part};
use ostraca_keyspace::client::ClientRef;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

#[derive(Default)]
pub struct Outbox {
    bytes: Chain,
    /// In order of worker.
    pushes: Vec<(usize, Pushes)>,

    /// Replies to blocked commands, each with the index of the op that served it.
    pub(super) answers: Vec<(ClientRef, u32, Vec<u8>)>,
}

/// Bytes in the outbox of the committing round.
pub struct Message {
    range: Range<usize>,
    size: usize,
}

impl Outbox {
    /// Keeps a message that is then pushed to any number of connections.
    #[inline]
    pub fn keep(&mut self, message: Part<'_>) -> Message {
        let (start, before) = (self.bytes.mark(), self.bytes.len());
        self.bytes.append(message);
        Message { range: start..self.bytes.mark(), size: self.bytes.len() - before }
    }

    /// Pushes a message after the reply of `op`.
    #[inline]
    pub fn push(&mut self, client: ClientRef, op: u32, message: &Message) {
        self.pushes_for(client).items.push(Push { client, op, bytes: message.range.clone() });
    }

    /// Pushes bytes that are for one connection only.
    pub fn push_bytes(&mut self, client: ClientRef, op: u32, bytes: &[u8]) {
        let message = self.keep(bytes.into());
        self.push(client, op, &message);
    }

    /// Pushes a message to subscribers, each of which may have `limit` bytes waiting.
    #[inline]
    pub fn publish(&mut self, audience: &Audience, op: u32, message: &Message, limit: usize) {
        let Some(first) = audience.first() else { return };
        let Pushes { items, published, .. } = self.pushes_for(*first);
        published.push(Published {
            audience: Arc::clone(audience),
            op,
            bytes: message.range.clone(),
            size: message.size,
            limit,
            after: items.len(),
        });
    }

    #[inline]
    fn pushes_for(&mut self, client: ClientRef) -> &mut Pushes {
        let worker = client.worker as usize;
        let found = self.pushes.binary_search_by_key(&worker, |(to, _)| *to);
        let index = found.unwrap_or_else(|index| {
            self.pushes.insert(index, (worker, Pushes::default()));
            index
        });
        &mut self.pushes[index].1
    }

    pub(super) fn send(&mut self, mail: &Mailboxes, round: Arc<Round>) {
        let (own_pushes, late) = if self.bytes.is_empty() {
            Default::default()
        } else {
            self.send_pushes(mail, round.awaits_commit().then_some(round.worker))
        };
        if round.awaits_commit() {
            mail.send(round.worker, Mail::Done(round, own_pushes));
        }
        for (client, _, reply) in self.answers.drain(..) {
            mail.send(client.worker as usize, Mail::Answer(client, reply));
        }
        for (worker, pushes) in late {
            mail.send(worker, Mail::Pushes(pushes));
        }
    }

    /// Returns two kinds of pushes instead of sending them: those of `own_worker`, which go with
    /// the round's replies, and those that must follow an answer. A connection that this round
    /// unblocks must not get a later push first.
    fn send_pushes(
        &mut self,
        mail: &Mailboxes,
        own_worker: Option<usize>,
    ) -> (Pushes, Vec<(usize, Pushes)>) {
        let bytes = Some(Arc::new(std::mem::take(&mut self.bytes)));

        let answered: HashMap<_, _> =
            self.answers.iter().map(|(client, op, _)| (client.id, *op)).collect();
        let is_late =
            |push: &mut Push| answered.get(&push.client.id).is_some_and(|op| push.op >= *op);
        let (mut own, mut late) = (Pushes::default(), Vec::new());
        for (worker, mut pushes) in self.pushes.drain(..) {
            pushes.bytes.clone_from(&bytes);
            if self.answers.iter().any(|(client, ..)| client.worker as usize == worker) {
                pushes.fan_out();
                let items = pushes.items.extract_if(.., is_late).collect();
                late.push((worker, Pushes { bytes: bytes.clone(), items, ..Pushes::default() }));
            }
            if Some(worker) == own_worker {
                own = pushes;
            } else {
                mail.send(worker, Mail::Pushes(pushes));
            }
        }
        late.retain(|(_, pushes)| !pushes.items.is_empty());
        (own, late)
    }
}
