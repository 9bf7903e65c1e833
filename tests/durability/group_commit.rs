//! What the AOF costs in system calls, and who waits for them.

use crate::{failing_disk, files, logging, read, size, write_ballast};
use ostraca_test_support::{Client, Server, wait_until};
use std::fs;
use std::net::TcpStream;
use std::time::Duration;

fn start_counting(server: &Server) {
    fs::write(server.dir().join("calls"), "").unwrap();
}

/// The writes, syncs and new threads since [`start_counting`].
fn calls(server: &Server) -> [usize; 3] {
    let letters = read(server, "calls");
    b"wst".map(|wanted| letters.iter().filter(|letter| **letter == wanted).count())
}

/// Asks on a new connection. Those go to each worker in turn.
fn answers_ping(server: &Server) -> bool {
    let stream = TcpStream::connect(server.address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    Client::over(stream).try_call("PING").is_ok()
}

#[test]
fn a_pipeline_over_every_shard_costs_one_write_one_sync_and_no_thread() {
    let (_library, preload) = failing_disk();
    let mut server = logging(16, "always").under(&preload).start();
    let mut client = server.client();
    start_counting(&server);
    for _ in 0..50 {
        write_ballast(&mut client, 100);
    }
    let [writes, syncs, threads] = calls(&server);
    assert!((50..=100).contains(&writes) && (50..=100).contains(&syncs), "{writes}, {syncs}");
    assert_eq!(threads, 0);
    let sizes = Vec::from_iter(files(&server, "aof").iter().map(|path| size(path)));
    assert!(sizes.iter().all(|size| *size > 1000), "{sizes:?}");
    server.restart();
    server.client().check("DBSIZE", "100");
}

#[test]
fn rounds_that_finish_during_a_write_share_the_next_and_stop_no_worker() {
    let (_library, preload) = failing_disk();
    let mut server = logging(4, "always").under(&preload).start();
    let mut writers = Vec::from_iter((0..20).map(|_| server.client()));

    start_counting(&server);
    fs::write(server.dir().join("stalled"), "").unwrap();
    for (number, writer) in writers.iter_mut().enumerate() {
        writer.send(format!("SET {number} value"));
        wait_until("the first write stalls", || calls(&server)[0] == 1);
        // A PING that shares a round with the SET waits with it, so it is tried again.
        wait_until("every worker answers", || (0..4).all(|_| answers_ping(&server)));
    }
    fs::remove_file(server.dir().join("stalled")).unwrap();
    for writer in &mut writers {
        writer.check_next("OK");
    }
    let [writes, syncs, _] = calls(&server);
    assert!(writes <= 5 && syncs <= 5, "{writes}, {syncs}");
    server.restart();
    server.client().check("DBSIZE", "20");
}

#[test]
fn a_large_value_goes_on_from_the_byte_at_which_the_disk_filled() {
    let mut server = logging(4, "everysec").start();
    let value = String::from_iter((0..200_000).map(|number| format!("{number},")));
    server.limit_file_size(Some(500_000));
    assert!(server.client().try_call(["SET", "key", &value]).is_err());
    let mut client = server.client();
    client.wait_for_info("aof_last_write_status", "err");
    let waiting = client.info_number("aof_buffer_length");
    assert!(waiting.abs_diff(value.len() as u64 - 500_000) < 200, "{waiting}");
    assert_eq!(client.info_number("mem_aof_buffer"), waiting);
    server.limit_file_size(None);
    client.wait_for("SET later 1", "OK");
    server.restart();
    server.client().check("GET later", "1");
    assert!(server.client().call("GET key").to_string() == value);
}
