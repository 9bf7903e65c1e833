//! `ostraca export` and `ostraca check --repair`, when the AOF's manifest or one of its files is gone.

use crate::{contents, files, logging, read, tool, wait_for_snapshots};
use ostraca_test_support::{Launch, Server};
use std::fs;

/// A stopped server that has pushed the numbers below 30: 10 in the base, and 10 in each of two AOFs.
fn thirty_writes() -> Server {
    let mut server = logging(4, "always").start();
    for number in 0..30 {
        if number == 10 {
            server.client().call("BGREWRITEAOF");
            wait_for_snapshots(&mut server.client());
        } else if number == 20 {
            server.restart();
        }
        server.client().call(format!("RPUSH list number:{number}"));
    }
    server.kill();
    server
}

/// Checks that an export, and a start after a repair, have the numbers below `count`.
fn assert_recovers(mut server: Server, lost: &str, count: usize) {
    let expected: Vec<_> = (0..count).map(|number| format!("number:{number}")).collect();
    let (before, complaint) = (contents(&server), format!("{lost} is missing"));
    assert!(!server.try_restart_as(logging(4, "always")));
    let (is_done, messages) = tool(&server, "export", &["out"]);
    assert!(is_done && messages.contains(&complaint), "{messages}");
    let exported = Launch::ostraca().file("dump.rdb", read(&server, "out")).start();
    assert_eq!(exported.client().call("LRANGE list 0 -1").texts(), expected);
    let (is_sound, report) = tool(&server, "check", &[]);
    assert!(!is_sound && report.contains(&complaint), "{report}");
    assert_eq!(contents(&server), before);

    let (is_repaired, report) = tool(&server, "check", &["--repair"]);
    assert!(is_repaired && tool(&server, "check", &[]).0, "{report}");
    assert!(server.try_restart_as(logging(3, "always")));
    assert_eq!(server.client().call("LRANGE list 0 -1").texts(), expected);
    let kept =
        files(&server, "removed").into_iter().flat_map(fs::read_to_string).collect::<String>();
    let cut_off = (count..30).filter(|number| kept.contains(&format!("number:{number}\r")));
    assert!(cut_off.count() + 3 >= 30 - count, "only the lost file's writes are gone");
}

#[test]
fn nothing_is_lost_with_the_manifest() {
    let server = thirty_writes();
    fs::remove_file(&files(&server, "manifest")[0]).unwrap();
    assert_recovers(server, "appendonly.aof.ostraca.manifest", 30);
}

#[test]
fn a_lost_file_costs_the_rounds_from_its_first_on() {
    for (index, loses_manifest) in [(2, false), (5, false), (1, true)] {
        let server = thirty_writes();
        let lost = files(&server, "aof").remove(index);
        let text = fs::read_to_string(&lost).unwrap();
        let first = (10..30).find(|number| text.contains(&format!("number:{number}\r"))).unwrap();
        fs::remove_file(&lost).unwrap();
        if loses_manifest {
            fs::remove_file(&files(&server, "manifest")[0]).unwrap();
        }
        assert_recovers(server, lost.file_name().unwrap().to_str().unwrap(), first);
    }
}
