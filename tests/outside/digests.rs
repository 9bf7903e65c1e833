//! DEBUG DIGEST, DIGEST-VALUE and OBJECT answer as Redis does.

use ostraca_test_support::{Client, Launch, at_1_and_4_workers};

const DEBUG: &str = "--enable-debug-command yes";

/// Every type, in its small and its large encoding, in three databases.
fn fill(client: &mut Client) {
    let scores = "0 -0 1 -1.5 0.1 1e-7 1e7 123456789012 1e15 1e17 1234567890123456789 4e18 1e21 \
                  1.7976931348623157e308 5e-324 3.0000000000000004 inf -inf";
    let mut requests = vec![format!("SET long {}", "x".repeat(100_000))];
    for (database, size) in [(9, 3), (2, 700), (0, 40)] {
        requests.push(format!("SELECT {database}"));
        for n in 0..size {
            requests.extend([
                format!("SET string:{n} value:{n}"),
                format!("SET number:{n} {} EX 100000", n * 1000 - 7),
                format!("RPUSH list {n} item:{n}"),
                format!("SADD integers {n}"),
                format!("SADD set member:{n}"),
                format!("ZADD zset {n}.25 member:{n}"),
                format!("HSET hash field:{n} {n}"),
                format!("HSETEX expiring EX 100000 FIELDS 1 field:{n} {n}"),
                format!("XADD stream {}-{n} a {n} b c", n + 1),
                format!("PFADD sketch {n}"),
            ]);
        }
        let scores = scores.split_whitespace();
        requests.extend(scores.map(|score| format!("ZADD zset {score} score:{score}")));
        let rest = ["HSET expiring stays 1", "XDEL stream 2-1", "XGROUP CREATE stream group 0"];
        requests.extend(rest.map(String::from));
        requests.extend(["EXPIRE list 100000", "SETBIT bits 9000 1"].map(String::from));
    }
    assert!(!client.pipeline(requests).iter().any(|reply| reply.is_error()));
}

#[test]
fn digests_equal_those_of_redis() {
    let redis = Launch::redis().flags(DEBUG).start();
    let mut theirs = redis.client();
    let empty = theirs.call("DEBUG DIGEST");
    fill(&mut theirs);
    let keys =
        "string:1 number:1 long list integers set zset hash expiring stream sketch bits none";
    let mut requests = vec!["DEBUG DIGEST".to_owned(), "DEBUG DIGEST-VALUE".to_owned()];
    for database in [0, 2, 9] {
        requests.push(format!("SELECT {database}"));
        requests.extend(keys.split(' ').map(|key| format!("DEBUG DIGEST-VALUE {key} none")));
    }
    let expected = theirs.pipeline(&requests);
    at_1_and_4_workers(|launch| {
        let server = launch.flags(DEBUG).start();
        let mut ours = server.client();
        assert_eq!(ours.call("DEBUG DIGEST"), empty);
        fill(&mut ours);
        for threshold in [-1, 0, 8192] {
            ours.ok(format!("CONFIG SET offload-threshold {threshold}"));
            for (request, expected) in requests.iter().zip(&expected) {
                assert_eq!(&ours.call(request), expected, "{request}");
            }
        }
    });
}

#[test]
fn debug_object_has_the_fields_of_redis() {
    let servers = [Launch::redis(), Launch::ostraca()].map(|launch| launch.flags(DEBUG).start());
    let [theirs, ours] = servers.each_ref().map(|server| {
        let mut client = server.client();
        client.pipeline(["SET text hello", "SET number 12345", "SADD set a b c"]);
        client.fails("DEBUG OBJECT none", "ERR no such key");
        ["text", "number", "set"].map(|key| {
            let line = client.call(["DEBUG", "OBJECT", key]).text();
            let comparable = |field: &str| match field.split_once(':') {
                Some((name @ ("at" | "lru" | "lru_seconds_idle"), _)) => name.to_owned(),
                // ostraca saves a collection in the encoding that the oldest Redis reads.
                Some((name @ "serializedlength", _)) if key == "set" => name.to_owned(),
                _ => field.to_owned(),
            };
            line.split(' ').map(comparable).collect::<Vec<_>>()
        })
    });
    assert_eq!(ours, theirs);
}
