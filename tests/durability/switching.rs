//! Switching the AOF off and on, in a running server and across a restart.

use ostraca_test_support::{Launch, wait_until};

use crate::{key_in, key_in_displaced, logging, read, saving, tool, wait_for_snapshots};

const DISPLACED: &str = "appendonlydir/appendonly.aof.ostraca-displaced-1";

#[test]
fn an_aof_that_was_switched_off_is_kept_but_never_served() {
    for is_killed in [true, false] {
        let mut server = logging(2, "always").start();
        server.client().pipeline([
            "SET key older",
            "SAVE",
            "SET key old",
            "CONFIG SET appendonly no",
        ]);
        server.client().ok("SET later 1");
        if is_killed {
            wait_until("the AOF is off", || server.log().contains("The AOF is off"));
        } else {
            assert!(server.terminate().success());
        }
        server.restart();
        server.client().check("GET key", "nil");
        assert!(server.log().contains("Starting empty: the AOF was switched off"));
        assert_eq!(key_in_displaced(&server, DISPLACED), "old");
    }
}

#[test]
fn a_snapshot_takes_the_place_of_an_aof_that_was_switched_off() {
    for (launch, command) in [(saving(2), "PING"), (Launch::ostraca(), "SAVE")] {
        let mut server = launch.flags("--appendonly yes").start();
        let mut client = server.client();
        client.pipeline([
            "SET key old",
            "MULTI",
            "CONFIG SET appendonly no",
            "SET key new",
            "EXEC",
        ]);
        wait_until("the AOF is off", || server.log().contains("The AOF is off"));
        client.call(command);
        client.wait_for_info("rdb_saves", "1");
        wait_for_snapshots(&mut client);
        server.restart();
        server.client().check("GET key", "new");
    }
}

#[test]
fn an_aof_is_also_off_after_a_save_of_the_shards_files_only() {
    let mut server = saving(2).flags("--appendonly yes").start();
    let (mut client, rdb) = (server.client(), server.dir().join("dump.rdb"));
    std::fs::write(&rdb, crate::foreign_rdb("theirs")).unwrap();
    client.pipeline(["SET key old", "CONFIG SET appendonly no"]);
    wait_until("the AOF is off", || server.log().contains("The AOF is off"));
    client.ok("SET key new");
    client.wait_for("SAVE", "OK");
    std::fs::remove_file(rdb).unwrap();
    server.restart();
    server.client().check("GET key", "new");
}

#[test]
fn a_time_without_appendonly_is_not_undone_by_the_old_aof() {
    let with_aof = saving(2).flags("--appendonly yes");
    let mut server = with_aof.start();
    server.client().ok("SET key old");
    assert!(server.terminate().success());
    assert!(server.try_restart_as(saving(2)));
    server.client().check("SET key new GET", "old");
    assert!(server.terminate().success());
    assert!(server.try_restart_as(with_aof));
    server.client().check("GET key", "new");
}

#[test]
fn a_mistaken_start_without_appendonly_leaves_the_aof() {
    let mut server = logging(2, "always").start();
    server.client().ok("SET key appended");
    assert!(server.try_restart_as(saving(2)));
    server.client().check("SET key saved GET", "nil");
    assert!(server.terminate().success());
    for (flags, value) in [(&["out"][..], "saved"), (&["--appendonly", "yes", "out"], "appended")] {
        assert!(tool(&server, "export", flags).0);
        assert_eq!(key_in(read(&server, "out")), value);
    }
    assert!(server.try_restart_as(logging(2, "always")));
    server.client().check("GET key", "appended");
}

#[test]
fn switching_on_keeps_an_aof_that_was_not_loaded_and_survives_a_shutdown_at_once() {
    let mut server = logging(2, "always").start();
    server.client().ok("SET key earlier");
    assert!(server.try_restart_as(Launch::ostraca()));
    server.client().pipeline(["CONFIG SET appendonly yes", "SET key later"]);
    assert!(server.terminate().success());
    assert!(server.try_restart_as(logging(2, "always")));
    server.client().check("GET key", "later");
    assert_eq!(key_in_displaced(&server, DISPLACED), "earlier");
}

#[test]
fn a_rewrite_without_appendonly_leaves_an_aof_to_start_from() {
    let mut server = Launch::ostraca().start();
    server.client().pipeline(["SET key value", "BGREWRITEAOF"]);
    wait_for_snapshots(&mut server.client());
    assert!(!server.dir().join("dump.rdb").exists());
    assert!(server.try_restart_as(logging(2, "no")));
    server.client().check("GET key", "value");
}
