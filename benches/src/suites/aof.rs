//! SET with the AOF on, under each `appendfsync` policy that syncs.

use anyhow::Result;

use super::{Row, SET, measure_rows};
use crate::Options;
use crate::contenders::{BASELINE, Contender};
use crate::load::Load;
use crate::report::Report;

pub const EVERYSEC: &str = "SET, 50, pipeline 16, everysec";
const ROWS: &[(&str, &str)] = &[(EVERYSEC, "everysec"), ("SET, 50, pipeline 16, always", "always")];
const KEYS: u32 = 1_000_000;
const DATA: &[Load<'_>] = &[Load::fill(SET, 0..KEYS)];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    for &(name, policy) in ROWS.iter().filter(|row| options.wants(row.0)) {
        let servers = Contender::start_all(options, &[2], BASELINE)?;
        for server in &servers {
            let mut client = server.client()?;
            // One server's rewrite would run on into the next one's turn.
            client.ok("CONFIG SET auto-aof-rewrite-percentage 0");
            client.ok(format!("CONFIG SET appendfsync {policy} appendonly yes"));
            client.wait_for_info("aof_rewrite_in_progress", "0");
        }
        measure_rows(options, report, &servers, &[Row::new(name, DATA, Load::random(SET, KEYS))])?;
    }
    Ok(())
}
