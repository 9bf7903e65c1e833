//! The state under the ticket lock, which gives a round its time or sends it back.
//!
//! Invariant: a key that a command has found expired never comes back. A read only hides such a
//! key, so before time follows the wall clock back, one round at the old time removes them all.

use super::Links;
use crate::clock;
use ostraca_order::LaneSet;

#[derive(Default)]
pub struct Gate {
    pub(super) links: Links,
    /// That of the last round, in Unix milliseconds.
    time: i64,
}

/// Why a round did not get its ticket.
pub(super) enum Stale {
    /// It must be sealed again under these links.
    Links(LaneSet),
    /// A round that removes the expired keys must come first.
    ClockWentBack,
}

impl Gate {
    /// Returns the round's time. `assumed_links` are those it was sealed under, if they matter.
    #[inline]
    pub(super) fn admit(&mut self, assumed_links: Option<&LaneSet>) -> Result<i64, Stale> {
        if assumed_links.is_some_and(|assumed| *assumed != self.links.lanes) {
            return Err(Stale::Links(self.links.lanes));
        }
        // Read under the lock, so that time falls between tickets only if the clock was set back.
        let now = clock::now();
        if now < self.time {
            return Err(Stale::ClockWentBack);
        }
        self.time = now;
        Ok(now)
    }

    /// Returns the old time, for the round that removes the expired keys. Later rounds may have any.
    pub(super) fn rewind(&mut self) -> i64 {
        let now = clock::now();
        std::mem::replace(&mut self.time, now).max(now)
    }
}
