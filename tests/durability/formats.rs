//! Folders of each released format. Never regenerate them: they stand for the files that users
//! have.

use crate::{failing_disk, foreign_rdb, read, tool};
use ostraca_test_support::{Launch, Server, encode};
use std::fs;
use std::path::Path;

/// That of `version-1`, with Redis's files imported and yet to be renamed.
const PENDING_MANIFEST: &str = "ostraca-manifest 1\nsnapshot 1 2\nlog 1 2 2\nlog 2 2\n\
    imported \"dump.rdb\"\nimported \"appendonly.aof\"\nchecksum ec19cb78\n";

pub fn in_folder(name: &str, flags: &str) -> Launch {
    let root = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/durability")).join(name);
    let mut launch = Launch::ostraca().workers(3).flags(flags);
    for folder in [root.clone(), root.join("appendonlydir")] {
        for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
            if path.is_file() {
                let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
                launch = launch.file(name, fs::read(&path).unwrap());
            }
        }
    }
    launch
}

#[track_caller]
fn assert_whole(server: &Server) {
    let mut client = server.client();
    client.check("MGET string counter first second", "[text 3 1 2]");
    client.check("PEXPIRETIME string", "4102444800000");
    client.check("LRANGE list 0 -1", "[a b c]");
    client.check("SMEMBERS set", "[1 2]");
    client.check("ZRANGE sorted 0 -1 WITHSCORES", "[a 1.5]");
    client.check("HPEXPIRETIME hash FIELDS 2 a b", "[4102444800000 -1]");
    client.check("XRANGE stream - +", "[[1-1 [a 1]]]");
    client.ok("SELECT 2");
    client.check("MGET saved logged", "[1 2]");
}

#[test]
fn version_1_is_converted_by_the_first_instance_to_open_it() {
    for flags in
        ["", "--appendonly yes", "--dbfilename a.rdb", "--dbfilename a.rdb --appendonly yes"]
    {
        let mut server = in_folder("version-1", flags).start();
        assert_whole(&server);
        assert!(!server.dir().join("ostraca.manifest").exists());
        let other = Launch::ostraca().flags("--dbfilename b.rdb --dir");
        other.arg(server.dir().to_str().unwrap()).start().client().check("DBSIZE", "0");
        server.restart();
        assert_whole(&server);
    }
}

#[test]
fn version_1_is_served_from_a_full_disk_and_converted_later() {
    let (_library, preload) = failing_disk();
    for flags in ["", "--appendonly yes"] {
        let mut server = in_folder("version-1", flags).under(&preload).file("full", "").start();
        assert_whole(&server);
        server.kill();
        assert!(tool(&server, "check", &[]).0);
        assert!(tool(&server, "export", &["out"]).0);
        assert_whole(&Launch::ostraca().file("dump.rdb", read(&server, "out")).start());
        fs::remove_file(server.dir().join("full")).unwrap();
        for _ in 0..2 {
            server.restart();
            assert_whole(&server);
        }
    }
}

#[test]
fn version_1_does_not_import_again_what_it_has_imported() {
    for first in ["", "--appendonly yes"] {
        let launch = in_folder("version-1", first).file("ostraca.manifest", PENDING_MANIFEST);
        let launch = launch.file("dump.rdb", foreign_rdb("stale"));
        let mut server = launch.file("appendonly.aof", encode("SET key stale")).start();
        assert_whole(&server);
        assert!(server.try_restart_as(Launch::ostraca().flags("--appendonly yes")));
        assert_whole(&server);
        server.client().check("GET key", "nil");
    }
}

#[test]
fn an_import_that_version_1_did_not_commit_is_done_again() {
    let launch = Launch::ostraca().file("ostraca-1-0.rdb", "REDIS00");
    launch
        .clone()
        .file("dump.rdb", foreign_rdb("value"))
        .start()
        .client()
        .check("GET key", "value");
    assert!(launch.refusal().contains("ostraca.manifest is not"));
}

#[test]
fn a_backup_restored_over_version_1_is_loaded_and_the_old_files_stay() {
    let mut server = in_folder("version-1", "").file("dump.rdb", foreign_rdb("backup")).start();
    server.client().check("MGET key string", "[backup nil]");
    server.kill();
    fs::remove_file(server.dir().join("dump.rdb")).unwrap();
    server.restart();
    assert_whole(&server);
}

#[test]
fn version_2_loads_from_its_aof_and_from_its_snapshot() {
    for (flags, reason, last) in [
        ("--appendonly yes", "Loading the AOF", "appended"),
        ("", "Loading the last save", "saved"),
    ] {
        let server = in_folder("version-2", flags).start();
        assert_whole(&server);
        let mut client = server.client();
        client.ok("SELECT 2");
        client.check("GET last", last);
        client.check("BF.MEXISTS filter a b", "[1 0]");
        assert!(server.log().contains(reason) && !server.log().contains("instead"));
    }
}
