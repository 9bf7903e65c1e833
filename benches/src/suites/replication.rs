//! SET with one replica attached, and a full sync of five million keys. A server's replica is
//! another process of the same kind.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ostraca_test_support::{Client, Server};

use super::SET;
use super::stalls::fill;
use crate::Options;
use crate::contenders::{BASELINE, Contender};
use crate::load::Load;
use crate::report::{Metric, Report};

const STREAMED_KEYS: u32 = 1_000_000;
const STREAMED: &[(&str, u64)] =
    &[("SET, 50, pipeline 16, one replica", 16), ("SET, 50, pipeline 64, one replica", 64)];
const FULL_SYNC: &str = "Full sync";
const SAMPLING_PAUSE: Duration = Duration::from_millis(20);

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let keys = options.sized(STREAMED_KEYS);
    for &(name, pipeline) in STREAMED.iter().filter(|row| options.wants(row.0)) {
        let servers = Contender::start_all(options, &[2], BASELINE)?;
        let metrics = [Metric::Gain("Operations per second"), Metric::Cost("Greatest lag, KB")];
        report.measure(name, metrics, &servers, options.rounds, |server| {
            fill(server, keys)?;
            let (replica, _) = attach(server)?;
            stream(server, &replica, options, Load::random(SET, keys).shape(50, pipeline))
        })?;
    }
    if options.wants(FULL_SYNC) {
        let keys = options.sized(5_000_000);
        let servers = Contender::start_all(options, &[2], BASELINE)?;
        let metrics = [Metric::Gain("Keys per second")];
        report.measure(FULL_SYNC, metrics, &servers, options.rounds, |server| {
            fill(server, keys)?;
            Ok([f64::from(keys) / attach(server)?.1.as_secs_f64()])
        })?;
    }
    Ok(())
}

/// Starts a replica, and returns it after its full sync, with the time that the sync took.
pub fn attach(server: &Contender) -> Result<(Server, Duration)> {
    let (replica, mut primary) = (server.process()?.launch().start(), server.client()?);
    primary.ok("CONFIG SET repl-diskless-sync-delay 0");
    let (mut client, start) = (replica.client(), Instant::now());
    client.ok(format!("REPLICAOF 127.0.0.1 {}", server.address.port()));
    client.wait_for_info("master_link_status", "up");
    let time = start.elapsed();
    ensure!(client.call("DBSIZE") == primary.call("DBSIZE"), "keys were lost");
    primary.call("WAIT 1 0");
    Ok((replica, time))
}

/// The time runs until the replica has every write, so a primary gains nothing by letting it lag.
fn stream(
    server: &Contender,
    replica: &Server,
    options: &Options,
    load: Load<'_>,
) -> Result<[f64; 2]> {
    let (mut primary, mut follower) = (server.client()?, replica.client());
    let syncs = primary.info_number("sync_full");
    let mut greatest = 0;
    let outcome = thread::scope(|scope| {
        let threads = usize::from(options.client_threads);
        let running = scope.spawn(move || load.run(server, options.turn, threads));
        while !running.is_finished() {
            let applied = offset(&mut follower);
            greatest = greatest.max(offset(&mut primary).saturating_sub(applied));
            thread::sleep(SAMPLING_PAUSE);
        }
        running.join().expect("the load ended")
    })?;
    let (end, start) = (offset(&mut primary), Instant::now());
    while offset(&mut follower) < end {
        thread::sleep(Duration::from_millis(1));
    }
    let seconds = outcome.seconds + start.elapsed().as_secs_f64();
    ensure!(primary.info_number("sync_full") == syncs, "the replica fell too far behind");
    Ok([outcome.operations as f64 / seconds, greatest as f64 / 1e3])
}

fn offset(client: &mut Client) -> u64 {
    let info = client.call("INFO replication").text();
    let field = info.lines().find_map(|line| line.strip_prefix("master_repl_offset:"));
    field.and_then(|number| number.parse().ok()).expect("INFO has the offset")
}
