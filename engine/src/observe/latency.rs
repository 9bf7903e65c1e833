//! The history of one kind of delay, for LATENCY.
//!
//! Invariant: it has at most one sample a second, which is that second's worst.

use crate::Engine;
use std::collections::VecDeque;

const SAMPLES: usize = 160;

#[derive(Default)]
pub struct Spikes {
    /// Unix seconds and milliseconds of delay, oldest first.
    pub samples: VecDeque<(i64, i64)>,
    /// The longest delay ever, including samples that have been dropped.
    pub worst: i64,
}

impl Spikes {
    pub fn add(&mut self, second: i64, milliseconds: i64) {
        self.worst = self.worst.max(milliseconds);
        match self.samples.back_mut() {
            Some((last, delay)) if *last == second => *delay = milliseconds.max(*delay),
            _ => self.samples.push_back((second, milliseconds)),
        }
        if self.samples.len() > SAMPLES {
            self.samples.pop_front();
        }
    }

    pub fn delays(&self) -> impl Iterator<Item = i64> + Clone {
        self.samples.iter().map(|(_, milliseconds)| *milliseconds)
    }
}

impl Engine {
    /// Records a delay outside any op for LATENCY, if it is long enough.
    pub fn note_latency(&self, event: &'static str, milliseconds: i64) {
        self.observations.note_latency(&self.state(), event, milliseconds as u64 * 1_000_000);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_of_each_recent_second_is_kept() {
        let mut spikes = Spikes::default();
        spikes.add(0, 900);
        for second in 1..=SAMPLES as i64 {
            for delay in [5, 7, 6] {
                spikes.add(second, delay);
            }
        }
        assert_eq!(spikes.delays().collect::<Vec<_>>(), [7; SAMPLES]);
        assert_eq!(spikes.worst, 900);
    }
}
