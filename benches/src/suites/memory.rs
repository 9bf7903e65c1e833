//! Resident memory per item, on fresh servers, at several counts, since the figure depends on how
//! full a hash table happens to be.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::SET;
use crate::Options;
use crate::contenders::{BASELINE, Contender};
use crate::load::Load;
use crate::report::{Metric, Report};

const ROWS: &[(&str, u32, &str)] = &[
    ("strings, 14-byte key, 32-byte value", 1_000_000, SET),
    ("strings, each with a TTL", 1_000_000, "SET key:########## @32 EX 100000"),
    ("integer counters", 1_000_000, "SET key:########## 1%%%%%%%%"),
    ("12-byte members of one sorted set", 500_000, "ZADD board 1######## m%%%%%%%%%%%"),
    (
        "hashes of 10 short fields",
        100_000,
        "HSET key:########## field0 @8 field1 @8 field2 @8 field3 @8 field4 @8 field5 @8 field6 @8 field7 @8 field8 @8 field9 @8",
    ),
    (
        "sets of 10 integers",
        100_000,
        "SADD key:########## 1 20 300 400 500 600 700 8000 9000 10000",
    ),
    ("12-byte items of one list", 1_000_000, "RPUSH list i###########"),
];

/// Shares of the usual count. They span most of the range between two doublings of a hash table.
const PERCENTAGES: [u32; 3] = [75, 100, 125];

/// Lets a server finish moving to a larger table, and free the old one.
const SETTLING: Duration = Duration::from_millis(300);

/// The names of the rows that the README shows: small strings, without and with a TTL.
pub fn headline_rows() -> [String; 2] {
    [ROWS[0], ROWS[1]].map(|(name, count, _)| row_name(count, name))
}

fn row_name(count: u32, name: &str) -> String {
    format!("{count} {name}")
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    for &(name, usual_count, template) in ROWS.iter().filter(|row| options.wants(row.0)) {
        let servers = Contender::start_all(options, &[2], BASELINE)?;
        let resident = |server: &Contender| anyhow::Ok(server.process()?.memory("VmRSS") as f64);
        let empty = servers.iter().map(resident).collect::<Result<Vec<_>>>()?;
        let mut filled = 0;
        for count in PERCENTAGES.map(|percent| options.sized(usual_count) / 100 * percent) {
            for server in &servers {
                Load::fill(template, filled..count).complete(server)?;
            }
            filled = count;
            thread::sleep(SETTLING);
            // A single round visits the servers in order.
            let mut empty = empty.iter();
            report.measure(
                &row_name(count, name),
                [Metric::Cost("Bytes per item")],
                &servers,
                1,
                |server| Ok([(resident(server)? - empty.next().unwrap()) / f64::from(count)]),
            )?;
        }
    }
    Ok(())
}
