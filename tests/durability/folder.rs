//! What an operator does with `dir`, `dbfilename` and the append-only files has Redis's result.

use std::fs;
use std::os::unix::fs::MetadataExt;

use ostraca_test_support::{Dataset, Launch, Server, encode, wait_until};

use crate::{
    assert_holds, files, foreign_rdb, key_in, key_in_displaced, logging, read, saving, size, tool,
    wait_for_snapshots, write_ballast, write_variety,
};

const REDIS_MANIFEST: &str = "appendonlydir/appendonly.aof.manifest";
const REDIS_AOF: &str = "appendonlydir/appendonly.aof.1.incr.aof";

fn with_redis_aof(launch: Launch, value: &str) -> Launch {
    let launch = launch.file(REDIS_MANIFEST, "file appendonly.aof.1.incr.aof seq 1 type i\n");
    launch.file(REDIS_AOF, encode(format!("SET key {value}")))
}

fn put(server: &Server, name: &str, bytes: impl AsRef<[u8]>) {
    fs::write(server.dir().join(name), bytes).unwrap();
}

fn beside(server: &Server, launch: Launch) -> Launch {
    launch.arg("--dir").arg(server.dir().to_str().unwrap())
}

#[test]
fn every_kind_of_save_leaves_a_whole_rdb_under_a_new_inode() {
    for workers in [1, 4, 64] {
        let mut server = saving(workers).start();
        let (mut client, path) = (server.client(), server.dir().join("dump.rdb"));
        client.pipeline((0..300).map(|item| format!("RPUSH huge {item:01000}")));
        let mut previous: Option<fs::File> = None;
        for (seed, way) in ["SAVE", "BGSAVE", "rule", "shutdown"].into_iter().enumerate() {
            write_variety(&mut client, 10 * seed as u64);
            let expected = Dataset::read(&mut client);
            match way {
                "shutdown" => assert!(server.terminate().success()),
                "rule" => client.ok(["CONFIG", "SET", "save", "1 1"]),
                command => assert!(!client.call(command).is_error()),
            }
            if way != "shutdown" {
                client.wait_for_info("rdb_changes_since_last_save", "0");
                wait_for_snapshots(&mut client);
                client.ok(["CONFIG", "SET", "save", "3600 1"]);
            }
            assert_holds(
                &Launch::ostraca().file("dump.rdb", read(&server, "dump.rdb")).start(),
                &expected,
            );
            if let Some(old) = previous.replace(fs::File::open(&path).unwrap()) {
                assert_ne!(old.metadata().unwrap().ino(), path.metadata().unwrap().ino());
            }
        }
        assert_eq!(files(&server, "rdb").len(), 1 + workers);
        assert!(files(&server, "tmp").is_empty() && files(&server, "kept").is_empty());
    }
}

#[test]
fn the_rdb_has_the_oldest_version_that_holds_its_data() {
    let server = Launch::ostraca().workers(4).start();
    let library = "#!lua name=library\nredis.register_function('f', function() return 7 end)";
    for (command, header) in [
        (vec!["HSET", "hash", "a", "1"], b"REDIS0009"),
        (vec!["FUNCTION", "LOAD", library], b"REDIS0010"),
        (vec!["HEXPIRE", "hash", "9000", "FIELDS", "1", "a"], b"REDIS0012"),
    ] {
        server.client().call(command);
        server.client().ok("SAVE");
        assert!(read(&server, "dump.rdb").starts_with(header));
    }
}

#[test]
fn a_restored_rdb_is_loaded_and_what_it_displaces_is_kept() {
    let mut server = saving(4).start();
    server.client().pipeline(["SET key ours", "SAVE"]);
    let own_backup = read(&server, "dump.rdb");
    // The last two have one size, and no checksum of their own.
    let backups = [(own_backup, "ours"), (foreign_rdb("one"), "one"), (foreign_rdb("two"), "two")];
    for (number, (backup, value)) in (1..).zip(backups) {
        server.client().ok(format!("SET key spoilt{number}"));
        assert!(server.terminate().success());
        put(&server, "dump.rdb", backup);
        server.restart();
        server.client().check("GET key", value);
        let folder = format!("dump.rdb.ostraca-displaced-{number}");
        assert_eq!(key_in_displaced(&server, &folder), format!("spoilt{number}"));
        assert!(server.log().contains(&format!("is kept in {folder}")));
    }
    assert!(server.log().contains("Loading dump.rdb: appendonly is no, and it is not ostraca's"));
}

#[test]
fn file_times_decide_nothing() {
    let mut server = saving(2).file("dump.rdb", foreign_rdb("old")).start();
    server.client().pipeline(["SET key new", "SAVE"]);
    server.kill();
    let bytes = read(&server, "dump.rdb");
    fs::remove_file(server.dir().join("dump.rdb")).unwrap();
    put(&server, "dump.rdb", bytes);
    server.restart();
    server.client().check("GET key", "new");
    assert!(server.log().contains("Loading the last save") && !server.log().contains("displaced"));
    assert_eq!(fs::read(&files(&server, "kept")[0]).unwrap(), foreign_rdb("old"));
}

#[test]
fn removing_the_rdb_or_the_aof_folder_removes_that_data() {
    let mut server = logging(2, "always").start();
    server.client().pipeline(["SET key saved", "SAVE", "SET key appended"]);
    server.kill();
    fs::rename(server.dir().join("appendonlydir"), server.dir().join("aside")).unwrap();
    server.restart();
    server.client().check("GET key", "saved");
    server.kill();
    fs::remove_dir_all(server.dir().join("appendonlydir")).unwrap();
    fs::remove_file(server.dir().join("dump.rdb")).unwrap();
    server.restart();
    server.client().check("GET key", "nil");
    assert_eq!(key_in_displaced(&server, "dump.rdb.ostraca-displaced-1"), "saved");
    assert!(server.try_restart_as(logging(2, "no").flags("--appenddirname aside")));
    server.client().check("GET key", "appended");
}

#[test]
fn an_aof_wins_over_a_foreign_rdb_which_a_save_then_keeps() {
    let mut server = logging(2, "always").file("dump.rdb", foreign_rdb("first")).start();
    server.client().check("SET key appended GET", "first");
    server.kill();
    put(&server, "dump.rdb", foreign_rdb("second"));
    server.restart();
    server.client().check("GET key", "appended");
    server.client().ok("SAVE");
    assert_eq!(key_in(read(&server, "dump.rdb")), "appended");
    assert_eq!(fs::read(&files(&server, "kept")[0]).unwrap(), foreign_rdb("second"));
}

#[test]
fn the_aof_of_redis_is_loaded_again_only_if_it_changed_while_ostraca_was_stopped() {
    let mut server = with_redis_aof(logging(2, "always"), "one").start();
    server.client().check("SET key ours GET", "one");
    server.restart();
    server.client().check("GET key", "ours");
    put(&server, REDIS_AOF, encode("SET key live"));
    assert!(server.terminate().success());
    server.restart();
    server.client().check("GET key", "ours");

    let manifest = "appendonlydir/appendonly.aof.ostraca.manifest";
    let before = read(&server, manifest);
    put(&server, REDIS_AOF, encode("SET key more"));
    wait_until("the change is noted", || read(&server, manifest) != before);
    server.restart();
    server.client().check("GET key", "ours");

    server.kill();
    put(&server, REDIS_AOF, encode("SET key back"));
    server.restart();
    server.client().check("GET key", "back");
    assert!(server.log().contains("they changed while ostraca was stopped"));
    assert_eq!(
        key_in_displaced(&server, "appendonlydir/appendonly.aof.ostraca-displaced-1"),
        "ours"
    );
    assert_eq!(read(&server, REDIS_AOF), encode("SET key back"));
}

#[test]
fn an_aof_is_not_loaded_without_appendonly() {
    let mut server = with_redis_aof(Launch::ostraca(), "appended").start();
    server.client().check("GET key", "nil");
    assert!(server.log().contains("is not loaded, because appendonly is no"));
    assert!(server.try_restart_as(logging(2, "no")));
    server.client().check("GET key", "appended");
}

#[test]
fn a_save_leaves_an_rdb_that_someone_else_changed() {
    let mut server = saving(2).start();
    let mut client = server.client();
    client.pipeline(["SET key old", "SAVE"]);
    let last_save = client.call("LASTSAVE");
    put(&server, "dump.rdb", foreign_rdb("theirs"));
    wait_until("a second passes", || {
        client.call("TIME").items()[0].integer() > last_save.integer()
    });
    client.pipeline(["SET key ours", "SAVE"]);
    assert_eq!(read(&server, "dump.rdb"), foreign_rdb("theirs"));
    assert_eq!(client.call("LASTSAVE"), last_save);
    assert_eq!(client.info_field("ostraca_rdb_changed_by_others"), "1");
    assert!(server.log().contains("Someone else has changed dump.rdb"));

    // The advice in the server log loses nothing, with or without a restart.
    fs::rename(server.dir().join("dump.rdb"), server.dir().join("theirs")).unwrap();
    server.restart();
    server.client().check("GET key", "ours");
    put(&server, "dump.rdb", foreign_rdb("theirs"));
    server.client().ok("SAVE");
    fs::rename(server.dir().join("dump.rdb"), server.dir().join("theirs")).unwrap();
    server.client().ok("SAVE");
    assert_eq!(server.client().info_field("ostraca_rdb_changed_by_others"), "0");
    assert_eq!(key_in(read(&server, "dump.rdb")), "ours");

    put(&server, "dump.rdb", foreign_rdb("restored"));
    server.client().ok("SET key last");
    assert!(server.terminate().success());
    server.restart();
    server.client().check("GET key", "restored");
    assert_eq!(key_in_displaced(&server, "dump.rdb.ostraca-displaced-1"), "last");
}

#[test]
fn instances_share_a_dir_and_nothing_else() {
    let first = saving(2).flags("--dbfilename a.rdb --appendonly yes").start();
    let others = [
        "--dbfilename b.rdb",
        "--dbfilename c.rdb --appendonly yes --appendfilename c.aof",
        "--dbfilename d.rdb --appendonly yes --appenddirname d",
    ];
    let others = others.map(|flags| beside(&first, saving(3).flags(flags)).start());
    let mut servers: Vec<_> = [first].into_iter().chain(others).collect();
    for (number, server) in servers.iter().enumerate() {
        server.client().check(format!("SET key {number} GET"), "nil");
        server.client().ok("SAVE");
    }
    for (number, name) in ["a.rdb", "b.rdb", "c.rdb", "d.rdb"].into_iter().enumerate() {
        servers[number].restart();
        servers[number].client().check("GET key", &number.to_string());
        let (is_done, messages) = tool(&servers[0], "export", &["--dbfilename", name, "out"]);
        assert!(is_done, "{messages}");
        assert_eq!(key_in(read(&servers[0], "out")), number.to_string());
    }
    assert!(tool(&servers[0], "export", &["out"]).1.contains("choose with --dbfilename"));
    let refusal = beside(&servers[0], saving(1).flags("--dbfilename b.rdb")).refusal();
    assert!(refusal.contains("another ostraca is using b.rdb"), "{refusal}");
}

#[test]
fn a_save_follows_config_set_dir_and_dbfilename() {
    let mut server = logging(2, "no").flags("--enable-protected-configs yes").start();
    let (mut client, elsewhere) = (server.client(), tempfile::tempdir().unwrap());
    client.pipeline(["SET key 1", "SAVE", "SET key 2", "CONFIG SET dbfilename other.rdb", "SAVE"]);
    client.ok(["CONFIG", "SET", "dir", elsewhere.path().to_str().unwrap()]);
    client.pipeline(["SET key 3", "SAVE"]);
    assert_eq!(key_in(read(&server, "dump.rdb")), "1");
    assert_eq!(key_in(read(&server, "other.rdb")), "2");
    assert_eq!(key_in(fs::read(elsewhere.path().join("other.rdb")).unwrap()), "3");
    client.call("BGREWRITEAOF");
    wait_for_snapshots(&mut client);
    client.ok("SET key 4");
    assert!(
        server
            .try_restart_as(logging(2, "no").arg("--dir").arg(elsewhere.path().to_str().unwrap()))
    );
    server.client().check("GET key", "4");
}

#[test]
fn an_acknowledged_flushall_survives_a_kill() {
    let library = "#!lua name=library\nredis.register_function('flush', function() \
        redis.call('FLUSHALL') return redis.call('SET', 'after', 1) end)";
    let script = "redis.call('FLUSHALL') return redis.call('SET', 'after', 1)";
    let ways: [(&[&[&str]], &str); 6] = [
        (&[&["FLUSHALL"]], "[]"),
        (&[&["FLUSHALL", "ASYNC"]], "[]"),
        (&[&["BGSAVE"], &["FLUSHALL"]], "[]"),
        (&[&["MULTI"], &["FLUSHALL"], &["SET", "after", "1"], &["EXEC"]], "[after]"),
        (&[&["EVAL", script, "0"]], "[after]"),
        (&[&["FCALL", "flush", "0"]], "[after]"),
    ];
    for workers in [1, 4] {
        let mut server = saving(workers).start();
        server.client().call(["FUNCTION", "LOAD", library]);
        for (commands, keys) in ways {
            let mut client = server.client();
            write_ballast(&mut client, 3000);
            client.ok("SAVE");
            let replies = client.pipeline(commands.iter().map(|words| words.to_vec()));
            assert!(!replies.iter().any(|reply| reply.is_error()), "{replies:?}");
            if commands[0] == ["BGSAVE"] {
                wait_for_snapshots(&mut client);
                assert_eq!(client.info_field("rdb_last_bgsave_status"), "ok");
            }
            server.restart();
            server.client().check("EXISTS ballast:0", "0");
            server.client().check("KEYS *", keys);
            assert_eq!(server.client().call("FUNCTION LIST").items().len(), 1);
        }
    }
}

#[test]
fn only_a_rewrite_discards_the_aof_so_a_flushall_can_be_cut_off() {
    let mut server = saving(1).flags("--appendonly yes").start();
    let mut client = server.client();
    client.ok("SET key precious");
    let aof = files(&server, "aof").remove(0);
    let before = size(&aof);
    client.ok("SAVE");
    client.ok("FLUSHALL");
    client.ok(["CONFIG", "SET", "save", "1 0"]);
    client.wait_for_info("rdb_saves", "2");
    assert!(server.terminate().success());
    crate::cut(&aof, before);
    server.restart();
    server.client().check("GET key", "precious");
    server.client().call("BGREWRITEAOF");
    wait_for_snapshots(&mut server.client());
    assert!(!aof.exists());
}
