//! What a snapshot keeps alive costs no key, is shown in INFO, and has a limit.
//!
//! The disk is stalled while the writes run, so the snapshot holds every value that they change.

use crate::{assert_holds, failing_disk, wait_for_snapshots};
use ostraca_test_support::{Client, Dataset, Launch, Server, wait_until};
use std::fs;

const MEGABYTE: u64 = 1 << 20;

fn stall(server: &Server) {
    fs::write(server.dir().join("stalled"), "").unwrap();
}

fn resume(server: &Server) {
    fs::remove_file(server.dir().join("stalled")).unwrap();
}

/// The bytes that count against `maxmemory`.
fn counted(client: &mut Client) -> u64 {
    let info = client.call("INFO memory").to_string();
    let field = |name: &str| -> u64 {
        let rest = info.split_once(name).unwrap().1;
        rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap()].parse().unwrap()
    };
    field("used_memory:") - field("mem_not_counted_for_evict:")
}

/// Runs the body of a Lua loop for `i` from 1 to `count`. `v` is a value of 100 bytes, unique to `i`.
fn repeat(client: &mut Client, count: u32, body: &str) {
    let value = "local v = string.format('%010d', i) .. string.rep('.', 90)";
    let script = format!("local c = redis.call for i = 1, {count} do {value} {body} end return 1");
    client.check(["EVAL", &script, "0"], "1");
}

/// Sets `key` to so many megabytes that do not compress.
fn set_random(client: &mut Client, key: &str, megabytes: u64) {
    let mut bytes = vec![0; (megabytes * MEGABYTE) as usize];
    fastrand::Rng::with_seed(megabytes).fill(&mut bytes);
    client.ok([b"SET", key.as_bytes(), &bytes]);
}

#[test]
fn only_the_data_counts_whatever_happens_to_a_large_value() {
    let hash = "c('HSET', 'k', i, redis.sha1hex(i) .. v)";
    let long_fields = "if i % 4 == 0 then c('HSET', 'k', i, redis.sha1hex(i) .. v:rep(4)) end";
    let list = "c('RPUSH', 'k', redis.sha1hex(i) .. v)";
    let set = "c('SADD', 'k', redis.sha1hex(i) .. v)";
    let sorted_set = "c('ZADD', 'k', i, redis.sha1hex(i) .. v)";
    let stream = "c('XADD', 'k', i, 'f', redis.sha1hex(i) .. v)";
    let string = "c('APPEND', 'k', redis.sha1hex(i) .. v)";
    let array = "c('ARSET', 'k', i * 1000, redis.sha1hex(i) .. v)";
    let bloom = "if i == 1 then c('BF.RESERVE', 'k', 0.001, 2000000) end c('BF.ADD', 'k', i)";
    let cases = [
        (hash, "c('HSET', 'k', i, v .. redis.sha1hex(i))"),
        (hash, "c('HSET', 'k', -i, v)"),
        (hash, "c('HDEL', 'k', i + 1)"),
        (hash, "c('DEL', 'k')"),
        (hash, "if i == 1 then c('FLUSHALL', 'ASYNC') end c('SET', i, v)"),
        (long_fields, "if i % 4 == 0 then c('HSET', 'k', i, v:rep(4)) end"),
        (list, "c('LPOP', 'k') c('RPUSH', 'k', v)"),
        (list, "if i == 1 then c('LTRIM', 'k', 0, 500) end"),
        (set, "c('SPOP', 'k') c('SADD', 'k', v)"),
        (sorted_set, "c('ZINCRBY', 'k', 7, redis.sha1hex(i) .. v)"),
        (sorted_set, "if i == 1 then c('ZREMRANGEBYRANK', 'k', 500, -1) end"),
        (stream, "c('XADD', 'k', 'MAXLEN', 25000, 30000 + i, 'f', v)"),
        (string, "c('SETRANGE', 'k', i * 130, 'x') c('APPEND', 'k', v)"),
        (string, "c('SET', 'k', v)"),
        (array, "c('ARSET', 'k', i * 1000, v) c('ARINSERT', 'k', v)"),
        (array, "if i == 1 then c('ARDELRANGE', 'k', 500000, 1e9) end"),
        (bloom, "c('BF.ADD', 'k', -i)"),
    ];
    let (_library, preload) = failing_disk();
    let server = Launch::ostraca().workers(1).under(&preload).start();
    let mut client = server.client();
    for (fill, change) in cases {
        client.ok("FLUSHALL");
        client.wait_for_info("lazyfree_pending_objects", "0");
        repeat(&mut client, 25_000, fill);
        stall(&server);
        client.call("BGSAVE");
        repeat(&mut client, 25_000, change);
        client.wait_for_info("lazyfree_pending_objects", "0");
        let (during, kept) = (counted(&mut client), client.info_number("current_cow_size"));
        resume(&server);
        wait_for_snapshots(&mut client);
        client.wait_for_info("lazyfree_pending_objects", "0");
        let after = counted(&mut client);
        let figures = format!("{change}: {during} counted and {kept} kept, then {after} counted");
        assert!(kept > 2 * MEGABYTE, "{figures}");
        assert!(during.abs_diff(after) < 3 * MEGABYTE / 4, "{figures}");
        assert!(client.info_number("rdb_last_cow_size") >= kept);
        assert_eq!(client.info_number("current_cow_size"), 0);
    }
}

#[test]
fn edits_copy_pieces_of_a_string_and_cost_no_key() {
    let (_library, preload) = failing_disk();
    for (workers, policy) in [(1, "noeviction"), (4, "allkeys-lru"), (64, "allkeys-lru")] {
        let launch = Launch::ostraca().workers(workers).under(&preload);
        let mut server = launch.flags(&format!("--maxmemory-policy {policy}")).start();
        let mut client = server.client();
        set_random(&mut client, "bitmap", 16);
        set_random(&mut client, "deleted", 24);
        repeat(&mut client, 3000, "c('SET', i, v) c('PFADD', 'sketch', i)");
        let expected = Dataset::read(&mut client);
        // A worker allocates its buffers and statistics when it first needs them.
        let limit = counted(&mut client) + 4 * MEGABYTE + workers as u64 * MEGABYTE / 4;
        client.ok(format!("CONFIG SET maxmemory {limit}"));

        stall(&server);
        client.call("BGSAVE");
        let edits = [
            "SETBIT bitmap 7 1",
            "SETBIT bitmap 7 0",
            "SETRANGE bitmap 4194303 across",
            "BITFIELD bitmap INCRBY i64 67108860 1 INCRBY u8 100000000 1",
            "APPEND bitmap more",
            "PFADD sketch a b c d e f g h",
        ];
        let replies = client.pipeline(edits);
        assert!(!replies.iter().any(|reply| reply.is_error()), "{replies:?}");
        let kept = client.info_number("current_cow_size");
        assert!(kept < MEGABYTE + workers as u64 * MEGABYTE / 8 + 3 * MEGABYTE, "{kept}");

        client.check("DEL deleted", "1");
        assert!(client.info_number("current_cow_size") >= 24 * MEGABYTE);
        repeat(&mut client, 20, "c('SETRANGE', 'new' .. i, 1000000, 'x')");
        assert_eq!(client.info_number("evicted_keys"), 0);
        resume(&server);
        wait_for_snapshots(&mut client);
        assert!(server.try_restart_as(Launch::ostraca()));
        assert_holds(&server, &expected);
    }
}

#[test]
fn growth_during_a_snapshot_still_counts() {
    let (_library, preload) = failing_disk();
    let server = Launch::ostraca().workers(4).under(&preload).start();
    let mut client = server.client();
    repeat(&mut client, 50_000, "c('HSET', 'k', i, redis.sha1hex(i) .. v)");
    let limit = counted(&mut client) + 2 * MEGABYTE;
    client.ok(format!("CONFIG SET maxmemory {limit}"));
    stall(&server);
    client.call("BGSAVE");
    let replies =
        client.pipeline((0..25_000).map(|field| format!("HSET k new{field} {field:0200}")));
    let accepted = replies.iter().filter(|reply| !reply.is_error()).count();
    assert!((3000..18_000).contains(&accepted), "{accepted}");
    resume(&server);
}

/// A full cache of 48 MB, whose snapshot may keep about 20 MB.
fn full_cache(launch: Launch) -> (Server, Client) {
    let server = launch.workers(1).start();
    let mut client = server.client();
    set_random(&mut client, "bitmap", 48);
    let limit = counted(&mut client) + 3 * MEGABYTE;
    client.ok(format!("CONFIG SET maxmemory {limit}"));
    (server, client)
}

#[test]
fn writes_wait_for_a_snapshot_that_is_at_its_limit() {
    let (_library, preload) = failing_disk();
    let (server, mut client) = full_cache(Launch::ostraca().under(&preload));
    stall(&server);
    client.call("BGSAVE");
    let limit = client.info_number("ostraca_current_cow_limit");
    assert!((17 * MEGABYTE..24 * MEGABYTE).contains(&limit), "{limit}");
    let touch = |piece: u64| format!("SETRANGE bitmap {} x", piece << 14);
    client.pipeline((2000..3072).map(touch));
    for piece in (0..2000).rev() {
        client.send(touch(piece));
    }
    resume(&server);
    for _ in 0..2000 {
        assert!(!client.read().is_error());
    }
    wait_for_snapshots(&mut client);
    let peak = client.info_number("rdb_last_cow_size");
    assert!((16 * MEGABYTE..limit + 2 * MEGABYTE).contains(&peak), "{peak} of {limit}");
}

#[test]
fn a_full_sync_past_the_limit_is_dropped_and_tried_again() {
    let (_library, preload) = failing_disk();
    let (server, mut client) = full_cache(Launch::ostraca().under(&preload));
    client.ok("CONFIG SET repl-diskless-sync no");
    stall(&server);
    let replica = Launch::ostraca().workers(1).start();
    replica.client().ok(format!("REPLICAOF 127.0.0.1 {}", server.port()));
    wait_until("the snapshot begins", || client.info_number("current_cow_size") > 0);
    repeat(&mut client, 3000, "c('SETRANGE', 'bitmap', i * 16384, 'x')");
    resume(&server);
    wait_until("it is dropped", || server.log().contains("ostraca_current_cow_limit"));
    replica.client().wait_for("GETRANGE bitmap 16384 16384", "x");
}

#[test]
fn a_rewrite_compresses_huge_strings_and_items_in_little_memory() {
    let mut server = Launch::ostraca().workers(2).flags("--appendonly yes").start();
    let mut client = server.client();
    let text: String = (0..400_000).map(|number| format!("{number:020}")).collect();
    client.ok(["SET", "string", &text]);
    client.check(["RPUSH", "list", "short", &text], "2");
    let expected = Dataset::read(&mut client);
    wait_for_snapshots(&mut client);
    client.call("BGREWRITEAOF");
    wait_for_snapshots(&mut client);
    assert!((1..2 * MEGABYTE).contains(&client.info_number("aof_last_cow_size")));
    assert!(client.info_number("aof_base_size") < text.len() as u64);
    server.restart();
    assert_holds(&server, &expected);
}
