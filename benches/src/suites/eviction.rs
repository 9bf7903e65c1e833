//! A full cache: how often it misses, how fast it takes writes, and what halving it costs others.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ostraca_test_support::{Client, PATIENCE};

use super::stalls::{LONGEST_WAIT, longest_wait_during};
use super::{Row, SET, measure_rows};
use crate::Options;
use crate::contenders::{BASELINE, Contender, Peer};
use crate::load::Load;
use crate::report::{Metric, Report};
use crate::traces::{KEYS, TRACES, Trace, VALUE_BYTES};

/// What Redis needs for a key beside its value.
const REDIS_ENTRY_BYTES: u32 = 80;
const PIPELINE: usize = 200;
const ADAPTIVE: &str = "allkeys-adaptive";

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    for trace in TRACES.iter().filter(|trace| options.wants(trace.name)) {
        misses(options, report, trace)?;
    }
    writes(options, report)?;
    halving(options, report)
}

/// Peers lack the adaptive policy, and take LRU for it.
pub fn limit(server: &Contender, bytes: u64, policy: &str) -> Result<()> {
    let policy = if server.is_baseline && policy == ADAPTIVE { "allkeys-lru" } else { policy };
    server.client()?.ok(format!("CONFIG SET maxmemory {bytes} maxmemory-policy {policy}"));
    Ok(())
}

fn misses(options: &Options, report: &mut Report, trace: &Trace) -> Result<()> {
    let keys = options.sized(KEYS);
    let budget = u64::from(keys / 6) * u64::from(VALUE_BYTES + REDIS_ENTRY_BYTES);
    let mut servers = Contender::start_all(options, &[2], &[Peer::Redis, Peer::Redis])?;
    let mut policies = ["allkeys-lru", "allkeys-lfu"].into_iter();
    for server in &mut servers {
        let policy = if server.is_baseline { policies.next().unwrap() } else { ADAPTIVE };
        limit(server, budget, policy)?;
        server.name = format!("{} {policy}", server.name);
    }
    let [warming, counted] = trace.reads(keys);
    let metrics =
        [Metric::Cost("Misses, %"), Metric::Cost("Peak resident, MB"), Metric::Gain("Keys held")];
    report.measure(trace.name, metrics, &servers, 1, |server| {
        let mut client = server.client()?;
        look_aside(&mut client, trace, &warming)?;
        let misses = look_aside(&mut client, trace, &counted)?;
        Ok([
            100.0 * misses as f64 / counted.len() as f64,
            server.process()?.memory("VmHWM") as f64 / 1e6,
            client.call("DBSIZE").integer() as f64,
        ])
    })
}

/// Reads each key, and writes those that were missing. Returns how many were.
fn look_aside(client: &mut Client, trace: &Trace, reads: &[u32]) -> Result<usize> {
    let (mut misses, filler) = (0, "x".repeat(4 * VALUE_BYTES as usize));
    for reads in reads.chunks(PIPELINE) {
        let names: Vec<_> = reads.iter().map(|key| format!("key:{key:010}")).collect();
        // STRLEN counts as a read, and spares the transfer of the value.
        let lengths = client.pipeline(names.iter().map(|name| ["STRLEN", name]));
        let missed = reads.iter().zip(&names).zip(lengths).filter(|(_, it)| it.integer() == 0);
        let mut missed: Vec<_> = missed.map(|(key_and_name, _)| key_and_name).collect();
        missed.sort_unstable();
        missed.dedup();
        misses += missed.len();
        let value = |key: &u32| &filler[..trace.value_bytes(*key) as usize];
        let replies = client.pipeline(missed.iter().map(|(key, name)| ["SET", name, value(key)]));
        ensure!(!replies.iter().any(|reply| reply.is_error()), "a write was refused");
    }
    Ok(misses)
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
            while client.info_number("used_memory") > half + half / 100 {
                ensure!(start.elapsed() < PATIENCE, "{} stays over its limit", server.name);
                thread::sleep(Duration::from_millis(20));
            }
            seconds = start.elapsed().as_secs_f64();
            Ok(())
        })?;
        Ok([wait, seconds])
    })
}
