//! The ostraca server. `docs/architecture.md` is the map.
//!
//! ```text
//! listener ──connections──▶ worker: read ─ parse ─ plan ─┐ one round, one ticket
//!                                                        ▼
//!                       shard 0 queue    shard 1 queue    control queue     each in ticket order
//!                            └────────────────┼────────────────┘
//!                                             ▼
//!                           worker: merge ─ replies in request order ─ write
//! ```

mod access;
mod client;
mod clock;
mod commands;
mod engine;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod logging;
mod memory;
mod messaging;
mod metrics;
mod net;
mod observe;
mod persistence;
mod replication;
mod scripting;
mod server;
mod service;
mod startup;
mod stats;
#[cfg(not(test))]
mod threads;

#[cfg(test)]
mod simulation;
#[cfg(test)]
use simulation::threads;

pub use startup::main;

use std::sync::Mutex;
use threads::lock;

/// The contents of a mutex that nobody else can reach.
fn unshared<T>(mutex: &mut Mutex<T>) -> &mut T {
    mutex.get_mut().expect("a panic ends the process")
}
