//! `coalesce-misses`. The limit is longer than a test waits, so a GET that is wrongly held fails it.

use crate::memcached::{binary, exchange};
use ostraca_test_support::{Client, Launch, at_1_and_4_workers, cluster};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

const RULES: &str = "--coalesce-misses row:free* 0 row:brief* 300 *row:* 60000";

fn launch() -> Launch {
    Launch::ostraca().workers(4).flags(RULES)
}

#[test]
fn two_hundred_plain_clients_cause_one_load() {
    at_1_and_4_workers(|launch| {
        let server = launch.flags(RULES).start();
        let mut loader = server.client();
        loader.check("GET row:1", "nil");
        let mut crowd: Vec<_> = (0..199).map(|_| server.client()).collect();
        for client in &mut crowd {
            client.send("GET row:1");
        }
        loader.wait_for_info("blocked_clients", "199");
        loader.ok("SET row:1 loaded");
        for client in &mut crowd {
            client.check_next("loaded");
        }
        assert_eq!(loader.info_number("cache_loads_saved"), 199);
        assert_eq!(loader.info_number("keyspace_misses"), 1);
        assert!(loader.info_field("cmdstat_get").starts_with("calls=200,"));
    });
}

#[test]
fn a_wait_ends_with_the_time_the_loader_or_more_input() {
    let server = launch().start();
    let (mut loader, waiter, admin) = (server.client(), &mut server.client(), &mut server.client());
    let started = Instant::now();
    loader.check("GET row:brief", "nil");
    waiter.check("GET row:brief", "nil");
    let has_waited = admin.info_number("cache_coalesced_gets") == 1;
    assert!(!has_waited || started.elapsed() >= Duration::from_millis(290));

    let waiter = &mut server.client();
    loader.check("GET row:1", "nil");
    waiter.send("GET row:1");
    admin.wait_for_info("blocked_clients", "1");
    waiter.check("PING", "nil");
    waiter.check_next("PONG");

    let mut half_closed = TcpStream::connect(server.address()).unwrap();
    half_closed.write_all(b"GET row:1\r\n").unwrap();
    admin.wait_for_info("blocked_clients", "1");
    half_closed.shutdown(Shutdown::Write).unwrap();
    let mut reply = String::new();
    half_closed.read_to_string(&mut reply).unwrap();
    assert_eq!(reply, "$-1\r\n");

    waiter.send("GET row:1");
    admin.wait_for_info("blocked_clients", "1");
    drop(loader);
    waiter.check_next("nil");
    assert_eq!(admin.info_number("cache_loads_saved"), 0);
}

#[test]
fn only_a_last_plain_get_of_a_connection_that_loads_nothing_waits() {
    let server = launch().start();
    let (loader, other) = (&mut server.client(), &mut server.client());
    loader.ok("ACL SETUSER reader on nopass ~* +@read");
    for key in ["row:1", "row:1", "row:free", "page"] {
        loader.check(format!("GET {key}"), "nil");
    }
    other.check("GET row:free", "nil");
    other.check("GET page", "nil");
    other.pipeline(["GET row:1", "PING"]);
    assert_eq!(other.pipeline(["MULTI", "GET row:1", "EXEC"])[2].to_string(), "[nil]");
    other.check(["EVAL", "return redis.call('GET', KEYS[1])", "1", "row:1"], "nil");
    other.pipeline(["GET row:2", "GET row:1"]);
    other.check("GET row:1", "nil");
    loader.check("GET row:2", "nil");

    let reader = &mut server.client();
    reader.ok("AUTH reader any");
    reader.check("GET row:3", "nil");
    server.client().check("GET row:3", "nil");

    let replica = launch().flags(&format!("--replicaof 127.0.0.1 {}", server.port())).start();
    let mut readers = [replica.client(), replica.client()];
    for client in &mut readers {
        client.wait_for("GET row:4", "nil");
    }
    assert_eq!(loader.info_number("cache_coalesced_gets"), 0);
}

#[test]
fn a_script_that_writes_the_key_ends_the_wait() {
    let server = launch().start();
    let (loader, waiter) = (&mut server.client(), &mut server.client());
    loader.check("GET row:1", "nil");
    waiter.send("GET row:1");
    loader.wait_for_info("blocked_clients", "1");
    loader.ok(["EVAL", "return redis.call('SET', KEYS[1] .. '', 'loaded')", "1", "row:1"]);
    waiter.check_next("loaded");
}

#[test]
fn the_loads_are_bounded() {
    let server = launch().workers(1).start();
    let loader = &mut server.client();
    loader.pipeline((0..5000).map(|number| format!("GET row:{number}")));
    server.client().check("GET row:4999", "nil");
}

#[test]
fn memcached_clients_wait_too() {
    let server = launch().start_with_memcached_port();
    let [mut loader, mut text, mut packets] =
        [(); 3].map(|()| Client::connect(server.memcached_address()).unwrap());
    exchange(&mut loader, "get row:1\r\n", "END\r\n");
    text.write("get row:1\r\n");
    packets.write(binary::packet(binary::GET, b"", "row:1", b""));
    server.client().wait_for_info("blocked_clients", "2");
    exchange(&mut loader, "set row:1 7 0 1\r\nx\r\n", "STORED\r\n");
    exchange(&mut text, "", "VALUE row:1 7 1\r\nx\r\nEND\r\n");
    assert_eq!(binary::response(&mut packets, binary::GET), (0, b"\0\0\0\x07x".into()));
}

/// The first node has the slots of `b` (3300) and `c`, and the second that of `a`.
#[test]
fn in_a_cluster_each_node_coalesces_leases_and_purges_its_own_keys() {
    let nodes = cluster::primaries(&launch().flags("--offload-threshold 0"), 2);
    let [mut loader, mut waiter, mut second] = [0, 0, 1].map(|index| nodes[index].client());
    loader.fails("GET {a}row:1", "MOVED");
    for key in ["{c}row:1", "{b}row:1"] {
        loader.check(format!("GET {key}"), "nil");
    }
    waiter.send("GET {c}row:1");
    loader.wait_for_info("blocked_clients", "1");
    loader.ok("SET {c}row:1 loaded");
    waiter.check_next("loaded");

    loader.fails("CACHE.MGET 2 b c", "CROSSSLOT");
    loader.fails("CACHE.MGET 2 a {a}x", "MOVED");
    assert_eq!(loader.call("CACHE.MGET 2 {c}row:1 {c}x").items()[1].items()[0].text(), "miss");

    loader.ok("SET {b}row:2 x");
    second.ok("SET {a}row:2 x");
    loader.check("CACHE.PURGE *row:*", "2");
    loader.check("CLUSTER COUNTKEYSINSLOT 3300", "0");
    second.check("DBSIZE", "1");

    waiter.send("GET {b}row:1");
    loader.wait_for_info("blocked_clients", "1");
    second.ok(format!("CLUSTER SETSLOT 3300 NODE {}", cluster::id(&nodes[1])));
    waiter.check_next(&format!("-MOVED 3300 127.0.0.1:{}", nodes[1].port()));
}
