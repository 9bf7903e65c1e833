//! One order of work, executed in parallel. Knows nothing of commands, sockets or clocks.
//!
//! ```text
//!               Sequencer::submit: one ticket, one short lock
//!               ┌───────────────┼───────────────┐
//!            lane 0          lane 1          lane 2      a queue and a shard each
//!               │ before        │ before        │ before
//!               └── rendezvous ─┘               │        the last to arrive runs it
//!               │ after         │ after         │
//!               └───────────────┼───────────────┘
//!                        Runner::finished
//! ```
//!
//! Invariant: every lane sees its rounds in ticket order, and no thread ever waits for another.
//! A shard is a box that moves between its lane, a thread and a rendezvous, so the type system
//! keeps it with one holder. Under `--cfg loom` this very code runs in the model checker.

mod in_order;
mod lanes;
mod mailbox;
mod sequencer;

pub use in_order::InOrder;
pub use lanes::{Lane, LaneSet};
pub use mailbox::Mailbox;
pub use sequencer::{Errands, Phase, Plan, Round, Runner, Sequencer};

mod sync {
    #[cfg(loom)]
    pub use loom::sync::{Mutex, MutexGuard, atomic};
    #[cfg(not(loom))]
    pub use std::sync::{Mutex, MutexGuard, atomic};

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().expect("a panic ends the process")
    }
}
