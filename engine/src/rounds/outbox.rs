//! What a committing round has to send: pushes, and the replies of blocked commands.
//!
//! Invariant: a message is kept once, however many connections and workers it is for.

use super::mail::Push;
use super::{Mail, Mailboxes, Pushes, Round};
use ostraca_buffers::{Chain, Part};
use ostraca_keyspace::client::ClientRef;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// Until a round has published this many bytes, counting each for its receiver is not worth it.
const UNMETERED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Outbox {
    bytes: Chain,
    /// By worker.
    pushes: Vec<(usize, Pushes)>,
    /// The bytes that have been published, counted once for each receiver.
    published: usize,
    /// Each subscriber's share of what came after [`UNMETERED_BYTES`], by client id.
    shares: HashMap<u64, usize>,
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

    /// Pushes a message to a subscriber. One that this round alone takes past `limit` bytes gets
    /// no more, and is closed.
    #[inline]
    pub fn publish(&mut self, client: ClientRef, op: u32, message: &Message, limit: usize) {
        self.published += message.size;
        if self.published > UNMETERED_BYTES {
            let share = self.shares.entry(client.id).or_default();
            if *share >= limit {
                return;
            }
            *share += message.size;
            if *share >= limit {
                return self.pushes_for(client).overflowed.push(client);
            }
        }
        self.push(client, op, message);
    }

    #[inline]
    fn pushes_for(&mut self, client: ClientRef) -> &mut Pushes {
        let worker = client.worker as usize;
        let index = self.pushes.iter().position(|(to, _)| *to == worker).unwrap_or_else(|| {
            self.pushes.push((worker, Pushes::default()));
            self.pushes.len() - 1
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
        self.published = 0;
        self.shares = HashMap::new();
        let answered: HashMap<_, _> =
            self.answers.iter().map(|(client, op, _)| (client.id, *op)).collect();
        let is_late =
            |push: &mut Push| answered.get(&push.client.id).is_some_and(|op| push.op >= *op);
        let (mut own, mut late) = (Pushes::default(), Vec::new());
        for (worker, mut pushes) in self.pushes.drain(..) {
            pushes.bytes.clone_from(&bytes);
            if !answered.is_empty() {
                let items = pushes.items.extract_if(.., is_late).collect();
                late.push((worker, Pushes { bytes: bytes.clone(), items, overflowed: Vec::new() }));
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
