//! The tools that come with Redis work unchanged.

use std::process::Command;

use ostraca_test_support::{Launch, Server, at_1_and_4_workers, encode};

use crate::output_of;

fn run(tool: &str, server: &Server, arguments: &str, input: &[u8]) -> String {
    let mut command = Command::new(tool);
    command.args(["-h", "127.0.0.1", "-p", &server.port().to_string()]);
    output_of(command.args(arguments.split_whitespace()), input)
}

#[test]
fn redis_cli_runs_commands_loads_and_scans() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let cli = |arguments: &str, input: &[u8]| run("redis-cli", &server, arguments, input);
        assert_eq!(cli("-n 2", b"SET greeting \"hello world\"\nINCR visits\n"), "OK\n1\n");
        assert_eq!(cli("-3 -n 2 GET greeting", b""), "hello world\n");
        let load: Vec<_> = (0..5000).flat_map(|n| encode(format!("SET key:{n} {n}"))).collect();
        assert!(cli("--pipe", &load).contains("errors: 0, replies: 5000"));
        assert_eq!(cli("--scan --pattern key:49?", b"").lines().count(), 10);
    });
}

#[test]
fn redis_cli_finds_the_biggest_keys() {
    let server = Launch::ostraca().workers(4).start();
    let mut client = server.client();
    client.pipeline(
        (0..300).map(|n| format!("SET key:{n} {}", "x".repeat(if n == 7 { 5000 } else { 5 }))),
    );
    client.pipeline((0..300).map(|n| format!("RPUSH list:{} {n}", n.min(3))));
    for (option, findings) in [
        (
            "--bigkeys",
            [r#"string found "key:7" has 5000 bytes"#, r#"list found "list:3" has 297 items"#],
        ),
        ("--memkeys", [r#"string found "key:7" has 5"#, r#"list found "list:3""#]),
    ] {
        let report = run("redis-cli", &server, option, b"");
        assert!(report.contains("Sampled 304 keys"), "{report}");
        assert!(findings.iter().all(|finding| report.contains(finding)), "{report}");
    }
}

#[test]
fn redis_benchmark_runs_and_every_request_counts() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        run("redis-benchmark", &server, "-q -n 2000 -c 10 -P 4 -t ping,set,get,incr,mset", b"");
        assert!(server.client().call("GET counter:__rand_int__").integer() >= 2000);
    });
}
