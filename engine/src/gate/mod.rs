//! The state under the ticket lock. It gives a round its time, or rejects the round as stale.
//!
//! Invariant: a key that a command has found expired never comes back. A read only hides such a
//! key, so when the wall clock steps back, one round at the old time first removes them all.

mod links;

pub(crate) use links::{Link, LinkHold, LinkTable};

use links::Links;
use ostraca_runtime::clock;
use std::sync::Arc;

#[derive(Default)]
pub struct Gate {
    pub(crate) links: Links,
    /// How many tickets there were after the last round that may replace a function.
    functions_settle_at: u64,
    /// The time of the last round, in Unix milliseconds.
    time: i64,
}

/// A function is planned on its declared keys because of its text, which an earlier op may replace.
#[derive(Clone, Copy, Default)]
pub(crate) struct FunctionUse {
    /// How many rounds had committed when the round first planned a function so.
    pub looked_up_at: Option<u64>,
    /// The round has an op that may replace a function.
    pub may_replace: bool,
}

/// Why a round did not get its ticket.
pub(crate) enum Stale {
    /// The round must be sealed again under these links.
    Links(Arc<LinkTable>),
    /// Its functions must get every shard.
    Functions,
    /// A round that removes the expired keys must come first.
    ClockWentBack,
}

impl Gate {
    /// Returns the round's time. `assumed_links` are those it was sealed under, if it can wake a
    /// waiter.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        assumed_links: Option<&Arc<LinkTable>>,
        functions: FunctionUse,
        ticket: u64,
    ) -> Result<i64, Stale> {
        if assumed_links.is_some_and(|assumed| !Arc::ptr_eq(assumed, &self.links.table)) {
            return Err(Stale::Links(Arc::clone(&self.links.table)));
        }
        if functions
            .looked_up_at
            .is_some_and(|at| functions.may_replace || at < self.functions_settle_at)
        {
            return Err(Stale::Functions);
        }
        // The clock is read under the lock, so a later ticket has an earlier time only if the clock
        // was set back.
        let now = clock::now();
        if now < self.time {
            return Err(Stale::ClockWentBack);
        }
        self.time = now;
        if functions.may_replace {
            self.functions_settle_at = ticket + 1;
        }
        Ok(now)
    }

    /// Accepts that the clock went back. Returns the old time, for the round that removes the
    /// expired keys.
    pub(crate) fn rewind(&mut self) -> i64 {
        let now = clock::now();
        std::mem::replace(&mut self.time, now).max(now)
    }
}
