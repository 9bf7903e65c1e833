//! One connection, as its worker sees it: reading into rounds, writing, and the limits on both.

use super::Stream;
use super::backpressure::{Backpressure, Flow, HIGH_WATER};
use super::input::{Buffered, Input, WINDOW};
use super::output::Output;
use ostraca_buffers::Chain;
use ostraca_config::{Config, OutputLimit};
use ostraca_engine::{Blocked, ConnectionState, Planner, Stop, client_eviction};
use ostraca_keyspace::client::{CallerFlags, Client};
use ostraca_keyspace::stats::Counters;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::sync::Arc;

/// Keeps every offset into a round below 4 GiB, whatever `client-query-buffer-limit` says.
const MAX_INPUT: usize = 2 << 30;
/// What an unauthenticated connection may have waiting, in either direction.
const MAX_UNAUTHENTICATED: usize = 1 << 20;
/// Replies this small are built under any output limit, as in Redis, so that a client can still
/// undo a limit that is too low.
const LEAST_OUTPUT_BUDGET: usize = 16 * 1024;

#[derive(Clone, Copy)]
pub enum State {
    Idle,
    /// It has a batch in a round.
    InFlight,
    /// Its last command, of the round with this ticket, has yet to answer.
    Blocked(Blocked, u64),
    /// Its next command may not run before this time.
    Paused(i64),
}

/// A request that needs a round of its own.
pub enum Alone {
    /// The input begins with one of this length.
    Large(usize),
    Offloaded,
}

/// Why a connection must be closed at once.
pub struct CloseReason(pub &'static str);

pub struct Connection {
    stream: Stream,
    pub planning: ConnectionState,
    pub state: State,
    input: Input,
    pub output: Output,
    backpressure: Backpressure,
    /// The socket may have input that has not been read.
    pub is_readable: bool,
    /// A read may stop short of what there is to find: the end of the input, or the bytes behind
    /// urgent data. So the socket is read until it has nothing.
    pub may_read_short: bool,
    /// The length of the last read, which the next one is likely to have too.
    pub last_read: usize,
    /// The buffered input may hold a whole request.
    has_buffered_request: bool,
    /// It is in the worker's list of connections to attend to.
    pub is_listed: bool,
    /// Nothing more is read, and it closes once its output is sent.
    pub is_closing: bool,
    /// When the peer closed its end, if the connection was then paused, or blocked on something
    /// other than keys.
    pub input_ended_at: Option<i64>,
    /// It closes as soon as its round is back.
    pub close_asap: bool,
    /// The answer to a blocked command that overtook the round in which it blocked.
    pub early_answer: Option<Vec<u8>>,
    /// A request that waits for [`Self::plan_alone`].
    pub alone: Option<Alone>,
    /// `maxmemory-clients`, not its own limit, bounds the replies of its batch.
    is_bound_by_total: bool,
    over_soft_limit_since: Option<i64>,
}

impl Connection {
    pub fn new(stream: Stream, client: Arc<Client>) -> Self {
        Self {
            is_readable: stream.may_hold_input(),
            stream,
            planning: ConnectionState::new(client),
            state: State::Idle,
            input: Input::default(),
            output: Output::default(),
            backpressure: Backpressure::default(),
            may_read_short: false,
            last_read: 0,
            has_buffered_request: false,
            is_listed: false,
            is_closing: false,
            input_ended_at: None,
            close_asap: false,
            early_answer: None,
            alone: None,
            is_bound_by_total: false,
            over_soft_limit_since: None,
        }
    }

    /// Whether the worker has something to do for it without a further event.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        let has_input = match self.state {
            State::Idle if self.planning.offloaded.is_some() => true,
            State::Idle => match self.backpressure.flow {
                Flow::Open => self.is_readable || self.has_buffered_request,
                Flow::ReadingAhead => self.is_readable,
                Flow::Held => false,
            },
            State::InFlight => false,
            State::Blocked(..) | State::Paused(_) => self.is_readable,
        };
        has_input && !self.is_closing || self.output.can_send()
    }

    /// Whether its requests wait for it to read its replies.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.backpressure.flow != Flow::Open
    }

    /// Whether it is closing and all its output has been sent.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.is_closing && self.output.is_empty() && matches!(self.state, State::Idle)
    }

    /// The socket, if the connection's next turn is sure to begin with a read that can be batched.
    #[inline]
    pub fn reader(&self) -> Option<RawFd> {
        let is_idle = matches!(self.state, State::Idle) && !self.is_closing && !self.is_held();
        let is_drained = self.input.is_empty() && self.planning.offloaded.is_none();
        self.stream.bare_socket().filter(|_| is_idle && self.is_readable && is_drained)
    }

    /// The socket, if nothing is queued for it, so that its next write can be batched.
    #[inline]
    pub fn writer(&self) -> Option<RawFd> {
        self.stream.bare_socket().filter(|_| self.output.is_empty() && !self.output.is_stalled)
    }

    /// Reads once, and plans the whole requests that there are, if the connection is idle. `ahead`
    /// is the buffer and the result of that read, if it was done for a [`Self::reader`].
    #[inline]
    pub fn take_input(
        &mut self,
        ahead: Option<(&[u8], io::Result<usize>)>,
        planner: &mut Planner<'_>,
        counters: &Counters,
        now: i64,
    ) -> Result<(), CloseReason> {
        let is_idle = matches!(self.state, State::Idle);
        if self.is_closing || matches!(self.state, State::InFlight) {
            return Ok(());
        }
        if is_idle && self.planning.offloaded.is_some() {
            self.alone = Some(Alone::Offloaded);
            return Ok(());
        }
        if is_idle && self.is_held() {
            return self.read_ahead(planner, counters, now);
        }
        if is_idle && self.input.is_empty() {
            let length = match ahead {
                Some((buffer, result)) => {
                    let length = self.note_read(result, buffer.len(), counters, now)?;
                    planner.window(length).copy_from_slice(&buffer[..length]);
                    length
                }
                None => self.read(planner.window(WINDOW), counters, now)?,
            };
            if length > 0 {
                let left = self.plan(planner, length, now, |input, left| input.append(left));
                if left > 0 || self.planning.transaction.is_open() {
                    self.check_input(planner, counters)?;
                }
            }
            return Ok(());
        }

        // A blocked or paused connection is still read, to notice when the peer closes it.
        let examine = |this: &mut Self, planner: &mut Planner<'_>| {
            if is_idle { this.input.examine(&this.planning, planner) } else { Buffered::Partial }
        };
        let mut buffered = examine(self, planner);
        if let Buffered::Partial = buffered {
            if self.input.awaits_large() {
                let mut input = std::mem::take(&mut self.input);
                let result = input.read_in_place(|room| self.read(room, counters, now));
                self.input = input;
                result?;
            } else {
                let window = planner.window(WINDOW);
                let length = self.read(window, counters, now)?;
                self.input.append(&window[..length]);
            }
            self.check_input(planner, counters)?;
            if self.input_ended_at.is_some()
                && matches!(self.state, State::Paused(_))
                && planner.state().active_pause().is_some()
            {
                return Err(CloseReason("it left during a pause"));
            }
            buffered = examine(self, planner);
            self.has_buffered_request = !is_idle && !self.input.is_empty();
        }
        match buffered {
            Buffered::Partial => {}
            Buffered::Large(length) => self.alone = Some(Alone::Large(length)),
            Buffered::Plannable(length) => {
                planner.window(length).copy_from_slice(&self.input.bytes()[..length]);
                self.plan(planner, length, now, |input, left| input.consume(length - left.len()));
                self.has_buffered_request = !self.input.is_empty();
                self.check_input(planner, counters)?;
            }
        }
        Ok(())
    }

    /// Gives the buffer of a request to the open round, which must be empty, and must be
    /// submitted next.
    pub fn plan_alone(
        &mut self,
        request: Alone,
        planner: &mut Planner<'_>,
        counters: &Counters,
        now: i64,
    ) -> Result<(), CloseReason> {
        if let Alone::Large(length) = request {
            let (request, rest) = self.input.take_large(length);
            planner.adopt(request);
            self.plan(planner, length, now, |input, left| input.append(left));
            self.input.append(&rest);
        } else if let Some(offloaded) = &self.planning.offloaded {
            let length = planner.adopt_offloaded(offloaded);
            // If it has to wait, it stays where it is.
            self.plan(planner, length, now, |_, _| {});
        }
        self.has_buffered_request = !self.input.is_empty();
        self.check_input(planner, counters)
    }

    /// Buffers the input of a connection that is held, so that the client can finish its write.
    #[cold]
    fn read_ahead(
        &mut self,
        planner: &mut Planner<'_>,
        counters: &Counters,
        now: i64,
    ) -> Result<(), CloseReason> {
        if self.backpressure.flow != Flow::ReadingAhead || !self.is_readable {
            return Ok(());
        }
        let window = planner.window(WINDOW);
        match self.stream.read(window) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            // The end is found again once the requests before it have run.
            Ok(0) | Err(_) => self.backpressure.has_read_all = true,
            read => {
                let length = self.note_read(read, WINDOW, counters, now)?;
                self.input.append(&window[..length]);
                self.has_buffered_request = true;
                self.planning.client.activity.unparsed_bytes.set(self.input.bytes().len() as u64);
            }
        }
        Ok(())
    }

    /// Returns the number of bytes that the planner left, after giving them to `keep`.
    #[inline]
    fn plan(
        &mut self,
        planner: &mut Planner<'_>,
        length: usize,
        now: i64,
        keep: impl FnOnce(&mut Input, &[u8]),
    ) -> usize {
        let output_budget = self.output_budget(&planner.state().config);
        let (has_batch, left, stop) =
            planner.add_batch(&mut self.planning, length, output_budget, now);
        keep(&mut self.input, left);
        self.has_buffered_request = !left.is_empty() && stop != Stop::Drained;
        self.is_closing |= stop == Stop::Broken;
        self.state = match stop {
            _ if has_batch => State::InFlight,
            Stop::Paused(until) => State::Paused(until),
            _ => State::Idle,
        };
        let ConnectionState { client, transaction, .. } = &self.planning;
        let activity = &client.activity;
        activity.unparsed_bytes.set(self.input.bytes().len() as u64);
        activity.transaction.set(if transaction.is_open() {
            transaction.queued_commands() as u64 + 1
        } else {
            0
        });
        activity.transaction_bytes.set(transaction.size() as u64);
        activity.watched_keys.set(transaction.watched_keys() as u64);
        left.len()
    }

    /// The bytes that the replies of its next batch may take.
    #[inline]
    fn output_budget(&mut self, config: &Config) -> usize {
        let own = Some(self.output_limit(config).hard).filter(|limit| *limit > 0);
        let total = client_eviction::limit_for(config, self.planning.caller.flags);
        self.is_bound_by_total = total.is_some_and(|total| own.is_none_or(|own| total < own));
        let Some(limit) = (if self.is_bound_by_total { total } else { own }) else {
            return usize::MAX;
        };
        (limit as usize).saturating_sub(self.output.len()).max(LEAST_OUTPUT_BUDGET)
    }

    #[inline]
    fn read(
        &mut self,
        buffer: &mut [u8],
        counters: &Counters,
        now: i64,
    ) -> Result<usize, CloseReason> {
        if !self.is_readable {
            return Ok(0);
        }
        let result = self.stream.read(buffer);
        self.note_read(result, buffer.len(), counters, now)
    }

    #[inline]
    fn note_read(
        &mut self,
        result: io::Result<usize>,
        room: usize,
        counters: &Counters,
        now: i64,
    ) -> Result<usize, CloseReason> {
        let length = match result {
            Ok(0) if matches!(self.state, State::Idle) => {
                self.is_closing = true;
                0
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            // Redis answers SAVE and its like at once, so the commands behind them must still run.
            Ok(0) | Err(_)
                if matches!(
                    self.state,
                    State::Blocked(Blocked { shard_ids: None, .. }, _) | State::Paused(_)
                ) =>
            {
                self.input_ended_at.get_or_insert(now);
                0
            }
            Ok(0) => return Err(CloseReason("it left while it was waiting")),
            Ok(length) => length,
            Err(_) => return Err(CloseReason("a read failed")),
        };
        // A short read has emptied the socket, which saves the call that would only say so.
        self.is_readable = length == room || length > 0 && self.may_read_short;
        self.last_read = length;
        let activity = &self.planning.client.activity;
        activity.last_active.set(now as u64);
        activity.bytes_in.add(length as u64);
        counters.total_reads_processed.add(1);
        counters.total_net_input_bytes.add(length as u64);
        Ok(length)
    }

    fn check_input(
        &self,
        planner: &mut Planner<'_>,
        counters: &Counters,
    ) -> Result<(), CloseReason> {
        let (flags, client) = (self.planning.caller.flags, &self.planning.client);
        let limit = if flags.contains(CallerFlags::REPLAY) {
            MAX_INPUT
        } else if flags.contains(CallerFlags::UNAUTHENTICATED) {
            MAX_UNAUTHENTICATED
        } else {
            planner.state().config.client_query_buffer_limit.min(MAX_INPUT)
        };
        client.activity.unparsed_bytes.set(self.input.bytes().len() as u64);
        if self.input.bytes().len() + self.planning.transaction.size() <= limit {
            return Ok(());
        }
        counters.client_query_buffer_limit_disconnections.add(1);
        log::warn!("Closing client {} at client-query-buffer-limit", client.peer.address);
        Err(CloseReason("it sent too much"))
    }

    /// Sends `fresh` after whatever is queued, and empties it. `done` is the result of that write,
    /// if it was done for a [`Self::writer`].
    #[inline]
    pub fn send(
        &mut self,
        fresh: &mut Chain,
        done: Option<io::Result<usize>>,
        config: &Config,
        counters: &Counters,
        now: i64,
    ) -> Result<(), CloseReason> {
        let Ok(written) = self.output.send(&mut self.stream, fresh, done) else {
            return self.discard_output(fresh);
        };
        let activity = &self.planning.client.activity;
        activity.unsent_bytes.set(self.output.len() as u64);
        activity.is_stalled.set(self.output.is_stalled.into());
        if written > 0 {
            activity.last_active.set(now as u64);
            activity.bytes_out.add(written as u64);
            counters.total_writes_processed.add(1);
            counters.total_net_output_bytes.add(written as u64);
        }
        if self.output.is_empty() {
            self.over_soft_limit_since = None;
            self.backpressure = Backpressure::default();
            return Ok(());
        }
        // The output of these does not come from their requests, which must still be heard.
        if !self
            .planning
            .caller
            .flags
            .intersects(CallerFlags::SUBSCRIBED | CallerFlags::MONITOR | CallerFlags::REPLICA)
        {
            let most_input = HIGH_WATER.min(config.client_query_buffer_limit / 2);
            let is_input_full = self.input.bytes().len() >= most_input;
            let unsent = self.output.len() + HIGH_WATER * self.output.pending_replies();
            self.backpressure.update(unsent, written > 0, is_input_full, now);
        } else {
            self.backpressure = Backpressure::default();
        }
        self.check_output(config, counters, now)
    }

    /// The peer has gone. As in Redis, the commands that were read from it still run.
    #[cold]
    fn discard_output(&mut self, fresh: &mut Chain) -> Result<(), CloseReason> {
        let is_deferred = matches!(self.state, State::Blocked(Blocked { shard_ids: None, .. }, _));
        let has_more = !self.input.is_empty() || is_deferred || self.planning.offloaded.is_some();
        if !has_more || self.is_closing {
            return Err(CloseReason("a write failed"));
        }
        fresh.recycle();
        self.output = Output::default();
        self.backpressure = Backpressure::default();
        self.is_readable = true;
        Ok(())
    }

    #[inline]
    fn output_limit(&self, config: &Config) -> OutputLimit {
        let (limits, flags) = (&config.client_output_buffer_limit, self.planning.caller.flags);
        if flags.contains(CallerFlags::REPLICA) {
            replica_output_limit(config)
        } else if flags.contains(CallerFlags::SUBSCRIBED) {
            limits.pubsub
        } else if flags.contains(CallerFlags::UNAUTHENTICATED) {
            OutputLimit { hard: MAX_UNAUTHENTICATED as u64, ..limits.normal }
        } else {
            limits.normal
        }
    }

    pub fn check_output(
        &mut self,
        config: &Config,
        counters: &Counters,
        now: i64,
    ) -> Result<(), CloseReason> {
        let OutputLimit { hard, soft, soft_seconds } = self.output_limit(config);
        let held = self.output.len() as u64 + self.planning.client.activity.pinned_by_stall();
        let exceeds = |limit| limit != 0 && held >= limit;
        let since = exceeds(soft).then(|| self.over_soft_limit_since.unwrap_or(now));
        let has_timed_out =
            since.is_some_and(|since| now.abs_diff(since) > soft_seconds.saturating_mul(1000));
        if self.output.has_overflowed {
            return Err(self.outgrew_budget(counters));
        }
        if exceeds(hard) || has_timed_out {
            return Err(self.overflow(counters));
        }
        self.over_soft_limit_since = since;
        Ok(())
    }

    /// Counts a batch whose replies outgrew [`Self::output_budget`].
    pub fn outgrew_budget(&self, counters: &Counters) -> CloseReason {
        let client = &self.planning.client;
        if !self.is_bound_by_total && client.activity.is_evicted.get() == 0 {
            return self.overflow(counters);
        }
        client_eviction::count(client, counters);
        CloseReason("it was evicted")
    }

    pub fn overflow(&self, counters: &Counters) -> CloseReason {
        counters.client_output_buffer_limit_disconnections.add(1);
        log::warn!(
            "Closing client {} at client-output-buffer-limit",
            self.planning.client.peer.address
        );
        CloseReason("it read too little")
    }

    /// Ends a block or a pause. If the peer closed meanwhile, the next read finds that again.
    pub fn resume(&mut self) {
        self.state = State::Idle;
        self.is_readable |= self.input_ended_at.take().is_some();
    }

    /// Whether it left at least `grace` milliseconds ago, and is blocked in WAIT or the like.
    pub fn has_abandoned_wait(&self, now: i64, grace: i64) -> bool {
        matches!(self.state, State::Blocked(..))
            && self.input_ended_at.is_some_and(|ended| now - ended >= grace)
            && self.planning.client.activity.blocked.get() > 0
    }

    /// Whether the `timeout` setting has run out. Blocked and paused clients, subscribers, monitors
    /// and replicas are exempt.
    pub fn has_timed_out(&self, config: &Config, now: i64) -> bool {
        let exempt = CallerFlags::SUBSCRIBED | CallerFlags::MONITOR | CallerFlags::REPLICA;
        let idle = now - self.planning.client.activity.last_active.get() as i64;
        config.timeout != 0
            && idle > config.timeout as i64 * 1000
            && matches!(self.state, State::Idle)
            && (self.output.pending_replies() == 0 || self.output.is_stalled)
            && !self.planning.caller.flags.intersects(exempt)
    }
}

/// A replica must be able to take the whole backlog, or it could never resume.
pub fn replica_output_limit(config: &Config) -> OutputLimit {
    let limit = config.client_output_buffer_limit.replica;
    let floor = if limit.hard == 0 { 0 } else { config.repl_backlog_size as u64 };
    OutputLimit { hard: limit.hard.max(floor), ..limit }
}
