//! The examples of `docs/protection.md` save a database its queries.

use std::process::Command;

use ostraca_test_support::Launch;

use crate::output_of;

const EXAMPLE: &str = include_str!("../../examples/protect_database.py");

fn counts(report: &str, label: &str) -> Vec<u32> {
    let line = report.lines().find_map(|line| line.strip_prefix(label)).unwrap();
    line.split_whitespace().map(|count| count.parse().unwrap()).collect()
}

/// What the examples in both languages show. A back-off lasts a second.
fn check_storms_and_outage(report: &str) {
    for cure in ["lease", "coalescing"] {
        assert!(matches!(counts(report, cure)[..], [2..=200, 1]), "{report}");
    }
    let outage = counts(report, "Stale answers, queries and seconds in an outage:");
    let is_spared = |queries, seconds| (1..=seconds + 1).contains(&queries);
    assert!(
        matches!(outage[..], [200, queries, seconds] if is_spared(queries, seconds)),
        "{report}"
    );
}

#[test]
fn the_javascript_example_spares_the_database() {
    let server = Launch::ostraca().workers(4).start();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/protect_database.js");
    let mut node = Command::new("node");
    check_storms_and_outage(&output_of(node.args([path, &server.port().to_string()]), b""));
}

#[test]
fn each_cure_saves_most_queries() {
    let server = Launch::ostraca().workers(4).start();
    let mut python = Command::new("python3");
    let report = output_of(python.args(["-", &server.port().to_string()]), EXAMPLE.as_bytes());
    let counts = |label| counts(&report, label);
    check_storms_and_outage(&report);
    assert_eq!(counts("absence"), [1000, 10]);
    assert!(matches!(counts("filter")[..], [1000, 0..30]), "{report}");
    assert!(matches!(counts("jitter")[..], [1000, 0..100]), "{report}");
    assert_eq!(counts("Queries for a row after its filter is lost:"), [1]);
}

#[test]
fn the_page_shows_the_code_that_runs() {
    let blocks: Vec<_> =
        include_str!("../../docs/protection.md").split("```python\n").skip(1).collect();
    assert_eq!(blocks.len(), 2);
    assert!(blocks.iter().all(|block| EXAMPLE.contains(block.split("```").next().unwrap())));
}

#[test]
fn a_purge_reaches_a_stock_replica_as_deletions() {
    let flags = "--offload-threshold 100 --repl-diskless-sync-delay 0";
    let primary = Launch::ostraca().workers(4).flags(flags).start();
    let replica =
        Launch::redis().flags(&format!("--replicaof 127.0.0.1 {}", primary.port())).start();
    let client = &mut primary.client();
    replica.client().wait_for_info("master_link_status", "up");
    client.pipeline((0..3000).map(|number| format!("SET row:{number} x")));
    let replies = client.pipeline(["CACHE.PURGE row:*", "SET row:7 new", "WAIT 1 0"]);
    assert_eq!(replies[0].integer(), 3000);
    replica.client().check("KEYS *", "[row:7]");
}
