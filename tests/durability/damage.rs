//! Files that are torn, damaged, ambiguous or in use.

use crate::{
    assert_holds, contents, cut, files, logging, size, tool, wait_for_snapshots, write_ballast,
    write_variety,
};
use ostraca_test_support::{Dataset, Launch, Server, wait_until};
use std::fs;
use std::process::Command;

/// The length of an AOF's first line.
const SIGNATURE: u64 = 16;

/// A stopped server, whose one AOF holds the keys `a`, `b` and `c` in three frames.
fn three_writes() -> Server {
    let mut server = logging(1, "always").start();
    ["SET a 1", "SET b 2", "SET c 3"].iter().for_each(|command| server.client().ok(command));
    server.kill();
    server
}

/// Where the frame of a round begins.
fn frame_at(bytes: &[u8], round: u64) -> usize {
    String::from_utf8_lossy(bytes).find(&format!("#{round:012x} ")).unwrap()
}

#[test]
fn a_torn_tail_is_cut_with_a_warning_unless_that_is_forbidden() {
    let mut server = three_writes();
    let log = files(&server, "aof").remove(0);
    let (whole, bytes) = (size(&log), fs::read(&log).unwrap());
    cut(&log, whole - 1);
    assert!(!server.try_restart_as(logging(1, "always").flags("--aof-load-truncated no")));
    assert_eq!(size(&log), whole - 1);
    assert!(server.try_restart_as(logging(1, "always")));
    server.client().check("MGET a b c", "[1 2 nil]");
    let kept = frame_at(&bytes, 3) as u64;
    assert_eq!(size(&log), kept);
    assert_eq!(
        fs::read(&files(&server, "removed")[0]).unwrap(),
        bytes[kept as usize..whole as usize - 1]
    );
    assert!(server.log().contains("The rest is kept in"));
}

#[test]
fn a_flushall_is_undone_by_cutting_the_file_that_has_it() {
    let mut server = logging(4, "always").start();
    for command in ["SET a 1", "SET b 2", "FLUSHALL", "SET c 3"] {
        server.client().ok(command);
    }
    server.kill();
    for log in files(&server, "aof") {
        if let Some(offset) = fs::read_to_string(&log).unwrap().find("FLUSHALL") {
            cut(&log, offset as u64);
        }
    }
    server.restart();
    server.client().check("MGET a b c", "[1 2 nil]");
}

#[test]
fn damage_in_a_log_is_refused_until_it_is_repaired() {
    let mut server = three_writes();
    assert!(tool(&server, "check", &[]).0);
    let log = files(&server, "aof").remove(0);
    let mut bytes = fs::read(&log).unwrap();
    let (frame, next) = (frame_at(&bytes, 2), frame_at(&bytes, 3));
    bytes[next - 3] ^= 1;
    fs::write(&log, &bytes).unwrap();
    let (before, place) =
        (contents(&server), format!("{}, at byte {frame}", log.file_name().unwrap().display()));
    assert!(!server.try_restart_as(logging(1, "always")));
    let (is_sound, report) = tool(&server, "check", &[]);
    assert!(!is_sound && report.contains(&place) && server.log().contains(&place), "{report}");
    assert_eq!(contents(&server), before);
    assert!(tool(&server, "check", &["--repair"]).0);
    assert_eq!(fs::read(&files(&server, "removed")[0]).unwrap(), bytes[frame..]);
    server.restart();
    server.client().check("MGET a b c", "[1 nil nil]");
}

#[test]
fn an_emptied_aof_is_reported_and_the_other_shards_bytes_are_kept() {
    for workers in [1, 4] {
        let mut server = logging(workers, "always").start();
        write_ballast(&mut server.client(), 100);
        server.kill();
        let mut aofs = files(&server, "aof");
        let emptied = aofs.remove(0);
        cut(&emptied, 0);
        let written: u64 = aofs.iter().map(|path| size(path) - SIGNATURE).sum();
        let (is_sound, report) = tool(&server, "check", &[]);
        let complaint = format!("{} has been emptied", emptied.file_name().unwrap().display());
        assert!(!is_sound && report.contains(&complaint), "{report}");
        assert!(!server.try_restart_as(logging(1, "no").flags("--aof-load-truncated no")));
        assert!(server.try_restart_as(logging(1, "no")));
        assert!(server.log().contains(&complaint));
        assert_eq!(files(&server, "removed").iter().map(|path| size(path)).sum::<u64>(), written);
        assert!(tool(&server, "check", &[]).0);
    }
}

#[test]
fn the_rdb_stands_in_for_a_damaged_or_missing_file_of_a_shard() {
    let mut server = Launch::ostraca().workers(2).start();
    write_variety(&mut server.client(), 1);
    server.client().ok("SAVE");
    let expected = Dataset::read(&mut server.client());
    let file = files(&server, "rdb").remove(2);
    let name = file.file_name().unwrap().display();
    cut(&file, size(&file) - 1);
    server.restart();
    assert_holds(&server, &expected);
    assert!(server.log().contains(&format!("{name}, at byte")));
    assert!(!tool(&server, "check", &["--repair"]).0);
    fs::remove_file(&file).unwrap();
    server.restart();
    assert_holds(&server, &expected);
}

#[test]
fn a_damaged_rdb_or_base_is_refused() {
    for (appendonly, command) in [("no", "SAVE"), ("yes", "BGREWRITEAOF")] {
        let launch = Launch::ostraca().workers(2).flags(&format!("--appendonly {appendonly}"));
        let mut server = launch.start();
        write_variety(&mut server.client(), 1);
        server.client().call(command);
        wait_for_snapshots(&mut server.client());
        let file = files(&server, "rdb").remove(0);
        cut(&file, size(&file) - 1);
        let before = contents(&server);
        assert!(!server.try_restart_as(launch));
        assert!(
            server.log().contains(&format!("{}, at byte", file.file_name().unwrap().display()))
        );
        assert!(!tool(&server, "check", &[]).0);
        assert_eq!(contents(&server), before);
    }
}

#[test]
fn data_files_without_their_manifest_are_refused_and_kept() {
    let mut server = three_writes();
    fs::remove_file(&files(&server, "manifest")[0]).unwrap();
    let before = contents(&server);
    assert!(!server.try_restart_as(logging(1, "always")));
    assert!(server.log().contains("ostraca.manifest is not"));
    assert_eq!(contents(&server), before);
}

/// Opening a pipe that has no writer never ends, and so neither does the load.
#[test]
fn a_loading_server_says_so_and_shuts_down_without_saving() {
    let mut server = Launch::ostraca().workers(1).arg("--save").arg("3600 1").start();
    server.client().ok("SAVE");
    let (file, manifest) = (files(&server, "rdb").remove(1), files(&server, "manifest").remove(0));
    let before = fs::read(&manifest).unwrap();
    fs::remove_file(&file).unwrap();
    assert!(Command::new("mkfifo").arg(&file).status().unwrap().success());
    server.begin_restart();
    wait_until("it loads", || server.log().contains("Loading the last save"));
    server.client().fails("GET key", "LOADING");
    assert_eq!(server.client().info_field("loading"), "1");
    assert!(server.terminate().success());
    assert_eq!(server.log().matches("Ready to accept").count(), 1);
    assert_eq!(fs::read(&manifest).unwrap(), before);
}

#[test]
fn two_servers_cannot_share_an_aof() {
    let server = logging(1, "no").start();
    let refusal = logging(1, "no").arg("--dir").arg(server.dir().to_str().unwrap()).refusal();
    assert!(refusal.contains("another ostraca"), "{refusal}");
    assert!(!tool(&server, "check", &["--repair"]).0);
}

#[test]
fn an_export_beside_a_running_server_restores() {
    let server = logging(4, "no").start();
    write_variety(&mut server.client(), 1);
    server.client().ok("SAVE");
    write_variety(&mut server.client(), 2);
    let (is_done, messages) = tool(&server, "export", &["backup"]);
    assert!(is_done, "{messages}");
    let backup = fs::read(server.dir().join("backup")).unwrap();
    let launch = Launch::ostraca().workers(3).file("dump.rdb", &*backup).file("notes.rdb", "mine");
    let (mut restored, expected) = (launch.start(), Dataset::read(&mut server.client()));
    assert_holds(&restored, &expected);
    restored.client().ok("SAVE");
    restored.restart();
    assert_holds(&restored, &expected);
    assert!(restored.dir().join("notes.rdb").exists());
}

#[test]
fn what_cannot_be_imported_is_named_and_left_alone() {
    let module_value =
        b"REDIS0009\x07\x03doc\x81\x4d\x20\xc1\xf9\x36\x0f\x10\x03\x00\xff\0\0\0\0\0\0\0\0";
    let refusal = Launch::ostraca().file("dump.rdb", *module_value).refusal();
    assert!(refusal.contains("\"doc\"") && refusal.contains("TSDB-TYPE"), "{refusal}");
    let log = "*3\r\n$9\r\nTS.CREATE\r\n$3\r\ndoc\r\n$1\r\n.\r\n";
    let refusal = logging(2, "no").file("appendonly.aof", log).refusal();
    assert!(refusal.contains("TS.CREATE") && refusal.contains("doc"), "{refusal}");
    let refusal = Launch::ostraca()
        .file("dump.rdb", *b"REDIS0009\xfe\x10\0\x01k\x01v\xff\0\0\0\0\0\0\0\0")
        .refusal();
    assert!(refusal.contains("database 16"), "{refusal}");
}
