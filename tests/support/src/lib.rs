//! Starts servers and talks to them, for the black-box tests and the benchmarks.
//!
//! Invariant: nothing here shares code with the server, so a fault in its codecs cannot hide
//! itself. Anything unexpected panics, with enough context to explain the failed test.

mod client;
pub mod cluster;
mod dataset;
mod reply;
mod server;
mod service;
mod shards;
pub mod workload;

use std::thread;
use std::time::{Duration, Instant};

pub use client::{Client, Request, encode, show};
pub use dataset::Dataset;
pub use reply::Reply;
pub use server::{Launch, Server, at_1_and_4_workers, free_port};
pub use service::{NotifySocket, http};
pub use shards::{keys_on_distinct_shards, shard_of};

/// How long a test waits for anything. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `condition` until it holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        let pause = start.elapsed() / 10;
        thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}
