//! Writes a connection's replies, within the limits on its output.

use super::{CloseReason, Connection, MAX_UNAUTHENTICATED, State};
use crate::net::backpressure::{Backpressure, HIGH_WATER};
use crate::net::output::Output;
use ostraca_buffers::Chain;
use ostraca_config::{Config, OutputLimit};
use ostraca_engine::{Blocked, client_eviction};
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::stats::Counters;
use std::io;

/// Replies this small are built under any output limit, as in Redis, so that a client can still
/// undo a limit that is too low.
const LEAST_OUTPUT_BUDGET: usize = 16 * 1024;

impl Connection {
    /// The bytes that the replies of its next batch may take.
    #[inline]
    pub(super) fn output_budget(&mut self, config: &Config) -> usize {
        let own = Some(self.output_limit(config).hard).filter(|limit| *limit > 0);
        let total = client_eviction::limit_for(config, self.planning.caller.flags);
        self.is_bound_by_total = total.is_some_and(|total| own.is_none_or(|own| total < own));
        let Some(limit) = (if self.is_bound_by_total { total } else { own }) else {
            return usize::MAX;
        };
        (limit as usize).saturating_sub(self.output.len()).max(LEAST_OUTPUT_BUDGET)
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
        log::warn!("Closing client {} at client-output-buffer-limit", self.planning.client);
        CloseReason("it read too little")
    }
}

/// A replica must be able to take the whole backlog, or it could never resume.
pub fn replica_output_limit(config: &Config) -> OutputLimit {
    let limit = config.client_output_buffer_limit.replica;
    let floor = if limit.hard == 0 { 0 } else { config.repl_backlog_size as u64 };
    OutputLimit { hard: limit.hard.max(floor), ..limit }
}
