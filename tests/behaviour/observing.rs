//! What INFO, SLOWLOG, LATENCY, MONITOR and HOTKEYS report.

use ostraca_test_support::{Launch, at_1_and_4_workers, keys_on_distinct_shards, wait_until};

#[test]
fn info_counts_calls_errors_and_keys() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        let [a, b] = keys_on_distinct_shards("key");
        client.ok(format!("MSET {a} 1 {b} text"));
        client.pipeline([format!("INCR {a}"), format!("INCR {b}"), "INCR".into()]);
        client.check("HSETEX hash EX 5000 FIELDS 1 field value", "1");
        client.check(format!("EXPIRE {a} 5000"), "1");
        assert!(client.info_field("cmdstat_mset").starts_with("calls=1,"));
        let calls = client.info_field("cmdstat_incr");
        assert!(calls.starts_with("calls=2,") && calls.contains("rejected_calls=1,failed_calls=1"));
        assert_eq!(client.info_field("errorstat_ERR"), "count=2");
        assert!(client.info_field("latency_percentiles_usec_incr").starts_with("p50="));
        let histograms = client.call("LATENCY HISTOGRAM incr");
        assert_eq!(histograms.field("incr").field("calls").integer(), 2);
        wait_until("a time to live is sampled", || {
            let keys = client.info_field("db0");
            keys.starts_with("keys=3,expires=1,avg_ttl=49") && keys.ends_with(",subexpiry=1")
        });
        wait_until("a rate shows", || client.info_number("instantaneous_ops_per_sec") > 0);
        client.ok("CONFIG SET maxmemory 1");
        client.fails("APPEND key more", "OOM");
        assert!(client.info_field("cmdstat_append").starts_with("calls=0,"));
        client.ok("CONFIG RESETSTAT");
        assert_eq!(client.call("INFO errorstats").text(), "# Errorstats\r\n");
    });
}

#[test]
fn a_slow_command_enters_slowlog_and_latency() {
    let flags = "--enable-debug-command local --latency-monitor-threshold 20";
    let server = Launch::ostraca().flags(flags).start();
    let mut client = server.client();
    client.ok("DEBUG SLEEP 0.03");
    let log = client.call("SLOWLOG GET");
    let entry = log.items().iter().find(|it| it.items()[3].to_string() == "[DEBUG SLEEP 0.03]");
    assert!(entry.unwrap().items()[2].integer() >= 30_000);
    assert!(client.call("LATENCY HISTORY command").items()[0].items()[1].integer() >= 30);
    client.check("LATENCY RESET command", "1");
}

#[test]
fn slowlog_has_each_command_once_and_shortened() {
    at_1_and_4_workers(|launch| {
        let limits = "--slowlog-entry-max-argc 4 --slowlog-entry-max-string-len 7";
        let server = launch.flags("--slowlog-log-slower-than 0").flags(limits).start();
        let mut client = server.client();
        for request in ["MGET a b c d", "DBSIZE", "ECHO 123456789", "SLOWLOG LEN"] {
            client.call(request);
        }
        let log = client.call("SLOWLOG GET 4");
        let requests: Vec<_> = log.items().iter().map(|it| it.items()[3].to_string()).collect();
        let expected = [
            "[SLOWLOG LEN]",
            "[ECHO 1234567... (2 more bytes)]",
            "[DBSIZE]",
            "[MGET a b ... (2 more arguments)]",
        ];
        assert_eq!(requests, expected);
    });
}

#[test]
fn monitor_shows_each_command_once_and_in_order() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let (mut monitor, mut client) = (server.client(), server.client());
        monitor.ok("MONITOR");
        let mut requests: Vec<_> = (0..40).map(|number| format!("INCR key{number}")).collect();
        let others = ["MSET a 1 b 2 c 3", "PING", "DBSIZE", "MULTI", "GET a", "EXEC"];
        requests.splice(20..20, others.map(String::from));
        client.pipeline(&requests);
        for request in requests {
            let line = monitor.read().text();
            assert_eq!(line.split_once("] ").unwrap().1.replace('"', ""), request);
        }
        client.call(["EVAL", "return redis.call('GET', 'a\\r')", "0"]);
        assert!(monitor.read().text().contains(r#"] "EVAL" "#));
        assert!(monitor.read().text().ends_with(r#" [0 lua] "GET" "a\r""#));
        monitor.check("RESET", "RESET");
        client.call("GET a");
        monitor.check("PING", "PONG");
    });
}

#[test]
fn hot_keys_are_ranked_by_their_traffic() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        client.ok("HOTKEYS START METRICS 1 NET COUNT 2");
        client.pipeline(["GET b", "GET a", "GET a", "GET c", "GET a", "GET b"]);
        client.ok("HOTKEYS STOP");
        client.call("GET c");
        let findings = client.call("HOTKEYS GET");
        assert_eq!(findings.items()[0].field("by-net-bytes").to_string(), "[a 75 b 50]");
        client.ok("HOTKEYS START METRICS 1 CPU DURATION 1");
        client.wait_for_info("hotkeys-tracking-active", "0");
    });
}

#[test]
fn debug_record_has_each_piece_of_a_round() {
    let flags = "--enable-debug-command local --appendonly yes";
    let server = Launch::ostraca().workers(4).flags(flags).start();
    let mut client = server.client();
    let ([a, b], id) = (keys_on_distinct_shards("key"), client.call("CLIENT ID").to_string());
    client.ok(format!("SET {a} 1"));
    client.fails("DEBUG RECORD STOP", "no record was started");
    client.fails("DEBUG RECORD AGAIN", "syntax error");
    client.ok("DEBUG RECORD START");
    client.ok(format!("RENAME {a} {b}"));
    // The RENAME's commit has ended once a later round has committed.
    client.ok(format!("SET {a} 1"));
    let record = client.call("DEBUG RECORD STOP").text();
    let pieces: Vec<Vec<_>> = record.lines().map(|line| line.split(' ').collect()).collect();
    let plan = pieces.iter().find(|it| it[0] == "plan" && it[4..] == [&id]).unwrap();
    assert_ne!(plan[1], "0", "reading a socket takes time");
    let own: Vec<_> =
        pieces.iter().filter(|it| it[0] != "serve" && it.get(2) == plan.get(2)).collect();
    for kind in ["ticket", "encode", "commit", "deliver"] {
        assert_eq!(own.iter().filter(|it| it[0] == kind).count(), 1, "{kind} in {record}");
    }
    assert_eq!(own.iter().filter(|it| it[0] == "run" && it[3..].len() == 2).count(), 1, "{record}");
    assert!(pieces.iter().any(|it| it[0] == "write"), "{record}");
    client.fails("DEBUG RECORD STOP", "no record was started");
}

#[test]
fn debug_is_off_unless_enabled() {
    Launch::ostraca().start().client().fails("DEBUG POPULATE 1", "DEBUG command not allowed");
    let server = Launch::ostraca().flags("--enable-debug-command yes").start();
    let mut client = server.client();
    client.ok("SET key:1 kept");
    client.ok("DEBUG POPULATE 3");
    client.check("MGET key:0 key:1 key:2 key:3", "[value:0 kept value:2 nil]");
    client.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    client.ok("SET brief value PX 1");
    client.ok("DEBUG SLEEP 0.25");
    client.check("DBSIZE", "4");
    client.ok("DEBUG SET-ACTIVE-EXPIRE 1");
    client.wait_for("DBSIZE", "3");
}

#[test]
fn info_counts_the_keys_whose_removal_ends_a_wait() {
    let server = Launch::ostraca().workers(4).start();
    let [mut client, mut popper, mut reader] = [(); 3].map(|()| server.client());
    client.ok("XGROUP CREATE stream group $ MKSTREAM");
    popper.send("BLPOP one other 0");
    reader.send("XREADGROUP GROUP group reader BLOCK 0 STREAMS stream >");
    client.wait_for_info("total_blocking_keys", "3");
    assert_eq!(client.info_number("total_blocking_keys_on_nokey"), 1);
    client.check("DEL stream", "1");
    assert_eq!(client.info_number("total_blocking_keys_on_nokey"), 0);
}
