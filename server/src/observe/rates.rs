//! How fast the counters have been rising lately, and the processor time used.

use crate::server::Server;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::{TimeVal, TimeValLike};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// With a sample each housekeeping period, a rate is that of the last second and a half.
const SAMPLES: usize = 16;

/// Commands, bytes read and bytes written.
#[derive(Default)]
pub struct Rates(VecDeque<(Instant, [u64; 3])>);

impl Rates {
    pub(super) fn sample(&mut self, server: &Server) {
        let totals = [
            server.stats().map(|stats| stats.calls()).sum(),
            server.total(|counters| &counters.total_net_input_bytes),
            server.total(|counters| &counters.total_net_output_bytes),
        ];
        self.0.push_front((Instant::now(), totals));
        self.0.truncate(SAMPLES);
    }

    pub fn per_second(&self) -> [f64; 3] {
        match (self.0.front(), self.0.back()) {
            (Some((end, new)), Some((start, old))) if end > start => std::array::from_fn(|index| {
                new[index].saturating_sub(old[index]) as f64 / (*end - *start).as_secs_f64()
            }),
            _ => [0.0; 3],
        }
    }
}

/// The user and system time of all threads.
pub fn cpu_time() -> [Duration; 2] {
    let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process may ask about itself");
    let duration = |time: TimeVal| Duration::from_micros(time.num_microseconds() as u64);
    [usage.user_time(), usage.system_time()].map(duration)
}
