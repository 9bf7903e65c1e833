//! The Bloom filters of the first release keep its hash, by whichever way they arrive.
//!
//! That release made the files in `version-1-filters`. Never regenerate them. Each filter there has
//! an error rate of 0.2 and a first capacity of 50, and was given `in0` to `in399`.

use crate::formats::in_folder;
use crate::{read, tool};
use ostraca_test_support::{Client, Launch, Server, encode};
use std::io::{BufReader, Write};
use std::net::TcpListener;

const CHUNKS: &[u8] = include_bytes!("version-1-filters/chunks.resp");
const STREAM: &[u8] = include_bytes!("version-1-filters/stream.resp");

/// The numbers of the items that the command answers 1 for.
fn found(client: &mut Client, command: &str, prefix: &str, count: usize) -> Vec<usize> {
    let items: String = (0..count).map(|number| format!(" {prefix}{number}")).collect();
    let answers = client.call(format!("{command}{items}"));
    (0..count).filter(|number| answers.items()[*number].integer() == 1).collect()
}

/// How many false positives it has among 2,000 items, and the sum of their numbers.
fn false_positives(client: &mut Client, key: &str) -> (usize, usize) {
    let numbers = found(client, &format!("BF.MEXISTS {key}"), "out", 2000);
    (numbers.len(), numbers.iter().sum())
}

/// The figures are the first release's own answers.
#[track_caller]
fn assert_as_released(server: &Server, keys: &[&str]) {
    let mut client = server.client();
    for key in keys {
        assert_eq!(found(&mut client, &format!("BF.MEXISTS {key}"), "in", 400).len(), 400, "{key}");
        client.check(["BF.CARD", key], "341");
        assert_eq!(false_positives(&mut client, key), (298, 287_995), "{key}");
    }
}

fn with_chunks(flags: &str) -> Server {
    let server = Launch::ostraca().workers(2).flags(flags).start();
    let mut client = server.client();
    client.write([CHUNKS, &encode("PING")].concat());
    while client.read().text() == "OK" {}
    server
}

#[test]
fn from_a_snapshot_and_an_aof() {
    let mut server = in_folder("version-1-filters", "--appendonly yes").start();
    for command in ["PING", "BGREWRITEAOF", "SAVE"] {
        assert_as_released(&server, &["saved", "logged"]);
        let mut client = server.client();
        client.check("PEXPIRETIME saved", "4102444800000");
        client.call(command);
        client.wait_for_info("aof_rewrite_in_progress", "0");
        server.restart();
    }
    let copy = Launch::ostraca().file("dump.rdb", read(&server, "dump.rdb")).start();
    assert_as_released(&copy, &["saved", "logged"]);
    for arguments in [&["out"][..], &["--for", "redis-8.8", "out"]] {
        let (succeeded, messages) = tool(&server, "export", arguments);
        let is_plain = |line: &&str| line.contains("first release") && line.contains("converted");
        assert!(succeeded && messages.lines().filter(is_plain).count() == 2, "{messages}");
    }
}

#[test]
fn from_chunks_and_a_dump_and_they_grow_as_they_did() {
    let mut server = with_chunks("--appendonly yes --appendfsync always");
    assert_as_released(&server, &["chunked", "restored"]);
    found(&mut server.client(), "BF.MADD chunked", "later", 1000);
    for _ in 0..2 {
        let mut client = server.client();
        client.check("BF.CARD chunked", "1181");
        assert_eq!(false_positives(&mut client, "chunked"), (317, 305_206));
        server.restart();
    }
}

/// A replica of a primary that answers as the first release, or as Redis, and then sends `STREAM`.
fn follow_recording(is_redis: bool, flags: &str) -> (Server, impl Sized + use<>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let primary = format!("--replicaof 127.0.0.1 {}", listener.local_addr().unwrap().port());
    let replica = Launch::ostraca().workers(2).flags(flags).flags(&primary).start();
    let mut link = BufReader::new(listener.accept().unwrap().0);
    loop {
        let request =
            ostraca_test_support::Reply::read(&mut link, &mut Vec::new()).unwrap().texts();
        let answer: &[u8] = match request[1].as_str() {
            _ if request[0] == "PSYNC" => break,
            "listening-port" | "capa" => b"+OK\r\n",
            "version" if !is_redis => b"+OK\r\n",
            _ => b"-ERR Unrecognized REPLCONF option\r\n",
        };
        link.get_mut().write_all(answer).unwrap();
    }
    link.get_mut().write_all(STREAM).unwrap();
    replica.client().wait_for("EXISTS logged", "1");
    (replica, link)
}

#[test]
fn from_a_primary_and_on_through_the_aof_of_its_replica() {
    let (mut replica, _link) = follow_recording(false, "--appendonly yes --appendfsync always");
    assert_as_released(&replica, &["saved", "logged"]);
    replica.client().wait_for_info("aof_rewrite_in_progress", "0");
    assert!(replica.terminate().success());
    assert!(replica.try_restart_as(Launch::ostraca().flags("--appendonly yes")));
    assert_as_released(&replica, &["saved", "logged"]);
}

#[test]
fn the_same_command_from_a_client_or_from_redis_makes_a_filter_of_today() {
    const RESERVE: &str = "BF.RESERVE logged 2e-1 50 EXPANSION 2";
    let is_legacy = |server: &Server| {
        server.client().call("BF.SCANDUMP logged 0").items()[1].bytes().starts_with(b"OBF1")
    };
    assert!(is_legacy(&follow_recording(false, "").0));
    assert!(!is_legacy(&follow_recording(true, "").0));
    let logging = Launch::ostraca().flags("--appendonly yes --appendfsync always");
    let (imported, typed) =
        (logging.clone().file("appendonly.aof", encode(RESERVE)), logging.start());
    typed.client().ok(RESERVE);
    for mut server in [imported.start(), typed] {
        assert!(!is_legacy(&server));
        server.restart();
        assert!(!is_legacy(&server));
    }
}
