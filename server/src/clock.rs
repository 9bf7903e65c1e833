//! The clocks. Commands never read them for deadlines: they use their round's time.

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
