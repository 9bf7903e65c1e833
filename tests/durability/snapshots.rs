//! When data is saved, and that all of it comes back.

use std::time::Duration;

use ostraca_test_support::{Dataset, Launch, at_1_and_4_workers, wait_until};

use crate::{assert_holds, files, logging, wait_for_snapshots, write_ballast, write_variety};

#[test]
fn any_worker_count_loads_any_snapshot_and_log() {
    let mut server = logging(4, "no").start();
    for (seed, workers) in [3, 1, 4, 4, 2].into_iter().enumerate() {
        let mut client = server.client();
        write_variety(&mut client, 10 * seed as u64);
        if seed % 2 == 1 {
            client.call("BGREWRITEAOF");
            wait_for_snapshots(&mut client);
            write_variety(&mut client, 100 * seed as u64);
        }
        let expected = Dataset::read(&mut client);
        assert!(server.try_restart_as(logging(workers, "no")));
        assert_holds(&server, &expected);
    }
}

#[test]
fn a_snapshot_is_blind_to_what_follows_its_start() {
    at_1_and_4_workers(|launch| {
        let mut server = launch.flags("--appendonly yes").start();
        let mut client = server.client();
        write_variety(&mut client, 1);
        write_ballast(&mut client, 3000);
        client.pipeline((0..3000).map(|item| format!("RPUSH huge {item:0100}")));
        let expected = Dataset::read(&mut client);
        let changes = [
            "LPOP huge 5",
            "APPEND ballast:1 x",
            "RENAME ballast:2 new",
            "MOVE ballast:3 1",
            "PEXPIRE ballast:4 1",
            "SWAPDB 0 3",
            "FLUSHDB",
            "SET ballast:5 x",
            "FLUSHALL ASYNC",
        ];
        let replies = client.pipeline(["BGSAVE"].iter().chain(&changes));
        assert!(!replies.iter().any(|reply| reply.is_error()), "{replies:?}");
        wait_for_snapshots(&mut client);
        assert!(server.try_restart_as(Launch::ostraca()));
        assert_holds(&server, &expected);
    });
}

#[test]
fn save_rules_and_shutdown_save() {
    let mut server = Launch::ostraca().workers(2).arg("--save").arg("1 2").start();
    let mut client = server.client();
    client.ok("MSET a 1 b 2");
    client.wait_for_info("rdb_saves", "1");
    wait_for_snapshots(&mut client);
    assert_eq!(client.info_number("rdb_changes_since_last_save"), 0);
    assert_eq!(client.call("LASTSAVE").integer() as u64, client.info_number("rdb_last_save_time"));
    for (key, command) in [("c", Some("SHUTDOWN")), ("d", Some("SHUTDOWN NOSAVE")), ("e", None)] {
        server.client().ok(["SET", key, "3"]);
        let status = match command {
            Some(command) => server
                .client()
                .try_call(command)
                .map_or_else(|_| server.wait_for_exit(), |reply| panic!("{reply}")),
            None => server.terminate(),
        };
        assert!(status.success());
        server.restart();
    }
    server.client().check("MGET a b c d e", "[1 2 3 nil 3]");
}

#[test]
fn the_aof_can_be_switched_on_and_rewrites_itself() {
    let mut server =
        Launch::ostraca().workers(2).flags("--auto-aof-rewrite-min-size 20000").start();
    let mut client = server.client();
    client.ok("SET before 1");
    client.ok("CONFIG SET appendonly yes");
    client.ok("SET during 2");
    wait_for_snapshots(&mut client);
    let rewrites = client.info_number("aof_rewrites");
    client.pipeline(vec!["INCR counter"; 2000]);
    wait_until("the log is rewritten", || client.info_number("aof_rewrites") > rewrites);
    wait_for_snapshots(&mut client);
    assert_eq!((files(&server, "aof").len(), files(&server, "rdb").len()), (2, 2));
    client.ok("SET after 3");
    assert!(server.try_restart_as(logging(2, "no")));
    server.client().check("MGET before during counter after", "[1 2 2000 3]");
}

#[test]
fn replay_neither_restarts_nor_applies_deadlines() {
    let mut server = logging(2, "no").start();
    let mut client = server.client();
    client.pipeline(["SET long 1 EX 1000", "SET short 1 PX 300", "SET kept 1 PX 60000"]);
    client.call("BGREWRITEAOF");
    wait_for_snapshots(&mut client);
    client.pipeline([
        "MULTI",
        "SET brief 1 PX 300",
        "INCR brief",
        "SET saved 1 PX 300",
        "PERSIST saved",
        "EXEC",
    ]);
    let deadline = client.call("PEXPIRETIME long");
    server.kill();
    std::thread::sleep(Duration::from_millis(301));
    server.restart();
    let mut client = server.client();
    assert_eq!(client.call("PEXPIRETIME long"), deadline);
    client.check("MGET short brief saved", "[nil nil 1]");
    client.check("RPUSH short new", "1");
    server.restart();
    server.client().check("LRANGE short 0 -1", "[new]");
}

#[test]
fn functions_streams_and_filters_survive_in_a_log_and_in_a_snapshot() {
    const LIBRARY: &str = "#!lua name=library\n\
        redis.register_function('add', function(keys) return redis.call('INCR', keys[1]) end)";
    let questions = [
        "FUNCTION LIST WITHCODE",
        "GET counter",
        "BF.MEXISTS filter a b",
        "PEXPIRETIME filter",
        "XRANGE stream - +",
        "XINFO GROUPS stream",
        "XPENDING stream group",
    ];
    let mut server = logging(3, "no").flags("--enable-debug-command yes").start();
    let mut client = server.client();
    client.check(["FUNCTION", "LOAD", LIBRARY], "library");
    client.pipeline([
        "FCALL add 1 counter",
        "BF.ADD filter a",
        "EXPIRE filter 9000",
        "XADD stream * a 1",
        "XGROUP CREATE stream group 0",
        "XREADGROUP GROUP group reader STREAMS stream >",
    ]);
    let expected = client.pipeline(questions);
    assert!(!expected.iter().any(|reply| reply.is_error()), "{expected:?}");
    for (command, appendonly) in [("DEBUG LOADAOF", "yes"), ("SAVE", "no")] {
        server.client().ok(command);
        assert!(
            server.try_restart_as(Launch::ostraca().flags(&format!("--appendonly {appendonly}")))
        );
        assert_eq!(server.client().pipeline(questions), expected);
    }
    let copy = Launch::ostraca().file("dump.rdb", crate::read(&server, "dump.rdb")).start();
    assert_eq!(copy.client().pipeline(questions), expected);
    assert!(!server.log().contains("failed"));
}

#[test]
fn debug_reloads_keep_the_data() {
    let server = logging(3, "no").flags("--enable-debug-command yes").start();
    let mut client = server.client();
    for (seed, command) in [(1, "DEBUG LOADAOF"), (2, "DEBUG RELOAD"), (3, "DEBUG LOADAOF")] {
        write_variety(&mut client, seed);
        let expected = Dataset::read(&mut client);
        client.ok(command);
        assert_holds(&server, &expected);
    }
}
