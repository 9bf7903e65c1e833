//! The suites, and the measurement that most of them share: throughput and latency under a load.
//!
//! With 4 workers, the hash tags `{a}`, `{b}`, `{c}` and `{d}` lie on four different shards.

mod aof;
mod barriers;
mod budget;
mod cluster;
mod collections;
pub mod compression;
mod endurance;
mod eviction;
mod expiry;
mod features;
pub mod getset;
mod growth;
mod isolation;
mod json;
pub mod matrix;
mod memcached;
pub mod memory;
mod misses;
mod ordering;
mod persistence;
mod policies;
mod projection;
mod replication;
mod scaling;
mod soak;
mod stalls;
mod tier;

use anyhow::Result;
use clap::ValueEnum;

use crate::contenders::{Contender, Peer, on_path};
use crate::load::Load;
use crate::report::{Metric, Report};
use crate::{Options, memtier};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Suite {
    Matrix,
    Getset,
    Aof,
    Scaling,
    Barriers,
    Expiry,
    Collections,
    Json,
    Memory,
    Budget,
    Compression,
    Tier,
    Memcached,
    Policies,
    Misses,
    Eviction,
    Soak,
    Features,
    Stalls,
    Isolation,
    Persistence,
    Replication,
    Cluster,
    Ordering,
    Projection,
    Growth,
    Endurance,
}

impl Suite {
    pub fn name(self) -> String {
        self.to_possible_value().unwrap().get_name().to_owned()
    }

    pub fn run(self, options: &Options, report: &mut Report) -> Result<()> {
        report.heading(&self.name());
        let run = match self {
            Suite::Getset => getset::run,
            Suite::Matrix => matrix::run,
            Suite::Aof => aof::run,
            Suite::Misses => misses::run,
            Suite::Scaling => scaling::run,
            Suite::Barriers => barriers::run,
            Suite::Expiry => expiry::run,
            Suite::Collections => collections::run,
            Suite::Json => json::run,
            Suite::Memory => memory::run,
            Suite::Budget => budget::run,
            Suite::Compression => compression::run,
            Suite::Tier => tier::run,
            Suite::Memcached => memcached::run,
            Suite::Policies => policies::run,
            Suite::Eviction => eviction::run,
            Suite::Soak => soak::run,
            Suite::Features => features::run,
            Suite::Stalls => stalls::run,
            Suite::Isolation => isolation::run,
            Suite::Persistence => persistence::run,
            Suite::Replication => replication::run,
            Suite::Cluster => cluster::run,
            Suite::Ordering => ordering::run,
            Suite::Projection => projection::run,
            Suite::Growth => growth::run,
            Suite::Endurance => endurance::run,
        };
        run(options, report)
    }
}

/// A 14-byte key and a 32-byte value.
const SET: &str = "SET key:########## @32";

#[derive(Clone)]
struct Row<'a> {
    name: &'a str,
    /// Fills each server before the first round, unless the previous row had the same data.
    data: &'a [Load<'a>],
    driver: Driver<'a>,
}

#[derive(Clone)]
enum Driver<'a> {
    Own(Load<'a>),
    /// The first load adds items before each turn, and the second is timed.
    Supplied(Load<'a>, Load<'a>),
    Memtier(&'a str),
}

impl<'a> Row<'a> {
    const fn new(name: &'a str, data: &'a [Load<'a>], load: Load<'a>) -> Self {
        Row { name, data, driver: Driver::Own(load) }
    }
}

const METRICS: [Metric; 5] = [
    Metric::Gain("Operations per second"),
    Metric::Gain("Per server CPU-second"),
    Metric::Cost("p50, µs"),
    Metric::Cost("p99, µs"),
    Metric::Cost("p99.9, µs"),
];

/// The servers given on the command line, or else fresh ones.
fn servers(options: &Options, workers: usize, peers: &[Peer]) -> Result<Vec<Contender>> {
    if options.server.is_empty() {
        Contender::start_all(options, &[workers], peers)
    } else {
        options.server.iter().map(|text| Contender::given(text)).collect()
    }
}

fn measure_rows(
    options: &Options,
    report: &mut Report,
    servers: &[Contender],
    rows: &[Row],
) -> Result<()> {
    let (length, threads) = (options.turn, usize::from(options.client_threads));
    let mut present: &[Load<'_>] = &[];
    for row in rows.iter().filter(|row| options.wants(row.name)) {
        if matches!(row.driver, Driver::Memtier(_)) && on_path(memtier::PROGRAM).is_none() {
            eprintln!("{}: left out, since {} is not on PATH", row.name, memtier::PROGRAM);
            continue;
        }
        if present != row.data {
            eprintln!("{}: filling", row.name);
            for server in servers {
                row.data.iter().try_for_each(|load| load.complete(server).map(drop))?;
            }
            present = row.data;
        }
        report.measure(row.name, METRICS, servers, options.rounds, |server| {
            servers.iter().try_for_each(|other| other.set_paused(!std::ptr::eq(other, server)))?;
            if let Driver::Supplied(supply, _) = &row.driver {
                supply.complete(server)?;
            }
            let mut marks = Vec::new();
            let mut mark = || server.cpu_seconds().map(|seconds| marks.push(seconds));
            let outcome = match &row.driver {
                Driver::Own(load) | Driver::Supplied(_, load) => {
                    load.run_marking(server, length, threads, mark)?
                }
                Driver::Memtier(flags) => {
                    mark()?;
                    let outcome = memtier::run(server, flags, length, threads)?;
                    mark()?;
                    outcome
                }
            };
            let (operations, cpu) = (outcome.operations as f64, marks[1] - marks[0]);
            let [p50, p99, p999] = outcome.p50_p99_p999.map(|nanoseconds| nanoseconds / 1e3);
            Ok([operations / outcome.seconds, operations / cpu, p50, p99, p999])
        })?;
        servers.iter().try_for_each(|server| server.set_paused(false))?;
    }
    Ok(())
}

#[test]
fn the_four_tags_lie_on_four_shards() {
    let shards = ["{b}", "{c}", "{d}", "{a}"].map(|tag| ostraca_test_support::shard_of(tag, 4));
    assert_eq!(shards, [0, 1, 2, 3]);
}
