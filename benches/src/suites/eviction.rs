//! A full cache: how fast it takes writes, and how long a bystander waits while `maxmemory` is halved.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ostraca_test_support::{Client, PATIENCE};

use super::stalls::{LONGEST_WAIT, longest_wait_during};
use super::{Row, SET, measure_rows};
use crate::Options;
use crate::contenders::{BASELINE, Contender};
use crate::load::Load;
use crate::report::{Metric, Report};

pub const ADAPTIVE: &str = "allkeys-adaptive";

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    writes(options, report)?;
    halving(options, report)
}

/// Sets `maxmemory` and its policy. A peer has no adaptive policy, and gets LRU instead.
pub fn limit(server: &Contender, bytes: u64, policy: &str) -> Result<()> {
    let policy = if server.is_baseline && policy == ADAPTIVE { "allkeys-lru" } else { policy };
    server.client()?.ok(format!("CONFIG SET maxmemory {bytes} maxmemory-policy {policy}"));
    Ok(())
}

fn writes(options: &Options, report: &mut Report) -> Result<()> {
    const FULL: &[Load<'_>] = &[Load::fill(SET, 0..2_000_000)];
    const NEW_KEYS: Load<'_> = Load::random(SET, 2_000_000_000);
    for (policy, name) in [
        ("allkeys-lru", "SET while evicting, LRU, pipeline 16"),
        (ADAPTIVE, "SET while evicting, adaptive, pipeline 16"),
    ] {
        if options.wants(name) {
            let servers = Contender::start_all(options, &[2], BASELINE)?;
            servers.iter().try_for_each(|server| limit(server, 100 << 20, policy))?;
            measure_rows(options, report, &servers, &[Row::new(name, FULL, NEW_KEYS)])?;
        }
    }
    Ok(())
}

/// The memory that `maxmemory` limits.
fn counted(client: &mut Client) -> u64 {
    client.info_number("used_memory") - client.info_number("mem_not_counted_for_evict")
}

fn halving(options: &Options, report: &mut Report) -> Result<()> {
    const NAME: &str = "Halving maxmemory";
    if !options.wants(NAME) {
        return Ok(());
    }
    let servers = Contender::start_all(options, &[2], BASELINE)?;
    let metrics = [LONGEST_WAIT, Metric::Cost("Seconds until it holds")];
    report.measure(NAME, metrics, &servers, options.rounds, |server| {
        limit(server, 0, ADAPTIVE)?;
        Load::fill(SET, 0..options.sized(5_000_000)).complete(server)?;
        let mut client = server.client()?;
        let (half, mut seconds) = (client.info_number("used_memory") / 2, 0.0);
        let wait = longest_wait_during(server, || {
            let start = Instant::now();
            limit(server, half, ADAPTIVE)?;
            while counted(&mut client) > half + half / 100 {
                ensure!(start.elapsed() < PATIENCE, "{} stays over its limit", server.name);
                thread::sleep(Duration::from_millis(20));
            }
            seconds = start.elapsed().as_secs_f64();
            Ok(())
        })?;
        Ok([wait, seconds])
    })
}
