//! Moving in from real Redis and Valkey, and back.

use crate::output_of;
use ostraca_test_support::workload::Workload;
use ostraca_test_support::{Client, Dataset, Launch, Server};
use std::fs;
use std::process::Command;

const TINY_THRESHOLDS: &str = "--hash-max-listpack-entries 2 --set-max-listpack-entries 2 \
    --set-max-intset-entries 2 --zset-max-listpack-entries 2 --list-max-listpack-size 2 \
    --list-compress-depth 1 --stream-node-max-entries 2 --maxmemory-policy allkeys-lfu";

/// Commands that only Redis 8.8 knows fail elsewhere, and do no harm.
const STREAM: &[&str] = &[
    "XADD stream 1-1 a 1 b two",
    "XADD stream 1-5 a -70000 b 9000000000",
    "XADD stream 2-0 other names",
    "XADD stream 3-0 a 3 b 4",
    "XGROUP CREATE stream group 0",
    "XREADGROUP GROUP group reader COUNT 3 STREAMS stream >",
    "XGROUP CREATECONSUMER stream group idle",
    "XDEL stream 1-5",
    "XNACK stream group FAIL IDS 2 2-0 1-1",
    "XCFGSET stream IDMP-DURATION 80000",
    "XADD stream IDMP producer message * a 5",
    "XADD plain 1-1 a 1",
];

fn write_every_type(client: &mut Client, seed: u64) {
    client.ok("SELECT 5");
    client.pipeline(Workload::load("data").generate(seed, 500));
    client.ok("SELECT 0");
    client.pipeline(STREAM);
    client.pipeline([
        "HSET timed a 1 b 2",
        "HEXPIRE timed 90000 FIELDS 1 a",
        "SADD numbers 1 -70000 9000000000",
    ]);
    for size in [20, 100, 5000, 20_000] {
        let text = "ab".repeat(size);
        client.pipeline([format!("RPUSH long {text}"), format!("XADD long-stream * a {text}")]);
    }
    client.call([
        "FUNCTION",
        "LOAD",
        "#!lua name=library\nredis.register_function('f', function() return 7 end)",
    ]);
}

#[derive(Debug, PartialEq)]
struct Everything(Dataset, Vec<String>);

fn read_everything(server: &Server) -> Everything {
    let questions = ["XINFO GROUPS stream", "XPENDING stream group", "FCALL f 0"];
    let answers = server.client().pipeline(questions).iter().map(ToString::to_string).collect();
    Everything(Dataset::read(&mut server.client()), answers)
}

#[track_caller]
fn assert_holds(server: &Server, expected: &Everything) {
    let actual = read_everything(server);
    assert_eq!((actual.0.differences(&expected.0), &actual.1), (Vec::new(), &expected.1));
}

fn export(server: &Server) -> Vec<u8> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ostraca"));
    output_of(command.args(["export", "--dir", ".", "out"]).current_dir(server.dir()), b"");
    fs::read(server.dir().join("out")).unwrap()
}

#[test]
fn snapshots_move_in_and_back_to_redis() {
    for (peer, flags) in [
        (Launch::redis(), ""),
        (Launch::redis(), TINY_THRESHOLDS),
        (Launch::valkey(), ""),
        (Launch::valkey(), TINY_THRESHOLDS),
    ] {
        let mut server = peer.flags(flags).start();
        write_every_type(&mut server.client(), 1);
        server.client().ok("SAVE");
        let expected = read_everything(&server);
        assert!(server.try_restart_as(Launch::ostraca().workers(3)));
        assert_holds(&server, &expected);
        server.client().ok("SAVE");
        let saved = fs::read(server.dir().join("dump.rdb")).unwrap();
        let copy = Launch::redis().flags("--sanitize-dump-payload yes").file("dump.rdb", saved);
        assert_holds(&copy.start(), &expected);
        let back =
            Launch::redis().flags("--sanitize-dump-payload yes").file("dump.rdb", export(&server));
        assert_holds(&back.start(), &expected);
    }
}

#[test]
fn logs_move_in_and_win_over_a_snapshot() {
    for (peer, preamble) in [
        (Launch::redis(), "yes"),
        (Launch::redis(), "no"),
        (Launch::valkey(), "yes"),
        (Launch::valkey(), "no"),
    ] {
        let flags = format!(
            "--appendonly yes --aof-timestamp-enabled yes --aof-use-rdb-preamble {preamble}"
        );
        let mut server = peer.flags(&flags).start();
        let mut client = server.client();
        client.ok("SAVE");
        write_every_type(&mut client, 1);
        client.call("BGREWRITEAOF");
        client.wait_for_info("aof_rewrite_in_progress", "0");
        write_every_type(&mut client, 2);
        // Such an AOF does not hold quite all of a stream, so the reference is its own reload.
        server.terminate();
        server.restart();
        let expected = read_everything(&server);
        assert!(server.try_restart_as(Launch::ostraca().workers(4).flags("--appendonly yes")));

        server.restart();
        assert_holds(&server, &expected);
    }
}

#[test]
fn an_old_single_log_with_a_preamble_moves_in() {
    let redis = Launch::redis().start();
    redis.client().pipeline(["SET counter 1", "SAVE"]);
    let mut log = fs::read(redis.dir().join("dump.rdb")).unwrap();
    log.extend(b"*2\r\n$4\r\nINCR\r\n$7\r\ncounter\r\n*2\r\n$4\r\nIN");
    let server = Launch::ostraca().flags("--appendonly yes").file("appendonly.aof", log).start();
    server.client().check("GET counter", "2");
}

#[test]
fn payloads_pass_both_ways() {
    let (redis, ostraca) =
        (Launch::redis().flags("--sanitize-dump-payload yes").start(), Launch::ostraca().start());
    let (mut theirs, mut ours) = (redis.client(), ostraca.client());
    write_every_type(&mut theirs, 3);
    let (expected, stream) = (read_everything(&redis), theirs.call("XINFO STREAM stream FULL"));
    for database in ["5", "0"] {
        theirs.ok(["SELECT", database]);
        for key in theirs.call("KEYS *").items().iter().map(|key| key.bytes()) {
            let deadline = theirs.call([b"PEXPIRETIME", key]).integer().max(0).to_string();
            ours.ok([b"RESTORE", key, b"0", theirs.call([b"DUMP", key]).bytes(), b"REPLACE"]);
            let payload = ours.call([b"DUMP", key]);
            theirs.ok([
                b"RESTORE",
                key,
                deadline.as_bytes(),
                payload.bytes(),
                b"REPLACE",
                b"ABSTTL",
            ]);
        }
    }
    assert_holds(&redis, &expected);
    assert_eq!(theirs.call("XINFO STREAM stream FULL"), stream);
}

#[test]
fn an_export_has_the_oldest_version_that_holds_its_data() {
    let server = Launch::ostraca().flags("--appendonly yes").start();
    server.client().pipeline(["HSET hash a 1", "XADD stream * a 1", "ZADD sorted 1 a"]);
    let plain = export(&server);
    assert!(plain.starts_with(b"REDIS0009"));
    Launch::valkey().file("dump.rdb", plain).start().client().check("DBSIZE", "3");
    server.client().call("HEXPIRE hash 90000 FIELDS 1 a");
    assert!(export(&server).starts_with(b"REDIS0012"));
}

#[test]
fn a_live_redis_keeps_its_files_beside_ostraca() {
    let mut redis = Launch::redis().flags("--appendonly yes --appendfsync always").start();
    redis.client().pipeline(["SET key before", "SAVE"]);
    let launch = Launch::ostraca().flags("--appendonly yes --dir");
    let mut ostraca = launch.arg(redis.dir().to_str().unwrap()).start();
    ostraca.client().check("SET key ostraca GET", "before");
    redis.client().pipeline(["SET key redis", "SAVE"]);
    let theirs = fs::read(redis.dir().join("dump.rdb")).unwrap();
    ostraca.client().pipeline(["SAVE", "BGREWRITEAOF"]);
    ostraca.client().wait_for_info("aof_rewrite_in_progress", "0");
    assert!(ostraca.terminate().success());
    assert_eq!(fs::read(redis.dir().join("dump.rdb")).unwrap(), theirs);
    ostraca.restart();
    ostraca.client().check("GET key", "ostraca");
    redis.restart();
    redis.client().check("GET key", "redis");
}

/// Each follows the steps in `docs/persistence.md`.
#[test]
fn a_folder_goes_to_redis_or_valkey_and_comes_back() {
    for peer in [Launch::redis(), Launch::valkey()] {
        for appendonly in ["no", "yes"] {
            let flags = format!("--appendonly {appendonly}");
            let ostraca = Launch::ostraca().workers(4).flags(&flags);
            let mut server = ostraca.start();
            server.client().pipeline(["SET key ostraca", "RPUSH list a"]);
            assert!(server.client().try_call("SHUTDOWN SAVE").is_err());
            _ = fs::rename(server.dir().join("appendonlydir"), server.dir().join("aside"));

            assert!(server.try_restart_as(peer.clone()));
            let mut client = server.client();
            client.ok(["CONFIG", "SET", "appendonly", appendonly]);
            client.wait_for_info("aof_rewrite_in_progress", "0");
            client.check("SET key peer GET", "ostraca");
            let shutdown = if appendonly == "yes" { "SHUTDOWN NOSAVE" } else { "SHUTDOWN SAVE" };
            assert!(client.try_call(shutdown).is_err());
            server.wait_for_exit();

            assert!(server.try_restart_as(ostraca));
            server.client().check("GET key", "peer");
        }
    }
}
