//! Eviction and `OOM` treat the server as one, however many shards it has.

use std::ops::Range;

use ostraca_test_support::{Client, Launch, Reply, wait_until};

const MIB: u64 = 1 << 20;

fn at_1_4_and_64_workers(test: impl Fn(&mut Client, usize)) {
    for workers in [1, 4, 64] {
        let server = Launch::ostraca().workers(workers).start();
        test(&mut server.client(), workers);
    }
}

#[track_caller]
fn run(client: &mut Client, requests: impl IntoIterator<Item = String>) {
    for requests in Vec::from_iter(requests).chunks(50) {
        let replies = client.pipeline(requests);
        if let Some(error) = replies.iter().find(|reply| reply.is_error()) {
            panic!("{error}\n{}", client.call("INFO memory stats keyspace").text());
        }
    }
}

#[track_caller]
fn fill(client: &mut Client, prefix: &str, keys: Range<usize>, options: &str) {
    let value = "v".repeat(2000);
    run(client, keys.map(|key| format!("SET {prefix}{key} {value} {options}")));
}

fn count(client: &mut Client, prefix: &str) -> usize {
    client.call(format!("KEYS {prefix}*")).items().len()
}

fn start_over(client: &mut Client, policy: &str) {
    client.ok(format!("CONFIG SET maxmemory 0 maxmemory-policy {policy}"));
    client.ok("FLUSHALL SYNC");
    client.ok("CONFIG RESETSTAT");
}

/// Sets a budget of so much more than is in use, and returns it.
fn allow(client: &mut Client, bytes: u64) -> u64 {
    let limit = client.info_number("used_memory") + bytes;
    client.ok(format!("CONFIG SET maxmemory {limit}"));
    limit
}

#[test]
fn a_shard_that_takes_all_writes_evicts_from_idle_shards_and_databases() {
    at_1_4_and_64_workers(|client, workers| {
        for policy in [
            "allkeys-random",
            "allkeys-lfu",
            "allkeys-adaptive",
            "allkeys-lrm",
            "volatile-lru",
            "volatile-ttl",
        ] {
            start_over(client, policy);
            client.ok("SELECT 5");
            fill(client, "idle", 0..3000, "EX 10000");
            client.ok("SELECT 0");
            allow(client, 0);
            for start in (0..1000).step_by(50) {
                fill(client, "{hot}", start..start + 50, "EX 11000");
                if policy == "allkeys-adaptive" {
                    // Otherwise it takes them for a scan, and rightly drops them first.
                    run(client, (0..start + 50).map(|key| format!("STRLEN {{hot}}{key}")));
                }
            }
            client.ok("CONFIG SET maxmemory 0");
            let hot = count(client, "{hot}");
            let idle = client.pipeline(["SELECT 5", "DBSIZE"])[1].integer() as usize;
            let case = format!("{policy} on {workers} workers kept {hot} hot and {idle} idle keys");
            // Where all keys are equally cold, the newer have had fewer chances to be evicted.
            assert!(idle < 2600 && hot > idle / 3, "{case}");
            assert!(hot == 1000 || policy != "volatile-ttl", "{case}");
        }
    });
}

#[test]
fn a_busy_collection_outlives_colder_keys_however_large_it_is() {
    at_1_4_and_64_workers(|client, workers| {
        for policy in ["allkeys-adaptive", "allkeys-lfu", "volatile-ttl"] {
            start_over(client, policy);
            fill(client, "cold", 0..3000, "EX 10000");
            run(client, ["RPUSH queue x", "EXPIRE queue 10100", "LLEN queue"].map(String::from));
            allow(client, MIB / 4);
            let push = format!("RPUSH queue {}", "v".repeat(2000));
            run(client, (0..1500).flat_map(|_| [push.clone(), "LINDEX queue 0".into()]));
            assert_eq!(client.call("LLEN queue").integer(), 1501, "{policy} on {workers} workers");
            assert!(count(client, "cold") < 2200, "{policy} on {workers} workers");
        }
    });
}

#[test]
fn no_write_is_refused_while_another_shard_has_a_key_with_a_deadline() {
    at_1_4_and_64_workers(|client, _| {
        start_over(client, "volatile-lru");
        fill(client, "{a}", 0..4000, "");
        let limit = client.info_number("used_memory") - MIB;
        client.ok(format!("CONFIG SET maxmemory {limit}"));
        client.fails("SET {b} x", "OOM");
        run(client, (0..4000).map(|key| format!("EXPIRE {{a}}{key} 10000")));
        run(client, ["MULTI", "SET {b} x", "EXEC"].map(String::from));
        fill(client, "{b}", 0..500, "");
        run(client, (0..8).map(|key| format!("SETRANGE {{b}}large{key} 400000 x")));
        assert_eq!(count(client, "{b}"), 509);
    });
}

#[test]
fn short_requests_for_large_values_stop_at_the_limit() {
    let items = Vec::from_iter((0..100).map(|item| item.to_string())).join(" ");
    let filter = format!("BF.INSERT new# CAPACITY 800000 ITEMS {items}");
    // Each makes a key of a megabyte or a little more. `#` is its number.
    let forms = [
        "SETBIT new# 8388608 1",
        "SETRANGE new# 1048576 x",
        "BITFIELD new# SET u8 8388608 1",
        &filter,
        "SUNIONSTORE new# set other",
        "BITOP NOT new# string",
        "SORT list BY nosort STORE new#",
        "MULTI|SETRANGE new# 1048576 x|EXEC",
        "EVAL return(redis.call('SETRANGE',KEYS[1],1048576,'x')) 1 new#",
    ];
    at_1_4_and_64_workers(|client, workers| {
        for policy in ["noeviction", "volatile-lru", "volatile-ttl"] {
            for form in forms {
                start_over(client, policy);
                client.call("SETRANGE string 1048576 x");
                let item = "v".repeat(100_000);
                run(client, (0..11).map(|_| format!("RPUSH list {item}")));
                run(client, (0..11).map(|number| format!("SADD set {number}{item}")));
                client.call("SADD other x");
                let has_victims = policy == "volatile-ttl";
                if has_victims {
                    let make = |key| {
                        [format!("SETRANGE old{key} 262000 x"), format!("EXPIRE old{key} 1000")]
                    };
                    run(client, (0..32).flat_map(make));
                }
                allow(client, if has_victims { 0 } else { 8 * MIB });
                let requests = (0..40).map(|key| form.replace('#', &key.to_string()));
                let requests = Vec::from_iter(requests).join("|");
                let replies = client.pipeline(requests.split('|'));
                let (made, old) = (count(client, "new"), count(client, "old"));
                let case = format!("{form} under {policy} on {workers} workers: {made} and {old}");
                // What these take shows only once they have run.
                let is_unforeseen = form.starts_with("EVAL") || form.starts_with("BF.");
                if is_unforeseen && has_victims {
                    // None is refused while there are keys to evict.
                    wait_until(&case, || count(client, "old") == 0);
                    continue;
                }
                // Each thread may have one under way when the limit is passed.
                let most = if is_unforeseen { 12 + workers.min(16) } else { 12 };
                assert!((4..=most).contains(&made), "{case}");
                assert!(replies.last().is_some_and(Reply::is_error) || is_unforeseen, "{case}");
            }
        }
    });
}

#[test]
fn evicting_keeps_up_with_short_requests_for_large_values() {
    at_1_4_and_64_workers(|client, workers| {
        start_over(client, "allkeys-lru");
        allow(client, 16 * MIB);
        let writes = (0..100).flat_map(|key| [format!("SETBIT {key} 8388608 1"), "DBSIZE".into()]);
        let replies = client.pipeline(writes);
        let most = replies.iter().skip(1).step_by(2).map(Reply::integer).max().unwrap();
        assert!((10..=18).contains(&most), "{most} keys on {workers} workers");
    });
}

#[test]
fn only_writes_and_a_lower_limit_evict() {
    for workers in [1, 4, 64] {
        let server = Launch::ostraca().workers(workers).start();
        let (mut client, mut other) = (server.client(), server.client());
        start_over(&mut client, "allkeys-lru");
        fill(&mut client, "key", 0..3000, "");
        let limit = allow(&mut client, 2 * MIB);
        other.ok("MULTI");
        other.check(["EXISTS", &"k".repeat(4 << 20)], "QUEUED");
        assert!(client.info_number("used_memory") > limit);
        let reads = ["SINTER a b c", "SCAN 0", "MULTI", "GET a", "GET b", "EXEC"];
        run(&mut client, reads.map(String::from));
        client.check(["EVAL_RO", "return 1", "0"], "1");
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert_eq!(client.info_number("evicted_keys"), 0, "{workers} workers");

        other.ok("DISCARD");
        let limit = client.info_number("used_memory") - 2 * MIB;
        client.ok(format!("CONFIG SET maxmemory {limit}"));
        wait_until("the lower limit holds", || client.info_number("evicted_keys") > 700);
        assert!(count(&mut client, "key") > 1000, "{workers} workers");
    }
}
