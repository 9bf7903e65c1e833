//! What a full sync needs of memory and of the disk, at both ends.

use super::restarts::{assert_follows, start_primary, start_replica};
use super::{contents, saving, wait_for_snapshots};
use ostraca_test_support::{Client, Launch, Server, free_port, http, wait_until};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

/// Writes values of 10 KB that do not compress.
fn fill(client: &mut Client, prefix: &str, megabytes: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let value: String = (0..10_000).map(|_| random.alphanumeric()).collect();
    for megabyte in 0..megabytes {
        client.pipeline((0..100).map(|number| format!("SET {prefix}{megabyte}:{number} {value}")));
    }
}

/// A primary that the test plays, so that it can stop in the middle of a snapshot.
struct Script {
    listener: TcpListener,
    rdb: Vec<u8>,
}

impl Script {
    fn new(megabytes: usize) -> Self {
        let source = Launch::ostraca().flags("--rdbcompression no").start();
        fill(&mut source.client(), "new", megabytes);
        source.client().ok("SAVE");
        Self {
            listener: TcpListener::bind("127.0.0.1:0").unwrap(),
            rdb: super::read(&source, "dump.rdb"),
        }
    }

    fn replicaof(&self) -> String {
        format!("REPLICAOF 127.0.0.1 {}", self.listener.local_addr().unwrap().port())
    }

    /// Answers a handshake, and sends all but the last `held_back` bytes of the snapshot.
    fn serve(&self, held_back: usize) -> TcpStream {
        let (mut link, _) = self.listener.accept().unwrap();
        for line in BufReader::new(link.try_clone().unwrap()).lines() {
            match line.unwrap().as_str() {
                "REPLCONF" => link.write_all(b"+OK\r\n").unwrap(),
                "PSYNC" => break,
                _ => {}
            }
        }
        write!(link, "+FULLRESYNC {} 0\r\n${}\r\n", "a".repeat(40), self.rdb.len()).unwrap();
        link.write_all(&self.rdb[..self.rdb.len() - held_back]).unwrap();
        link
    }

    fn await_read(&self, client: &mut Client, held_back: usize) {
        let sent = (self.rdb.len() - held_back) as u64;
        wait_until("all is read", || client.info_number("total_net_repl_input_bytes") >= sent);
    }
}

/// Holds 20 MB, with room for 8 more.
fn crowded(flags: &str) -> (Server, Client) {
    let server = saving(2).flags("--appendonly yes --rdbcompression no").flags(flags).start();
    let mut client = server.client();
    fill(&mut client, "old", 20);
    client.ok("SAVE");
    wait_for_snapshots(&mut client);
    let limit = client.info_number("used_memory") + (8 << 20);
    client.ok(format!("CONFIG SET maxmemory {limit}"));
    (server, client)
}

#[test]
fn old_data_is_served_until_the_whole_snapshot_has_come_and_memory_holds_one_copy() {
    let (primary, port) = (Script::new(20), free_port());
    let (_replica, mut client) = crowded(&format!("--metrics-port {port}"));
    let limit = client.info_number("maxmemory");
    client.ok(primary.replicaof());
    let link = primary.serve(100);
    primary.await_read(&mut client, 100);
    assert!(client.info_number("used_memory") < limit + (2 << 20));
    client.check("EXISTS old0:0 new0:0", "1");
    assert_eq!(http(port, "GET /ready").0, 503);
    drop(link);
    let _link = primary.serve(0);
    client.wait_for_info("master_link_status", "up");
    client.check("DBSIZE", "2000");
    client.check("EXISTS old0:0", "0");
    assert!(client.info_number("used_memory_peak") < limit + (6 << 20));
    assert_eq!(http(port, "GET /ready").0, 200);
}

#[test]
fn swapdb_keeps_both_copies_and_needs_no_disk() {
    let primary = Script::new(20);
    let (replica, mut client) = crowded("--repl-diskless-load swapdb");
    client.ok(primary.replicaof());
    let _link = primary.serve(100);
    primary.await_read(&mut client, 100);
    assert!(client.info_number("used_memory") > client.info_number("maxmemory") + (8 << 20));
    assert_eq!(client.info_number("async_loading"), 1);
    client.check("EXISTS old0:0", "1");
    assert!(!replica.log().contains("goes to disk"));
}

#[test]
fn an_emptied_replica_neither_saves_nor_becomes_a_primary() {
    let primary = Script::new(20);
    let (mut replica, mut client) =
        crowded("--repl-diskless-load flushdb --enable-debug-command yes");
    let files = contents(&replica);
    client.ok(primary.replicaof());
    let link = primary.serve(100);
    primary.await_read(&mut client, 100);
    assert_eq!((client.info_number("loading"), client.info_number("slave_priority")), (1, 0));
    drop(link);
    client.wait_for_info("loading", "0");
    for request in ["GET old0:0", "SAVE", "BGSAVE", "BGREWRITEAOF", "REPLICAOF NO ONE"] {
        client.fails(request, "empty until a full sync succeeds");
    }
    client.fails("DEBUG RELOAD", "ERR");
    assert_eq!(client.info_number("slave_priority"), 0);
    assert!(replica.terminate().success());
    assert!(contents(&replica) == files);
    replica.restart();
    replica.client().check("EXISTS old0:0 new0:0", "1");
}

#[test]
fn an_emptied_replica_recovers_from_another_primary() {
    let (broken, primary) = (Script::new(20), start_primary(Launch::ostraca()));
    let (mut replica, mut client) = crowded("--repl-diskless-load flushdb");
    client.ok(broken.replicaof());
    let link = broken.serve(100);
    broken.await_read(&mut client, 100);
    drop(link);
    client.wait_for_info("loading", "0");
    client.ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    assert_follows(&primary, &replica);
    assert_eq!(client.info_number("slave_priority"), 100);
    assert!(replica.terminate().success());
    replica.restart();
    replica.client().check("KEYS *", "[mark]");
}

#[test]
fn a_streamed_sync_writes_no_file_and_a_stalled_replica_holds_up_nobody() {
    let flags = "--rdbcompression no --repl-timeout 3600";
    let primary = start_primary(Launch::ostraca().workers(2).flags(flags));
    let (mut client, mut stalled) = (primary.client(), primary.client());
    fill(&mut client, "key", 30);
    client.pipeline((0..100).map(|it| format!("DEBUG POPULATE 300 small{it} 300")));
    primary.limit_file_size(Some(64 << 10));
    stalled.ok("REPLCONF capa eof");
    stalled.send("PSYNC ? -1");
    while stalled.reader().fill_buf().unwrap()[0] == b'\n' {
        stalled.reader().consume(1);
    }
    assert!(stalled.read().text().starts_with("FULLRESYNC"));
    // Each of these sends its key ahead, far more of them than a save's queue would take.
    for prefix in 0..100 {
        client.pipeline((0..300).map(|number| format!("APPEND small{prefix}:{number} x")));
    }
    assert!(client.info_field("slave0").contains("send_bulk"));
    let replica = start_replica(Launch::ostraca(), &primary);
    assert!(primary.log().contains("it stalled while"));
    client.check("INCR mark", "1");
    replica.client().wait_for("DBSIZE", "33001");
}
