//! A disk that takes no more, and then has room again.

use ostraca_test_support::Launch;

use crate::history::History;
use crate::{logging, wait_for_snapshots, write_ballast};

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
