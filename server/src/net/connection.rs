//! One connection, as its worker sees it: reading into rounds, writing, and the limits on both.

use super::Stream;
use super::input::{Input, WINDOW};
use super::output::Output;
use ostraca_config::{Config, OutputLimit};
use ostraca_engine::{Blocked, ConnectionState, Planner, Stop};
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

/// Why a connection must be closed at once.
pub struct CloseReason(pub &'static str);

pub struct Connection {
    stream: Stream,
    pub planning: ConnectionState,
    pub state: State,
    input: Input,
    pub output: Output,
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
            may_read_short: false,
            last_read: 0,
            has_buffered_request: false,
            is_listed: false,
            is_closing: false,
            input_ended_at: None,
            close_asap: false,
            early_answer: None,
            over_soft_limit_since: None,
        }
    }

    /// Whether the worker has something to do for it without a further event.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        let has_input = match self.state {
            State::Idle => self.is_readable || self.has_buffered_request,
            State::InFlight => false,
            State::Blocked(..) | State::Paused(_) => self.is_readable,
        };
        has_input && !self.is_closing || !self.output.is_empty() && !self.output.is_stalled
    }

    /// Whether it is closing and all its output has been sent.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.is_closing && self.output.is_empty() && matches!(self.state, State::Idle)
    }

    /// The socket, if the connection's next turn is sure to begin with a read that can be batched.
    #[inline]
    pub fn reader(&self) -> Option<RawFd> {
        let is_idle = matches!(self.state, State::Idle) && !self.is_closing;
        self.stream.bare_socket().filter(|_| is_idle && self.is_readable && self.input.is_empty())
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
        let mut plannable =
            if is_idle { self.input.plannable(&self.planning, planner) } else { None };
        if plannable.is_none() {
            let window = planner.window(WINDOW);
            let length = self.read(window, counters, now)?;
            self.input.append(&window[..length]);
            self.check_input(planner, counters)?;
            if self.input_ended_at.is_some()
                && matches!(self.state, State::Paused(_))
                && planner.state().active_pause().is_some()
            {
                return Err(CloseReason("it left during a pause"));
            }
            plannable = if is_idle { self.input.plannable(&self.planning, planner) } else { None };
            self.has_buffered_request = !is_idle && !self.input.is_empty();
        }
        if let Some(length) = plannable {
            planner.window(length).copy_from_slice(&self.input.bytes()[..length]);
            self.plan(planner, length, now, |input, left| input.consume(length - left.len()));
            self.has_buffered_request = !self.input.is_empty();
            self.check_input(planner, counters)?;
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
        let hard_limit = self.output_limit(&planner.state().config).hard as usize;
        let room = hard_limit.saturating_sub(self.output.len()).max(LEAST_OUTPUT_BUDGET);
        let output_budget = if hard_limit == 0 { usize::MAX } else { room };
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
        fresh: &mut Vec<u8>,
        done: Option<io::Result<usize>>,
        config: &Config,
        counters: &Counters,
        now: i64,
    ) -> Result<(), CloseReason> {
        let socket = |bytes: &[u8]| done.unwrap_or_else(|| self.stream.write(bytes));
        let Ok(written) = self.output.send(socket, fresh) else {
            return self.discard_output(fresh);
        };
        let activity = &self.planning.client.activity;
        activity.unsent_bytes.set(self.output.len() as u64);
        if written > 0 {
            activity.last_active.set(now as u64);
            activity.bytes_out.add(written as u64);
            counters.total_writes_processed.add(1);
            counters.total_net_output_bytes.add(written as u64);
        }
        if self.output.is_empty() {
            self.over_soft_limit_since = None;
            return Ok(());
        }
        self.check_output(config, counters, now)
    }

    /// The peer has gone. As in Redis, the commands that were read from it still run.
    #[cold]
    fn discard_output(&mut self, fresh: &mut Vec<u8>) -> Result<(), CloseReason> {
        if self.input.is_empty() || self.is_closing {
            return Err(CloseReason("a write failed"));
        }
        fresh.clear();
        self.output = Output::default();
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
        let exceeds = |limit| limit != 0 && self.output.len() as u64 >= limit;
        let since = exceeds(soft).then(|| self.over_soft_limit_since.unwrap_or(now));
        let has_timed_out =
            since.is_some_and(|since| now.abs_diff(since) > soft_seconds.saturating_mul(1000));
        if exceeds(hard) || has_timed_out {
            return Err(self.overflow(counters));
        }
        self.over_soft_limit_since = since;
        Ok(())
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
            && !self.planning.caller.flags.intersects(exempt)
    }
}

/// A replica must be able to take the whole backlog, or it could never resume.
pub fn replica_output_limit(config: &Config) -> OutputLimit {
    let limit = config.client_output_buffer_limit.replica;
    let floor = if limit.hard == 0 { 0 } else { config.repl_backlog_size as u64 };
    OutputLimit { hard: limit.hard.max(floor), ..limit }
}
