//! A periodic timer that is told the time.

use ostraca_runtime::Instant;

/// It starts the first time that it is asked.
#[derive(Default)]
pub struct Timer(Option<Instant>);

impl Timer {
    /// Whether `seconds` have passed. If so, the timer starts again.
    pub fn is_due(&mut self, seconds: u64, now: Instant) -> bool {
        let started = self.0.get_or_insert(now);
        let is_due = (now - *started).as_secs() >= seconds;
        if is_due {
            *started = now;
        }
        is_due
    }

    pub fn stop(&mut self) {
        self.0 = None;
    }
}
