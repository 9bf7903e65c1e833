//! What `value-compression` saves on real values, and what it costs in idle CPU and in speed.

mod data;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ostraca_test_support::PATIENCE;

use crate::Options;
use crate::contenders::{Contender, Peer};
use crate::load::{Load, values};
use crate::report::{Metric, Report};
use data::Data;

const PEERS: &[Peer] = &[Peer::Redis, Peer::Valkey, Peer::Memcached];

/// Memory is read this long after a server's last write.
const SETTLING: Duration = Duration::from_secs(20);
/// Long enough for several of the server's sweeps for cold values.
const IDLE: Duration = Duration::from_secs(12);
/// The skewed load starts again after so many reads.
const READS: u32 = 4_000_000;
/// One key in so many is read back. It is prime, so that every kind has its share.
const CHECKED: usize = 61;

pub const RECORDS: &str = "JSON records";
const RANDOM: &str = "Random bytes";
const GETS: [(&str, u64); 2] = [("Skewed GET, 50", 1), ("Skewed GET, 50, pipeline 16", 16)];

type Reader = fn(&Options) -> Result<Data>;

const ROWS: [(&str, Reader); 4] = [
    (RECORDS, Data::records),
    ("HTML pages", Data::pages),
    ("Small records", Data::small_records),
    (RANDOM, Data::random),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let gets: Vec<_> = GETS.into_iter().filter(|row| options.wants(row.0)).collect();
    let rows =
        ROWS.iter().filter(|row| options.wants(row.0) || row.0 == RECORDS && !gets.is_empty());
    // A missing file must show before the first rows have taken their time.
    let rows = rows.map(|&(name, read)| Ok((name, read(options)?))).collect::<Result<Vec<_>>>()?;
    let mut for_gets = None;
    for (name, data) in &rows {
        let mut servers = start(options)?;
        measure_memory(report, name, &servers, data)?;
        for peer in servers.iter().filter(|server| server.is_peer) {
            check(peer, data)?;
        }
        servers.retain(|server| !server.is_peer);
        for server in &mut servers {
            server.is_baseline = !compresses(server)?;
        }
        if *name == RANDOM {
            measure_idle(report, &servers)?;
        }
        servers.iter().try_for_each(|server| check(server, data))?;
        if *name == RECORDS {
            for_gets = Some((servers, data));
        }
    }
    let Some((servers, data)) = for_gets else { return Ok(()) };
    let reads = data.skewed_reads(options.sized(READS));
    for (name, pipeline) in gets {
        let load = Load::following(&reads).shape(50, pipeline);
        measure_gets(options, report, name, &servers, data, &load)?;
    }
    Ok(())
}

/// ostraca with compression, then without, and then the peers.
fn start(options: &Options) -> Result<Vec<Contender>> {
    let mut servers = Vec::new();
    for mut server in Contender::start_all(options, &[2], PEERS)? {
        server.is_baseline = server.is_peer;
        if !server.is_peer {
            servers.push(server.sibling(&["--value-compression", "yes"])?);
            server.name += ", compression off";
        }
        servers.push(server);
    }
    Ok(servers)
}

fn compresses(server: &Contender) -> Result<bool> {
    Ok(server.client()?.info_number("compression_enabled") == 1)
}

fn resident_megabytes(server: &Contender) -> Result<f64> {
    Ok(server.process()?.memory("VmRSS") as f64 / 1e6)
}

fn check(server: &Contender, data: &Data) -> Result<()> {
    let numbers: Vec<_> = (0..data.keys).step_by(CHECKED).collect();
    ensure!(values::read_back(server, data, &numbers)? == 0, "{} lost keys", server.name);
    Ok(())
}

fn measure_memory(
    report: &mut Report,
    name: &str,
    servers: &[Contender],
    data: &Data,
) -> Result<()> {
    eprintln!("{name}: filling");
    let (numbers, mut filled) = (Vec::from_iter(0..data.keys), Vec::new());
    // The server that compresses is filled last, so that no load takes its CPU while it waits.
    for server in servers.iter().rev() {
        let empty = resident_megabytes(server)?;
        values::store(server, data, &numbers)?;
        filled.push((server, empty, Instant::now() + SETTLING));
    }
    let mut figures = Vec::new();
    for (server, empty, due) in filled {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let resident = resident_megabytes(server)?;
        figures.push([resident, resident - empty]);
    }
    let metrics = [Metric::Cost("Resident, MB"), Metric::Cost("Over the empty server, MB")];
    // A single round visits the servers in order.
    report.measure(&format!("{name}: {}", data.describe()), metrics, servers, 1, |_| {
        Ok(figures.pop().expect("each server was measured"))
    })
}

fn measure_idle(report: &mut Report, servers: &[Contender]) -> Result<()> {
    let before = servers.iter().map(Contender::cpu_seconds).collect::<Result<Vec<_>>>()?;
    let (mut before, start) = (before.into_iter(), Instant::now());
    thread::sleep(IDLE);
    let metrics = [Metric::Cost("Percent of a core")];
    report.measure("Idle, with the random bytes", metrics, servers, 1, |server| {
        let used = server.cpu_seconds()? - before.next().expect("each server was measured");
        Ok([used / start.elapsed().as_secs_f64() * 100.0])
    })
}

fn measure_gets(
    options: &Options,
    report: &mut Report,
    name: &str,
    servers: &[Contender],
    data: &Data,
    load: &Load<'_>,
) -> Result<()> {
    let metrics = [
        Metric::Gain("Operations per second"),
        Metric::Gain("Per server CPU-second"),
        Metric::Cost("Resident at the end, MB"),
    ];
    report.measure(name, metrics, servers, options.rounds, |server| {
        // Compressing what the last turn expanded would take a core from this one.
        servers.iter().try_for_each(|other| other.set_paused(!std::ptr::eq(other, server)))?;
        if compresses(server)? {
            wait_until_compressed(server, data.keys)?;
        }
        let mut marks = Vec::new();
        let mark = || server.cpu_seconds().map(|seconds| marks.push(seconds));
        let outcome =
            load.run_marking(server, options.turn, options.client_threads.into(), mark)?;
        let (operations, cpu) = (outcome.operations as f64, marks[1] - marks[0]);
        Ok([operations / outcome.seconds, operations / cpu, resident_megabytes(server)?])
    })?;
    servers.iter().try_for_each(|server| server.set_paused(false))
}

fn wait_until_compressed(server: &Contender, keys: u32) -> Result<()> {
    let (mut client, start) = (server.client()?, Instant::now());
    loop {
        let compressed = client.info_number("compressed_values");
        if compressed >= u64::from(keys - keys / 1000) {
            return Ok(());
        }
        ensure!(start.elapsed() < PATIENCE, "only {compressed} of {keys} values are compressed");
        thread::sleep(Duration::from_millis(100));
    }
}
