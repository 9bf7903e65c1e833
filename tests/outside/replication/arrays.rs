//! Arrays travel both ways between ostraca and Redis 8.8, and never silently miss an older server.

use super::{assert_same_data, await_online, ostraca, redis, replica_of, start};
use ostraca_test_support::workload::Workload;
use ostraca_test_support::{Dataset, Launch, Server, wait_until};
use std::process::Command;

fn write(server: &Server, seed: u64) {
    let mut client = server.client();
    for steps in Workload::load("arrays").generate(seed, 600).chunks(50) {
        client.pipeline(steps.iter().cloned());
    }
    client.call(format!("ARRING ring 9 {seed} 1.5 3.0 -0.0 0.1 short a-longer-string"));
}

#[test]
fn a_snapshot_of_arrays_moves_in_and_back() {
    let mut server = Launch::redis().start();
    write(&server, 1);
    server.client().ok("SAVE");
    let expected = Dataset::read(&mut server.client());
    assert!(server.try_restart_as(Launch::ostraca().workers(3)));
    assert_eq!(Dataset::read(&mut server.client()).differences(&expected), [""; 0]);
    write(&server, 2);
    server.client().ok("SAVE");
    let expected = Dataset::read(&mut server.client());
    let saved = std::fs::read(server.dir().join("dump.rdb")).unwrap();
    let back = Launch::redis().file("dump.rdb", saved).start();
    assert_eq!(Dataset::read(&mut back.client()).differences(&expected), [""; 0]);
}

#[test]
fn an_aof_of_arrays_that_redis_rewrote_as_commands_moves_in() {
    let flags = "--appendonly yes --aof-use-rdb-preamble no";
    let mut server = Launch::redis().flags(flags).start();
    write(&server, 1);
    server.client().call("BGREWRITEAOF");
    server.client().wait_for_info("aof_rewrite_in_progress", "0");
    write(&server, 2);
    let expected = Dataset::read(&mut server.client());
    assert!(server.try_restart_as(Launch::ostraca().flags(flags)));
    assert_eq!(Dataset::read(&mut server.client()).differences(&expected), [""; 0]);
}

#[test]
fn arrays_reach_a_live_replica_both_ways() {
    let own = || Launch::ostraca().workers(4);
    for (primary, replica) in [(own(), Launch::redis()), (Launch::redis(), own())] {
        let primary = start(primary);
        write(&primary, 1);
        let replica = replica_of(&primary, replica);
        assert_same_data(&primary, &replica);
        for seed in 2..5 {
            write(&primary, seed);
            let mut client = primary.client();
            let payload = client.call("DUMP ring");
            client.ok([&b"RESTORE"[..], b"copy", b"0", payload.bytes(), b"REPLACE"]);
            assert_same_data(&primary, &replica);
        }
        assert_eq!(primary.client().info_number("sync_full"), 1);
    }
}

#[test]
fn payloads_digests_and_events_of_arrays_equal_those_of_redis() {
    let flags = "--enable-debug-command yes --notify-keyspace-events Eag";
    let [ours, theirs] = [Launch::ostraca(), Launch::redis()].map(|launch| {
        let server = launch.flags(flags).start();
        let (mut client, mut listener) = (server.client(), server.client());
        listener.call("PSUBSCRIBE *");
        let mut replies = client.pipeline([
            "ARSET k 2 a -7 1.5 3.0 0.1 05 2305843009213693952 12345678 a-longer-string",
            "ARMSET k 9000 far 40 near",
            "ARINSERT k first",
            "ARSEEK k 30",
            "ARDEL k 3 1",
            "ARDEL k 1",
            "DUMP k",
            "DEBUG DIGEST",
            "INFO keysizes",
            "ARRING k 3 a",
            "ARDELRANGE k 0 9",
        ]);
        replies.extend((0..8).map(|_| listener.read()));
        replies
    });
    assert_eq!(ours, theirs);
}

#[test]
fn a_server_without_arrays_is_refused_until_they_are_gone() {
    for older in [redis("8.6"), Launch::valkey()] {
        let primary = ostraca("");
        let replica = replica_of(&primary, older);
        let mut client = primary.client();
        client.call("SET present 1");
        client.check("WAIT 1 0", "1");
        client.call("ARSET readings 0 a");
        client.check("WAIT 1 100", "0");
        wait_until("its full sync is refused", || primary.log().contains("Refusing replica"));
        let reason = client.info_field("ostraca_last_unfit_for_replica");
        assert!(reason.contains("\"readings\"") && reason.contains("arrays"), "{reason}");

        client.ok("SAVE");
        let mut export = Command::new(env!("CARGO_BIN_EXE_ostraca"));
        export.args(["export", "--dir", ".", "--for", "redis-8.6", "out"]);
        let output = export.current_dir(primary.dir()).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains("\"readings\""), "{message}");

        client.call("DEL readings");
        await_online(&primary, &replica);
        assert_same_data(&primary, &replica);
    }
}
