//! When a replica sends REPLCONF ACK, and what it says.
//!
//! An ACK goes out at the start, each second, on request, and whenever more of the stream has
//! become durable in the replica's AOF. WAITAOF on the primary counts that last offset, `FACK`.

use crate::resp::command;
use ostraca_runtime::Instant;
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(1);

pub struct Acks {
    is_requested: bool,
    last_sent: Instant,
    /// An offset that will be durable once the AOF is synced up to the position beside it.
    awaited: Option<(u64, u64)>,
    durable: Option<u64>,
}

impl Acks {
    pub fn new(now: Instant) -> Self {
        Self { is_requested: true, last_sent: now, awaited: None, durable: None }
    }

    /// Notes the primary's REPLCONF GETACK.
    pub fn request(&mut self) {
        self.is_requested = true;
    }

    /// Whether the primary waits for an ACK, which should then cover all that has arrived.
    pub fn is_requested(&self) -> bool {
        self.is_requested
    }

    /// If this is false, [`Self::poll_transmit`] has no work, so the caller can spare its locks.
    pub fn needs_poll(&self, now: Instant) -> bool {
        self.is_due(now) || self.awaited.is_some()
    }

    fn is_due(&self, now: Instant) -> bool {
        self.is_requested || now - self.last_sent >= PERIOD
    }

    /// The ACK to send, if one is due. The stream is committed up to `offset`, which the AOF has
    /// at `aof_position` if it is on. `is_durable` says whether a position is synced.
    pub fn poll_transmit(
        &mut self,
        now: Instant,
        offset: u64,
        aof_position: Option<u64>,
        is_durable: impl FnOnce(u64) -> bool,
    ) -> Option<Vec<u8>> {
        let synced = self.awaited.take_if(|(_, position)| is_durable(*position));
        if let Some((offset, _)) = synced {
            self.durable = Some(offset);
        }
        if self.awaited.is_none() && self.durable != Some(offset) {
            self.awaited = aof_position.map(|position| (offset, position));
        }
        if synced.is_none() && !self.is_due(now) {
            return None;
        }
        self.is_requested = false;
        self.last_sent = now;
        let offset = offset.to_string();
        Some(match self.durable {
            Some(durable) => command(&["REPLCONF", "ACK", &offset, "FACK", &durable.to_string()]),
            None => command(&["REPLCONF", "ACK", &offset]),
        })
    }
}
