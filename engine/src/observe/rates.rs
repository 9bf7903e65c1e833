//! The `instantaneous_*` rates of INFO.

use ostraca_keyspace::Shared;
use std::collections::VecDeque;
use std::time::Instant;

/// Cron takes a sample every 100 ms, so a rate covers the last second and a half.
const SAMPLES: usize = 16;

/// Recent totals of commands, bytes read and bytes written, newest first.
#[derive(Default)]
pub struct Rates(VecDeque<(Instant, [u64; 3])>);

impl Rates {
    pub(crate) fn sample(&mut self, shared: &Shared) {
        let totals = [
            shared.stats().map(|stats| stats.calls()).sum(),
            shared.total(|counters| &counters.total_net_input_bytes),
            shared.total(|counters| &counters.total_net_output_bytes),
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
