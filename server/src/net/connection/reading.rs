//! Reads a connection's requests into rounds, within the limits on its input.

use super::{Alone, CloseReason, Connection, MAX_UNAUTHENTICATED, State};
use crate::net::backpressure::Flow;
use crate::net::input::{Buffered, Input, WINDOW};
use ostraca_engine::{Blocked, ConnectionState, Planner, Stop, Withdrawn};
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::stats::Counters;
use std::io::{self, ErrorKind};

/// Keeps every offset into a round below 4 GiB, whatever `client-query-buffer-limit` says.
const MAX_INPUT: usize = 2 << 30;

impl Connection {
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
            let is_header = ahead.is_none() && self.input.window() < WINDOW;
            let length = match ahead {
                Some((buffer, result)) => {
                    let length = self.note_read(result, buffer.len(), counters, now)?;
                    planner.window(length).copy_from_slice(&buffer[..length]);
                    length
                }
                None => self.read(planner.window(self.input.window()), counters, now)?,
            };
            if length > 0 {
                let left = self.plan(planner, length, now, |input, left| input.append(left));
                if left < length {
                    self.input.note_small();
                }
                if left > 0 || self.planning.transaction.is_open() {
                    self.check_input(planner, counters)?;
                }
            }
            // The rest of a large request has usually arrived too.
            let is_open = matches!(self.state, State::Idle) && !self.is_closing && self.is_readable;
            if !(is_header && is_open && self.input.window() < WINDOW) {
                return Ok(());
            }
        }

        // A blocked or paused connection is still read, to notice when the peer closes it.
        let examine = |this: &mut Self, planner: &mut Planner<'_>| {
            if is_idle { this.input.examine(&this.planning, planner) } else { Buffered::Partial }
        };
        let mut buffered = examine(self, planner);
        if let Buffered::Partial = buffered {
            if self.input.awaits_large() {
                if self.is_readable {
                    let (result, room) =
                        self.input.read_in_place(|bytes| self.stream.read_into(bytes));
                    self.note_read(result, room, counters, now)?;
                }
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

    /// Takes back the requests that its batch has not run, to plan them again.
    #[cold]
    pub fn take_back(&mut self, withdrawn: &Withdrawn<'_>) {
        self.planning.note_withdrawn(withdrawn);
        self.input.prepend(withdrawn.input);
        self.has_buffered_request = true;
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
                    State::Blocked(
                        Blocked { shard_ids: None, .. } | Blocked { ends_at_input: true, .. },
                        _
                    ) | State::Paused(_)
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
        log::warn!("Closing client {client} at client-query-buffer-limit");
        Err(CloseReason("it sent too much"))
    }
}
