//! COMMANDLOG's large requests and replies.

use ostraca_test_support::{Client, Launch, at_1_and_4_workers, encode, keys_on_distinct_shards};

/// Each entry's command and bytes, oldest first. It empties the log.
fn take(client: &mut Client, log: &str) -> Vec<(String, usize)> {
    let entries = client.call(["COMMANDLOG", "GET", "-1", log]);
    client.ok(["COMMANDLOG", "RESET", log]);
    let entries = entries.items().iter().rev().map(|entry| entry.items());
    entries.map(|it| (it[3].items()[0].text(), it[2].integer() as usize)).collect()
}

#[test]
fn large_requests_are_logged_once_with_their_bytes() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        let huge = format!("SET key {}", "x".repeat(1 << 20));
        client.pipeline(["SET small 1", &huge, &format!("SET key {}", "x".repeat(1 << 19))]);
        assert_eq!(take(&mut client, "LARGE-REQUEST"), [("SET".into(), encode(&huge).len())]);

        client
            .ok("CONFIG SET commandlog-request-larger-than 200 commandlog-large-request-max-len 3");
        let [set, mset, auth] =
            ["SET a", "MSET a 1 b", "AUTH"].map(|it| format!("{it} {:0>200}", 7));
        client.pipeline([&set, "MULTI", &set, "GET a", "EXEC", &mset, &auth]);
        assert!(client.call("COMMANDLOG GET 1 large-request").to_string().contains("(redacted)"));
        let expected = [("SET", set), ("MSET", mset), ("AUTH", auth)];
        let expected = expected.map(|(name, request)| (name.to_owned(), encode(request).len()));
        assert_eq!(take(&mut client, "large-request"), expected);
        client.ok("CONFIG SET commandlog-request-larger-than -1");
        client.ok(&huge);
        client.check("COMMANDLOG LEN large-request", "0");
        client.fails("COMMANDLOG LEN large", "type should be one of");
    });
}

#[test]
fn large_replies_are_logged_with_their_bytes_however_they_are_made() {
    at_1_and_4_workers(|launch| {
        let server = launch.flags("--commandlog-reply-larger-than 3000").start();
        let (mut client, [a, b]) = (server.client(), keys_on_distinct_shards("key"));
        let (half, whole) = ("x".repeat(2000), "x".repeat(40_000));
        client.ok(format!("MSET {a} {half} {b} {half} large {whole} medium {half}{half}"));
        client.pipeline((0..500).flat_map(|n| [format!("SADD set m{n}"), format!("SET k{n} 1")]));
        client.pipeline([format!("GET {a}"), format!("GET {b}")]);
        assert_eq!(take(&mut client, "large-reply"), []);
        let (mget, echo) = (format!("MGET {a} {b}"), format!("ECHO {whole}"));
        for threshold in [-1, 0] {
            client.ok(format!("CONFIG SET offload-threshold {threshold}"));
            for request in ["GET medium", "GET large", &mget, &echo, "SMEMBERS set", "KEYS *"] {
                client.send(request);
                let expected = (request.split(' ').next().unwrap().into(), client.read_raw().len());
                assert_eq!(take(&mut client, "large-reply"), [expected]);
            }
        }
        client.pipeline(["MULTI", "GET medium", "EXEC"]);
        assert_eq!(take(&mut client, "large-reply"), [("GET".into(), 4009), ("EXEC".into(), 4013)]);
        let mut waiter = server.client();
        waiter.send("BLPOP list 0");
        client.wait_for_info("blocked_clients", "1");
        client.ok("COMMANDLOG RESET large-reply");
        client.call(["RPUSH", "list", &whole]);
        let expected = ("BLPOP".into(), waiter.read_raw().len());
        assert_eq!(take(&mut client, "large-reply"), [expected]);
    });
}

#[test]
fn the_slow_log_is_slowlog() {
    let server = Launch::ostraca().flags("--commandlog-execution-slower-than 0").start();
    let mut client = server.client();
    client.call("GET key");
    client.ok("CONFIG SET slowlog-log-slower-than -1");
    assert!(client.call("COMMANDLOG LEN slow").integer() > 0);
    assert_eq!(client.call("COMMANDLOG GET -1 slow"), client.call("SLOWLOG GET -1"));
}
