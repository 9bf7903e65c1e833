//! A disk that takes no more or cannot sync, and then works again.

use std::fs;
use std::process::Command;

use ostraca_test_support::{Launch, wait_until};

use crate::history::History;
use crate::{files, logging, wait_for_snapshots, write_ballast};

#[test]
fn a_full_disk_refuses_writes_and_keeps_every_promise() {
    for (policy, gets_room) in [("everysec", true), ("everysec", false), ("always", true)] {
        let (mut server, mut history) = (logging(4, policy).start(), History::new(0));
        server.limit_file_size(Some(20_000));
        let mut writer = server.client();
        while history.advance(&mut writer) {}
        let mut client = server.client();
        client.wait_for_info("aof_last_write_status", "err");
        client.fails("SET key value", "MISCONF Errors writing to the AOF file");
        client.fails(["EVAL", "return redis.call('SET', 'key', 'value')", "0"], "MISCONF");
        client.check("GET key", "nil");
        if gets_room {
            server.limit_file_size(None);
            client.wait_for("SET key value", "OK");
        }
        server.restart();
        history.resume(&mut server.client(), history.acknowledged);
        server.client().check("GET key", if gets_room { "value" } else { "nil" });
    }
}

#[test]
fn a_failed_snapshot_stops_writes_and_leaves_the_last_one() {
    let mut server = Launch::ostraca().workers(2).arg("--save").arg("3600 1").start();
    let mut client = server.client();
    client.ok("SET key old");
    client.ok("SAVE");
    write_ballast(&mut client, 5000);
    server.limit_file_size(Some(20_000));
    client.fails("SAVE", "ERR");
    client.fails("SHUTDOWN", "Errors trying to SHUTDOWN");
    client.call("BGSAVE");
    wait_for_snapshots(&mut client);
    assert_eq!(client.info_field("rdb_last_bgsave_status"), "err");
    client.fails("SET key new", "MISCONF");
    client.ok("CONFIG SET stop-writes-on-bgsave-error no");
    client.ok("SET key new");
    client.ok("CONFIG SET stop-writes-on-bgsave-error yes");
    client.fails("SET key new", "MISCONF");
    assert!(crate::tool(&server, "check", &[]).0);
    server.limit_file_size(None);
    client.ok("SAVE");
    client.ok("SET key unsaved");
    server.restart();
    server.client().check("GET key", "new");
    server.client().check("DBSIZE", "5001");
}

/// The system may drop the pages that it failed to sync, so a later sync of that file proves nothing.
#[test]
fn after_a_failed_sync_the_data_is_written_anew() {
    let dir = tempfile::tempdir().unwrap();
    let (source, library) = (dir.path().join("failing_sync.c"), dir.path().join("failing_sync.so"));
    fs::write(&source, include_str!("failing_sync.c")).unwrap();
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
    assert!(built.unwrap().success());
    let preload = format!("env LD_PRELOAD={}", library.display());

    let mut server = logging(4, "always").under(&preload).start();
    let (mut client, mut history) = (server.client(), History::new(0));
    assert!((0..20).all(|_| history.advance(&mut client)));
    let (suspect, switch) = (files(&server, "aof"), server.dir().join("failing"));
    fs::write(&switch, "").unwrap();
    assert!(server.client().try_call("SET unsure 1").is_err(), "the write was answered");
    client.wait_for_info("aof_last_write_status", "err");
    wait_until("writes are refused", || client.call("PING").is_error());
    client.fails("SET key value", "MISCONF");

    fs::remove_file(switch).unwrap();
    client.wait_for("SET key value", "OK");
    wait_until("the old log is gone", || suspect.iter().all(|path| !path.exists()));
    server.restart();
    history.resume(&mut server.client(), history.acknowledged);
    server.client().check("GET key", "value");
}
