//! The one interface through which ostraca reaches clocks, threads, waits and the disk.
//!
//! Invariant: the simulated threads (workers, lazyfree and those of persistence) start, wait and
//! take their deadlines through this crate. So a [`Simulator`] can run them all on one thread, in
//! the code that ships.

pub mod clock;
pub mod device;
pub mod disk;
pub mod processors;
pub mod redact;
mod simulator;
pub mod threads;

pub use clock::Instant;
pub use simulator::{Simulator, simulate, simulated_memory};
pub use threads::{lock, unshared};
