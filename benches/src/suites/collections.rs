//! Commands whose keys lie on different shards, and writes to each collection, with 4 workers.

use anyhow::Result;

use super::{Driver, Row, SET, measure_rows, servers};
use crate::Options;
use crate::contenders::BASELINE;
use crate::load::Load;
use crate::report::Report;

const STRINGS: &[Load<'_>] = &[Load::fill(SET, 0..100_000)];
const MGET: &str = "MGET key:########## key:########## key:########## key:########## key:########## \
    key:########## key:########## key:########## key:########## key:##########";
const TRANSFER: &str = "MULTI ; DECR {a}balance:##### ; INCR {b}balance:##### ; EXEC";

const SMALL_SETS: &[Load<'_>] = &[
    Load::fill("SADD {a}tags:#### a b c d e f g h i j", 0..10_000),
    Load::fill("SADD {b}tags:#### f g h i j k l m n o", 0..10_000),
];
const LARGE_SETS: &[Load<'_>] = &[
    Load::fill("SADD {a}set member:######", 0..100_000),
    Load::fill("SADD {b}set member:######", 25_000..125_000),
    Load::fill("SADD {c}set member:######", 50_000..150_000),
];
const DAYS: &[Load<'_>] = &[
    Load::fill("ZADD {a}day1 ##### player:%%%%%", 0..20_000),
    Load::fill("ZADD {b}day2 ##### player:%%%%%", 5_000..25_000),
    Load::fill("ZADD {c}day3 ##### player:%%%%%", 10_000..30_000),
    Load::fill("ZADD {d}day4 ##### player:%%%%%", 15_000..35_000),
    Load::fill("ZADD {a}day5 ##### player:%%%%%", 20_000..40_000),
    Load::fill("ZADD {b}day6 ##### player:%%%%%", 25_000..45_000),
    Load::fill("ZADD {c}day7 ##### player:%%%%%", 30_000..50_000),
];
const WEEK: &str = "ZUNIONSTORE {d}week 7 {a}day1 {b}day2 {c}day3 {d}day4 {a}day5 {b}day6 {c}day7";
const BITMAPS: &[Load<'_>] =
    &[Load::fill("MSET {a}bits @4194304 {b}bits @4194304 {c}bits @4194304", 0..1)];

const fn one_at_a_time(template: &str) -> Load<'_> {
    Load::random(template, 1).shape(1, 1)
}

const ROWS: &[Row] = &[
    Row::new("MGET of 10 keys, pipeline 16", STRINGS, Load::random(MGET, 100_000)),
    Row::new("MULTI on 2 keys, pipeline 16", &[], Load::random(TRANSFER, 100_000)),
    Row::new(
        "SINTER of 2 small sets, pipeline 16",
        SMALL_SETS,
        Load::random("SINTER {a}tags:#### {b}tags:####", 10_000),
    ),
    Row::new(
        "SINTERSTORE of 3 sets of 100,000",
        LARGE_SETS,
        one_at_a_time("SINTERSTORE {d}set {a}set {b}set {c}set"),
    ),
    Row::new("ZUNIONSTORE of 7 sorted sets of 20,000", DAYS, one_at_a_time(WEEK)),
    Row::new(
        "BITOP of 3 strings of 4 MB",
        BITMAPS,
        one_at_a_time("BITOP AND {d}bits {a}bits {b}bits {c}bits"),
    ),
    Row::new("HSET, pipeline 16", &[], Load::random("HSET hash:### field:### @16", 1000)),
    Row::new("LPUSH, pipeline 16", &[], Load::random("LPUSH list:### @16", 1000)),
    Row {
        name: "LPOP, pipeline 16",
        data: &[],
        driver: Driver::Supplied(
            Load::fill("RPUSH queue:### @16 @16 @16 @16 @16 @16 @16 @16 @16 @16", 0..1000)
                .passes(50),
            Load::random("LPOP queue:###", 1000).passes(500),
        ),
    },
    Row::new("SADD, pipeline 16", &[], Load::random("SADD set:### member:###", 1000)),
    Row::new("ZADD, pipeline 16", &[], Load::random("ZADD zset:### 1### member:###", 1000)),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    measure_rows(options, report, &servers(options, 4, BASELINE)?, ROWS)
}
