//! One order of work, executed in parallel. Knows nothing of commands, sockets or clocks.
//!
//! ```text
//!               Sequencer::submit: one ticket, one short lock
//!               ┌───────────────┼───────────────┐
//!            shard 0         shard 1         shard 2      a queue each
//!               │ before        │ before        │ before
//!               └─── barrier ───┘               │         the last to arrive runs it
//!               │ after         │ after         │
//!               └───────────────┼───────────────┘
//!                        Runner::finished
//! ```
//!
//! A round may have many barriers, and those that share no shard run in parallel.
//!
//! Invariant: every shard sees its rounds in ticket order. No thread blocks at a barrier: it leaves
//! its shard there and goes on, so threads wait only for short locks. A shard is a box that moves
//! between its queue, a thread and a barrier, so the type system gives it one holder. Under
//! `--cfg loom` this same code runs in the model checker.

mod committer;
mod in_order;
mod job_queue;
mod mailbox;
mod pipe;
mod sequencer;
mod shard_set;

pub use committer::{Committer, Turn};
pub use in_order::InOrder;
pub use job_queue::JobQueue;
pub use mailbox::Mailbox;
pub use pipe::Pipe;
pub use sequencer::{Phase, Plan, Round, RunList, Runner, Sequencer};
pub use shard_set::{ShardId, ShardSet};

mod sync {
    #[cfg(loom)]
    pub use loom::sync::{Mutex, MutexGuard, atomic};
    #[cfg(not(loom))]
    pub use std::sync::{Mutex, MutexGuard, atomic};

    #[cfg(not(loom))]
    pub use ostraca_runtime::threads::Signal;

    /// No wait times out in the model.
    #[cfg(loom)]
    #[derive(Default)]
    pub struct Signal(loom::sync::Condvar);

    #[cfg(loom)]
    impl Signal {
        pub fn notify_one(&self) {
            self.0.notify_one();
        }

        pub fn wait<'m, T>(
            &self,
            _: &'m Mutex<T>,
            guard: MutexGuard<'m, T>,
            _: std::time::Duration,
        ) -> MutexGuard<'m, T> {
            self.0.wait(guard).expect("a panic ends the process")
        }
    }

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().expect("a panic ends the process")
    }
}
