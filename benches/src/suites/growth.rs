//! Whether time and memory grow in proportion, from two million keys to twenty.

use std::time::Instant;

use anyhow::Result;

use super::SET;
use super::persistence::save;
use crate::Options;
use crate::contenders::{Contender, Peer};
use crate::load::Load;
use crate::report::{Metric, Report};

const METRICS: [Metric; 4] = [
    Metric::Cost("Bytes per key"),
    Metric::Cost("CPU to add a key, ns"),
    Metric::Cost("CPU to read a key, ns"),
    Metric::Cost("Time to save a key, ns"),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    for keys in [2_000_000, 5_000_000, 10_000_000, 20_000_000].map(|keys| options.sized(keys)) {
        let servers = Contender::start_all(options, &[2], &[Peer::Redis])?;
        report.measure(&format!("{keys} keys"), METRICS, &servers, 1, |server| {
            let (process, keys_in_all) = (server.process()?, f64::from(keys));
            let (empty, start) = (process.memory("VmRSS"), server.cpu_seconds()?);
            Load::fill(SET, 0..keys).complete(server)?;
            let filled = server.cpu_seconds()?;
            let load = Load::random("GET key:##########", keys).shape(50, 64);
            let reads = load.run(server, options.turn, 1)?.operations as f64;
            let (read, full) = (server.cpu_seconds()?, process.memory("VmRSS"));
            let saving = Instant::now();
            save(server)?;
            Ok([
                (full - empty) as f64 / keys_in_all,
                (filled - start) * 1e9 / keys_in_all,
                (read - filled) * 1e9 / reads,
                saving.elapsed().as_nanos() as f64 / keys_in_all,
            ])
        })?;
    }
    Ok(())
}
