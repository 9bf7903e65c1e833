//! Turns the bytes of a worker's connections into rounds.

mod dispatcher;
mod fast_path;
mod memcached;
mod memcached_fast_path;
mod planner;

pub use planner::Planner;

/// Why a batch ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// No whole request is left.
    Drained,
    /// The rest may be planned in a later round, once the batch is answered.
    Later,
    /// The next command must wait until this time, or until the runtime state changes.
    Paused(i64),
    /// A protocol error: the worker sends the replies so far, and closes the connection.
    Broken,
}
