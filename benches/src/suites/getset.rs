//! GET and SET on a million small values, with 2 workers: the matrix's first rows, by themselves.

use anyhow::Result;
use clap::ValueEnum;

use super::{Row, SET, measure_rows, servers};
use crate::Options;
use crate::contenders::Peer;
use crate::load::Load;
use crate::report::Report;

pub const KEYS: u32 = 1_000_000;
pub const DATA: &[Load<'_>] = &[Load::fill(SET, 0..KEYS)];
pub const MIX: Load<'_> = Load::random("GET key:##########", KEYS).mixed_with(10, SET);

pub const UNPIPELINED: &str = "32 B";
pub const PIPELINE_16: &str = "32 B, pipeline 16";
pub const PIPELINE_64: &str = "32 B, pipeline 64";

pub(super) const ROWS: &[Row<'_>] = &[
    Row::new("32 B, 1 connection", DATA, MIX.shape(1, 1)),
    Row::new(UNPIPELINED, DATA, MIX.shape(50, 1)),
    Row::new(PIPELINE_16, DATA, MIX.shape(50, 16)),
    Row::new(PIPELINE_64, DATA, MIX.shape(50, 64)),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    measure_rows(options, report, &servers(options, 2, Peer::value_variants())?, ROWS)
}
