//! How often a full cache misses, beside Redis's LRU and LFU.

use std::thread;

use anyhow::{Result, ensure};
use ostraca_test_support::Client;

use super::eviction::{ADAPTIVE, limit};
use crate::Options;
use crate::contenders::{Contender, Peer};
use crate::report::{Metric, Report};
use crate::traces::{KEYS, TRACES, Trace, VALUE_BYTES};

/// The bytes that Redis needs for a key, in addition to its value.
const REDIS_ENTRY_BYTES: u32 = 80;
const PIPELINE: usize = 200;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    for trace in TRACES.iter().filter(|trace| options.wants(trace.name)) {
        misses(options, report, trace)?;
    }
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
    let replay = |server: &Contender| {
        let mut client = server.client()?;
        look_aside(&mut client, trace, &warming)?;
        let misses = look_aside(&mut client, trace, &counted)?;
        Ok([
            100.0 * misses as f64 / counted.len() as f64,
            server.process()?.memory("VmHWM") as f64 / 1e6,
            client.call("DBSIZE").integer() as f64,
        ])
    };
    // Nothing here is timed, so the servers replay the trace at the same time.
    thread::scope(|scope| {
        let replays: Vec<_> = servers.iter().map(|server| scope.spawn(|| replay(server))).collect();
        // A single round visits the servers in order.
        let mut replays = replays.into_iter();
        report.measure(trace.name, metrics, &servers, 1, |_| {
            replays.next().unwrap().join().expect("the replay ended")
        })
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
