//! Sends the same generated commands to ostraca and to Redis 8.8, and compares what they answer
//! and what they end up holding. `tests/workloads/README.md` says how to add commands.

mod declarations;
mod episode;
mod every_type;
mod json;
mod modules;
mod packing;
mod sketches;

use std::collections::BTreeMap;
use std::env;

use episode::Episode;
use ostraca_test_support::Launch;
use ostraca_test_support::workload::Workload;

macro_rules! groups {
    ($($name:ident,)*) => {$(
        #[test]
        fn $name() {
            agrees_with_redis(stringify!($name));
        }
    )*};
}

groups! {
    strings,
    generic,
    connection,
    hashes,
    lists,
    sets,
    sorted_sets,
    bitmaps,
    streams,
    arrays,
    hyperloglog,
    geo,
    sort,
    blocking,
    transactions,
    scripts,
    messaging,
}

const COMMANDS_PER_EPISODE: usize = 300;
const REPORTS_PER_COMMAND: usize = 2;
const REPORTS: usize = 20;

/// Makes a handful of elements cross from each packed encoding to the large one.
const TINY_THRESHOLDS: &str = "--hash-max-listpack-entries 4 --hash-max-listpack-value 8 \
    --set-max-listpack-entries 4 --set-max-listpack-value 8 --set-max-intset-entries 4 \
    --zset-max-listpack-entries 4 --zset-max-listpack-value 8 --list-max-listpack-size 4 \
    --stream-node-max-entries 4 --stream-node-max-bytes 120 --hll-sparse-max-bytes 60";

fn agrees_with_redis(group: &str) {
    let workload = Workload::load(group);
    let seed = setting("DIFFERENTIAL_SEED", 1);
    let mut seeds = fastrand::Rng::with_seed(seed);
    let mut mismatches = Mismatches::default();
    for (thresholds, flags) in [("default", ""), ("tiny", TINY_THRESHOLDS)] {
        let redis = Launch::redis().flags(flags).flags("--locale-collate C").start();
        let version = redis.client().info_field("redis_version");
        assert!(version.starts_with("8.8."), "the reference must be Redis 8.8, not {version}");
        for workers in [1, 4] {
            // Half of the servers take every command that can be slow for one that is.
            let offloads = (workers == 1) == flags.is_empty();
            let ostraca =
                Launch::ostraca().workers(workers).flags(flags).flags("--locale-collate C");
            let ostraca =
                ostraca.flags(if offloads { "--offload-threshold 0" } else { "" }).start();
            for number in 0..setting("DIFFERENTIAL_EPISODES", 16) {
                let protocol = 2 + number % 2;
                let setup = format!(
                    "seed {seed}, episode {number}, RESP{protocol}, {workers} worker(s), {thresholds} thresholds, offloading: {offloads}"
                );
                let steps = workload.generate(seeds.u64(..), COMMANDS_PER_EPISODE);
                Episode::new([&ostraca, &redis], protocol, &steps).run(
                    seeds.fork(),
                    |command, report| {
                        mismatches.add(command, &format!("{setup}\n{report}"));
                    },
                );
            }
        }
    }
    assert!(mismatches.0.is_empty(), "mismatches by command: {:?}", mismatches.0);
}

#[derive(Default)]
struct Mismatches(BTreeMap<String, usize>);

impl Mismatches {
    fn add(&mut self, command: String, report: &str) {
        *self.0.entry(command.clone()).or_default() += 1;
        let printed: usize = self.0.values().map(|&count| count.min(REPORTS_PER_COMMAND)).sum();
        if self.0[&command] <= REPORTS_PER_COMMAND && printed <= REPORTS {
            println!("MISMATCH at {report}");
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("a number"))
}
