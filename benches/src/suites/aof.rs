//! SET with the AOF on, under `appendfsync always`. The matrix has the default, `everysec`.

use anyhow::Result;

use super::getset::{DATA, KEYS};
use super::{Row, SET, measure_rows};
use crate::Options;
use crate::contenders::{BASELINE, Contender};
use crate::load::Load;
use crate::report::Report;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let servers = Contender::start_all(options, &[2], BASELINE)?;
    for server in &servers {
        switch_on(server, "always")?;
    }
    let row = Row::new("SET, 50, pipeline 16, always", DATA, Load::random(SET, KEYS));
    measure_rows(options, report, &servers, &[row])
}

pub fn switch_on(server: &Contender, policy: &str) -> Result<()> {
    let mut client = server.client()?;
    // One server's rewrite would run on into the next one's turn.
    client.ok("CONFIG SET auto-aof-rewrite-percentage 0");
    client.ok(format!("CONFIG SET appendfsync {policy} appendonly yes"));
    client.wait_for_info("aof_rewrite_in_progress", "0");
    Ok(())
}
