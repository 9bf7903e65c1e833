//! memcached's text and binary protocols under memtier_benchmark, with 2 threads on each server.

use anyhow::Result;

use super::{Driver, Row, measure_rows};
use crate::Options;
use crate::contenders::{Contender, Peer};
use crate::load::Load;
use crate::report::Report;

const DATA: &[Load<'_>] = &[Load::fill("SET memtier-1###### @32", 0..1_000_000)];

const ROWS: &[Row] = &[
    Row {
        name: "memcache_text, 50 connections",
        data: DATA,
        driver: Driver::Memtier("--key-minimum 1000000 --key-maximum 1999999"),
    },
    Row {
        name: "memcache_text, 50, pipeline 16",
        data: DATA,
        driver: Driver::Memtier("--pipeline 16 --key-minimum 1000000 --key-maximum 1999999"),
    },
    Row {
        name: "memcache_binary, 50 connections",
        data: DATA,
        driver: Driver::Memtier(
            "--protocol memcache_binary --key-minimum 1000000 --key-maximum 1999999",
        ),
    },
    Row {
        name: "memcache_binary, 50, pipeline 16",
        data: DATA,
        driver: Driver::Memtier(
            "--protocol memcache_binary --pipeline 16 --key-minimum 1000000 --key-maximum 1999999",
        ),
    },
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let servers = Contender::start_all(options, &[2], &[Peer::Memcached])?;
    let servers: Vec<_> = servers.into_iter().map(Contender::on_memcached_port).collect();
    measure_rows(options, report, &servers, ROWS)
}
