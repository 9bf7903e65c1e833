//! Finds the keys that take the most time or traffic, for HOTKEYS.
//!
//! Invariant: memory is bounded however many keys there are, and no key's figure is overstated. A
//! key with over a 500th of a metric's total is never lost.

use ostraca_runtime::clock::cpu_time;
use ostraca_runtime::lock;
use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

/// The keys that are counted at one time, for each metric.
const CANDIDATES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    Nanoseconds,
    Bytes,
}

/// What HOTKEYS START asked for.
pub struct HotKeysOptions {
    pub metrics: Vec<Metric>,
    pub count: usize,
    /// One command in so many has its keys counted.
    pub sample: u32,
    pub milliseconds: Option<i64>,
}

/// A weighted Misra-Gries summary.
#[derive(Default)]
struct Heaviest {
    /// Each key's weight, and how much of it has been subtracted to make room for other keys.
    weights: HashMap<Box<[u8]>, (u64, u64)>,
    total: u64,
}

impl Heaviest {
    fn add(&mut self, key: &[u8], weight: u64) {
        if let Some((sum, _)) = self.weights.get_mut(key) {
            *sum += weight;
            return;
        }
        if self.weights.len() == CANDIDATES {
            let mut left: Vec<_> = self.weights.values().map(|(sum, paid)| sum - paid).collect();
            let median = *left.select_nth_unstable(CANDIDATES / 2).1;
            self.weights.retain(|_, (sum, paid)| {
                *paid += median;
                sum > paid
            });
        }
        self.weights.insert(key.into(), (weight, 0));
    }

    fn top(&self, count: usize) -> Vec<(Box<[u8]>, u64)> {
        let mut keys: Vec<_> = self.weights.iter().map(|(key, (sum, _))| (key, *sum)).collect();
        keys.sort_unstable_by_key(|(key, sum)| (std::cmp::Reverse(*sum), *key));
        keys.into_iter().take(count).map(|(key, sum)| (key.clone(), sum)).collect()
    }
}

pub struct HotKeysSession {
    pub options: HotKeysOptions,
    /// Unix milliseconds.
    pub started: i64,
    cpu_at_start: [Duration; 2],
    /// The time and the processor time at its end.
    stopped: OnceLock<(i64, [Duration; 2])>,
    /// By metric.
    heaviest: Mutex<[Heaviest; 2]>,
}

impl HotKeysSession {
    pub fn start(options: HotKeysOptions, now: i64) -> Self {
        Self {
            options,
            started: now,
            cpu_at_start: cpu_time(),
            stopped: OnceLock::new(),
            heaviest: Mutex::default(),
        }
    }

    pub fn is_active(&self) -> bool {
        self.stopped.get().is_none()
    }

    pub fn is_due(&self, now: i64) -> bool {
        self.options.milliseconds.is_some_and(|duration| now >= self.started + duration)
    }

    pub fn stop(&self, now: i64) {
        self.stopped.get_or_init(|| (now, cpu_time()));
    }

    /// Takes a command's time and traffic. `keys` are empty unless it is in the sample.
    pub fn count(&self, keys: &[&[u8]], time: Duration, bytes: usize) {
        let mut heaviest = lock(&self.heaviest);
        for (metric, weight) in
            [(Metric::Nanoseconds, time.as_nanos() as u64), (Metric::Bytes, bytes as u64)]
        {
            let heaviest = &mut heaviest[metric as usize];
            heaviest.total += weight;
            if self.options.metrics.contains(&metric) {
                for key in keys.iter() {
                    heaviest.add(key, weight / keys.len() as u64);
                }
            }
        }
    }

    /// The metric's total over all commands, sampled or not.
    pub fn total(&self, metric: Metric) -> u64 {
        lock(&self.heaviest)[metric as usize].total
    }

    pub fn top(&self, metric: Metric) -> Vec<(Box<[u8]>, u64)> {
        lock(&self.heaviest)[metric as usize].top(self.options.count)
    }

    /// The session's duration in milliseconds, and the process's user and system time during it.
    pub fn spent(&self, now: i64) -> (i64, [Duration; 2]) {
        let (end, cpu) = self.stopped.get().copied().unwrap_or_else(|| (now, cpu_time()));
        (end - self.started, [0, 1].map(|kind| cpu[kind].saturating_sub(self.cpu_at_start[kind])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_grows_hot_late_is_found_among_many() {
        let mut heaviest = Heaviest::default();
        for number in 0..50_000_u32 {
            heaviest.add(&number.to_le_bytes(), 10);
            if number >= 25_000 && number % 50 == 0 {
                heaviest.add(b"hot", 10);
            }
            assert!(heaviest.weights.len() <= CANDIDATES);
        }
        let (key, weight) = heaviest.top(1).remove(0);
        assert_eq!(*key, *b"hot");
        assert!((4000..=5000).contains(&weight), "{weight}");
    }
}
