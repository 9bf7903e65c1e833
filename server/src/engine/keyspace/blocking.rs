//! Commands that answer later than their round.
//!
//! Invariant: a blocked command is answered exactly once, by a step that holds all its shards:
//! the one that made a key ready, or a timeout, which takes a ticket like any command. To serve a
//! waiter is to run its command again.

use super::{Keyspace, Origin};
use crate::access;
use crate::client::{CallerFlags, ClientRef};
use crate::commands::Flag;
use crate::engine::effects::Effect;
use crate::engine::plan::Parked;
use crate::engine::routing::lanes_of;
use crate::engine::waiters::Waiter;
use ostraca_acl::Context;
use ostraca_order::LaneSet;
use ostraca_protocol::{Args, Reply};
use ostraca_storage::{Entry, Kind};
use std::sync::Arc;
use std::time::Instant;

/// What a blocked command waits for.
pub struct Wait<'r> {
    /// The request to run again, which is usually the one that came.
    pub request: Args<'r>,
    pub keys: Args<'r>,
    pub kind: Kind,
    /// Run it again also when a key goes away or changes its type.
    pub wakes_on_removal: bool,
    /// Unix milliseconds, as of the round's time. At the deadline, the reply is a null array.
    pub deadline: Option<i64>,
}

#[derive(Clone, Copy)]
pub enum Unblock {
    Timeout,
    Error(&'static str),
}

impl Keyspace<'_> {
    /// Blocks the connection, and the command must write no reply. Returns false where nothing may
    /// block, and then the command must answer as if it had timed out.
    #[must_use]
    pub fn block(&mut self, wait: Wait<'_>) -> bool {
        if self.origin == Origin::Nested || self.is_replay() {
            return false;
        }
        let command = self.command.expect("only a command blocks");
        let lanes = lanes_of(self.server, command, wait.request);
        let planned_at = self.round.map_or(0, |round| round.planned_at);
        let deadline =
            wait.deadline.map(|it| planned_at.saturating_add(it.saturating_sub(self.now)));
        self.park(Some(lanes), deadline);
        if self.origin == Origin::Client {
            let waiter = Arc::new(Waiter {
                place: self.place,
                client: Arc::clone(self.client()),
                caller: self.caller,
                command,
                request: wait.request.iter().collect(),
                keys: wait.keys.iter().collect(),
                kind: wait.kind,
                wakes_on_removal: wait.wakes_on_removal,
                lanes,
            });
            waiter.client.activity.blocked.set(1);
            for key in wait.keys.iter() {
                let shard = self.locate(key).shard;
                self.shards[shard].waiters.add(key, &waiter);
            }
        }
        true
    }

    fn park(&mut self, lanes: Option<LaneSet>, deadline: Option<i64>) {
        let is_silent = self.caller.flags.contains(CallerFlags::SILENT);
        self.bench.parked = Some(Box::new(Parked { lanes, deadline, is_silent }));
    }

    /// Whether the running command has blocked before.
    pub fn is_retry(&self) -> bool {
        self.origin == Origin::Retry
    }

    /// Puts the reply off until somebody calls `Server::answer`, unless nothing may block here.
    /// The command needs the flag `EndsBatch` or `Blocking`.
    pub fn defer(&mut self) -> Option<ClientRef> {
        (self.origin == Origin::Client && !self.is_replay()).then(|| {
            self.park(None, None);
            self.client().reference
        })
    }

    /// Answers a change to what planners admit, once every command that they admitted before has
    /// run. To every client, the change then takes effect just before its answer.
    pub fn answer_once_obeyed(&mut self, reply: &mut Reply, write: impl FnOnce(&mut Reply)) {
        let start = reply.mark();
        write(reply);
        let Some(client) = self.defer() else { return };
        let answer = Arc::new(reply.bytes_mut().split_off(start));
        let workers = self.server.workers.len();
        // A worker tickets a task only after the round that it was planning.
        for (lane, answer) in std::iter::repeat_n(answer, workers).enumerate() {
            self.server.run(LaneSet::of(lane), move |db| {
                let Some(reply) = Arc::into_inner(answer) else { return };
                // Effects wait for every earlier ticket, and this one is later than all those tasks.
                db.server.run(LaneSet::of(lane), move |db| {
                    db.emit(|_| Effect::Answer { client, reply })
                });
            });
        }
    }

    #[inline]
    pub(in crate::engine) fn take_parked(&mut self) -> Option<Box<Parked>> {
        if self.bench.parked.is_some() { self.bench.parked.take() } else { None }
    }

    /// Ends a connection's wait, if it is blocked on the shards on loan, or in WAIT or WAITAOF.
    pub fn unblock(&mut self, client: u64, how: Unblock) -> bool {
        let (server, error) =
            (self.server, if let Unblock::Error(text) = how { Some(text) } else { None });
        self.unblock_if(client, how, |_| true)
            || server.replication.hub().unblock(server, client, error)
            || server.persistence.aof().unblock(server, client, error)
    }

    /// Times a wait out, unless it was served meanwhile and the connection has gone on to another.
    pub fn time_out(&mut self, client: u64, ticket: u64) {
        self.unblock_if(client, Unblock::Timeout, |waiter| waiter.place.0 == ticket);
    }

    fn unblock_if(
        &mut self,
        client: u64,
        how: Unblock,
        is_meant: impl Fn(&Waiter) -> bool,
    ) -> bool {
        let waiter = self.shards().find_map(|shard| shard.waiters.of_client(client));
        let Some(waiter) = waiter.filter(|waiter| is_meant(waiter)) else { return false };
        #[cfg(test)]
        crate::simulation::note_unblocked(self.place, client);
        self.stats.commands[waiter.command.id].record(1, 0, self.config().latency_tracking);
        let mut reply = Reply::new(waiter.caller.protocol);
        match how {
            Unblock::Timeout if waiter.command.is(Flag::AnswersTimeout) => {
                self.retry(&waiter, Origin::Nested);
                return true;
            }
            Unblock::Timeout => reply.null_array(),
            Unblock::Error(text) => {
                reply.error(text);
                self.stats.commands[waiter.command.id].failed.add(1);
                self.stats.count_error(reply.bytes());
            }
        }
        self.release(&waiter, reply);
        true
    }

    /// Has the waiters on a key tried again by housekeeping, for what time alone can bring.
    pub fn poll(&mut self, key: &[u8]) {
        let shard = self.locate(key).shard;
        self.shards[shard].waiters.polled.insert((self.caller.db, key.into()));
    }

    /// Has the waiters on a key tried again at the end of this step.
    pub fn mark_ready(&mut self, db: u32, key: &[u8]) {
        if self.bench.ready.back().is_none_or(|(last_db, last)| (*last_db, &**last) != (db, key)) {
            self.bench.ready.push_back((db, key.into()));
        }
    }

    #[inline]
    pub(in crate::engine) fn serve_waiters(&mut self) {
        while let Some((db, key)) = self.bench.ready.pop_front() {
            self.serve_key(db, &key);
        }
    }

    #[inline(never)]
    fn serve_key(&mut self, db: u32, key: &[u8]) {
        let (shard, mut from) = (self.locate(key).shard, (0, 0));
        loop {
            let kind = self.stored(db, key).filter(|entry| self.is_live(*entry)).map(Entry::kind);
            let Some(waiter) = self.shards[shard].waiters.next(db, key, kind, from) else { return };
            if !self.holds(waiter.lanes) {
                // Only a removal gets here: whatever can add to a key holds the linked shards.
                let key = key.to_vec();
                return self
                    .server
                    .run(self.server.sharding.data(), move |all| all.mark_ready(db, &key));
            }
            from = (waiter.place.0, waiter.place.1 + 1);
            self.retry(&waiter, Origin::Retry);
        }
    }

    fn retry(&mut self, waiter: &Waiter, origin: Origin) {
        let mut db =
            Keyspace::new(self.server, self.stats, self.bench, self.effects, self.shards, self.now);
        db.begin_step(self.place, Some(&waiter.client), waiter.caller);
        db.origin = origin;
        let mut reply = Reply::new(waiter.caller.protocol);
        let (command, args, started) = (waiter.command, waiter.request.args(), Instant::now());
        if let Err(denied) = access::check(&db, command, args, Context::TopLevel) {
            db.reject(command, denied.error(), &mut reply);
            return self.release(waiter, reply);
        }
        db.invoke(command, args, &mut reply);
        if db.take_parked().is_none() {
            db.count_call(command, args, started);
            self.release(waiter, reply);
        }
    }

    fn release(&mut self, waiter: &Waiter, mut reply: Reply) {
        for key in waiter.keys.args().iter() {
            let shard = self.locate(key).shard;
            self.shards[shard].waiters.remove(key, waiter);
        }
        waiter.client.activity.blocked.set(0);
        let (client, reply) = (waiter.client.reference, std::mem::take(reply.bytes_mut()));
        self.emit(|_| Effect::Answer { client, reply });
    }
}
