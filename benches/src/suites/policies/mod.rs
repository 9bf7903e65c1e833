//! Compares eviction policies in a simulated cache. A policy's metadata counts as used memory.
//!
//! Nothing here is timed, and the results are the same on every run.

mod queues;
mod sampled;

use anyhow::Result;

use crate::Options;
use crate::report::{Metric, Report};
use crate::results::{Measured, Series};
use crate::traces::{KEYS, TRACES, VALUE_BYTES};
use queues::{S3Fifo, Sieve};
use sampled::{Adaptive, Lfu, Lru, Sampled, TinyLfu};

/// A key of 14 bytes, its header and its share of the table.
const ENTRY_BYTES: u32 = 30;

/// Keys are small numbers, so that plain vectors can stand in for the table.
trait Policy {
    /// The bytes that the policy needs for each cached key, beyond the 24 bits that every entry has.
    fn metadata_bytes(&self) -> u32;
    fn hit(&mut self, key: u32);
    fn insert(&mut self, key: u32, bytes: u32);
    fn evict(&mut self) -> u32;
}

#[derive(Clone, Copy)]
struct Shape {
    /// Every key is a number below this.
    universe: usize,
    budget: usize,
    /// About how many keys fit.
    capacity: usize,
}

type Start = fn(Shape) -> Box<dyn Policy>;

/// The first two are the baseline.
const POLICIES: [(&str, Start); 6] = [
    ("LRU", |shape| Box::new(Sampled::new(shape, Lru))),
    ("LFU", |shape| Box::new(Sampled::new(shape, Lfu::default()))),
    ("S3-FIFO", |shape| Box::new(S3Fifo::new(shape))),
    ("SIEVE", |shape| Box::new(Sieve::new(shape))),
    ("Sampled TinyLFU", |shape| Box::new(Sampled::new(shape, TinyLfu::new(shape)))),
    ("allkeys-adaptive", |shape| Box::new(Sampled::new(shape, Adaptive::new(shape)))),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let keys = options.sized(KEYS);
    for trace in TRACES.iter().filter(|trace| options.wants(trace.name)) {
        let reads = trace.reads(keys);
        let capacity = keys as usize / 6;
        let shape = Shape {
            universe: reads.iter().flatten().max().map_or(0, |key| *key as usize + 1),
            budget: capacity * (VALUE_BYTES + ENTRY_BYTES) as usize,
            capacity,
        };
        let misses = POLICIES.map(|(_, start)| {
            simulate(&mut *start(shape), shape, &reads, |key| trace.value_bytes(key))
        });
        let series = |(index, misses): (usize, f64)| Series {
            name: POLICIES[index].0.into(),
            is_baseline: index < 2,
            is_peer: false,
            rounds: vec![vec![misses]],
        };
        report.add(Measured {
            name: trace.name.into(),
            columns: vec![Metric::Cost("Misses, %").column()],
            servers: misses.into_iter().enumerate().map(series).collect(),
        })?;
    }
    Ok(())
}

/// Returns the percentage of the counted reads that missed.
fn simulate(
    policy: &mut dyn Policy,
    shape: Shape,
    [warming, counted]: &[Vec<u32>; 2],
    value_bytes: impl Fn(u32) -> u32,
) -> f64 {
    let overhead = ENTRY_BYTES + policy.metadata_bytes();
    let (mut is_cached, mut used) = (vec![false; shape.universe], 0);
    let mut misses = |key: &&u32| {
        let key = **key;
        if is_cached[key as usize] {
            policy.hit(key);
            return false;
        }
        while used > shape.budget {
            let victim = policy.evict();
            assert!(std::mem::take(&mut is_cached[victim as usize]), "the victim is not cached");
            used -= (value_bytes(victim) + overhead) as usize;
        }
        policy.insert(key, value_bytes(key) + overhead);
        is_cached[key as usize] = true;
        used += (value_bytes(key) + overhead) as usize;
        true
    };
    warming.iter().for_each(|key| _ = misses(&key));
    100.0 * counted.iter().filter(misses).count() as f64 / counted.len() as f64
}

#[test]
fn the_adaptive_policy_keeps_up_with_the_better_of_lru_and_lfu() {
    let (keys, capacity) = (30_000, 5000);
    for (trace, most) in TRACES.iter().zip([1.0, 0.9, 1.0, 1.05]) {
        let reads = trace.reads(keys);
        let budget = capacity * (VALUE_BYTES + ENTRY_BYTES) as usize;
        let shape = Shape { universe: 10 * keys as usize, budget, capacity };
        let [lru, lfu, adaptive] = [0, 1, 5].map(|index| {
            simulate(&mut *POLICIES[index].1(shape), shape, &reads, |key| trace.value_bytes(key))
        });
        assert!(adaptive < most * lru.min(lfu), "{}: {adaptive}, {lru}, {lfu}", trace.name);
    }
}
