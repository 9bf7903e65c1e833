//! The one interface through which ostraca reaches clocks, threads, waits and the disk.
//!
//! Invariant: workers and background threads read the time, start and wait only through this crate.
//! So a [`Simulator`] can play all of them on one thread, in the code that ships.

pub mod clock;
pub mod disk;
pub mod redact;
mod simulator;
pub mod threads;

pub use clock::Instant;
pub use simulator::{Simulator, simulate};
pub use threads::{lock, unshared};
