//! CONFIG GET and SET, and the manual.

use ostraca_config::{Config, KeyspaceEvents, is_secret, reference};

fn shown(config: &Config, name: &str) -> String {
    String::from_utf8(config.get(&[name]).remove(0).1).unwrap()
}

fn refusal(pairs: &[(&str, &str)]) -> String {
    Config::default().with_changes(pairs, false).err().unwrap().to_string()
}

#[test]
fn the_manual_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (written, generated) = page.split_once("-->\n").unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, format!("{written}-->\n{}", reference())).unwrap();
    } else {
        assert!(generated == reference(), "run UPDATE_DOCS=1 cargo test -p ostraca-config");
    }
}

#[test]
fn every_name_is_unique_and_takes_its_own_value() {
    let config = Config::default();
    for (name, value) in config.get(&["*"]) {
        assert_eq!(config.get(&[&name]).len(), 1, "{name}");
        match config.with_changes(&[(&name, &value)], true) {
            Ok(changed) => assert_eq!(changed.get(&[&name])[0].1, value),
            Err(error) => assert!(error.to_string().ends_with("immutable config"), "{error}"),
        }
    }
}

#[test]
fn an_immutable_setting_that_redis_lacks_takes_only_its_own_value() {
    let config = Config::default();
    let own = config.get(&["workers", "memcached-port", "metrics-port"]);
    assert!(config.with_changes(&own, false).is_ok_and(|changed| changed == config));
    assert!(refusal(&[("metrics-port", "1")]).ends_with("immutable config"));
}

#[test]
fn values_come_back_in_canonical_form() {
    for (name, given, expected) in [
        ("maxmemory", "1GB", "1073741824"),
        ("maxmemory-policy", "ALLKEYS-lru", "allkeys-lru"),
        ("maxmemory-clients", "10%", "10%"),
        ("notify-keyspace-events", "KEg$lshzxetdanm", "AKEm"),
        ("notify-keyspace-events", "Kocn$", "$nocK"),
        ("shutdown-on-sigint", "now save default", "save now"),
        ("latency-tracking-info-percentiles", "1.1234567 100.0 0", "1.123457 100 0"),
        ("repl-backlog-size", "1", "16384"),
        ("ttl-jitter", "'a b*' 10% * 5", "\"a b*\" 10 * 5"),
        ("save", "", ""),
        ("hz", "1000", "500"),
        ("io-threads-do-reads", "YES", "yes"),
    ] {
        let config = Config::default().with_changes(&[(name, given)], false).unwrap();
        assert_eq!(shown(&config, name), expected);
    }
}

#[test]
fn changes_reach_the_fields() {
    let pairs = [
        ("SLAVE-priority", "7"),
        ("client-output-buffer-limit", "pubsub 1kb 1k 3"),
        ("notify-keyspace-events", "Ex"),
    ];
    let config = Config::default().with_changes(&pairs, false).unwrap();
    assert_eq!(config.replica_priority, 7);
    assert_eq!(config.client_output_buffer_limit.pubsub.hard, 1024);
    assert_eq!(config.client_output_buffer_limit.replica.hard, 256 << 20);
    assert_eq!(config.notify_keyspace_events, KeyspaceEvents::KEYEVENT | KeyspaceEvents::EXPIRED);
}

#[test]
fn refusals_are_worded_as_in_redis() {
    for (name, value, reason) in [
        ("port", "65536", "argument must be between 0 and 65535 inclusive"),
        ("timeout", "1s", "argument couldn't be parsed into an integer"),
        ("maxmemory", "-1", "argument must be a memory value"),
        ("appendonly", "1", "argument must be 'yes' or 'no'"),
        ("appendfsync", "x", "argument(s) must be one of the following: everysec, always, no"),
        ("save", "0 1", "Invalid save parameters"),
        ("databases", "1", "can't set immutable config"),
        ("dir", "/", "can't set protected config"),
    ] {
        let expected = format!("ERR CONFIG SET failed (possibly related to argument '{name}') - ");
        assert_eq!(refusal(&[(name, value)]), expected + reason);
    }
    assert!(refusal(&[("hz", "1"), ("HZ", "2")]).ends_with("'HZ') - duplicate parameter"));
    assert!(refusal(&[("hz", "x"), ("a\r\nb", "")]).ends_with("for CONFIG SET - 'a  b'"));
}

#[test]
fn patterns_skip_hidden_names_and_never_repeat_one() {
    let names = |patterns: &[&str]| -> Vec<_> {
        Config::default().get(patterns).into_iter().map(|pair| pair.0).collect()
    };
    assert_eq!(names(&["Port", "por?", "IO-T*"]), ["Port", "io-threads"]);
    assert!(is_secret(b"RequirePass") && is_secret(b"primaryauth") && !is_secret(b"port"));
}
