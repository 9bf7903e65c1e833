//! A disk that is full, read-only or cannot sync, and then works again.

use crate::history::History;
use crate::{
    failing_disk, files, foreign_rdb, logging, read, saving, wait_for_snapshots, write_ballast,
};
use ostraca_test_support::{Launch, wait_until};
use std::fs;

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

/// The system may drop the pages that it failed to sync, so a later sync of that file proves
/// nothing.
#[test]
fn after_a_failed_sync_the_data_is_written_anew() {
    let (_library, preload) = failing_disk();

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

#[test]
fn a_start_on_a_full_disk_serves_reads_and_takes_writes_once_there_is_room() {
    let (_library, preload) = failing_disk();
    for switch in ["full", "read-only"] {
        let mut server = logging(4, "always").under(&preload).start();
        server.client().ok("SET key value");
        server.kill();
        fs::write(server.dir().join(switch), "").unwrap();
        server.restart();
        let mut client = server.client();
        client.check("GET key", "value");
        client.fails("SET other 1", "MISCONF");
        fs::remove_file(server.dir().join(switch)).unwrap();
        client.call("BGREWRITEAOF");
        client.wait_for("SET other 1", "OK");
        server.restart();
        server.client().check("MGET key other", "[value 1]");
    }
}

#[test]
fn files_of_redis_are_served_from_a_full_or_read_only_folder() {
    let (_library, preload) = failing_disk();
    for (switch, appendonly) in
        [("full", "no"), ("full", "yes"), ("read-only", "no"), ("read-only", "yes")]
    {
        let launch = saving(2).under(&preload).flags(&format!("--appendonly {appendonly}"));
        let server = launch.file("dump.rdb", foreign_rdb("value")).file(switch, "").start();
        let mut client = server.client();
        client.check("GET key", "value");
        client.fails("SAVE", "ERR");
        client.ok("CONFIG SET appendonly no");
        client.ok("CONFIG SET stop-writes-on-bgsave-error no");
        client.wait_for("SET other 1", "OK");
        assert_eq!(read(&server, "dump.rdb"), foreign_rdb("value"));
    }
}

/// Such a file cannot be replaced by renaming, so the save fails, as in Redis.
#[test]
fn a_bind_mounted_rdb_is_loaded_and_an_unfinished_save_is_no_restore() {
    let (_library, preload) = failing_disk();
    let launch = saving(2).under(&preload).file("dump.rdb", foreign_rdb("old"));
    let mut server = launch.file("mounted", "").start();
    for (old, new) in [("old", "new"), ("new", "newer")] {
        server.client().check(format!("SET key {new} GET"), old);
        server.client().fails("SAVE", "ERR");
        server.restart();
    }
    server.client().check("GET key", "newer");
    assert_eq!(read(&server, "dump.rdb"), foreign_rdb("old"));
    assert_eq!((files(&server, "tmp").len(), files(&server, "kept").len()), (1, 1));
}

#[test]
fn a_file_system_that_cannot_sync_a_directory_is_used_as_any_other() {
    let (_library, preload) = failing_disk();
    let mut server = logging(2, "always").under(&preload).file("no-directory-sync", "").start();
    let replies = server.client().pipeline(["SET key value", "SAVE", "BGREWRITEAOF"]);
    assert!(!replies.iter().any(|reply| reply.is_error()), "{replies:?}");
    wait_for_snapshots(&mut server.client());
    assert_eq!(server.client().info_field("aof_last_bgrewrite_status"), "ok");
    server.restart();
    server.client().check("GET key", "value");
}

#[test]
fn a_rewrite_and_a_save_have_descriptors_with_every_client_connected() {
    for (workers, limit) in [(16, 200), (64, 600)] {
        let server = logging(workers, "everysec").ulimit(&format!("-n {limit}")).start();
        let maxclients = server.client().call("CONFIG GET maxclients").items()[1].integer();
        let mut client = server.client();
        client.wait_for_info("connected_clients", "1");
        let mut others: Vec<_> = (1..maxclients).map(|_| server.client()).collect();
        for other in &mut others {
            other.check("PING", "PONG");
        }
        for command in ["BGREWRITEAOF", "BGSAVE", "BGREWRITEAOF"] {
            client.call(command);
            wait_for_snapshots(&mut client);
            assert_eq!(client.info_field("aof_last_bgrewrite_status"), "ok");
            assert_eq!(client.info_field("rdb_last_bgsave_status"), "ok");
            client.ok("SET key value");
        }
    }
}
