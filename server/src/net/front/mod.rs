//! The half of a worker that faces its connections. It never touches a shard.
//!
//! Invariant: a connection stays in the table while it has a batch in flight, and one that needs
//! attention is in `listed`. Connections take turns there, one read each, so none starves another.

mod delivery;

use super::bulk::Bulk;
use super::connection::{Connection, Hangup, State};
use super::{Arrival, WAKER};
use crate::client::{Client, ClientRef};
use crate::clock;
use crate::engine::{Idle, Mail, Merger, Parked, Planner, Pushes, Task};
use crate::server::Server;
use crate::stats::Counters;
use mio::{Events, Interest, Poll, Token};
use ostraca_order::{LaneSet, Plan};
use ostraca_protocol::Reply;
use slab::Slab;
use std::collections::{BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Milliseconds between two checks of idle and stalled connections.
const PATROL_PERIOD: i64 = 500;
/// A worker that has read this many bytes, and then nothing for this many milliseconds, gives up
/// the memory that the busy spell left behind.
const BUSY_BYTES: u64 = 256 * 1024;
const REST_AFTER: i64 = 100;

pub struct Front<'s> {
    server: &'s Server,
    worker: usize,
    counters: &'s Counters,
    poll: Poll,
    events: Events,
    connections: Slab<Connection>,
    listed: VecDeque<usize>,
    /// How many of those were listed at the last look for events.
    owed_turns: usize,
    /// The monotonic deadlines of parked and postponed connections, with their slots.
    timers: BTreeSet<(i64, usize)>,
    next_patrol: i64,
    next_rest: Option<i64>,
    /// The count of bytes read, at the last rest and at the last patrol.
    rested_at: u64,
    patrolled_at: u64,
    /// Monotonic milliseconds at the end of the last wait.
    now: i64,
    planner: Planner<'s>,
    merger: Merger,
    bulk: Bulk,
    /// One connection's replies, on their way to its socket.
    replies: Reply,
    mail: Vec<Mail>,
    /// The lanes that this worker is bound to visit.
    pub lanes: LaneSet,
}

impl<'s> Front<'s> {
    pub fn new(server: &'s Server, worker: usize, poll: Poll) -> Self {
        Self {
            server,
            worker,
            counters: &server.workers[worker].stats.counters,
            poll,
            events: Events::with_capacity(1024),
            connections: Slab::new(),
            listed: VecDeque::new(),
            owed_turns: 0,
            timers: BTreeSet::new(),
            next_patrol: 0,
            next_rest: None,
            rested_at: 0,
            patrolled_at: 0,
            now: clock::monotonic(),
            planner: Planner::new(server, worker),
            merger: Merger::default(),
            bulk: Bulk::new(server.regime.get().config.io_uring),
            replies: Reply::default(),
            mail: Vec::new(),
            lanes: LaneSet::default(),
        }
    }

    /// Looks for events, and sleeps until there is one if there is nothing else to do.
    pub fn wait(&mut self) {
        match self.park() {
            Some(Duration::ZERO) => self.look(),
            patience => self.poll_events(patience),
        }
    }

    /// Looks for events, without sleeping.
    fn look(&mut self) {
        if self.may_read() && self.owed_turns > 0 {
            // Whoever has become ready meanwhile would only queue behind these.
            self.now = clock::monotonic();
            return self.keep_time();
        }
        self.poll_events(Some(Duration::ZERO));
    }

    /// Makes mail an event, and returns how long the front can wait for one. None is for ever.
    fn park(&mut self) -> Option<Duration> {
        let has_work = self.may_read() || !self.lanes.is_empty();
        if has_work || !self.server.workers[self.worker].mailbox.park() {
            return Some(Duration::ZERO);
        }
        if !self.listed.is_empty() {
            // Retirement tells nobody that it has caught up.
            return Some(Duration::from_millis(1));
        }
        let patrol = (!self.connections.is_empty()).then_some(self.next_patrol);
        let timer = self.timers.first().map(|(deadline, _)| *deadline);
        let deadline = [patrol, timer, self.next_rest].into_iter().flatten().min()?;
        let milliseconds = deadline.saturating_sub(self.now).clamp(0, PATROL_PERIOD);
        Some(Duration::from_millis(milliseconds as u64))
    }

    fn may_read(&mut self) -> bool {
        !self.listed.is_empty() && !self.planner.is_throttled()
    }

    fn poll_events(&mut self, timeout: Option<Duration>) {
        if let Err(error) = crate::threads::poll(&mut self.poll, &mut self.events, timeout) {
            assert_eq!(error.kind(), ErrorKind::Interrupted, "the event loop failed: {error}");
        }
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
        self.keep_time();
    }

    fn keep_time(&mut self) {
        while self.timers.first().is_some_and(|(deadline, _)| *deadline <= self.now) {
            let (_, slot) = self.timers.pop_first().expect("just seen");
            self.end_wait(slot);
        }
        if self.now >= self.next_patrol {
            self.next_patrol = self.now + PATROL_PERIOD;
            self.patrol();
        }
        if self.next_rest.take_if(|time| *time <= self.now).is_some() {
            self.rest();
        }
    }

    /// Gives connections their turns until the round is full, and submits it.
    pub fn fill_round(&mut self) {
        let turns = if self.planner.is_throttled() { 0 } else { self.listed.len() };
        let mut left = turns;
        while left > 0 && !self.planner.is_full() {
            let group = self.bulk.read(self.listed.range(..left).copied(), &self.connections);
            for turn in 0..group {
                let slot = self.listed.pop_front().expect("the group is listed");
                self.take_turn(slot, turn);
            }
            left -= group;
        }
        self.owed_turns = self.owed_turns.saturating_sub(turns - left);
        let bytes_read = self.counters.total_net_input_bytes.get();
        if turns > 0 && bytes_read.abs_diff(self.rested_at) > BUSY_BYTES {
            self.next_rest = Some(self.now + REST_AFTER);
        }
        self.submit();
    }

    #[inline]
    fn take_turn(&mut self, slot: usize, turn: usize) {
        let Some(connection) = self.connections.get_mut(slot) else { return };
        connection.is_listed = false;
        let was_idle = matches!(connection.state, State::Idle);
        let ahead = self.bulk.input(turn);
        let result = connection.take_input(ahead, &mut self.planner, self.counters, self.now);
        if let (true, State::Postponed(until)) = (was_idle, connection.state) {
            connection.dialogue.client.activity.blocked.set(1);
            self.timers.insert((until, slot));
        }
        if result.is_ok() && !connection.output.is_empty() {
            self.send(slot);
        } else {
            self.settle(slot, result);
        }
    }

    fn submit(&mut self) {
        // Answering a round that needs no shard may close a connection, which adds a task.
        while let Some(round) = self.planner.submit(self.now) {
            let lanes = round.lanes();
            self.lanes |= lanes;
            if lanes.is_empty() {
                self.deliver(round, &Pushes::default());
            }
        }
    }

    pub fn read_mail(&mut self) {
        let mut mail = std::mem::take(&mut self.mail);
        self.server.workers[self.worker].mailbox.collect(&mut mail);
        for letter in mail.drain(..) {
            match letter {
                Mail::Done(round, pushes) => self.deliver(round, &pushes),
                Mail::Drain(lane) => self.lanes.insert(lane),
                Mail::Connection(arrival) => self.welcome(*arrival),
                Mail::Tasks(tasks) => {
                    // A round of their own, so that no reply waits for them.
                    self.now = clock::monotonic();
                    tasks.into_iter().for_each(|task| self.planner.add_task(task));
                }
                Mail::Pushes(pushes) => self.queue_pushes(&pushes, |_| true),
                Mail::Answer(client, reply) => self.answer(client, reply),
                Mail::Refused(client, replies) => {
                    self.replies.raw(&replies);
                    self.end_batch(client.slot as usize, None, 0);
                    self.send_deferred();
                }
                Mail::Disconnect(client) => {
                    if self.connection(client).is_some() {
                        self.settle(client.slot as usize, Err(Hangup("it was killed")));
                    }
                }
                Mail::RegimeChanged => {
                    let is_postponed = |(_, slot): &(i64, usize)| {
                        matches!(self.connections[*slot].state, State::Postponed(_))
                    };
                    let postponed: Vec<_> = self.timers.extract_if(.., is_postponed).collect();
                    postponed.into_iter().for_each(|(_, slot)| self.end_wait(slot));
                }
            }
        }
        self.mail = mail;
        self.submit();
    }

    fn connection(&mut self, client: ClientRef) -> Option<&mut Connection> {
        let connection = self.connections.get_mut(client.slot as usize)?;
        (connection.dialogue.client.reference.id == client.id).then_some(connection)
    }

    fn welcome(&mut self, Arrival { id, mut stream, peer, session }: Arrival) {
        let slot = self.connections.vacant_key();
        let interest = Interest::READABLE | Interest::WRITABLE | Interest::PRIORITY;
        if let Err(error) = self.poll.registry().register(stream.source(), Token(slot), interest) {
            log::warn!("Cannot serve client {}: {error}", peer.address);
            self.server.connections.fetch_sub(1, Relaxed);
            return;
        }
        let reference = ClientRef { id, worker: self.worker as u32, slot: slot as u32 };
        let client = Arc::new(Client::new(reference, peer, session, self.now));
        self.server.clients.insert(id, Arc::clone(&client));
        self.connections.insert(Connection::new(stream, client));
        self.counters.total_connections_received.add(1);
    }

    /// A postponed connection tries again. A blocked one is timed out, at a place in the order.
    fn end_wait(&mut self, slot: usize) {
        let connection = &mut self.connections[slot];
        let client = &connection.dialogue.client;
        match connection.state {
            State::Parked(Parked { lanes: Some(lanes), .. }, ticket) => {
                let (id, link) = (client.reference.id, connection.dialogue.link.clone());
                self.planner.add_task(Task::new(lanes, move |db| {
                    db.time_out(id, ticket);
                    drop(link);
                }));
            }
            State::Postponed(_) => {
                client.activity.blocked.set(0);
                connection.resume();
                enlist(&mut self.listed, slot, connection);
            }
            _ => {}
        }
    }

    /// Closes the connection if it is through, and otherwise lists it if it has more to do.
    #[inline]
    fn settle(&mut self, slot: usize, result: Result<(), Hangup>) {
        let connection = &mut self.connections[slot];
        match result {
            Err(Hangup(reason)) => self.close(slot, reason),
            Ok(()) if connection.is_finished() => self.close(slot, "it is done"),
            Ok(()) => enlist(&mut self.listed, slot, connection),
        }
    }

    fn close(&mut self, slot: usize, reason: &str) {
        let connection = &mut self.connections[slot];
        if let State::InFlight = connection.state {
            (connection.is_doomed, connection.is_closing) = (true, true);
            connection.output = Default::default();
            return;
        }
        if let State::Parked(Parked { deadline: Some(deadline), .. }, _)
        | State::Postponed(deadline) = connection.state
        {
            self.timers.remove(&(deadline, slot));
        }
        self.end_wait(slot);
        let mut dialogue = self.connections.remove(slot).dialogue;
        let client = &dialogue.client;
        log::debug!("Closing client {}: {reason}", client.peer.address);
        if let Some(task) = dialogue.transaction.discard(self.server, client.reference.id) {
            self.planner.add_task(task);
        }
        if let Some(task) = crate::messaging::farewell(self.server, &dialogue) {
            self.planner.add_task(task);
        }
        self.server.clients.remove(&client.reference.id);
        self.server.connections.fetch_sub(1, Relaxed);
    }

    fn rest(&mut self) {
        self.rested_at = self.counters.total_net_input_bytes.get();
        self.planner.shrink();
        self.bulk.shrink();
        (self.merger, self.replies) = Default::default();
        crate::memory::rest(self.server);
    }

    fn patrol(&mut self) {
        // A busy worker would only grow its buffers again.
        let bytes_read = self.counters.total_net_input_bytes.get();
        if bytes_read.abs_diff(std::mem::replace(&mut self.patrolled_at, bytes_read)) < BUSY_BYTES {
            self.planner.shrink();
        }
        let config = &self.planner.regime().config;
        let mut overdue = Vec::new();
        for (slot, connection) in &mut self.connections {
            let result = if connection.has_timed_out(config, self.now) {
                Err(Hangup("it was idle too long"))
            } else if connection.has_abandoned_wait(self.now, PATROL_PERIOD) {
                Err(Hangup("it left while it was waiting"))
            } else {
                connection.check_output(config, self.counters, self.now)
            };
            overdue.extend(result.err().map(|hangup| (slot, hangup)));
        }
        overdue.into_iter().for_each(|(slot, hangup)| self.settle(slot, Err(hangup)));
    }
}

#[inline]
fn enlist(listed: &mut VecDeque<usize>, slot: usize, connection: &mut Connection) {
    if !connection.is_listed && connection.needs_attention() {
        connection.is_listed = true;
        listed.push_back(slot);
    }
}

impl Idle for Front<'_> {
    fn serve_connections(&mut self) {
        self.poll_events(Some(Duration::ZERO));
        self.read_mail();
        self.fill_round();
        // This thread visits no lane until its script ends, so the next worker is asked to.
        let (server, next) = (self.server, (self.worker + 1) % self.server.workers.len());
        if next != self.worker {
            let lanes = server.sharding.everything().iter();
            for lane in lanes.filter(|lane| server.sequencer.is_neglected(*lane)) {
                server.send(next, Mail::Drain(lane));
            }
        }
    }
}
