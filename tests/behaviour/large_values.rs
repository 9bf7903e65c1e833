//! A large value is held once on its way into the AOF, and on its way back from any file.

use ostraca_test_support::{Launch, Server, encode};

const LARGE: usize = 40 << 20;

/// Checks that the server holds `value` under `key`, and has never held a second copy.
#[track_caller]
fn assert_held_once(server: &Server, empty: u64, value: &str) {
    let grown = server.memory("VmHWM").saturating_sub(empty);
    assert!(grown < LARGE as u64 * 5 / 4, "{LARGE} bytes took {grown}");
    let mut client = server.client();
    client.check("STRLEN key", &LARGE.to_string());
    client.check("GETRANGE key 0 19", &value[..20]);
    client.check("GETRANGE key -20 -1", &value[LARGE - 20..]);
}

fn large_value() -> String {
    // Compression halves it.
    let mut random = fastrand::Rng::with_seed(1);
    let mut piece = || String::from_iter((0..512).map(|_| random.alphanumeric())).repeat(2);
    String::from_iter((0..1024).map(|_| piece())).repeat(LARGE >> 20)
}

#[test]
fn a_large_value_is_logged_and_replayed_without_a_copy() {
    let value = large_value();
    for (workers, policy) in [(1, "everysec"), (4, "always")] {
        let flags = format!("--appendonly yes --appendfsync {policy}");
        let mut server = Launch::ostraca().workers(workers).flags(&flags).start();
        let (mut client, empty) = (server.client(), server.memory("VmHWM"));
        client.ok("SET before 1");
        client.ok(["SET", "key", &value, "EX", "1000"]);
        client.ok("SET after 2");
        assert_held_once(&server, empty, &value);
        assert_eq!(client.info_number("aof_buffer_length"), 0);
        assert_eq!(client.info_number("mem_aof_buffer"), 0);
        server.restart();
        assert_held_once(&server, empty, &value);
        server.client().check("MGET before after", "[1 2]");
    }
}

#[test]
fn a_large_value_in_an_aof_of_redis_or_in_an_rdb_is_loaded_without_a_copy() {
    let (value, launch) = (large_value(), Launch::ostraca().workers(2));
    let empty = launch.start().memory("VmHWM");
    let log = encode(["SET", "key", &value, "PXAT", "4102444800000"]);
    for compression in ["no", "yes"] {
        let launch =
            launch.clone().flags(&format!("--appendonly yes --rdbcompression {compression}"));
        // This start also writes the value, as the base of a new AOF. The next loads that.
        let mut server = launch.file("appendonly.aof", log.clone()).start();
        assert_held_once(&server, empty, &value);
        server.restart();
        assert_held_once(&server, empty, &value);
    }
}
