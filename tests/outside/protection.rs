//! The example of `docs/protection.md` saves a real database its queries.

use std::process::Command;

use ostraca_test_support::Launch;

use crate::output_of;

const EXAMPLE: &str = include_str!("../../examples/protect_database.py");

#[test]
fn each_cure_saves_most_queries() {
    let server = Launch::ostraca().workers(4).start();
    let mut python = Command::new("python3");
    let report = output_of(python.args(["-", &server.port().to_string()]), EXAMPLE.as_bytes());
    let counts = |cure: &str| -> Vec<u32> {
        let line = report.lines().find_map(|line| line.strip_prefix(cure)).unwrap();
        line.split_whitespace().map(|count| count.parse().unwrap()).collect()
    };
    assert!(matches!(counts("lease")[..], [2..=50, 1]), "{report}");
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
