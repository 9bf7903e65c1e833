//! The half of a worker that faces its connections. It never touches a shard.
//!
//! Invariant: a connection stays in the table while it has a batch in flight, and one that needs
//! attention is in `listed`. Connections take turns there, one read each, so none starves another.

mod delivery;

use super::Acceptor;
use super::WAKER;
use super::acceptor::Accepted;
use super::backpressure::PROBE_PERIOD;
use super::batched_io::BatchedIo;
use super::connection::{CloseReason, Connection, State};
use crate::pubsub;
use mio::{Events, Interest, Poll, Token};
use ostraca_engine::{Blocked, Engine, Host, Idle, Mail, Merger, Planner, Pushes, Task, time_out};
use ostraca_keyspace::client::{Client, ClientRef};
use ostraca_keyspace::stats::Counters;
use ostraca_keyspace::{defrag, loads};
use ostraca_order::{Plan, ShardSet};
use ostraca_protocol::Reply;
use ostraca_runtime::{clock, threads};
use slab::Slab;
use std::collections::{BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

/// Milliseconds between two checks of idle and stalled connections.
const CRON_PERIOD: i64 = 500;
/// A worker that has read this many bytes, and then nothing for this many milliseconds, frees the
/// buffers that grew under the load.
const BUSY_BYTES: u64 = 256 * 1024;
const TRIM_AFTER: i64 = 100;

pub struct Reactor<'s> {
    acceptor: &'s Acceptor,
    engine: &'s Engine,
    host: &'s dyn Host,
    worker: usize,
    counters: &'s Counters,
    poll: Poll,
    events: Events,
    connections: Slab<Connection>,
    listed: VecDeque<usize>,
    /// How many connections that were listed at the last poll have not had their turn.
    owed_turns: usize,
    /// The monotonic deadlines of blocked and paused connections, with their slots.
    timers: BTreeSet<(i64, usize)>,
    next_cron: i64,
    next_trim: Option<i64>,
    /// When to try the sockets of connections that are held, if there are any.
    next_probe: Option<i64>,
    /// The count of bytes read, at the last `trim_buffers` and at the last `clients_cron`.
    read_at_trim: u64,
    read_at_cron: u64,
    /// Monotonic milliseconds at the end of the last wait.
    now: i64,
    planner: Planner<'s>,
    merger: Merger,
    io: BatchedIo,
    /// One connection's replies, on their way to its socket.
    replies: Reply,
    mail: Vec<Mail>,
    /// The shards whose queues this worker must run.
    pub shard_ids: ShardSet,
}

impl<'s> Reactor<'s> {
    pub fn new(acceptor: &'s Acceptor, host: &'s dyn Host, worker: usize, poll: Poll) -> Self {
        let engine = &*acceptor.engine;
        Self {
            acceptor,
            engine,
            host,
            worker,
            counters: &engine.shared.stats[worker].counters,
            poll,
            events: Events::with_capacity(1024),
            connections: Slab::new(),
            listed: VecDeque::new(),
            owed_turns: 0,
            timers: BTreeSet::new(),
            next_cron: 0,
            next_trim: None,
            next_probe: None,
            read_at_trim: 0,
            read_at_cron: 0,
            now: clock::monotonic(),
            planner: Planner::new(engine, host, worker),
            merger: Merger::default(),
            io: BatchedIo::new(engine.state().config.io_uring),
            replies: Reply::default(),
            mail: Vec::new(),
            shard_ids: ShardSet::default(),
        }
    }

    /// Polls for events, and sleeps until there is one if there is nothing else to do.
    pub fn wait(&mut self) {
        match self.park() {
            Some(Duration::ZERO) => self.poll_now(),
            timeout => self.poll_events(timeout),
        }
    }

    /// Polls for events without sleeping, unless connections from the last poll still await their
    /// turn.
    fn poll_now(&mut self) {
        if self.may_read() && self.owed_turns > 0 {
            // A connection that has become ready meanwhile would only queue behind them.
            self.now = clock::monotonic();
            return self.run_timers();
        }
        self.poll_events(Some(Duration::ZERO));
    }

    /// Asks to be woken by mail, and returns how long the reactor may sleep. `None` is for ever.
    fn park(&mut self) -> Option<Duration> {
        let has_work = self.may_read() || !self.shard_ids.is_empty();
        if has_work || !self.engine.mail.of(self.worker).park() {
            return Some(Duration::ZERO);
        }
        if !self.listed.is_empty() {
            // Reading is throttled, and commit wakes nobody when it catches up, so poll.
            return Some(Duration::from_millis(1));
        }
        let clients_cron = (!self.connections.is_empty()).then_some(self.next_cron);
        let timer = self.timers.first().map(|(deadline, _)| *deadline);
        let deadline =
            [clients_cron, timer, self.next_trim, self.next_probe].into_iter().flatten().min()?;
        let milliseconds = deadline.saturating_sub(self.now).clamp(0, CRON_PERIOD);
        Some(Duration::from_millis(milliseconds as u64))
    }

    fn may_read(&mut self) -> bool {
        !self.listed.is_empty() && !self.planner.is_throttled()
    }

    fn poll_events(&mut self, timeout: Option<Duration>) {
        threads::wait_for(timeout, |timeout| {
            if let Err(error) = self.poll.poll(&mut self.events, timeout) {
                assert_eq!(error.kind(), ErrorKind::Interrupted, "the event loop failed: {error}");
            }
            !self.events.is_empty()
        });
        self.now = clock::monotonic();
        for event in self.events.iter().filter(|event| event.token() != WAKER) {
            let Token(slot) = event.token();
            let Some(connection) = self.connections.get_mut(slot) else { continue };
            let has_ended = event.is_read_closed() || event.is_error();
            connection.may_read_short |= has_ended || event.is_priority();
            connection.is_readable |= has_ended || event.is_readable();
            connection.output.is_stalled &= !(event.is_writable() || event.is_write_closed());
            enlist(&mut self.listed, slot, connection);
        }
        self.owed_turns = self.listed.len();
        self.run_timers();
    }

    fn run_timers(&mut self) {
        while self.timers.first().is_some_and(|(deadline, _)| *deadline <= self.now) {
            let (_, slot) = self.timers.pop_first().expect("just seen");
            self.end_wait(slot);
        }
        if self.now >= self.next_cron {
            self.next_cron = self.now + CRON_PERIOD;
            self.clients_cron();
        }
        if self.next_trim.take_if(|time| *time <= self.now).is_some() {
            self.trim_buffers();
        }
        if self.next_probe.take_if(|time| *time <= self.now).is_some() {
            self.probe_held();
        }
    }

    fn probe_held(&mut self) {
        for (slot, connection) in self.connections.iter_mut().filter(|(_, it)| it.is_held()) {
            connection.output.is_stalled = false;
            enlist(&mut self.listed, slot, connection);
        }
    }

    /// Gives connections their turns until the round is full, and submits it.
    pub fn fill_round(&mut self) {
        let turns = if self.planner.is_throttled() { 0 } else { self.listed.len() };
        let mut left = turns;
        while left > 0 && !self.planner.is_full() {
            let group = self.io.read(self.listed.range(..left).copied(), &self.connections);
            for turn in 0..group {
                let slot = self.listed.pop_front().expect("the group is listed");
                self.take_turn(slot, turn);
            }
            left -= group;
        }
        self.owed_turns = self.owed_turns.saturating_sub(turns - left);
        let bytes_read = self.counters.total_net_input_bytes.get();
        if turns > 0 && bytes_read.abs_diff(self.read_at_trim) > BUSY_BYTES {
            self.next_trim = Some(self.now + TRIM_AFTER);
        }
        self.submit();
    }

    #[inline]
    fn take_turn(&mut self, slot: usize, turn: usize) {
        let Some(connection) = self.connections.get_mut(slot) else { return };
        connection.is_listed = false;
        let was_idle = matches!(connection.state, State::Idle);
        let ahead = self.io.input(turn);
        let mut result = connection.take_input(ahead, &mut self.planner, self.counters, self.now);
        let alone = connection.alone.take();
        let is_alone = alone.is_some();
        if let Some(request) = alone {
            // Such a connection ends its group, so no batched read is waiting.
            self.submit();
            result = self.connections[slot].plan_alone(
                request,
                &mut self.planner,
                self.counters,
                self.now,
            );
        }
        let connection = &mut self.connections[slot];
        if let (true, State::Paused(until)) = (was_idle, connection.state) {
            connection.planning.client.activity.blocked.set(1);
            self.timers.insert((until, slot));
        }
        if result.is_ok() && !connection.output.is_empty() {
            self.send(slot);
        } else {
            self.settle(slot, result);
        }
        if is_alone {
            self.submit();
        }
    }

    fn submit(&mut self) {
        // Answering a round that needs no shard may close a connection, which adds a task.
        while let Some(round) = self.planner.submit(self.now) {
            let shard_ids = round.shard_ids();
            self.shard_ids |= shard_ids;
            if shard_ids.is_empty() {
                self.deliver(round, &Pushes::default());
            }
        }
    }

    pub fn read_mail(&mut self) {
        let mut mail = std::mem::take(&mut self.mail);
        self.engine.mail.of(self.worker).collect(&mut mail);
        for message in mail.drain(..) {
            match message {
                Mail::Done(round, mut pushes) => {
                    pushes.join(&round.batches);
                    self.deliver(round, pushes.fan_out());
                }
                Mail::Drain(shard_id) => self.shard_ids.insert(shard_id),
                Mail::Commit => self.engine.resume_commit(self.host),
                Mail::Accepted => {
                    for accepted in self.acceptor.take_accepted(self.worker) {
                        self.register(accepted);
                    }
                }
                Mail::Tasks(tasks) => {
                    // Tasks get a round of their own, so that no reply waits for them.
                    self.now = clock::monotonic();
                    let is_batch = tasks.len() > 1;
                    for task in tasks {
                        self.planner.add_task(task);
                    }
                    if is_batch {
                        // In one round, the barriers of two batches would take in all between them.
                        self.submit();
                    }
                }
                Mail::Pushes(mut pushes) => self.queue_pushes(pushes.join(&[]).fan_out(), |_| true),
                Mail::Answer(client, reply) => self.answer(client, reply),
                Mail::MoreOutput(client) => {
                    if self.connection(client).is_some() {
                        self.send(client.slot as usize);
                    }
                }
                Mail::Offloaded(client, offloaded) => self.plan_again(client, offloaded),
                Mail::Refused(client, replies) => {
                    self.replies.raw(&replies);
                    self.end_batch(client.slot as usize, None, 0);
                    self.send_deferred();
                }
                Mail::Disconnect(client) => {
                    if self.connection(client).is_some() {
                        self.settle(client.slot as usize, Err(CloseReason("it was killed")));
                    }
                }
                Mail::CollectMemory => defrag::collect_thread(),
                Mail::StateChanged => {
                    let is_paused = |(_, slot): &(i64, usize)| {
                        matches!(self.connections[*slot].state, State::Paused(_))
                    };
                    let paused: Vec<_> = self.timers.extract_if(.., is_paused).collect();
                    for (_, slot) in paused {
                        self.end_wait(slot);
                    }
                }
            }
        }
        self.mail = mail;
        self.submit();
    }

    fn connection(&mut self, client: ClientRef) -> Option<&mut Connection> {
        let connection = self.connections.get_mut(client.slot as usize)?;
        (connection.planning.client.reference.id == client.id).then_some(connection)
    }

    fn register(&mut self, Accepted { id, mut stream, peer, session }: Accepted) {
        let slot = self.connections.vacant_key();
        let interest = Interest::READABLE | Interest::WRITABLE | Interest::PRIORITY;
        if let Err(error) = self.poll.registry().register(stream.source(), Token(slot), interest) {
            log::warn!("Cannot serve client {}: {error}", peer.address);
            self.acceptor.note_closed();
            return;
        }
        let reference = ClientRef { id, worker: self.worker as u32, slot: slot as u32 };
        let client = Arc::new(Client::new(reference, peer, session, self.now));
        self.engine.clients.insert(&client);
        self.connections.insert(Connection::new(stream, client));
        self.counters.total_connections_received.add(1);
    }

    /// Lets a paused connection try again. A blocked one is timed out by a task, which is ordered
    /// against the writes that could serve it.
    fn end_wait(&mut self, slot: usize) {
        let connection = &mut self.connections[slot];
        let client = &connection.planning.client;
        match connection.state {
            State::Blocked(Blocked { shard_ids: Some(shard_ids), .. }, ticket) => {
                let (id, link) = (client.reference.id, connection.planning.link.clone());
                self.planner.add_task(Task::new(shard_ids, move |db| {
                    time_out(db, id, ticket);
                    drop(link);
                }));
            }
            State::Paused(_) => {
                client.activity.blocked.set(0);
                connection.resume();
                enlist(&mut self.listed, slot, connection);
            }
            _ => {}
        }
    }

    /// Closes the connection if it has failed or finished, and otherwise lists it if it has more to
    /// do.
    #[inline]
    fn settle(&mut self, slot: usize, result: Result<(), CloseReason>) {
        let connection = &mut self.connections[slot];
        match result {
            Err(CloseReason(reason)) => self.close(slot, reason),
            Ok(()) if connection.is_finished() => self.close(slot, "it is done"),
            Ok(()) => {
                if connection.is_held() {
                    self.next_probe.get_or_insert(self.now + PROBE_PERIOD);
                }
                enlist(&mut self.listed, slot, connection);
                if connection.take_interruption() {
                    self.end_wait(slot);
                }
            }
        }
    }

    fn close(&mut self, slot: usize, reason: &str) {
        let connection = &mut self.connections[slot];
        if let State::InFlight = connection.state {
            connection.close_asap = true;
            connection.is_closing = true;
            connection.output = Default::default();
            return;
        }
        if let State::Blocked(Blocked { deadline: Some(deadline), .. }, _)
        | State::Paused(deadline) = connection.state
        {
            self.timers.remove(&(deadline, slot));
        }
        self.end_wait(slot);
        let mut planning = self.connections.remove(slot).planning;
        let client = &planning.client;
        log::debug!("Closing client {client}: {reason}");
        if let Some(task) = planning.transaction.discard(self.engine, client.reference.id) {
            self.planner.add_task(task);
        }
        if let Some(task) = pubsub::on_close(self.engine, &planning) {
            self.planner.add_task(task);
        }
        if let Some(shard_ids) = loads::shards_of(client) {
            let id = client.reference.id;
            self.planner.add_task(Task::new(shard_ids, move |db| loads::end_all_of(db, id)));
        }
        self.engine.clients.remove(client.reference.id);
        self.acceptor.note_closed();
    }

    fn trim_buffers(&mut self) {
        self.read_at_trim = self.counters.total_net_input_bytes.get();
        self.planner.shrink();
        self.io.shrink();
        self.merger = Merger::default();
        self.replies = Reply::default();
        defrag::trim_buffers(&self.engine.shared);
    }

    fn clients_cron(&mut self) {
        // A busy worker would only grow its buffers again.
        let bytes_read = self.counters.total_net_input_bytes.get();
        if bytes_read.abs_diff(std::mem::replace(&mut self.read_at_cron, bytes_read)) < BUSY_BYTES {
            self.planner.shrink();
        }
        let config = &self.planner.state().config;
        let mut to_close = Vec::new();
        for (slot, connection) in &mut self.connections {
            let result = if connection.has_timed_out(config, self.now) {
                Err(CloseReason("it was idle too long"))
            } else if connection.has_abandoned_wait(self.now, CRON_PERIOD) {
                Err(CloseReason("it left while it was waiting"))
            } else {
                connection.check_output(config, self.counters, self.now)
            };
            to_close.extend(result.err().map(|reason| (slot, reason)));
        }
        for (slot, reason) in to_close {
            self.settle(slot, Err(reason));
        }
    }
}

#[inline]
fn enlist(listed: &mut VecDeque<usize>, slot: usize, connection: &mut Connection) {
    if !connection.is_listed && connection.needs_attention() {
        connection.is_listed = true;
        listed.push_back(slot);
    }
}

impl Idle for Reactor<'_> {
    fn serve_connections(&mut self) {
        self.poll_events(Some(Duration::ZERO));
        self.read_mail();
        self.fill_round();
        // This thread runs no other shard until its script ends, so the next worker is asked to.
        let next = (self.worker + 1) % self.engine.mail.workers();
        if next != self.worker {
            self.engine.hand_over_neglected(next);
        }
    }
}
