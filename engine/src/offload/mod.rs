//! Runs slow commands on a pool of threads, so that they hold no shard, worker or commit.
//!
//! A slow read has its position at once, and its reply follows: see [`read`]. A slow write runs
//! ahead on clones of its keys, and has its position when it is planned a second time: see
//! [`write`]. The keyspace's side is [`ostraca_keyspace::offload`].

mod holds;
mod pool;
pub(crate) mod read;
mod report;
pub(crate) mod write;

pub(crate) use holds::Holds;
pub(crate) use pool::Pool;
pub use write::Offloaded;
