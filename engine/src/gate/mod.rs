//! The state under the ticket lock. It gives a round its time, or rejects the round as stale.
//!
//! Invariant: a key that a command has found expired never comes back. A read only hides such a
//! key, so when the wall clock steps back, one round at the old time first removes them all.

mod links;

pub(crate) use links::LinkHold;

use links::Links;
use ostraca_order::ShardSet;
use ostraca_runtime::clock;

#[derive(Default)]
pub struct Gate {
    pub(crate) links: Links,
    /// The time of the last round, in Unix milliseconds.
    time: i64,
}

/// Why a round did not get its ticket.
pub(crate) enum Stale {
    /// The round must be sealed again under these links.
    Links(ShardSet),
    /// A round that removes the expired keys must come first.
    ClockWentBack,
}

impl Gate {
    /// Returns the round's time. `assumed_links` are those it was sealed under, if it can wake a
    /// waiter.
    #[inline]
    pub(crate) fn admit(&mut self, assumed_links: Option<&ShardSet>) -> Result<i64, Stale> {
        if assumed_links.is_some_and(|assumed| *assumed != self.links.shards) {
            return Err(Stale::Links(self.links.shards));
        }
        // The clock is read under the lock, so a later ticket has an earlier time only if the clock
        // was set back.
        let now = clock::now();
        if now < self.time {
            return Err(Stale::ClockWentBack);
        }
        self.time = now;
        Ok(now)
    }

    /// Accepts that the clock went back. Returns the old time, for the round that removes the
    /// expired keys.
    pub(crate) fn rewind(&mut self) -> i64 {
        let now = clock::now();
        std::mem::replace(&mut self.time, now).max(now)
    }
}
