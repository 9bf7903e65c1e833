//! The longest that a bystander waits while a server with five million keys does housekeeping.
//!
//! The bystander is a connection that sends one small write after another, and times each.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{SET, expiry};
use crate::Options;
use crate::contenders::{BASELINE, Contender};
use crate::load::Load;
use crate::report::{Metric, Report};

pub const LONGEST_WAIT: Metric = Metric::Cost("Bystander's longest wait, ms");
pub const BYSTANDER_KEYS: i64 = 4;
/// Writes to every shard, so a stall on any of them shows.
const BYSTANDER: &str = "MSET {a}bystander x {b}bystander x {c}bystander x {d}bystander x";
const BYSTANDER_PAUSE: Duration = Duration::from_micros(200);
/// The bystander goes on this long after the event, to catch work that the server defers.
const AFTERMATH: Duration = Duration::from_millis(200);

type Action = fn(&Contender, u32) -> Result<()>;

/// A name, the preparation, and the event. Each action is given the number of keys.
const ROWS: &[(&str, Action, Action)] = &[
    ("Table growth", flush, |server, keys| {
        Load::fill(SET, 0..keys).shape(2, 64).complete(server).map(drop)
    }),
    ("BGSAVE", fill, |server, _| {
        in_background(server, "BGSAVE", "rdb_bgsave_in_progress", "rdb_last_bgsave_status")
    }),
    ("AOF rewrite", fill, |server, _| {
        in_background(
            server,
            "BGREWRITEAOF",
            "aof_rewrite_in_progress",
            "aof_last_bgrewrite_status",
        )
    }),
    ("DEL of a huge set", fill_with_huge_set, |server, _| {
        server.client().map(|mut client| client.check("DEL huge", "1"))
    }),
    ("FLUSHALL", fill, flush),
    (
        "Mass expiry",
        |server, keys| expiry::fill_until_due(server, keys).map(drop),
        |server, _| expiry::wait_until_gone(server),
    ),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let servers = Contender::start_all(options, &[2], BASELINE)?;
    let keys = options.sized(5_000_000);
    for (name, prepare, event) in ROWS.iter().filter(|row| options.wants(row.0)) {
        report.measure(name, [LONGEST_WAIT], &servers, options.rounds, |server| {
            prepare(server, keys)?;
            Ok([longest_wait_during(server, || event(server, keys))?])
        })?;
    }
    Ok(())
}

/// The bystander's longest wait while `event` runs, in milliseconds.
pub fn longest_wait_during(server: &Contender, event: impl FnOnce() -> Result<()>) -> Result<f64> {
    let mut client = server.client()?;
    client.ok(BYSTANDER);
    let ((under_way, ended), is_peer) = (mpsc::channel::<()>(), server.is_baseline);
    let bystander = thread::spawn(move || {
        let mut longest = Duration::ZERO;
        while ended.recv_timeout(BYSTANDER_PAUSE) == Err(RecvTimeoutError::Timeout) {
            let start = Instant::now();
            let reply = client.call(BYSTANDER);
            // Redis sometimes refuses a write while it evicts down to a lowered limit.
            assert!(!reply.is_error() || is_peer && reply.to_string().contains("OOM"), "{reply}");
            longest = longest.max(start.elapsed());
        }
        longest
    });
    event()?;
    thread::sleep(AFTERMATH);
    drop(under_way);
    Ok(bystander.join().expect("the bystander was served").as_secs_f64() * 1e3)
}

fn flush(server: &Contender, _: u32) -> Result<()> {
    server.client()?.ok("FLUSHALL");
    Ok(())
}

pub fn fill(server: &Contender, keys: u32) -> Result<()> {
    if server.client()?.call("DBSIZE").integer() < i64::from(keys) {
        Load::fill(SET, 0..keys).complete(server)?;
    }
    Ok(())
}

/// Adds a set of two million members to the five million keys.
fn fill_with_huge_set(server: &Contender, keys: u32) -> Result<()> {
    fill(server, keys)?;
    let members = "SADD huge a:######## b:%%%%%%%% c:%%%%%%%% d:%%%%%%%%";
    Load::fill(members, 0..keys / 10).complete(server).map(drop)
}

pub fn in_background(server: &Contender, command: &str, running: &str, status: &str) -> Result<()> {
    let mut client = server.client()?;
    let reply = client.call(command);
    ensure!(!reply.is_error(), "{} answered {command} with {reply}", server.name);
    client.wait_for_info(running, "0");
    ensure!(client.info_field(status) == "ok", "{command} failed on {}", server.name);
    Ok(())
}
