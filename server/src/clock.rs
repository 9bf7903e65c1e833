//! The clocks. Commands never read them for deadlines: they use their round's time.

use std::time::{Duration, SystemTime};

/// For whatever decides by the time that has passed, so that a simulation can replace it.
pub use std::time::Instant;

pub fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Unix milliseconds.
pub fn now() -> i64 {
    let time = since_epoch();
    time.as_secs() as i64 * 1000 + i64::from(time.subsec_millis())
}
