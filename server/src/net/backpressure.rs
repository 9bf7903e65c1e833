//! Slows a client that pipelines requests faster than it reads their replies.
//!
//! Its requests wait while a megabyte of replies is unsent. But a client may write its whole
//! pipeline before it reads, or never read, and Redis serves those too. So once the socket has taken
//! nothing for a while, the client's input is read again, and the replies that may pile up double
//! in steps. Nothing waits for ever, and only the output limits close a connection.

/// The unsent bytes at which requests wait, and the input that is read ahead of them.
pub const HIGH_WATER: usize = 1 << 20;
/// After this many milliseconds without progress, the client may be stuck in its own write.
const READ_AHEAD_AFTER: i64 = 100;
/// The milliseconds without progress in which the unsent bytes may double.
const DOUBLING_PERIOD: i64 = 250;
/// How often a waiting connection's socket is tried, in milliseconds. The kernel announces room
/// only when a third of its buffer is free, which takes a slow reader too long.
pub const PROBE_PERIOD: i64 = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Open,
    /// Nothing is read or run.
    Held,
    /// Input is read, and nothing is run.
    ReadingAhead,
}

#[derive(Default)]
pub struct Backpressure {
    pub flow: Flow,
    /// When the socket last took bytes, while output was waiting.
    last_progress: Option<i64>,
    /// Reading ahead has met the end of the input.
    pub has_read_all: bool,
}

impl Backpressure {
    /// `is_input_full` says that no more input should be buffered.
    pub fn update(&mut self, unsent: usize, has_progressed: bool, is_input_full: bool, now: i64) {
        let since = self.last_progress.filter(|_| !has_progressed).unwrap_or(now);
        self.last_progress = Some(since);
        let silence = now - since;
        let doublings = (silence / DOUBLING_PERIOD).clamp(0, 40);
        self.flow = if (unsent as u64) < (HIGH_WATER as u64) << doublings {
            Flow::Open
        } else if silence < READ_AHEAD_AFTER || self.has_read_all {
            Flow::Held
        } else if is_input_full {
            Flow::Open
        } else {
            Flow::ReadingAhead
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_reads_is_held_and_one_that_cannot_goes_on() {
        let mut pressure = Backpressure::default();
        let mut flow = |unsent, has_progressed, is_input_full, now| {
            pressure.update(unsent, has_progressed, is_input_full, now);
            pressure.flow
        };
        assert_eq!(flow(HIGH_WATER - 1, true, false, 0), Flow::Open);
        assert_eq!(flow(3 * HIGH_WATER, false, true, 99), Flow::Held);
        assert_eq!(flow(3 * HIGH_WATER, false, false, 100), Flow::ReadingAhead);
        assert_eq!(flow(3 * HIGH_WATER, false, true, 100), Flow::Open);
        assert_eq!(flow(3 * HIGH_WATER, false, false, 499), Flow::ReadingAhead);
        assert_eq!(flow(3 * HIGH_WATER, false, false, 500), Flow::Open);
        assert_eq!(flow(3 * HIGH_WATER, true, true, 501), Flow::Held);
    }
}
