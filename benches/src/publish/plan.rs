//! The published suites: their order, their arguments and how long they take.

use crate::suites::Suite;

pub struct Entry {
    pub suite: Suite,
    pub arguments: &'static [&'static str],
    /// Expected on two idle cores. A suite is left out if less time than this remains.
    pub seconds: u64,
}

const fn entry(suite: Suite, seconds: u64, arguments: &'static [&'static str]) -> Entry {
    Entry { suite, arguments, seconds }
}

const SHORT_TURNS: &[&str] = &["--rounds=5", "--seconds=0.3"];
const THREE_ROUNDS: &[&str] = &["--rounds=3", "--seconds=0.5"];

/// The README's figures come first, so that a time limit never costs them. The suites in which a
/// peer is likeliest to win come next.
pub const PLAN: &[Entry] = &[
    entry(Suite::Matrix, 480, &["--rounds=3", "--seconds=0.4"]),
    entry(Suite::Aof, 12, &["--rounds=7", "--seconds=0.4"]),
    entry(Suite::Memory, 25, &[]),
    entry(Suite::Budget, 100, &[]),
    entry(Suite::Misses, 100, &[]),
    // Mass expiry would double the time, and the expiry suite measures it on a million keys.
    entry(
        Suite::Stalls,
        85,
        &[
            "--rounds=3",
            "--peers=redis",
            "--rows=Table",
            "--rows=BGSAVE",
            "--rows=AOF",
            "--rows=DEL",
            "--rows=FLUSHALL",
        ],
    ),
    entry(Suite::Eviction, 90, THREE_ROUNDS),
    entry(Suite::Features, 20, SHORT_TURNS),
    entry(Suite::Collections, 55, SHORT_TURNS),
    entry(Suite::Memcached, 50, &["--rounds=3"]),
    entry(Suite::Scaling, 15, &["--rounds=5", "--seconds=0.4"]),
    entry(Suite::Barriers, 50, &["--rounds=7", "--seconds=0.5"]),
    entry(Suite::Isolation, 160, &["--rounds=3", "--seconds=0.3"]),
    entry(Suite::Policies, 10, &["--size=30"]),
    entry(Suite::Persistence, 100, &["--rounds=3"]),
    entry(Suite::Expiry, 40, &["--rounds=3"]),
    // The ticket lock is timed once in 64 rounds of a worker, so 64 workers need long turns.
    entry(Suite::Ordering, 30, &["--rounds=3", "--seconds=2"]),
    entry(Suite::Projection, 70, &["--rounds=3", "--seconds=0.3"]),
    entry(Suite::Replication, 100, THREE_ROUNDS),
    entry(Suite::Json, 60, &["--rounds=3", "--seconds=0.2"]),
    entry(Suite::Cluster, 50, &["--rounds=7", "--seconds=0.3"]),
    entry(Suite::Compression, 180, &["--rounds=3", "--seconds=2"]),
    entry(Suite::Tier, 180, &["--rounds=3", "--seconds=1"]),
];

impl Entry {
    /// The suite's name and arguments, and then `extra`.
    pub fn command(&self, extra: &[String]) -> Vec<String> {
        let own = self.arguments.iter().map(|&argument| argument.to_owned());
        [self.suite.name()].into_iter().chain(own).chain(extra.iter().cloned()).collect()
    }
}

#[test]
fn every_published_command_parses_and_has_three_rounds() {
    use clap::Parser;

    for entry in PLAN {
        let words = ["bench".to_owned()].into_iter().chain(entry.command(&[]));
        assert!(crate::Options::try_parse_from(words).unwrap().rounds >= 3);
    }
}
