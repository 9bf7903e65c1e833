//! The cost of ordering commands across shards as workers are added, from ostraca's own counters.
//!
//! With more workers than cores, throughput says nothing of scaling. These costs still show
//! what would limit it.

use anyhow::Result;

use super::getset::{DATA, MIX};
use crate::Options;
use crate::contenders::Contender;
use crate::report::{Metric, Report};

const METRICS: [Metric; 5] = [
    Metric::Cost("CPU per command, ns"),
    Metric::Gain("Commands per round"),
    Metric::Cost("Parts per round"),
    Metric::Cost("Ticket, ns"),
    Metric::Cost("Wake-ups per round"),
];

const COUNTERS: [&str; 5] =
    ["rounds", "parts", "ticket_sample_nanoseconds", "ticket_samples", "wakeups"];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let servers = Contender::start_all(options, &[2, 8, 16, 64], &[])?;
    servers.iter().try_for_each(|server| DATA[0].complete(server).map(drop))?;
    // Enough requests in flight for each of 64 workers to fill its rounds.
    let load = MIX.shape(512, 256);
    report.measure("512, pipeline 256", METRICS, &servers, options.rounds, |server| {
        let mut client = server.client()?;
        client.ok("CONFIG RESETSTAT");
        let before = server.cpu_seconds()?;
        let commands =
            load.run(server, options.turn, options.client_threads.into())?.operations as f64;
        let cpu = server.cpu_seconds()? - before;
        let [rounds, parts, sampled, samples, wakeups] =
            COUNTERS.map(|name| client.info_number(&format!("ostraca_{name}")) as f64);
        Ok([
            cpu * 1e9 / commands,
            commands / rounds,
            parts / rounds,
            sampled / samples,
            wakeups / rounds,
        ])
    })
}
