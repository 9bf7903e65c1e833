//! The gain from a second worker when one command in nine is of a kind that could hold every shard.
//!
//! Invariant: each round measures every row on both servers, so a row's gain is compared with the
//! gain that pure LCS had a few seconds before.

use anyhow::{Result, bail, ensure};

use crate::Options;
use crate::contenders::Contender;
use crate::load::Load;
use crate::report::{Metric, Report};
use crate::results::{Measured, Series};

const METRICS: [Metric; 4] = [
    Metric::Gain("Commands per second, 1 worker"),
    Metric::Gain("2 workers"),
    Metric::Gain("Gain"),
    Metric::Gain("Share of pure LCS's gain"),
];

const TAGS: u32 = 1000;
const DATA: Load<'_> = Load::fill("MSET {###}:a @400 {%%%}:b @400 {%%%}:c @32", 0..TAGS);
const LCS: &str = "LCS {###}:a {%%%}:b LEN";
const SCRIPT: &str = "EVAL \"local found = 0 \
    for _, key in ipairs(KEYS) do found = found + redis.call('EXISTS', key) end \
    return found\" 2 {###}:a {%%%}:b";

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ordinary,
    BrpopWaits,
    Full,
}

/// A name, the ninth command, and the state of the server. Pure LCS comes first.
const ROWS: &[(&str, &str, State)] = &[
    ("Pure LCS", LCS, State::Ordinary),
    ("SCAN", "SCAN 0", State::Ordinary),
    ("INFO", "INFO", State::Ordinary),
    ("Script that loops over KEYS", SCRIPT, State::Ordinary),
    ("EXPIRE while BRPOP waits", "EXPIRE {###}:c 100000", State::BrpopWaits),
    ("SET that a full server refuses", "SET {###}:d @32", State::Full),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    // The pool would give the server with one worker a second core.
    let servers: Vec<_> = Contender::start_all(options, &[1, 2], &[])?
        .into_iter()
        .map(|server| server.restarted_with("--offload-threshold -1"))
        .collect::<Result<_>>()?;
    let [one, two] = &servers[..] else { bail!("this suite compares exactly two servers") };
    DATA.complete(one)?;
    DATA.complete(two)?;

    let rows: Vec<_> = ROWS.iter().filter(|row| row.1 == LCS || options.wants(row.0)).collect();
    let mut figures = vec![Vec::new(); rows.len()];
    for round in 0..usize::from(options.rounds) {
        eprintln!("barriers: round {} of {}", round + 1, options.rounds);
        let mut pure_gain = None;
        for (&&(_, ninth, state), rounds) in rows.iter().zip(&mut figures) {
            let mut speeds = [0.0; 2];
            for index in [round % 2, (round + 1) % 2] {
                speeds[index] = commands_per_second(&servers[index], ninth, state, options)?;
            }
            let gain = speeds[1] / speeds[0];
            rounds.push(vec![speeds[0], speeds[1], gain, gain / *pure_gain.get_or_insert(gain)]);
        }
    }
    for (row, rounds) in rows.iter().zip(figures) {
        let series = Series { name: "ostraca".into(), is_baseline: false, is_peer: false, rounds };
        let columns = METRICS.map(Metric::column).to_vec();
        report.add(Measured { name: row.0.into(), columns, servers: vec![series] })?;
    }
    Ok(())
}

fn commands_per_second(
    server: &Contender,
    ninth: &str,
    state: State,
    options: &Options,
) -> Result<f64> {
    let template = format!("{LCS} ; ").repeat(8) + ninth;
    // Long pipelines of slow commands leave the load generator nearly idle.
    let mut load = Load::random(&template, TAGS).shape(8, 4);
    let (mut client, mut waiter) = (server.client()?, server.client()?);
    match state {
        State::Ordinary => {}
        State::BrpopWaits => {
            waiter.send("BRPOP {a}queue {b}queue 0");
            client.wait_for_info("blocked_clients", "1");
        }
        State::Full => {
            let limit = client.info_number("used_memory") / 2;
            client.ok(format!("CONFIG SET maxmemory-policy noeviction maxmemory {limit}"));
            client.ok("CONFIG RESETSTAT");
            load = load.allowing_oom();
        }
    }
    let outcome = load.run(server, options.turn, options.client_threads.into())?;
    match state {
        State::Ordinary => {}
        State::BrpopWaits => {
            client.check("LPUSH {a}queue job", "1");
            ensure!(waiter.read().texts() == ["{a}queue", "job"], "BRPOP did not wait");
        }
        State::Full => {
            let refused = client.info_field("errorstat_OOM");
            let sets = outcome.operations;
            ensure!(refused == format!("count={sets}"), "{sets} SETs, but OOM errors: {refused}");
            client.ok("CONFIG SET maxmemory 0");
        }
    }
    Ok(outcome.operations as f64 * 9.0 / outcome.seconds)
}
