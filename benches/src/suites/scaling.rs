//! The gain from a second worker, and the CPU use of an idle server.
//!
//! LCS is slow enough that the load generator needs little CPU, which leaves a core for each worker.

use std::thread;

use anyhow::Result;

use super::{Row, measure_rows};
use crate::Options;
use crate::contenders::{BASELINE, Contender};
use crate::load::Load;
use crate::report::{Metric, Report};

const DATA: &[Load<'_>] = &[Load::fill("MSET {###}:a @400 {%%%}:b @400", 0..1000)];
const LCS: Load<'_> = Load::random("LCS {###}:a {%%%}:b LEN", 1000);

const ROWS: &[Row] = &[
    Row::new("LCS, 16 connections", DATA, LCS.shape(16, 1)),
    Row::new("LCS, 1 connection, pipeline 64", DATA, LCS.shape(1, 64)),
];

const IDLE: &str = "Idle, 50 connections";

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut servers = Contender::start_all(options, &[1, 2], &[])?;
    servers[0].is_baseline = true;
    measure_rows(options, report, &servers, ROWS)?;
    if !options.wants(IDLE) {
        return Ok(());
    }
    let servers = Contender::start_all(options, &[2], BASELINE)?;
    report.measure(IDLE, [Metric::Cost("Percent of a core")], &servers, options.rounds, |server| {
        let mut clients = (0..50).map(|_| server.client()).collect::<Result<Vec<_>>>()?;
        clients.iter_mut().for_each(|client| client.ok("SET key value EX 1000"));
        let before = server.cpu_seconds()?;
        thread::sleep(options.turn);
        Ok([(server.cpu_seconds()? - before) / options.turn.as_secs_f64() * 100.0])
    })
}
