//! Scripts and streams, with 2 workers.

use anyhow::Result;

use super::{Row, measure_rows, servers};
use crate::Options;
use crate::contenders::BASELINE;
use crate::load::Load;
use crate::report::Report;

const LOCK_AND_RELEASE: &str = "SET lock:##### token PX 30000 ; \
    EVAL \"if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) else return 0 end\" \
    1 lock:%%%%% token";
const UNDECLARED_KEYS: &str = "EVAL \"redis.call('incr', 'jobs:' .. ARGV[1]) \
    return redis.call('hset', 'job:' .. ARGV[1], 'state', 'active')\" 0 #####";

const ROWS: &[Row] = &[
    Row::new(
        "Lock and release by script, pipeline 16",
        &[],
        Load::random(LOCK_AND_RELEASE, 100_000),
    ),
    Row::new(
        "Script with undeclared keys, pipeline 16",
        &[],
        Load::random(UNDECLARED_KEYS, 100_000),
    ),
    Row::new(
        "XADD, pipeline 16",
        &[],
        Load::random("XADD stream:## MAXLEN ~ 1000 * field @32", 100),
    ),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    measure_rows(options, report, &servers(options, 2, BASELINE)?, ROWS)
}
