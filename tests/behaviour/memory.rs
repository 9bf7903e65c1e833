//! `maxmemory` holds, evicts what its policy says, and refuses writes as Redis does.

mod eviction;

use std::ops::Range;

use ostraca_test_support::{
    Client, Launch, Reply, at_1_and_4_workers, keys_on_distinct_shards, wait_until,
};

const MIB: u64 = 1 << 20;
const OOM: &str = "OOM command not allowed when used memory > 'maxmemory'.";
const VALUE_BYTES: usize = 2000;

fn write(client: &mut Client, prefix: &str, keys: Range<usize>, options: &str) -> Vec<Reply> {
    let (keys, value) = (Vec::from_iter(keys), "v".repeat(VALUE_BYTES));
    let set = |key: &usize| format!("SET {prefix}{key} {value} {options}");
    keys.chunks(20).flat_map(|keys| client.pipeline(keys.iter().map(set))).collect()
}

#[track_caller]
fn fill(client: &mut Client, prefix: &str, keys: Range<usize>, options: &str) {
    assert!(!write(client, prefix, keys, options).iter().any(Reply::is_error));
}

fn count(client: &mut Client, prefix: &str) -> usize {
    client.call(format!("KEYS {prefix}*")).items().len()
}

/// Sets a budget of so much more than is in use, and returns it.
fn allow(client: &mut Client, bytes: u64, policy: &str) -> u64 {
    let limit = client.info_number("used_memory") + bytes;
    client.ok(format!("CONFIG SET maxmemory {limit} maxmemory-policy {policy}"));
    limit
}

#[track_caller]
fn wait_until_within(client: &mut Client, limit: u64) {
    wait_until("the budget is kept", || {
        client.info_number("used_memory")
            < limit + MIB / 8 + client.info_number("mem_not_counted_for_evict")
    });
}

#[test]
fn every_policy_keeps_the_budget_and_volatile_ones_spare_lasting_keys() {
    let server = Launch::ostraca().workers(4).start();
    let mut client = server.client();
    for policy in [
        "allkeys-lru",
        "allkeys-lrm",
        "allkeys-lfu",
        "allkeys-random",
        "allkeys-adaptive",
        "volatile-lru",
        "volatile-lrm",
        "volatile-lfu",
        "volatile-random",
        "volatile-ttl",
    ] {
        client.pipeline(["CONFIG SET maxmemory 0", "FLUSHALL SYNC", "CONFIG RESETSTAT"]);
        let limit = allow(&mut client, 2 * MIB, policy);
        fill(&mut client, "lasting", 0..100, "");
        fill(&mut client, "brief", 0..2000, "EX 10000");
        wait_until_within(&mut client, limit);
        client.ok("CONFIG SET maxmemory 0");
        let (keys, evicted) = (count(&mut client, ""), client.info_number("evicted_keys"));
        assert!((400..1200).contains(&keys), "{policy} kept {keys} keys");
        assert_eq!(keys + evicted as usize, 2100, "{policy}");
        if policy.starts_with("volatile") {
            assert_eq!(count(&mut client, "lasting"), 100, "{policy}");
        }
    }
}

#[test]
fn policies_keep_the_keys_that_they_value() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        let payload = {
            fill(&mut client, "model", 0..1, "");
            client.call("DUMP model0").bytes().to_vec()
        };
        for (policy, valued, other) in [
            ("allkeys-lru", "0 IDLETIME 100", "0 IDLETIME 100000"),
            ("allkeys-lrm", "0 IDLETIME 100", "0 IDLETIME 100000"),
            ("allkeys-lfu", "0 FREQ 100", "0 FREQ 1"),
            ("allkeys-adaptive", "0 FREQ 100", "0 FREQ 1"),
            ("volatile-ttl", "900000000", "900000"),
        ] {
            client.ok(format!("CONFIG SET maxmemory 0 maxmemory-policy {policy}"));
            client.ok("FLUSHALL SYNC");
            for (prefix, keys, options) in [("valued", 300, valued), ("other", 1200, other)] {
                for key in (0..keys).map(|key| format!("{prefix}{key}")) {
                    let mut words: Vec<&[u8]> = vec![b"RESTORE", key.as_bytes()];
                    words.extend(options.split(' ').map(str::as_bytes));
                    words.insert(3, &payload);
                    client.ok(words);
                }
            }
            let limit = client.info_number("used_memory") - MIB;
            client.ok(format!("CONFIG SET maxmemory {limit}"));
            wait_until_within(&mut client, limit);
            assert!(count(&mut client, "other") < 900, "{policy}");
            // Chance would keep about 200.
            assert!(count(&mut client, "valued") > 280, "{policy}");
        }
    });
}

#[test]
fn one_hot_tag_takes_the_budget_from_other_shards_and_databases() {
    let server = Launch::ostraca().workers(4).start();
    let mut client = server.client();
    let limit = allow(&mut client, 4 * MIB, "allkeys-lru");
    client.pipeline(["SELECT 3", "SET model x"]);
    let payload = client.call("DUMP model").bytes().to_vec();
    for key in (0..1500).map(|key| format!("{key}{}", "k".repeat(VALUE_BYTES))) {
        client.ok([&b"RESTORE"[..], key.as_bytes(), b"0", &payload, b"IDLETIME", b"100000"]);
    }
    client.pipeline(["DEL model", "SELECT 0"]);
    let mut written = 0;
    wait_until("the hot tag has the budget", || {
        fill(&mut client, "{hot}", written..written + 500, "");
        written += 500;
        client.pipeline(["SELECT 3", "DBSIZE", "SELECT 0"])[1].integer() == 0
    });
    wait_until_within(&mut client, limit);
    assert!(count(&mut client, "{hot}") > 1400);
}

#[test]
fn writes_are_refused_in_order_and_whole() {
    at_1_and_4_workers(|launch| {
        for policy in ["noeviction", "volatile-lru"] {
            let server = launch.start();
            let mut client = server.client();
            let limit = allow(&mut client, MIB, policy);
            let replies = write(&mut client, "key", 0..1000, "");
            let accepted = replies.iter().filter(|reply| !reply.is_error()).count();
            assert!((200..700).contains(&accepted), "{accepted} were accepted");
            assert_eq!(count(&mut client, "key"), accepted);
            wait_until_within(&mut client, limit);

            client.ok("CONFIG SET maxmemory 0");
            client.call("SETRANGE ballast 8000000 x");
            client.ok(format!("CONFIG SET maxmemory {}", limit + 4 * MIB));
            let [a, b, c] = keys_on_distinct_shards("new");
            client.fails(format!("MSET {a} 1 {b} 1 {c} 1"), OOM);
            assert_eq!(count(&mut client, "new"), 0);
            let set = format!("MSET {a} 1 {b} 1");
            let replies = client.pipeline([&set, "DEL ballast", &set, "MULTI", &set, "EXEC"]);
            let refused: Vec<_> = replies.iter().map(Reply::is_error).collect();
            assert_eq!(refused, [true, false, false, false, false, false]);
        }
    });
}

#[test]
fn transactions_and_scripts_follow_redis_when_memory_is_out() {
    at_1_and_4_workers(|launch| {
        let server = launch.flags("--maxmemory 1").start();
        let (mut client, mut admin) = (server.client(), server.client());
        client.ok("MULTI");
        client.fails("SET a 1", OOM);
        client.fails("EXEC", "EXECABORT Transaction discarded because of previous errors");
        assert!(!client.pipeline(["MULTI", "GET a", "DEL a", "EXEC"]).iter().any(Reply::is_error));

        admin.ok("CONFIG SET maxmemory 0");
        client.pipeline(["WATCH w", "MULTI", "SET a 1"]);
        admin.ok("CONFIG SET maxmemory 1");
        client.fails("EXEC", &format!("EXECABORT Transaction discarded because of: {OOM}"));
        client.check("EXISTS a", "0");
        assert_eq!(client.info_number("total_watched_keys"), 0);

        let set = "return redis.call('set', 'a', 1)";
        client.fails(["EVAL", set, "0"], OOM);
        client.fails(["EVAL", "#!lua\nreturn 1", "0"], OOM);
        client.check(["EVAL", "#!lua flags=no-writes\nreturn 1", "0"], "1");
        client.ok(["EVAL", &format!("#!lua flags=allow-oom\n{set}"), "0"]);
        client.ok(["EVAL", &format!("redis.call('del', 'a') {set}"), "0"]);

        admin.ok("CONFIG SET maxmemory-policy allkeys-lru");
        client.fails("SET b 1", OOM);
        client.check("DBSIZE", "0");
    });
}

#[test]
fn small_requests_for_much_memory_cannot_outrun_the_budget() {
    at_1_and_4_workers(|launch| {
        for policy in ["noeviction", "volatile-lru", "allkeys-lru"] {
            let server = launch.start();
            let mut client = server.client();
            allow(&mut client, 32 * MIB, policy);
            client.pipeline((0..200).map(|key| format!("SETRANGE {key} 4000000 x")));
            assert!(client.call("DBSIZE").integer() < 40, "{policy}");
        }
    });
}

#[test]
fn evictions_reach_the_log_and_a_replay_evicts_nothing() {
    let mut server = Launch::ostraca().workers(4).flags("--appendonly yes").start();
    let mut client = server.client();
    allow(&mut client, 2 * MIB, "allkeys-random");
    fill(&mut client, "key", 0..2000, "");
    client.ok("CONFIG SET maxmemory 0");
    let keys = count(&mut client, "key");
    assert!((1..2000).contains(&keys));
    server.kill();
    assert!(server.try_restart_as(server.launch().clone().flags("--maxmemory 1")));
    assert_eq!(count(&mut server.client(), "key"), keys);
}

#[test]
fn usage_follows_the_policy() {
    let server = Launch::ostraca().workers(4).start();
    let mut client = server.client();
    client.call("RPUSH list x");
    let payload = client.call("DUMP list").bytes().to_vec();
    let idle = |client: &mut Client| client.call("OBJECT IDLETIME old").integer();
    for (policy, reads_count) in [("allkeys-lru", true), ("allkeys-lrm", false)] {
        client.ok(format!("CONFIG SET maxmemory-policy {policy}"));
        client.ok([&b"RESTORE"[..], b"old", b"0", &payload, b"REPLACE", b"IDLETIME", b"5000"]);
        assert!(idle(&mut client) >= 5000);
        client.call("LLEN old");
        assert_eq!(idle(&mut client) < 5000, reads_count);
        client.call("RPUSH old y");
        assert!(idle(&mut client) < 5000);
        client.fails("OBJECT FREQ old", "An LFU maxmemory policy is not selected");
    }
    client.ok("CONFIG SET maxmemory-policy allkeys-lfu lfu-log-factor 0 lfu-decay-time 0");
    client.ok("SET new x");
    client.check("OBJECT FREQ new", "5");
    client.pipeline(["GET new", "SET new y", "RENAME new newer"]);
    client.check("OBJECT FREQ newer", "8");
    client.fails("OBJECT IDLETIME newer", "An LFU maxmemory policy is selected");
}

#[test]
fn memory_usage_adds_up_to_what_info_reports() {
    let server = Launch::ostraca().workers(4).start();
    let mut client = server.client();
    let before = client.info_number("used_memory");
    fill(&mut client, "key", 0..4000, "");
    let grown = client.info_number("used_memory") - before;
    let usage = client.call("MEMORY USAGE key1 SAMPLES 0").integer() as u64;
    assert!(usage > VALUE_BYTES as u64 && grown.abs_diff(4000 * usage) < grown / 10);
    assert!(client.call("MEMORY USAGE nothing").is_null());
    client.fails("MEMORY USAGE key1 SAMPLES -1", "syntax error");
    assert_eq!(client.call("MEMORY STATS").field("keys.count").integer(), 4000);
    assert!(client.call("MEMORY DOCTOR").text().contains("No memory problems"));
    allow(&mut client, 0, "noeviction");
    assert!(client.call("MEMORY DOCTOR").text().contains("noeviction"));
    assert!(client.call("MEMORY MALLOC-STATS").text().starts_with('{'));
}

#[test]
fn freed_memory_goes_back_to_the_system() {
    let server = Launch::ostraca().workers(2).start();
    let mut client = server.client();
    for (size, keys) in [(1000, 60_000), (60_000, 1000)] {
        let each = |body| format!("for i = 1, {keys} do {body} end");
        let set = each(format!("redis.call('set', i, string.rep('x', {size}))"));
        client.call(["EVAL", &set, "0"]);
        let full = server.memory("VmRSS");
        let thin = each("if i % 8 > 0 then redis.call('del', i) end".into());
        client.call(["EVAL", &thin, "0"]);
        client.ok("CONFIG SET activedefrag yes active-defrag-ignore-bytes 1");
        wait_until("memory is returned", || {
            client.ok("MEMORY PURGE");
            server.memory("VmRSS") < full - 25 * MIB
        });
        client.check("DBSIZE", &(keys / 8).to_string());
        assert_eq!(client.call("GET 8").text(), "x".repeat(size));
        client.pipeline(["CONFIG SET activedefrag no", "FLUSHALL SYNC"]);
    }
}

#[test]
fn the_client_with_the_largest_buffers_is_evicted_unless_it_is_spared() {
    let server = Launch::ostraca().flags("--maxmemory-clients 3mb").start();
    let (mut spared, mut large, mut small) = (server.client(), server.client(), server.client());
    spared.ok("CLIENT NO-EVICT on");
    for (client, kilobytes) in [(&mut small, 10), (&mut spared, 2000), (&mut large, 1500)] {
        client.ok("MULTI");
        client.send(["SET", "key", &"x".repeat(kilobytes * 1000)]);
    }
    large.read_until_closed();
    for mut client in [small, spared] {
        client.check_next("QUEUED");
        client.check("EXEC", "[OK]");
    }
    assert_eq!(server.client().info_number("evicted_clients"), 1);
}

#[test]
fn logging_evictions_does_not_cause_more_of_them() {
    let flags = "--appendonly yes --auto-aof-rewrite-percentage 0 --maxmemory 12mb";
    let server = Launch::ostraca().workers(2).flags(flags).flags("--maxmemory-policy allkeys-lru");
    let server = server.start();
    let (mut client, mut fewest) = (server.client(), i64::MAX);
    for batch in 0..250 {
        let keys = (0..2000).map(|key| format!("SET {} v", batch * 2000 + key));
        assert!(!client.pipeline(keys).iter().any(|reply| reply.is_error()));
        if client.info_number("evicted_keys") > 0 {
            fewest = fewest.min(client.call("DBSIZE").integer());
        }
    }
    // Each of these keys takes about 30 bytes, and the record of its eviction several times that.
    assert!((100_000..500_000).contains(&fewest), "{fewest} keys");
}

#[test]
fn evicting_what_a_snapshot_still_needs_does_not_cause_more_evictions() {
    let server =
        Launch::ostraca().workers(2).flags("--maxmemory 40mb --maxmemory-policy allkeys-lru");
    let server = server.start();
    let (mut client, value) = (server.client(), "v".repeat(500_000));
    (0..100).for_each(|key| client.ok(format!("SET {key} {value}")));
    let before = client.call("DBSIZE").integer();
    // A few bytes of requests, so that all share the round in which the snapshot begins.
    let writes = (0..10).map(|key| format!("SETRANGE new{key} 499999 v"));
    let replies = client.pipeline(["BGSAVE".to_owned()].into_iter().chain(writes));
    assert!(!replies.iter().any(|reply| reply.is_error()), "{replies:?}");
    let after = client.call("DBSIZE").integer();
    assert!(before > 60 && after >= before - 5, "{before} keys, then {after}");
}

#[test]
fn maxmemory_takes_a_percentage_and_warns_above_the_system() {
    let server = Launch::ostraca().config_file("maxmemory 50%\n").start();
    let path = server.dir().join("server.conf");
    let mut client = server.client();
    let half = client.info_number("maxmemory");
    assert!((64 * MIB..=client.info_number("total_system_memory") / 2).contains(&half));
    assert_eq!(client.call("CONFIG GET maxmemory").items()[1].text(), half.to_string());
    for wrong in ["0%", "101%", "-5%", "7.5%", "%", "1gb%"] {
        client.fails(format!("CONFIG SET maxmemory {wrong}"), "between 1 and 100");
    }
    for (given, bytes) in [("25%", half / 2), ("100%", half * 2), ("12345678", 12_345_678)] {
        client.ok(format!("CONFIG SET maxmemory {given}"));
        assert!(client.info_number("maxmemory").abs_diff(bytes) <= 1);
        client.ok("CONFIG REWRITE");
        let file = std::fs::read_to_string(&path).unwrap();
        assert!(file.starts_with(&format!("maxmemory {given}\n")), "{file}");
    }
    assert!(!server.log().contains("has only"));
    client.ok(format!("CONFIG SET maxmemory {}", 3 * half));
    wait_until("the server warns", || server.log().contains("has only"));

    let server = Launch::ostraca().flags("--maxmemory 50%").start();
    assert_eq!(server.client().info_number("maxmemory"), half);
    let server = Launch::ostraca().flags(&format!("--maxmemory {}", 3 * half)).start();
    assert!(server.log().contains("has only"));
}
