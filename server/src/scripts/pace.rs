//! Remembers which scripts have been slow, so that their next runs go to the pool.
//!
//! A quick script writes nothing here, so threads share no cache line over it.

use ostraca_commands::{Handler, Registered, Routing, ShardScope};
use ostraca_engine::Context;
use ostraca_keyspace::{Outcome, offload};
use ostraca_protocol::Args;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::Duration;

/// A run costs one element for so many nanoseconds. That is several times what an element takes, so
/// that a thread that was merely descheduled seldom makes a script count as slow.
const NANOSECONDS_PER_ELEMENT: u128 = 256;
/// A script is no longer slow after this many quick runs in a row.
const QUICK_RUNS: u8 = 4;

#[derive(Default)]
pub struct Pace {
    quick_runs_needed: AtomicU8,
    /// It has needed more than its declared keys, or the clock, or has run so long that others must
    /// be able to kill it.
    needs_shards: AtomicBool,
}

impl Pace {
    /// See [`ostraca_keyspace::Keyspace::offload_write`]. A first run is never offloaded: EVAL has
    /// cached the script by then, which others could see before the command has its position.
    #[inline]
    pub fn offload(&self, db: &Context<'_>) -> Outcome {
        if self.is_slow() { db.offload_write(offload::SLOW) } else { Ok(()) }
    }

    /// Whether its next run should go to the pool.
    #[inline]
    pub fn is_slow(&self) -> bool {
        self.quick_runs_needed.load(Relaxed) > 0 && !self.needs_shards.load(Relaxed)
    }

    #[inline]
    pub fn note_run(&self, db: &Context<'_>, time: Duration) {
        let needed = self.quick_runs_needed.load(Relaxed);
        if db.is_spoiled() {
            self.needs_shards.store(true, Relaxed);
        } else if db.is_costly((time.as_nanos() / NANOSECONDS_PER_ELEMENT) as usize) {
            self.quick_runs_needed.store(QUICK_RUNS, Relaxed);
        } else if needed > 0 {
            self.quick_runs_needed.store(needed - 1, Relaxed);
        }
    }
}

/// Whether a command needs nothing but the keys that it names, and so can run on their clones.
pub fn needs_only_keys(command: &Registered, args: Args<'_>) -> bool {
    matches!(command.handler, Handler::Data(_) | Handler::Scatter(..))
        && match command.routing {
            Routing::Held(scope) => scope == ShardScope::Keys,
            Routing::Chosen(choose) => choose(args) == ShardScope::Keys,
            routing => matches!(routing, Routing::EachKey(_)),
        }
}
