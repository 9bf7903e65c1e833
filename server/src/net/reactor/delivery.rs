//! Replies, pushes and late answers, on their way from a worker to its connections.
//!
//! Invariant: `replies` is empty, and no write is deferred, whenever the worker turns to anything
//! else.

use super::{Reactor, enlist};
use crate::net::connection::{CloseReason, State};
use ostraca_engine::Offloaded;
use ostraca_engine::{Batch, Blocked, Pushes, Round, client_eviction, recorder};
use ostraca_keyspace::client::{CallerFlags, ClientRef};

use std::sync::Arc;

/// Pushes are written, and checked against the output limits, once this many bytes are queued.
const MOST_UNCHECKED: usize = 64 * 1024;

impl Reactor<'_> {
    /// Sends each connection of a round its replies, and its pushes among them.
    pub(super) fn deliver(&mut self, round: Arc<Round>, pushes: &Pushes) {
        let mut members = Vec::new();
        if !pushes.items.is_empty() || !pushes.overflowed.is_empty() {
            members.extend(
                round
                    .batches
                    .iter()
                    .filter(|batch| !batch.is_refused())
                    .map(|batch| batch.client.reference),
            );
            members.sort_unstable();
            self.queue_pushes(pushes, |client| members.binary_search(&client).is_err());
        }
        let is_member = |client| members.binary_search(&client).is_ok();
        let among_replies: Vec<_> =
            pushes.items.iter().filter(|push| is_member(push.client)).collect();
        self.merger.begin(&round);
        for batch in &round.batches {
            let own = among_replies.iter().filter(|push| push.client == batch.client.reference);
            let own = own.map(|push| (push.op, pushes.bytes_of(push)));
            self.merger.merge(
                self.engine,
                self.planner.known_state(),
                &round,
                batch,
                own,
                &mut self.replies,
            );
            if batch.is_refused() {
                self.replies.truncate(0);
            } else {
                let slot = batch.client.reference.slot as usize;
                if let Some(withdrawn) = round.withdrawn(batch) {
                    self.connections[slot].take_back(&withdrawn);
                }
                self.end_batch(slot, Some(batch), round.ticket());
            }
        }
        self.send_deferred();
        self.merger.end(&round);
        recorder::delivered(&round);
        self.planner.recycle(round);
    }

    /// `batch` is `None` if it was refused. The caller must go on to [`Self::send_deferred`].
    #[inline]
    pub(super) fn end_batch(&mut self, slot: usize, batch: Option<&Batch>, ticket: u64) {
        let connection = &mut self.connections[slot];
        connection.state = State::Idle;
        if let Some(batch) = batch {
            connection.planning.note_replies(batch, self.replies.mark());
        }
        if batch.is_some_and(|batch| batch.changes_session) {
            connection.planning.refresh();
            connection.output.is_stream =
                connection.planning.caller.flags.contains(CallerFlags::REPLICA);
        }
        connection.is_closing |= connection.planning.caller.flags.contains(CallerFlags::CLOSING);
        match (batch.and_then(|batch| batch.blocked.get()), connection.early_answer.take()) {
            (Some(blocked), None) if connection.planning.offloaded.is_none() => {
                connection.state = State::Blocked(**blocked, ticket);
                let activity = &connection.planning.client.activity;
                activity.has_timeout.set(blocked.deadline.is_some().into());
                self.timers.extend(blocked.deadline.map(|deadline| (deadline, slot)));
            }
            (blocked, answer) => {
                connection.planning.link = None;
                if let Some(answer) = answer
                    && !blocked.is_some_and(|blocked| blocked.is_silent)
                {
                    self.replies.raw(&answer);
                }
            }
        }
        if connection.close_asap || batch.is_some_and(Batch::overflowed) {
            let reason = if connection.close_asap {
                CloseReason("it was closed")
            } else {
                connection.outgrew_budget(self.counters)
            };
            self.replies.recycle();
            return self.settle(slot, Err(reason));
        }
        if self.replies.has_pending() {
            connection.output.queue_with_pending(&mut self.replies);
        }
        if !self.io.defer(slot, connection, self.replies.chain_mut()) {
            self.send(slot);
        } else if self.io.is_full() {
            self.send_deferred();
        }
    }

    /// The pushes leave at each connection's next turn, so that those of several rounds share a
    /// write.
    pub(super) fn queue_pushes(&mut self, pushes: &Pushes, is_wanted: impl Fn(ClientRef) -> bool) {
        for client in &pushes.overflowed {
            let counters = self.counters;
            if let Some(connection) = self.connection(*client) {
                let reason = connection.overflow(counters);
                self.settle(client.slot as usize, Err(reason));
            }
        }
        for push in pushes.items.iter().filter(|push| is_wanted(push.client)) {
            let Some(connection) = self.connection(push.client) else { continue };
            if connection.close_asap {
                continue;
            }
            let before = connection.output.len();
            connection.output.queue(pushes.bytes_of(push));
            let slot = push.client.slot as usize;
            let steps = connection.output.len() / MOST_UNCHECKED - before / MOST_UNCHECKED;
            if connection.output.is_stalled || steps > 0 {
                self.send(slot);
                client_eviction::note_growth(self.engine, self.counters, steps * MOST_UNCHECKED);
            } else {
                enlist(&mut self.listed, slot, &mut self.connections[slot]);
            }
        }
    }

    pub(super) fn answer(&mut self, client: ClientRef, reply: Vec<u8>) {
        let slot = client.slot as usize;
        let Some(connection) = self.connection(client) else { return };
        connection.planning.client.activity.blocked.set(0);

        let State::Blocked(Blocked { deadline, is_silent, .. }, _) = connection.state else {
            connection.early_answer = Some(reply);
            return;
        };
        connection.resume();
        connection.planning.link = None;
        if let Some(deadline) = deadline {
            self.timers.remove(&(deadline, slot));
        }
        if !is_silent {
            self.replies.raw(&reply);
        }
        self.send(slot);
    }

    /// Gives a connection back the slow write that it waits for. That may overtake the round in which
    /// it began to wait.
    pub(super) fn plan_again(&mut self, client: ClientRef, offloaded: Box<Offloaded>) {
        let Some(connection) = self.connection(client) else { return };
        connection.planning.offloaded = Some(offloaded);
        if let State::Blocked(..) = connection.state {
            connection.resume();
            self.settle(client.slot as usize, Ok(()));
        }
    }

    /// Sends what is in `replies`.
    #[inline]
    pub(super) fn send(&mut self, slot: usize) {
        let (config, replies) = (&self.planner.state().config, self.replies.chain_mut());
        let result = self.connections[slot].send(replies, None, config, self.counters, self.now);
        self.settle(slot, result);
    }

    pub(super) fn send_deferred(&mut self) {
        for index in 0..self.io.write() {
            let (slot, replies, done) = self.io.output(index);
            let config = &self.planner.state().config;
            let result =
                self.connections[slot].send(replies, done, config, self.counters, self.now);
            self.settle(slot, result);
        }
    }
}
