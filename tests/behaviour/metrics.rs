//! `metrics-port`.

use std::net::TcpStream;

use ostraca_test_support::{Launch, Server, free_port, http, shard_of, wait_until};

fn start(flags: &str) -> (Server, u16) {
    let port = free_port();
    (Launch::ostraca().workers(4).flags(&format!("--metrics-port {port} {flags}")).start(), port)
}

#[test]
fn the_figures_are_those_of_the_traffic_and_show_a_hot_shard() {
    let (server, port) = start("--maxmemory 100mb");
    let mut client = server.client();
    client.ok("SET hot value");
    client.pipeline((0..4000).map(|n| if n < 3000 { "GET hot" } else { "GET {hot}missing" }));
    client.call(["EVAL", r#"return {err = 'A"}\\B oops'}"#, "0"]);
    let (_, text) = http(port, "GET /metrics");
    let figure = |name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(&format!("ostraca_{name} ")));
        value.unwrap_or_else(|| panic!("no {name} in {text}")).parse::<f64>().unwrap()
    };
    for (name, expected) in [
        ("keyspace_hits_total", 3000.0),
        ("keyspace_hit_ratio", 0.75),
        ("memory_max_bytes", 104_857_600.0),
        ("last_save_ok", 1.0),
        (r#"commands_total{command="get"}"#, 4000.0),
        (r#"command_duration_seconds_bucket{command="get",le="4.294967296"}"#, 4000.0),
        (r#"error_replies_total{code="A\"}\\B"}"#, 1.0),
    ] {
        assert_eq!(figure(name), expected, "{name}");
    }
    let of_shard = |name, shard| figure(&format!("shard_{name}{{shard=\"{shard}\"}}"));
    let hot = shard_of("hot", 4);
    for shard in (0..4).filter(|shard| *shard != hot) {
        assert_eq!((of_shard("keys", hot), of_shard("keys", shard)), (1.0, 0.0));
        assert!(of_shard("steps_total", hot) - of_shard("steps_total", shard) > 3900.0);
    }
}

#[test]
fn readiness_follows_the_server_whatever_other_connections_do() {
    let (server, port) = start("--busy-reply-threshold 1");
    let _idle: Vec<_> = (0..12).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    assert_eq!(http(port, "GET /ready?from=probe"), (200, "ready\n".into()));
    assert_eq!(http(port, "HEAD /metrics"), (200, String::new()));
    for (request, status) in [("GET /", 404), ("POST /metrics", 405), ("not a request", 400)] {
        assert_eq!(http(port, request).0, status, "{request}");
    }
    let (mut client, mut other) = (server.client(), server.client());
    client.send(["EVAL", "while true do end", "0"]);
    wait_until("it is not ready", || http(port, "GET /ready").0 == 503);
    other.wait_for("SCRIPT KILL", "OK");
    wait_until("it is ready", || http(port, "GET /ready").0 == 200);
}
