//! The headline: what caches really hold and do, on every peer, beside the limit.

mod jobs;
mod twitter;

use anyhow::Result;
use clap::ValueEnum;

use super::getset::{self, DATA, KEYS, MIX};
use super::{Driver, Row, SET, aof, measure_rows};
use crate::Options;
use crate::contenders::{Contender, Peer};
use crate::load::Load;
use crate::report::Report;
use crate::wire::Certificate;

/// The rows that the README shows whoever wins them.
pub const HEADLINE_ROWS: [&str; 10] = [
    getset::UNPIPELINED,
    getset::PIPELINE_16,
    getset::PIPELINE_64,
    "1 KB GET",
    "16 KB GET",
    "1 MB GET",
    "1 MB SET",
    TWITTER_16,
    JOBS,
    AOF,
];
pub const FIXED_RATE: &str = "32 B at 30,000 a second";
const TWITTER_16: &str = "Twitter's mix, pipeline 16";
const JOBS: &str = "Job queue in Lua";
const AOF: &str = "32 B SET with the AOF, pipeline 16";

/// A name, the bytes of a value, and the number of keys: far more than fit the processor's caches.
const SIZES: [(&str, usize, u32); 4] = [
    ("1 KB", 1 << 10, 100_000),
    ("16 KB", 16 << 10, 10_000),
    ("256 KB", 256 << 10, 800),
    ("1 MB", 1 << 20, 200),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut matrix = Matrix { options, report };
    matrix.small_values()?;
    for (size, bytes, keys) in SIZES {
        matrix.values_of(size, bytes, keys)?;
    }
    matrix.twitter()?;
    matrix.tls()?;
    matrix.features()?;
    matrix.aof()?;
    matrix.measure(MEMTIER_ROWS, Ok)
}

const MEMTIER_ROWS: &[Row<'_>] = &[
    Row {
        name: "memtier, 100 B, pipeline 32",
        data: &[Load::fill("SET memtier-1###### @100", 0..KEYS)],
        driver: Driver::Memtier(
            "--pipeline 32 --data-size 100 --ratio 1:4 --key-minimum 1000000 --key-maximum 1999999",
        ),
    },
    Row {
        name: "memtier, 1 KB",
        data: &[Load::fill("SET memtier-2###### @1024", 0..100_000)],
        driver: Driver::Memtier(
            "--data-size 1024 --ratio 1:10 --key-minimum 2000000 --key-maximum 2099999",
        ),
    },
];

struct Matrix<'a> {
    options: &'a Options,
    report: &'a mut Report,
}

impl Matrix<'_> {
    fn start(&self) -> Result<Vec<Contender>> {
        if !self.options.server.is_empty() {
            return self.options.server.iter().map(|text| Contender::given(text)).collect();
        }
        let mut servers = Contender::start_all(self.options, &[2], Peer::value_variants())?;
        for text in &self.options.other {
            servers.push(Contender::other(text)?);
        }
        Ok(servers)
    }

    /// Measures the rows on fresh servers, which `prepare` may change or leave out.
    fn measure(
        &mut self,
        rows: &[Row<'_>],
        prepare: impl FnOnce(Vec<Contender>) -> Result<Vec<Contender>>,
    ) -> Result<()> {
        if !rows.iter().any(|row| self.options.wants(row.name)) {
            return Ok(());
        }
        measure_rows(self.options, self.report, &prepare(self.start()?)?, rows)
    }

    fn small_values(&mut self) -> Result<()> {
        let mget = format!("MGET{}", " key:##########".repeat(100));
        let mut rows = getset::ROWS.to_vec();
        rows.extend([
            Row::new("32 B, 4,000 connections", DATA, MIX.shape(4000, 1)),
            Row::new("32 B, a connection for each request", DATA, MIX.shape(20, 1).reconnecting()),
            Row::new(FIXED_RATE, DATA, MIX.shape(50, 1).at_rate(30_000)),
            Row::new("MGET of 100 keys", DATA, Load::random(&mget, KEYS).shape(20, 1)),
        ]);
        self.measure(&rows, Ok)
    }

    fn values_of(&mut self, size: &str, bytes: usize, keys: u32) -> Result<()> {
        let set = format!("SET key:########## @{bytes}");
        let data = &[Load::fill(&set, 0..keys).shape(2, 8)];
        let names = ["GET", "GET, pipeline 8", "SET"].map(|load| format!("{size} {load}"));
        let get = Load::random("GET key:##########", keys);
        let rows = [
            Row::new(&names[0], data, get.clone().shape(20, 1)),
            Row::new(&names[1], data, get.shape(20, 8)),
            Row::new(&names[2], data, Load::random(&set, keys).shape(20, 1)),
        ];
        self.measure(&rows, Ok)
    }

    fn twitter(&mut self) -> Result<()> {
        let [filling, requests] = twitter::sequences();
        // Some TTLs are shorter than a row takes, so every key is written before each turn.
        let row = |name, pipeline| Row {
            name,
            data: &[],
            driver: Driver::Supplied(
                Load::following(&filling).passes(1).shape(2, 64),
                Load::following(&requests).shape(50, pipeline),
            ),
        };
        self.measure(&[row("Twitter's mix", 1), row(TWITTER_16, 16)], Ok)
    }

    fn tls(&mut self) -> Result<()> {
        let pages = &[Load::fill("SET page:##### @16384", 0..10_000).shape(2, 8)];
        let rows = [
            Row::new("TLS, 32 B", DATA, MIX.shape(50, 1).over_tls()),
            Row::new("TLS, 32 B, pipeline 16", DATA, MIX.shape(50, 16).over_tls()),
            Row::new(
                "TLS, 16 KB GET",
                pages,
                Load::random("GET page:#####", 10_000).shape(20, 1).over_tls(),
            ),
        ];
        self.measure(&rows, |servers| {
            let certificate = Certificate::new()?;
            servers.into_iter().filter_map(|it| it.with_tls(&certificate).transpose()).collect()
        })
    }

    /// What only Redis and its like can do.
    fn features(&mut self) -> Result<()> {
        const HGETALL: &str = "HGETALL of 20 fields, pipeline 16";
        const PUBLISH: &str = "PUBLISH to 50 subscribers, pipeline 16";
        if ![HGETALL, PUBLISH, JOBS].iter().any(|name| self.options.wants(name)) {
            return Ok(());
        }
        let mut servers = self.start()?;
        servers.retain(|server| server.is_full_redis || server.is_limit());
        let fields: String = (0..20).map(|number| format!(" field{number} @24")).collect();
        let (hset, job) = (format!("HSET user:###### {fields}"), jobs::template(&servers)?);
        let hashes = &[Load::fill(&hset, 0..100_000).shape(2, 64)];
        let rows = [
            Row::new(HGETALL, hashes, Load::random("HGETALL user:######", 100_000)),
            Row::new(
                PUBLISH,
                &[],
                Load::random("PUBLISH news @32", 1).shape(4, 16).subscribers(50),
            ),
            Row::new(JOBS, &[], Load::random(&job, 1).shape(20, 1)),
        ];
        measure_rows(self.options, self.report, &servers, &rows)
    }

    fn aof(&mut self) -> Result<()> {
        self.measure(&[Row::new(AOF, DATA, Load::random(SET, KEYS))], |mut servers| {
            servers.retain(|server| server.is_full_redis || server.is_limit());
            for server in servers.iter().filter(|server| server.is_full_redis) {
                aof::switch_on(server, "everysec")?;
            }
            Ok(servers)
        })
    }
}
