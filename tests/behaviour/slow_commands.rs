//! Slow commands run away from their shards, and are exact and atomic all the same.

use ostraca_test_support::{Client, Launch, Reply, Server, encode, wait_until};
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

const MEMBERS: usize = 30_000;

fn at_1_4_and_64_workers(flags: &str, body: impl Fn(&Server)) {
    for workers in [1, 4, 64] {
        body(&Launch::ostraca().workers(workers).flags(flags).start());
    }
}

/// Sends `command` with the words that `words` makes of each of so many numbers.
fn fill(client: &mut Client, command: &str, count: usize, words: impl Fn(usize) -> String) {
    let numbers = Vec::from_iter(0..count);
    let request = |chunk: &[usize]| {
        format!("{command} {}", Vec::from_iter(chunk.iter().copied().map(&words)).join(" "))
    };
    assert!(!client.pipeline(numbers.chunks(500).map(request)).iter().any(Reply::is_error));
}

fn texts(reply: Reply) -> Vec<String> {
    let Reply::Array(items) = reply else { panic!("{reply} is no array") };
    let text = |item| match item {
        Reply::Bulk(bytes) => String::from_utf8(bytes).unwrap(),
        other => panic!("{other} is no string"),
    };
    items.into_iter().map(text).collect()
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

#[test]
fn a_large_read_shows_its_own_position_and_keeps_its_place_among_the_replies() {
    at_1_4_and_64_workers("", |server| {
        let mut client = server.client();
        fill(&mut client, "RPUSH list", MEMBERS, |number| number.to_string());
        let requests = [
            "LRANGE list 0 -1",
            "RPOP list",
            "MULTI",
            "LRANGE list 0 -1",
            "DEL list",
            "LRANGE list 0 -1",
            "EXEC",
            "PING",
        ];
        let mut replies = client.pipeline(requests);
        assert_eq!(replies.pop().unwrap().to_string(), "PONG");
        let Reply::Array(mut inner) = replies.pop().unwrap() else { panic!("EXEC failed") };
        assert!(texts(inner.pop().unwrap()).is_empty());
        assert!(texts(inner.remove(0)) == numbers(MEMBERS - 1));
        assert!(texts(replies.remove(0)) == numbers(MEMBERS));
        assert_eq!(client.info_number("ostraca_offloaded_reads"), 2);
        assert_eq!(client.info_number("keyspace_hits"), 2);
    });
}

#[test]
fn a_large_reply_is_made_as_its_socket_drains_and_a_disconnect_frees_it() {
    let server = Launch::ostraca().workers(4).start();
    let (mut client, mut slow) = (server.client(), server.client());
    let item = "x".repeat(2_000);
    fill(&mut client, "RPUSH list", MEMBERS, |_| item.clone());
    let used = client.info_number("used_memory");
    slow.write(encode("LRANGE list 0 -1").repeat(10));
    assert!(slow.reader().fill_buf().unwrap().starts_with(b"*30000\r\n"));
    client.wait_for_info("ostraca_offloaded_reads", "10");
    assert!(client.info_number("used_memory") < used + (8 << 20));
    client.check("DEL list", "1");
    assert_eq!(texts(slow.read()).len(), MEMBERS);
    assert!(client.info_number("used_memory") > used / 2);
    drop(slow);
    wait_until("the list is freed", || client.info_number("used_memory") < used / 4);
}

#[test]
fn what_a_reply_pins_counts_against_the_limits() {
    let own = Launch::ostraca().arg("--client-output-buffer-limit").arg("normal 20mb 0 0");
    let shared = Launch::ostraca().flags("--pinned-memory-limit 80mb");
    for (launch, counter, closed) in
        [(own, "client_output_buffer_limit_disconnections", "3"), (shared, "evicted_clients", "2")]
    {
        let server = launch.workers(4).start();
        let (mut client, item) = (server.client(), "x".repeat(2_000));
        fill(&mut client, "RPUSH list", MEMBERS, |_| item.clone());
        let mut stalled = [(); 3].map(|()| server.client());
        for stalled in &mut stalled {
            stalled.send("LRANGE list 0 -1");
            stalled.reader().fill_buf().unwrap();
        }
        assert_eq!(client.info_number(counter), 0);
        client.check("DEL list", "1");
        client.wait_for_info(counter, closed);
    }
}

#[test]
fn keys_answers_as_of_its_position_whatever_follows() {
    at_1_4_and_64_workers("", |server| {
        let mut client = server.client();
        for change in ["", "SWAPDB 0 1", "FLUSHALL"] {
            client.ok("FLUSHALL");
            fill(&mut client, "MSET", MEMBERS, |number| format!("{number} v"));
            let mut requests = vec!["KEYS *".to_owned()];
            for number in (0..MEMBERS).step_by(151) {
                requests.extend([
                    format!("DEL {number}"),
                    format!("SET new{number} v"),
                    format!("SET {} w", number + 1),
                ]);
            }
            requests.extend([change.to_owned()].into_iter().filter(|change| !change.is_empty()));
            let keys = texts(client.pipeline(requests).remove(0));
            assert_eq!(keys.len(), MEMBERS);
            assert!(BTreeSet::from_iter(keys) == BTreeSet::from_iter(numbers(MEMBERS)));
        }
    });
}

#[test]
fn a_slow_write_is_atomic_and_does_not_starve_under_writes_to_its_inputs() {
    at_1_4_and_64_workers("--appendonly yes", |server| {
        let (mut client, mut writer) = (server.client(), server.client());
        fill(&mut client, "ZADD big", MEMBERS, |number| format!("1 m{number}"));
        std::thread::scope(|scope| {
            let storing = scope.spawn(|| {
                client.wait_for("EXISTS small", "1");
                for _ in 0..3 {
                    client.check("ZUNIONSTORE sum 2 big small", &(MEMBERS + 1).to_string());
                    assert_eq!(client.call("ZSCORE sum x"), Reply::Bulk("0".into()));
                }
            });
            while !storing.is_finished() {
                writer.pipeline(["MULTI", "ZINCRBY big 1 x", "ZINCRBY small -1 x", "EXEC"]);
            }
        });
        assert_eq!(client.info_number("ostraca_offloaded_writes"), 3);
        assert!(client.info_field("cmdstat_zunionstore").starts_with("calls=3,"));
    });
}

#[test]
fn slow_writes_reach_the_aof_watchers_waiters_and_subscribers() {
    let launch = Launch::ostraca().workers(4).flags("--appendonly yes --notify-keyspace-events Kz");
    let mut server = launch.start();
    let [mut client, mut watcher, mut waiter, mut subscriber] = [(); 4].map(|()| server.client());
    fill(&mut client, "ZADD big", MEMBERS, |number| format!("{number} m{number}"));
    watcher.ok("WATCH copy");
    waiter.send("BZPOPMIN copy other 0");
    client.wait_for_info("blocked_clients", "1");
    subscriber.call("SUBSCRIBE __keyspace@0__:copy");
    client.check("ZRANGESTORE copy big 0 -1", &MEMBERS.to_string());
    assert_eq!(texts(waiter.read()), ["copy", "m0", "0"]);
    assert_eq!(texts(subscriber.read())[2], "zrangestore");
    assert_eq!(watcher.pipeline(["MULTI", "EXEC"])[1], Reply::NullArray);
    client.check("ZREMRANGEBYRANK big 10 -1", &(MEMBERS - 10).to_string());
    assert_eq!(client.info_number("ostraca_offloaded_writes"), 2);
    server.restart();
    server.client().check("ZCARD big", "10");
    server.client().check("ZCARD copy", &(MEMBERS - 1).to_string());
}

#[test]
fn an_offloaded_store_invalidates_the_cached_copies_of_its_destination() {
    at_1_4_and_64_workers("", |server| {
        let (mut client, mut cache) = (server.client(), server.resp3_client());
        fill(&mut client, "ZADD big", MEMBERS, |number| format!("{number} m{number}"));
        cache.ok("CLIENT TRACKING ON");
        cache.check("ZCARD copy", "0");
        client.check("ZRANGESTORE copy big 0 -1", &MEMBERS.to_string());
        assert_eq!(client.info_number("ostraca_offloaded_writes"), 1);
        cache.check_next(">[invalidate [copy]]");
    });
}

#[test]
fn a_range_removal_in_a_pipeline_is_offloaded_the_first_time() {
    let mut server = Launch::ostraca().workers(4).start();
    let mut client = server.client();
    fill(&mut client, "ZADD big", MEMBERS, |number| format!("{number} m{number}"));
    assert_eq!(client.pipeline(["COPY big copy", "COPY big saved", "SAVE"]).len(), 3);
    let remove = |client: &mut Client, key: &str| {
        let replies =
            client.pipeline([format!("ZREMRANGEBYRANK {key} 0 9999"), format!("ZCARD {key}")]);
        assert_eq!(replies, [Reply::Integer(10_000), Reply::Integer(20_000)]);
        client.info_number("ostraca_offloaded_writes")
    };
    assert_eq!([remove(&mut client, "big"), remove(&mut client, "copy")], [1, 2]);
    server.restart();
    assert_eq!(remove(&mut server.client(), "saved"), 1);
}

#[test]
fn a_script_that_has_been_slow_is_offloaded_from_any_pipeline() {
    let server = Launch::ostraca().workers(4).start();
    let request =
        ["EVAL", "for i = 1, 3000000 do end return redis.call('INCR', KEYS[1])", "1", "n"];
    server.client().check(request, "1");
    let mut client = server.client();
    let replies = client.pipeline([&request[..], &["GET", "n"]]);
    assert_eq!((replies[0].integer(), replies[1].text().as_str()), (2, "2"));
    assert_eq!(client.info_number("ostraca_offloaded_writes"), 1);
}

#[test]
fn the_entries_of_a_stream_and_keys_are_made_as_the_socket_drains() {
    // The threshold also makes the slices of KEYS short, since these keys are long.
    let server = Launch::ostraca().workers(2).flags("--offload-threshold 256").start();
    let mut client = server.client();
    let long = |number| format!("{number:02000}");
    client.pipeline((0..MEMBERS).map(|number| format!("XADD stream * field {}", long(number))));
    fill(&mut client, "MSET", MEMBERS, |number| format!("{} v", long(number)));
    for request in
        ["XRANGE stream - +", "XREVRANGE stream + -", "XREAD STREAMS stream 0", "KEYS 0*"]
    {
        let (used, mut slow) = (client.info_number("used_memory"), server.client());
        slow.send(request);
        slow.reader().fill_buf().unwrap();
        assert!(client.info_number("used_memory") < used + (24 << 20), "{request}");
        if request.starts_with("KEYS") {
            let change = |number| [format!("DEL {}", long(number)), format!("SET 0{number} new")];
            client.pipeline((0..MEMBERS).step_by(50).flat_map(change));
            let mut keys = slow.read().texts();
            keys.sort_unstable();
            assert!(keys.into_iter().eq((0..MEMBERS).map(long)));
        } else {
            let reply = slow.read();
            let entries =
                if request.starts_with("XREAD") { &reply.items()[0].items()[1] } else { &reply };
            assert_eq!(entries.items().len(), MEMBERS, "{request}");
        }
    }
}

#[test]
fn a_script_that_has_been_slow_runs_on_the_pool_unless_it_reads_the_clock() {
    const SPIN: &str = "for i = 1, 3000000 do end";
    let mut server = Launch::ostraca().workers(4).flags("--appendonly yes").start();
    let mut client = server.client();
    let locking = format!(
        "redis.call('SET', KEYS[1], 1, 'PX', 100000) {SPIN} return redis.call('INCR', KEYS[2])"
    );
    for run in 1..=3 {
        client.check(["EVAL", &locking, "2", "lock", "runs"], &run.to_string());
    }
    assert_eq!(client.info_number("ostraca_offloaded_writes"), 2);
    assert!(client.info_field("cmdstat_incr").starts_with("calls=3,"));
    let deadline = client.call("PEXPIRETIME lock");

    let timing = format!("{SPIN} redis.call('INCR', KEYS[2]) return redis.call('PTTL', KEYS[1])");
    for _ in 0..3 {
        assert!(matches!(client.call(["EVAL", &timing, "2", "lock", "runs"]), Reply::Integer(1..)));
    }
    assert_eq!(client.info_number("ostraca_offloaded_writes"), 2);
    assert_eq!(client.info_number("ostraca_offloads_abandoned"), 1);
    server.restart();
    server.client().check("GET runs", "6");
    assert_eq!(server.client().call("PEXPIRETIME lock"), deadline);
}

#[test]
fn migrate_holds_only_the_writes_to_its_keys() {
    at_1_4_and_64_workers("", |server| {
        let target = TcpListener::bind("127.0.0.1:0").unwrap();
        let [mut mover, mut writer, mut other] = [(); 3].map(|()| server.client());
        other.ok("SET {t}moved 1");
        mover.send(format!(
            "MIGRATE 127.0.0.1 {} {{t}}moved 0 60000",
            target.local_addr().unwrap().port()
        ));
        let (mut socket, _) = target.accept().unwrap();
        BufReader::new(&socket).read_until(b'\n', &mut Vec::new()).unwrap();
        writer.send("INCR {t}moved");
        other.wait_for_info("blocked_clients", "1");
        other.ok("SET {t}neighbour 1");
        other.check("GET {t}moved", "1");
        socket.write_all(b"+OK\r\n+OK\r\n").unwrap();
        mover.check_next("OK");
        writer.check_next("1");
    });
}

#[test]
fn a_large_result_reaches_the_aof_and_a_replica_whole() {
    let launch = Launch::ostraca().workers(4).flags("--repl-diskless-sync-delay 0");
    let mut server = launch.clone().flags("--appendonly yes --notify-keyspace-events KA").start();
    let replica = launch.flags(&format!("--replicaof 127.0.0.1 {}", server.port())).start();
    replica.client().wait_for_info("master_link_status", "up");
    let mut client = server.client();
    fill(&mut client, "LPUSH list", 2 * MEMBERS, |number| number.to_string());
    client.ok("SET sorted old");
    client.check("SORT list STORE sorted", &(2 * MEMBERS).to_string());
    assert_eq!(client.info_number("ostraca_offloaded_writes"), 1);
    client.ok("SET after 1");
    replica.client().wait_for("EXISTS after", "1");
    server.restart();
    for copy in [&server, &replica] {
        assert!(texts(copy.client().call("LRANGE sorted 0 -1")) == numbers(2 * MEMBERS));
    }
}
