//! GET and SET on a million keys, with 2 workers, from our own generator or memtier_benchmark.

use anyhow::Result;
use clap::ValueEnum;

use super::{Driver, Row, SET, measure_rows, servers};
use crate::Options;
use crate::contenders::Peer;
use crate::load::Load;
use crate::report::Report;

const KEYS: u32 = 1_000_000;
pub const DATA: &[Load<'_>] = &[Load::fill(SET, 0..KEYS)];
pub const MIX: Load<'_> = Load::random("GET key:##########", KEYS).mixed_with(10, SET);

pub const UNPIPELINED: &str = "50 connections";
pub const PIPELINE_16: &str = "50, pipeline 16";
pub const PIPELINE_64: &str = "50, pipeline 64";

const ROWS: &[Row] = &[
    Row::new("1 connection", DATA, MIX.shape(1, 1)),
    Row::new(UNPIPELINED, DATA, MIX.shape(50, 1)),
    Row::new(PIPELINE_16, DATA, MIX.shape(50, 16)),
    Row::new(PIPELINE_64, DATA, MIX.shape(50, 64)),
];

const MEMTIER_ROWS: &[Row] = &[Row {
    name: "memtier, 50, pipeline 32, 100-byte values, 20% writes",
    data: &[Load::fill("SET memtier-1###### @100", 0..KEYS)],
    driver: Driver::Memtier(
        "--pipeline 32 --data-size 100 --ratio 1:4 --key-minimum 1000000 --key-maximum 1999999",
    ),
}];

pub fn run_memtier(options: &Options, report: &mut Report) -> Result<()> {
    measure_rows(options, report, &servers(options, 2, Peer::value_variants())?, MEMTIER_ROWS)
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    measure_rows(options, report, &servers(options, 2, Peer::value_variants())?, ROWS)
}
