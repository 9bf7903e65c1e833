//! A million keys that expire together, unread.

use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use ostraca_test_support::wait_until;

use super::SET;
use super::stalls::{BYSTANDER_KEYS, LONGEST_WAIT, longest_wait_during};
use crate::Options;
use crate::contenders::{BASELINE, Contender};
use crate::load::Load;
use crate::report::{Metric, Report};

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let servers = Contender::start_all(options, &[2], BASELINE)?;
    let keys = options.sized(1_000_000);
    let metrics = [Metric::Cost("Seconds until all are gone"), LONGEST_WAIT];
    report.measure(
        &format!("{keys} keys expire together"),
        metrics,
        &servers,
        options.rounds,
        |server| {
            let deadline = fill_until_due(server, keys)?;
            let mut seconds = 0.0;
            let wait = longest_wait_during(server, || {
                wait_until_gone(server)?;
                seconds = deadline.elapsed()?.as_secs_f64();
                Ok(())
            })?;
            Ok([seconds, wait])
        },
    )
}

/// Gives `keys` keys one deadline, sleeps until just before it, and returns it.
pub fn fill_until_due(server: &Contender, keys: u32) -> Result<SystemTime> {
    let mut client = server.client()?;
    client.ok("FLUSHALL SYNC");
    let sample = Load::fill(&format!("{SET} EX 100000"), 0..keys / 5).complete(server)?;
    let deadline = SystemTime::now() + Duration::from_secs_f64(sample.seconds * 9.0 + 0.5);
    let milliseconds = deadline.duration_since(UNIX_EPOCH)?.as_millis();
    Load::fill(&format!("{SET} PXAT {milliseconds}"), 0..keys).complete(server)?;
    let left = (deadline - Duration::from_millis(20)).duration_since(SystemTime::now());
    thread::sleep(left.context("filling outlasted the keys' lifetime: is the machine idle?")?);
    Ok(deadline)
}

pub fn wait_until_gone(server: &Contender) -> Result<()> {
    let mut client = server.client()?;
    wait_until("the keys are gone", || client.call("DBSIZE").integer() <= BYSTANDER_KEYS);
    Ok(())
}
