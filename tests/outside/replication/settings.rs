//! A file that CONFIG REWRITE has written starts Redis and Valkey, with the same values.

use super::redis;
use ostraca_test_support::{Client, Launch, Server};
use std::collections::BTreeMap;

/// Changing these would move the server, or lock the test out.
const FIXED: &[&str] = &[
    "port",
    "dir",
    "requirepass",
    "appendonly",
    "tls-port",
    "tls-replication",
    "tls-cluster",
    "maxmemory",
    "maxmemory-clients",
    "maxclients",
    "bind-source-addr",
    "dbfilename",
];
const WORDS: &[(&str, &str)] = &[
    ("bind", "127.0.0.1 -::1"),
    ("save", "100 1 200 2"),
    ("client-output-buffer-limit", "normal 100mb 50mb 3 replica 4mb 5mb 6"),
    ("notify-keyspace-events", "KEA"),
    ("oom-score-adj-values", "1 2 3"),
    ("latency-tracking-info-percentiles", ""),
    ("shutdown-on-sigterm", "nosave now"),
    ("tls-protocols", "TLSv1.2 TLSv1.3"),
    ("cluster-slot-stats-enabled", "yes"),
    ("masterauth", "two \"words\"\n"),
];

fn settings(client: &mut Client) -> BTreeMap<String, String> {
    let texts = client.call("CONFIG GET *").texts();
    texts.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect()
}

/// Values to try in turn. An error that lists the choices supplies more.
fn other_values(client: &mut Client, name: &str, old: &str) -> Vec<String> {
    if let Some((_, value)) = WORDS.iter().find(|(known, _)| *known == name) {
        return vec![(*value).into()];
    }
    let mut values = match (old, old.parse::<i64>()) {
        ("yes", _) => vec!["no".into()],
        ("no", _) => vec!["yes".into()],
        (_, Ok(number)) => vec![number.saturating_add(1).to_string(), (number - 1).to_string()],
        _ => vec!["two words".into(), "word".into()],
    };
    let answer = client.call(["CONFIG", "SET", name, "?"]).to_string();
    client.call(["CONFIG", "SET", name, old]);
    if let Some((_, choices)) = answer.split_once("one of the following: ") {
        values.extend(choices.split(", ").map(String::from));
    }
    values.retain(|value| value != old);
    values
}

fn rewritten(server: &Server) -> String {
    server.client().ok("CONFIG REWRITE");
    std::fs::read_to_string(server.dir().join("server.conf")).unwrap()
}

fn takes_every_rewritten_setting(peer: Launch) {
    let (ours, theirs) = (Launch::ostraca().config_file("").start(), peer.start());
    let (mut client, mut judge) = (ours.client(), theirs.client());
    let (known, mut changed) = (settings(&mut judge), Vec::new());
    for (name, old) in settings(&mut client) {
        if !known.contains_key(&name) || FIXED.contains(&&*name) {
            continue;
        }
        for value in other_values(&mut client, &name, &old) {
            let request = ["CONFIG", "SET", &name, &value];
            // A peer judges TLS settings only with its certificates, at start.
            let is_valid = name == "tls-protocols" || !judge.call(request).is_error();
            if is_valid && !client.call(request).is_error() {
                changed.push(name);
                break;
            }
            judge.call(["CONFIG", "SET", &name, &known[&name]]);
        }
    }
    assert!(changed.len() > 70, "{changed:?}");
    client.ok("ACL SETUSER app on >secret ~app:* resetchannels &news +@read +set -keys");
    let file = rewritten(&ours);
    let back = peer.config_file(&file).flags("--save 100 1").start();
    let (expected, actual) = (settings(&mut client), settings(&mut back.client()));
    // Flags override these two, and a peer has its own spelling for the rest.
    let is_compared =
        |name: &&String| !["bind", "save", "notify-keyspace-events"].contains(&&***name);
    for name in changed.iter().filter(is_compared) {
        assert_eq!(actual[name], expected[name], "{name}");
    }
    back.client().ok("AUTH app secret");
}

#[test]
fn redis_takes_every_rewritten_setting() {
    takes_every_rewritten_setting(Launch::redis());
}

#[test]
fn redis_7_0_takes_every_rewritten_setting() {
    takes_every_rewritten_setting(redis("7.0"));
}

#[test]
fn valkey_takes_every_rewritten_setting() {
    takes_every_rewritten_setting(Launch::valkey());
}

#[test]
fn a_promoted_replicas_file_starts_every_release() {
    let primary = Launch::ostraca().start();
    let file = format!("slaveof 127.0.0.1 {}\nlua-time-limit 100\n", primary.port());
    let server = Launch::ostraca().config_file(&file).start();
    let mut client = server.client();
    client.ok("REPLICAOF NO ONE");
    for (name, value) in &WORDS[1..5] {
        client.ok(["CONFIG", "SET", name, value]);
    }
    client.ok("CONFIG SET busy-reply-threshold 200");
    let file = rewritten(&server);
    for peer in [redis("6.2"), redis("7.0"), Launch::redis(), Launch::valkey()] {
        let back = peer.config_file(&file).start();
        assert_eq!(back.client().info_field("role"), "master");
        back.client().check("CONFIG GET lua-time-limit", "[lua-time-limit 200]");
    }
}

#[test]
fn settings_that_came_as_flags_are_rewritten_for_redis_and_valkey() {
    let given = [
        ("databases", "20"),
        ("supervised", "auto"),
        ("pidfile", "server.pid"),
        ("logfile", "a log"),
        ("syslog-ident", "two words"),
        ("syslog-facility", "local3"),
        ("unixsocket", "server.sock"),
        ("unixsocketperm", "770"),
        ("tcp-backlog", "100"),
        ("appendfilename", "a b.aof"),
        ("appenddirname", "aof"),
        ("appendonly", "yes"),
        ("dbfilename", "a b.rdb"),
        ("enable-debug-command", "local"),
        ("enable-protected-configs", "yes"),
        ("io-threads", "2"),
        ("rdbchecksum", "no"),
        ("always-show-logo", "yes"),
        ("set-proc-title", "no"),
        ("maxmemory", "1073741824"),
        ("maxmemory-clients", "5%"),
        ("maxclients", "500"),
        ("bind-source-addr", "127.0.0.1"),
        ("requirepass", "it's \"secret\""),
    ];
    let launch = Launch::ostraca().config_file("");
    let server = given
        .iter()
        .fold(launch, |launch, (name, value)| launch.arg(&format!("--{name}")).arg(value))
        .start();
    let log_in = |server: &Server| {
        let mut client = server.client();
        client.ok(["AUTH", given[given.len() - 1].1]);
        client
    };
    log_in(&server).ok("CONFIG REWRITE");
    let file = std::fs::read_to_string(server.dir().join("server.conf")).unwrap();
    for peer in [redis("7.0"), Launch::redis(), Launch::valkey()] {
        let back = peer.config_file(&file).flags("--dir .").start();
        let actual = settings(&mut log_in(&back));
        for (name, value) in given {
            assert_eq!(actual[name], value, "{name}");
        }
    }
}
