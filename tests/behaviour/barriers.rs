//! Which commands make shards wait for each other, counted at 4 and 64 workers.

mod guesses;

use ostraca_test_support::{
    Client, Launch, Server, free_port, http, keys_on_distinct_shards, shard_of,
};
use std::collections::BTreeSet;

fn at_4_and_64_workers(body: impl Fn(&Server, &mut Client, usize)) {
    for workers in [4, 64] {
        let server = Launch::ostraca().workers(workers).start();
        body(&server, &mut server.client(), workers);
    }
}

fn barriers(client: &mut Client, work: impl FnOnce(&mut Client)) -> u64 {
    let before = client.info_number("ostraca_rendezvous");
    work(client);
    client.info_number("ostraca_rendezvous") - before
}

fn fill(client: &mut Client, keys: usize) {
    client.pipeline((0..keys).map(|key| format!("SET key:{key} 1")));
}

/// The keys, and how many calls it took.
fn scan_all(client: &mut Client, count: usize) -> (BTreeSet<String>, usize) {
    let (mut cursor, mut keys) = ("0".to_owned(), BTreeSet::new());
    for calls in 1.. {
        let reply = client.call(format!("SCAN {cursor} COUNT {count}"));
        keys.extend(reply.items()[1].texts());
        cursor = reply.items()[0].text();
        if cursor == "0" {
            return (keys, calls);
        }
    }
    unreachable!()
}

#[test]
fn scan_holds_one_shard_of_a_large_database() {
    at_4_and_64_workers(|_, client, _| {
        fill(client, 3000);
        client.call("SCAN 0");
        assert_eq!(barriers(client, |client| assert_eq!(scan_all(client, 10).0.len(), 3000)), 0);
    });
}

#[test]
fn scan_takes_few_calls_for_a_small_database() {
    at_4_and_64_workers(|_, client, _| {
        fill(client, 5);
        for _ in 0..2 {
            let (keys, calls) = scan_all(client, 10);
            assert_eq!((keys.len(), calls), (5, 1));
        }
        fill(client, 200);
        let (keys, calls) = scan_all(client, 50);
        assert!(keys.len() == 200 && calls <= 20, "{} keys in {calls} calls", keys.len());
    });
}

#[test]
fn reports_hold_no_shards_together() {
    at_4_and_64_workers(|_, client, _| {
        let reports = [
            "INFO",
            "INFO everything",
            "SLOWLOG GET",
            "SLOWLOG RESET",
            "LATENCY LATEST",
            "LATENCY HISTOGRAM",
            "CLIENT LIST",
        ];
        let run =
            |client: &mut Client| assert!(!client.pipeline(reports).iter().any(|it| it.is_error()));
        assert_eq!(barriers(client, run), 0);
        client.fails("SLOWLOG GET x", "count should be");
        client.check("PING", "PONG");
    });
}

#[test]
fn info_sees_exactly_the_commands_before_it() {
    at_4_and_64_workers(|_, client, _| {
        let requests =
            (1..=40).flat_map(|key| [format!("SET {key} 1"), "INFO keyspace commandstats".into()]);
        for (count, pair) in (1..).zip(client.pipeline(requests).chunks(2)) {
            let text = pair[1].text();
            assert!(text.contains(&format!("db0:keys={count},")), "{text}");
            assert!(text.contains(&format!("cmdstat_set:calls={count},")), "{text}");
            assert_eq!(
                text.contains(&format!("cmdstat_info:calls={},", count - 1)),
                count > 1,
                "{text}"
            );
        }
        let replies = client.pipeline(["MULTI", "SET new 1", "INFO keyspace", "DEL new", "EXEC"]);
        assert!(replies[4].items()[1].text().contains("db0:keys=41,"));
        let script = "redis.call('del', 1) return redis.call('info', 'keyspace')";
        assert!(client.call(["EVAL", script, "0"]).text().contains("db0:keys=39,"));
    });
}

#[test]
fn a_waiter_on_several_keys_makes_barriers_only_of_writes_to_those() {
    at_4_and_64_workers(|server, client, _| {
        let [a, b] = keys_on_distinct_shards("queue");
        let mut waiter = server.client();
        waiter.send(["BRPOP", &a, &b, "0"]);
        client.wait_for_info("blocked_clients", "1");
        let count = barriers(client, |client| {
            for key in 0..100 {
                client.check(format!("RPUSH {{{a}}}{key} x"), "1");
                client.check(format!("EXPIRE {{{a}}}{key} 100"), "1");
            }
        });
        // A key is taken for an awaited one about once in 2,000.
        assert!(count <= 6, "{count}");
        assert_eq!(barriers(client, |client| client.check(["RPUSH", &b, "x"], "1")), 1);
        assert_eq!(waiter.read().texts(), [&b, "x"]);
    });
}

#[test]
fn a_move_within_a_shard_serves_a_waiter_on_several_at_once() {
    at_4_and_64_workers(|server, client, _| {
        let [a, b] = keys_on_distinct_shards("queue");
        let source = format!("{{{a}}}source");
        let (mut mover, mut popper) = (server.client(), server.client());
        mover.send(["BLMOVE", &source, &a, "LEFT", "LEFT", "0"]);
        popper.send(["BRPOP", &b, &a, "0"]);
        client.wait_for_info("blocked_clients", "2");
        let replies = client.pipeline([format!("RPUSH {source} x"), format!("LLEN {a}")]);
        assert_eq!(replies[1].integer(), 0);
        assert_eq!(popper.read().texts(), [&a, "x"]);
    });
}

#[test]
fn scripts_on_declared_keys_hold_only_their_shard() {
    at_4_and_64_workers(|_, client, _| {
        for script in [
            "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end",
            "for _, key in ipairs(KEYS) do redis.call('set', key, ARGV[1], 'PX', 9000) end",
            "local rcall = redis.call local function drop(...) return rcall('del', unpack(KEYS)) end drop()",
            "local function move(from, to) redis.call('lmove', from, to, 'LEFT', 'RIGHT') end move(KEYS[1], KEYS[2])",
        ] {
            let sha = client.call(["SCRIPT", "LOAD", script]).text();
            let count = barriers(client, |client| {
                for tag in 0..10 {
                    let request = format!("EVALSHA {sha} 2 {{{tag}}}a {{{tag}}}b mine");
                    client.check(&*request, "nil");
                    assert!(client.pipeline(["MULTI", &request, "EXEC"])[2].items()[0].is_null());
                }
            });
            assert_eq!(count, 0, "{script}");
        }
    });
}

#[test]
fn info_names_what_holds_every_shard() {
    at_4_and_64_workers(|server, client, _| {
        let mut listener = server.client();
        listener.call("SUBSCRIBE news");
        let scripts = [
            "return redis.call('get', ARGV[1])",
            "redis.call('del', KEYS[1]) return redis.call('publish', ARGV[1], 1)",
        ];
        let [wide, narrow] = scripts.map(|script| client.call(["SCRIPT", "LOAD", script]).text());
        client.ok("CONFIG RESETSTAT");
        client.check(["EVALSHA", &wide, "0", "key"], "nil");
        client.check(["EVALSHA", &narrow, "1", "key", "news"], "1");
        client.pipeline(["RANDOMKEY", "MULTI", "RANDOMKEY", "EXEC"]);
        let expected = format!(
            "# Barriers all_shards_cmd_evalsha:calls=1 all_shards_cmd_randomkey:calls=2 \
             all_shards_script_{wide}:calls=1"
        );
        assert_eq!(
            client.call("INFO barriers").text().lines().collect::<Vec<_>>().join(" "),
            expected
        );
    });
}

#[test]
fn unrelated_pairs_of_shards_meet_apart() {
    at_4_and_64_workers(|_, client, workers| {
        let on = |shard| {
            (0..).map(|it| format!("k{it}")).find(|it| shard_of(it, workers) == shard).unwrap()
        };
        let [a, b, c, d] = [0, 1, 2, 3].map(on);
        client.ok(["MSET", &a, "1", &c, "2"]);
        let requests = [
            format!("RENAME {a} {b}"),
            format!("INCR {b}"),
            format!("RENAME {c} {d}"),
            format!("GET {d}"),
        ];
        let count = barriers(client, |client| {
            let replies = client.pipeline(requests);
            assert_eq!((replies[1].integer(), replies[3].text().as_str()), (2, "2"));
        });
        assert_eq!(count, 2);
    });
}

#[test]
fn a_function_holds_every_shard_only_if_the_one_that_runs_may_need_them() {
    at_4_and_64_workers(|server, client, _| {
        let [a, b] = keys_on_distinct_shards("key");
        let library = |key| {
            format!(
                "#!lua name=l\nredis.register_function('f', function(keys, args) return redis.call('incr', {key}) end)"
            )
        };
        let (narrow, wide, call) =
            (library("keys[1]"), library("args[1]"), ["FCALL", "f", "1", &a, &b]);
        client.check(["FUNCTION", "LOAD", &narrow], "l");
        let mut other = server.client();
        other.ok("CONFIG RESETSTAT");
        client.check(call, "1");
        assert!(!client.call("INFO barriers").text().contains("fcall"));

        client.ok("MULTI");
        client.call(["FUNCTION", "LOAD", "REPLACE", &wide]);
        client.call(call);
        assert_eq!(client.call("EXEC").items()[1].integer(), 1);
        client.check(call, "2");
        assert!(client.call("INFO barriers").text().contains("all_shards_function_f:calls=2"));

        std::thread::scope(|scope| {
            scope.spawn(|| {
                for source in [&narrow, &wide].repeat(100) {
                    other.check(["FUNCTION", "LOAD", "REPLACE", source], "l");
                }
            });
            for _ in 0..100 {
                assert!(!client.pipeline([call; 4]).iter().any(|reply| reply.is_error()));
            }
        });
    });
}

#[test]
fn a_full_server_refuses_writes_without_holding_shards() {
    at_4_and_64_workers(|_, client, _| {
        client.call("SETRANGE large 30000000 x");
        let limit = client.info_number("used_memory") - 15_000_000;
        client.ok(format!("CONFIG SET maxmemory {limit} maxmemory-policy noeviction"));
        let count = barriers(client, |client| {
            for pair in client.pipeline(["STRLEN large", "SET key 1"].repeat(50)).chunks(2) {
                assert_eq!(pair[0].integer(), 30_000_001);
                assert!(pair[1].to_string().starts_with("-OOM"), "{}", pair[1]);
            }
        });
        assert_eq!(count, 0);
        let replies = client.pipeline(["SET key 1", "DEL large", "SET key 2"]);
        assert!(replies[0].is_error() && !replies[2].is_error());
    });
}

#[test]
fn a_full_server_runs_scripts_transactions_and_memcached_writes_on_their_own_shards() {
    let server = Launch::ostraca().workers(4).start_with_memcached_port();
    let (client, [a, b]) = (&mut server.client(), keys_on_distinct_shards("key"));
    let sha = client.call(["SCRIPT", "LOAD", "return redis.call('incr', KEYS[1])"]).text();
    let incr = format!("EVALSHA {sha} 1 {a}");
    client.call(["SETRANGE", &b, "30000000", "x"]);
    let limit = client.info_number("used_memory") - 15_000_000;
    client.ok(format!("CONFIG SET maxmemory {limit} maxmemory-policy noeviction"));
    let mut memcached = Client::connect(server.memcached_address()).unwrap();
    let count = barriers(client, |client| {
        for reply in client.pipeline([&*incr; 3]) {
            assert!(reply.to_string().starts_with("-OOM"), "{reply}");
        }
        let replies = client.pipeline(["MULTI", &format!("DEL {a}"), &incr, "EXEC"]);
        assert!(replies[3].items()[1].to_string().starts_with("-OOM"), "{}", replies[3]);
        memcached.write("set a 0 0 1 noreply\r\nx\r\nset b 0 0 1\r\nx\r\nget a b\r\nquit\r\n");
        let answer = String::from_utf8(memcached.read_until_closed()).unwrap();
        assert!(
            answer.starts_with("SERVER_ERROR OOM") && answer.ends_with(".\r\nEND\r\n"),
            "{answer}"
        );
        assert_eq!(answer.lines().count(), 2, "{answer}");
    });
    assert_eq!(count, 0);
    assert_eq!(client.pipeline([&*format!("DEL {b}"), &incr])[1].integer(), 1);
}

#[test]
fn a_scrape_holds_no_shards_together() {
    let port = free_port();
    let server = Launch::ostraca().workers(4).flags(&format!("--metrics-port {port}")).start();
    let client = &mut server.client();
    fill(client, 10);
    let scrape =
        |_: &mut Client| assert!(http(port, "GET /metrics").1.contains("ostraca_shard_keys"));
    assert_eq!(barriers(client, scrape), 0);
}

#[test]
fn checking_the_save_rules_holds_no_shards_together() {
    let server = Launch::ostraca().workers(4).flags("--save 1 1000").start();
    let client = &mut server.client();
    fill(client, 999);
    // The rule's second has passed, so each tick counts the changes.
    let count = barriers(client, |client| {
        ostraca_test_support::wait_until("the rule has been checked", || {
            client.info_number("uptime_in_seconds") >= 3
        });
    });
    assert_eq!((count, client.info_number("rdb_changes_since_last_save")), (0, 999));
    client.ok("SET last 1");
    client.wait_for_info("rdb_changes_since_last_save", "0");
}
