//! What cluster mode costs: each server as the one node of a cluster, beside ostraca on its own.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use ostraca_test_support::{cluster, free_port};

use super::getset::{MIX, PIPELINE_16, PIPELINE_64, UNPIPELINED};
use super::{Row, SET, measure_rows};
use crate::Options;
use crate::contenders::{BASELINE, Contender};
use crate::load::Load;
use crate::report::{Metric, Report};

const KEYS: u32 = 1_000_000;

/// Lets a server finish moving to a larger table, and free the old one.
const SETTLING: Duration = Duration::from_millis(300);

const ROWS: &[Row] = &[
    Row::new(UNPIPELINED, &[], MIX.shape(50, 1)),
    Row::new(PIPELINE_16, &[], MIX.shape(50, 16)),
    Row::new(PIPELINE_64, &[], MIX.shape(50, 64)),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut servers = Vec::new();
    for server in Contender::start_all(options, &[2], BASELINE)? {
        let flags = format!("--cluster-enabled yes --cluster-port {}", free_port());
        let node = server.restarted_with(&flags)?;
        node.client()?.ok("CLUSTER ADDSLOTSRANGE 0 16383");
        cluster::await_up([node.process()?]);
        servers.push(node);
    }
    for mut server in Contender::start_all(options, &[2], &[])? {
        server.name += ", standalone";
        servers.push(server);
    }
    let resident = |server: &Contender| anyhow::Ok(server.process()?.memory("VmRSS") as f64);
    let keys = options.sized(KEYS);
    let name = format!("{keys} strings, 14-byte key, 32-byte value");
    report.measure(&name, [Metric::Cost("Bytes per item")], &servers, 1, |server| {
        let empty = resident(server)?;
        Load::fill(SET, 0..keys).complete(server)?;
        thread::sleep(SETTLING);
        Ok([(resident(server)? - empty) / f64::from(keys)])
    })?;
    // The rows read all of the keys, whatever `--size` says.
    for server in servers.iter().filter(|_| keys < KEYS) {
        Load::fill(SET, keys..KEYS).complete(server)?;
    }
    measure_rows(options, report, &servers, ROWS)
}
