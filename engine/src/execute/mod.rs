//! Runs the ops of rounds against the shards.

mod blocking;
mod busy;
pub(crate) mod coalescing;
mod executor;
mod ops;
mod prefetch;
mod replay;
mod schedule;
mod timing;

pub(crate) use blocking::serve_waiters;
pub use blocking::{
    Unblock, answer_once_in_force, has_uncommitted_writes, redirect_blocked, time_out, unblock,
};
pub use busy::refuse_waiting_batches;
pub use executor::Executor;
pub use replay::ReplayBatch;
