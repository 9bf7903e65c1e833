//! A projection of the speed on 4, 16 and 64 cores, from a machine that may have two.
//!
//! A real server with that many workers records the CPU time of its work, and `model` replays the
//! record with a core for each worker. The first row checks the method against a measured gain.

mod model;
mod record;
#[cfg(test)]
mod tests;

use std::time::Instant;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::SET;
use super::replication::attach;
use crate::Options;
use crate::contenders::Contender;
use crate::load::Load;
use crate::load::waves::{Mix, Waves};
use crate::report::{Metric, Report};
use crate::results::{Measured, Series};
use model::Replay;

const WORKERS: [usize; 4] = [1, 4, 16, 64];
const CONNECTIONS_PER_WORKER: usize = 25;
/// With fewer waves, the start and the end of a replay would weigh too much.
const FEWEST_WAVES: usize = 12;
const MOST_WAVES: usize = 200;

const GET: &str = "GET key:##########";
const TRANSACTION: &str = "MULTI ; SET key:########## @32 ; SET key:########## @32 ; EXEC";
const GET_SET: Mix = &[(90, GET), (10, SET)];
/// The load with the AOF and a replica comes last, since those then stay on.
const LOADS: [(&str, Mix, bool); 3] = [
    ("GET and SET", GET_SET, false),
    ("With 1% transactions", &[(89, GET), (10, SET), (1, TRANSACTION)], false),
    ("With the AOF and a replica", GET_SET, true),
];

const CHECK: &str = "LCS, 16 connections";
const LCS: &str = "LCS {###}:a {%%%}:b LEN";

const METRICS: [Metric; 7] = [
    Metric::Gain("Projected speed-up"),
    Metric::Gain("Share of linear"),
    Metric::Cost("CPU per operation, ns"),
    Metric::Gain("Cores busy, %"),
    Metric::Cost("Ticket lock, %"),
    Metric::Cost("Commit, %"),
    Metric::Cost("Busiest shard, %"),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    ensure!(
        options.workers.is_empty() && options.variant.is_empty() && options.binary.len() == 1,
        "this suite takes one binary, and neither --workers nor --variant"
    );
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    if options.wants(CHECK) {
        check(options, report)?;
    }
    let (keys, servers) = (options.sized(1_000_000), start(options, &WORKERS)?);
    for server in &servers {
        Load::fill(SET, 0..keys).complete(server)?;
    }
    let (mut replicas, mut least_writes) = (Vec::new(), [0; WORKERS.len()]);
    for (load, mix, is_logged) in LOADS {
        for (shape, pipeline) in [("unpipelined", 1), ("pipeline 16", 16)] {
            let name = format!("{load}, {shape}");
            if !options.wants(&name) {
                continue;
            }
            if is_logged && replicas.is_empty() {
                for (server, least_write) in servers.iter().zip(&mut least_writes) {
                    *least_write = start_aof(server, keys)?;
                    replicas.push(attach(server)?.0);
                }
            }
            let mut turns = WORKERS.map(|_| Vec::new());
            for round in 1..=options.rounds {
                eprintln!("{name}: round {round} of {}", options.rounds);
                for (index, server) in servers.iter().enumerate() {
                    let workers = WORKERS[index];
                    let waves =
                        Waves::connect(server, mix, keys, CONNECTIONS_PER_WORKER * workers)?;
                    let recorded = record_waves(options, server, waves, pipeline)?;
                    turns[index].push(Turn::new(recorded, workers, least_writes[index])?);
                }
            }
            report.add(row(name, &turns))?;
        }
    }
    Ok(())
}

fn start(options: &Options, workers: &[usize]) -> Result<Vec<Contender>> {
    let servers = Contender::start_all(options, workers, &[])?.into_iter();
    // The record covers only the workers, so the pool is off.
    let flags = "--enable-debug-command local --offload-threshold -1";
    servers.map(|server| server.restarted_with(flags)).collect()
}

/// Returns the CPU time of an AOF write that holds one small command.
fn start_aof(server: &Contender, keys: u32) -> Result<u64> {
    let mut client = server.client()?;
    client.ok("CONFIG SET auto-aof-rewrite-percentage 0 appendfsync everysec appendonly yes");
    client.wait_for_info("aof_rewrite_in_progress", "0");
    client.ok("DEBUG RECORD START");
    Load::fill(SET, 0..keys.min(200)).shape(1, 1).complete(server)?;
    record::median_write(&client.call("DEBUG RECORD STOP").text())
}

/// Returns the record, and the number of operations in it.
fn record_waves(
    options: &Options,
    server: &Contender,
    mut waves: Waves<'_>,
    pipeline: usize,
) -> Result<(String, usize)> {
    let mut client = server.client()?;
    // The first waves pay for accepting the connections and growing the buffers.
    for _ in 0..2 {
        waves.send(pipeline)?;
    }
    client.ok("DEBUG RECORD START");
    let (start, mut operations) = (Instant::now(), 0);
    for wave in 0..MOST_WAVES {
        if wave >= FEWEST_WAVES && start.elapsed() > options.turn {
            break;
        }
        operations += waves.send(pipeline)?;
    }
    Ok((client.call("DEBUG RECORD STOP").text(), operations))
}

struct Turn {
    replay: Replay,
    operations: f64,
}

impl Turn {
    fn new((text, operations): (String, usize), workers: usize, least_write: u64) -> Result<Turn> {
        let replay = model::replay(&record::parse(&text, least_write)?, workers);
        ensure!(replay.elapsed > 0, "the record holds no work");
        Ok(Turn { replay, operations: operations as f64 })
    }

    fn speed(&self) -> f64 {
        self.operations / self.replay.elapsed as f64
    }
}

/// `turns` has the turns of each number of `WORKERS`.
fn row(name: String, turns: &[Vec<Turn>]) -> Measured {
    let series = |(own, workers): (&Vec<Turn>, usize)| {
        let figures = |(turn, single): (&Turn, &Turn)| {
            let (replay, gain) = (&turn.replay, turn.speed() / single.speed());
            let percent = |time: u64| 100.0 * time as f64 / replay.elapsed as f64;
            vec![
                gain,
                gain / workers as f64,
                replay.work as f64 / turn.operations,
                percent(replay.work) / workers as f64,
                percent(replay.ticket_lock),
                percent(replay.commit),
                percent(replay.busiest_shard),
            ]
        };
        let mut by_speed: Vec<_> = own.iter().collect();
        by_speed.sort_by(|a, b| a.speed().total_cmp(&b.speed()));
        let limit = limit(&by_speed[own.len() / 2].replay, workers);
        let name =
            if workers == 1 { "1 core".into() } else { format!("{workers}, limited by {limit}") };
        series(name, own.iter().zip(&turns[0]).map(figures).collect())
    };
    let servers = turns.iter().zip(WORKERS).map(series).collect();
    Measured { name, columns: METRICS.map(Metric::column).to_vec(), servers }
}

fn series(name: String, rounds: Vec<Vec<f64>>) -> Series {
    Series { name, is_baseline: false, is_peer: false, rounds }
}

/// Names the resource that is in use for most of a replay.
fn limit(replay: &Replay, workers: usize) -> &'static str {
    let is_over = |time: u64, percent: u64| time * 100 >= replay.elapsed * percent;
    if is_over(replay.work / workers as u64, 85) {
        return "the cores";
    }
    let serial = [
        (replay.commit, "commit"),
        (replay.ticket_lock, "the ticket lock"),
        (replay.busiest_shard, "a shard"),
        (replay.busiest_worker, "one worker's sockets"),
    ];
    serial.into_iter().find(|(time, _)| is_over(*time, 70)).map_or("waits for order", |it| it.1)
}

/// Projects and measures the gain from a second worker. LCS leaves the load generator nearly idle,
/// so two cores can show that gain.
fn check(options: &Options, report: &mut Report) -> Result<()> {
    let servers = start(options, &[1, 2])?;
    for server in &servers {
        Load::fill("MSET {###}:a @400 {%%%}:b @400", 0..1000).complete(server)?;
    }
    let mut gains = [Vec::new(), Vec::new()];
    for round in 1..=options.rounds {
        eprintln!("{CHECK}: round {round} of {}", options.rounds);
        let speeds = |workers: usize| {
            let server = &servers[workers - 1];
            let real = Load::random(LCS, 1000).shape(16, 1).run(server, options.turn, 1)?;
            let waves = Waves::connect(server, &[(100, LCS)], 1000, 16)?;
            let turn = Turn::new(record_waves(options, server, waves, 1)?, workers, 0)?;
            anyhow::Ok([turn.speed(), real.operations as f64 / real.seconds])
        };
        let (one, two) = (speeds(1)?, speeds(2)?);
        for (index, gains) in gains.iter_mut().enumerate() {
            gains.push(vec![two[index] / one[index]]);
        }
    }
    let [projected, measured] = gains;
    report.add(Measured {
        name: CHECK.into(),
        columns: vec![Metric::Gain("Gain from a second worker").column()],
        servers: vec![series("projected".into(), projected), series("measured".into(), measured)],
    })
}
