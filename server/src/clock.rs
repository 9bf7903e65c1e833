//! The clocks.
//!
//! Keys' deadlines follow the wall clock, forwards and back, and a command reads it as its round's
//! time. Waits and timeouts follow the monotonic clock, so no step of the wall clock changes them.

use std::time::{Duration, SystemTime};

/// For whatever decides by the time that has passed, so that a simulation can replace it.
#[cfg(not(test))]
pub use std::time::Instant;

#[cfg(test)]
pub use crate::simulation::Instant;

pub fn since_epoch() -> Duration {
    #[cfg(test)]
    if let Some(time) = crate::simulation::time() {
        return time;
    }
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Unix milliseconds.
pub fn now() -> i64 {
    let time = since_epoch();
    time.as_secs() as i64 * 1000 + i64::from(time.subsec_millis())
}

/// Milliseconds from an arbitrary start. They never go back.
#[inline]
pub fn monotonic() -> i64 {
    #[cfg(test)]
    if let Some(time) = crate::simulation::monotonic_time() {
        return time.as_millis() as i64;
    }
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}
