//! A load generator lean enough to saturate a server from one core.
//!
//! Invariant: each connection has one pipeline in flight, which costs one write and, usually, one
//! read. An operation counts only once its replies have arrived.

mod generator;
mod replies;
mod template;
pub mod values;
pub mod waves;

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;

use crate::contenders::Contender;
use generator::Generator;
pub use replies::{Replies, number};

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Resp,
    Memcached,
}

/// Operations in a set order, each the index of a template and a key's number.
#[derive(PartialEq)]
pub struct Sequence {
    pub templates: Vec<String>,
    pub steps: Vec<(u32, u32)>,
}

#[derive(Clone, PartialEq)]
pub struct Load<'a> {
    /// What most operations send.
    template: &'a str,
    /// What this percentage of them sends instead.
    other: Option<(u32, &'a str)>,
    keys: Range<u32>,
    /// Go through the keys in order this many times, instead of picking them at random for a time.
    passes: Option<u64>,
    connections: usize,
    pipeline: u64,
    subscribers: usize,
    allows_oom: bool,
    allows_misses: bool,
    /// Takes the place of the templates and keys.
    sequence: Option<&'a Sequence>,
    uses_tls: bool,
    /// Each pipeline gets a new connection.
    reconnects: bool,
    /// Pipelines a second, whether or not the server keeps up.
    rate: Option<u32>,
}

/// What a load achieved. Latencies are in nanoseconds.
pub struct Outcome {
    pub operations: u64,
    /// Those of the operations that found no key, in a load that allows it.
    pub misses: u64,
    pub seconds: f64,
    pub p50_p99_p999: [f64; 3],
}

impl<'a> Load<'a> {
    /// Random keys below `keys`, from 50 connections with pipelines of 16.
    pub const fn random(template: &'a str, keys: u32) -> Self {
        Load {
            template,
            other: None,
            keys: 0..keys,
            passes: None,
            connections: 50,
            pipeline: 16,
            subscribers: 0,
            allows_oom: false,
            allows_misses: false,
            sequence: None,
            uses_tls: false,
            reconnects: false,
            rate: None,
        }
    }

    /// Each key once, as fast as possible.
    pub const fn fill(template: &'a str, keys: Range<u32>) -> Self {
        Load { keys, ..Load::random(template, 0).passes(1).shape(2, 1024) }
    }

    pub const fn following(sequence: &'a Sequence) -> Self {
        Load { sequence: Some(sequence), ..Load::random("", sequence.steps.len() as u32) }
    }

    pub const fn over_tls(self) -> Self {
        Load { uses_tls: true, ..self }
    }

    pub const fn reconnecting(self) -> Self {
        Load { reconnects: true, ..self }
    }

    /// Latency then counts from when a request was due, also if no connection was free to send it.
    pub const fn at_rate(self, rate: u32) -> Self {
        Load { rate: Some(rate), ..self }
    }

    pub const fn shape(self, connections: usize, pipeline: u64) -> Self {
        Load { connections, pipeline, ..self }
    }

    pub const fn passes(self, passes: u64) -> Self {
        Load { passes: Some(passes), ..self }
    }

    pub const fn mixed_with(self, percent: u32, template: &'a str) -> Self {
        Load { other: Some((percent, template)), ..self }
    }

    /// For a template `PUBLISH channel @size`: listeners, who must each receive every message.
    pub const fn subscribers(self, subscribers: usize) -> Self {
        Load { subscribers, ..self }
    }

    /// Counts an OOM error as a reply. The caller must check how many there were.
    pub const fn allowing_oom(self) -> Self {
        Load { allows_oom: true, ..self }
    }

    /// Counts memcached's misses, instead of failing. The caller must report them.
    pub const fn allowing_misses(self) -> Self {
        Load { allows_misses: true, ..self }
    }

    /// Runs a load that has a set number of passes.
    pub fn complete(&self, server: &Contender) -> Result<Outcome> {
        self.run(server, Duration::ZERO, 1)
    }

    pub fn run(&self, server: &Contender, length: Duration, threads: usize) -> Result<Outcome> {
        self.run_marking(server, length, threads, || Ok(()))
    }

    /// Calls `mark` once the connections are open, and again before they close.
    pub fn run_marking(
        &self,
        server: &Contender,
        length: Duration,
        threads: usize,
        mut mark: impl FnMut() -> Result<()>,
    ) -> Result<Outcome> {
        let is_serial = self.subscribers > 0 || self.rate.is_some();
        let threads = if is_serial { 1 } else { threads.min(self.connections) };
        let issued = AtomicU64::new(0);
        let generators = (0..threads).map(|index| {
            Generator::new(self, server, (self.connections + index) / threads, &issued)
        });
        let generators = generators.collect::<Result<Vec<_>>>();
        let mut generators =
            generators.with_context(|| format!("connecting to {}", server.name))?;
        mark()?;
        let start = Instant::now();
        let (mut operations, mut latencies) = (0, Histogram::<u64>::new(3)?);
        thread::scope(|scope| {
            let running: Vec<_> = generators
                .iter_mut()
                .map(|one| scope.spawn(move || one.run(start + length)))
                .collect();
            running.into_iter().try_for_each(|thread| {
                let (done, histogram) = thread.join().expect("the generator panicked")?;
                operations += done;
                anyhow::Ok(latencies.add(histogram)?)
            })
        })
        .with_context(|| format!("{} under {:.60}", server.name, self.template))?;
        let seconds = start.elapsed().as_secs_f64();
        mark()?;
        let p50_p99_p999 =
            [0.5, 0.99, 0.999].map(|quantile| latencies.value_at_quantile(quantile) as f64);
        let misses = generators.iter().map(Generator::misses).sum();
        Ok(Outcome { operations, misses, seconds, p50_p99_p999 })
    }
}
