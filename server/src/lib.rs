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
mod threads;

pub use startup::main;

use std::sync::{Mutex, MutexGuard};

/// A panic ends the process, so no lock is ever poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

/// The contents of a mutex that nobody else can reach.
fn unshared<T>(mutex: &mut Mutex<T>) -> &mut T {
    mutex.get_mut().expect("a panic ends the process")
}
