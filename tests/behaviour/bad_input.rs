//! A client that misbehaves loses its own connection, and costs the others nothing.

use std::thread;

use ostraca_test_support::{Client, Launch, at_1_and_4_workers, encode, wait_until};

const MB: u64 = 1 << 20;

#[test]
fn a_malformed_request_closes_only_its_own_connection() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut bystander = server.client();
        for (request, fault) in [
            ("*x\r\n", "invalid multibulk length"),
            ("*3000000000\r\n", "invalid multibulk length"),
            ("*1\r\n+PING\r\n", "expected '$', got '+'"),
            ("*1\r\n$-1\r\n", "invalid bulk length"),
            ("*1\r\n$4x\r\n", "invalid bulk length"),
            ("*1\r\n$536870913\r\n", "invalid bulk length"),
            ("*1\r\n$99999999999999999999\r\n", "invalid bulk length"),
            ("ECHO \"open\r\n", "unbalanced quotes in request"),
            ("ECHO \"a\"b\r\n", "unbalanced quotes in request"),
        ] {
            let mut client = server.client();
            client.write(format!("ECHO before\r\n{request}"));
            client.check_next("before");
            client.check_next(&format!("-ERR Protocol error: {fault}"));
            assert_eq!(client.read_until_closed(), b"");
            bystander.check("PING", "PONG");
        }
    });
}

#[test]
fn a_line_that_never_ends_is_refused() {
    let server = Launch::ostraca().start();
    for (start, what) in
        [("", "inline request"), ("*", "mbulk count string"), ("*1\r\n$", "bulk count string")]
    {
        let mut client = server.client();
        client.write(start.to_owned() + &"1".repeat(70_000));
        client.check_next(&format!("-ERR Protocol error: too big {what}"));
        assert_eq!(client.read_until_closed(), b"");
    }
}

#[test]
fn a_declared_length_takes_no_memory_until_its_bytes_arrive() {
    let server = Launch::ostraca().workers(4).start();
    let before = server.memory("VmRSS");
    let declare = |header: &str| {
        let mut client = server.client();
        client.write(format!("PING\r\n{header}"));
        client.check_next("PONG");
        client
    };
    let headers = ["*2\r\n$4\r\nECHO\r\n$536870912\r\nx", "*2147483647\r\n$1\r\nx\r\n"];
    let _waiting: Vec<_> = headers.into_iter().cycle().take(40).map(declare).collect();
    server.client().check("PING", "PONG");
    assert!(server.memory("VmHWM") < before + 128 * MB);
    assert!(server.memory("VmSize") < 8192 * MB, "10 GB were declared, and reserved");
}

/// Asks for a gigabyte of replies, reads none, and expects to be dropped long before they exist.
fn is_dropped_at_the_output_limit(request: &[u8]) {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut bystander = server.client();
        bystander.ok(["CONFIG", "SET", "client-output-buffer-limit", "normal 4mb 0 0"]);
        bystander.pipeline((0..8).map(|n| format!("SETRANGE big{n} 1000000 x")));
        let before = server.memory("VmRSS");
        let mut greedy = server.client();
        greedy.check("PING", "PONG");
        greedy.write(request);
        bystander.wait_for_info("connected_clients", "1");
        assert!(server.memory("VmHWM") < before + 200 * MB);
        greedy.read_until_closed();
    });
}

#[test]
fn a_client_that_never_reads_is_dropped_at_the_output_limit() {
    let requests: Vec<_> = (0..1000).flat_map(|n| encode(format!("GET big{}", n % 8))).collect();
    is_dropped_at_the_output_limit(&requests);
}

#[test]
fn one_huge_reply_is_cut_off_at_the_output_limit() {
    let keys: String = (0..1000).map(|n| format!(" big{}", n % 8)).collect();
    is_dropped_at_the_output_limit(&encode(format!("MGET{keys}")));
}

#[test]
fn a_client_that_reads_late_starves_no_one_and_loses_nothing() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut slow = server.client();
        slow.check("SETRANGE big 999999 x", "1000000");
        slow.write(encode("GET big").repeat(50));
        (0..8).for_each(|_| server.client().check("STRLEN big", "1000000"));
        (0..50).for_each(|_| assert_eq!(slow.read().bytes().len(), 1_000_000));
    });
}

#[test]
fn an_oversized_request_is_dropped_at_the_query_limit() {
    let one_argument = ("*2\r\n$4\r\nECHO\r\n$500000000\r\n", vec![b'x'; 1 << 16]);
    let many_arguments = ("*100000000\r\n", b"$10\r\n0123456789\r\n".repeat(4000));
    at_1_and_4_workers(|launch| {
        let server = launch.flags("--client-query-buffer-limit 1mb").start();
        for (header, chunk) in [&one_argument, &many_arguments] {
            let mut client = server.client();
            client.write(header);
            assert!((0..1000).any(|_| client.try_write(chunk).is_err()), "64 MB were accepted");
            server.client().check("PING", "PONG");
        }
    });
}

#[test]
fn a_flood_starves_no_one() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let socket = std::net::TcpStream::connect(server.address()).unwrap();
        let mut flooder = Client::over(socket.try_clone().unwrap());
        let mut replies = socket.try_clone().unwrap();
        thread::spawn(move || std::io::copy(&mut replies, &mut std::io::sink()));
        let flood = encode("INCR flood").repeat(1000);
        let flooding = thread::spawn(move || while flooder.try_write(&flood).is_ok() {});
        server.client().wait_for("EXISTS flood", "1");
        for n in 1..=8 {
            server.client().check("INCR bystander", &n.to_string());
        }
        assert!(!flooding.is_finished(), "the flood ended before the others were served");
        socket.shutdown(std::net::Shutdown::Both).unwrap();
    });
}

#[test]
fn running_out_of_file_descriptors_is_survived() {
    at_1_and_4_workers(|launch| {
        let server = launch.ulimit("-n 96").start();
        let mut early = server.client();
        early.ok("SET key kept");
        let crowd: Vec<_> = (0..150).map(|_| server.client()).collect();
        early.check("GET key", "kept");
        drop(crowd);
        wait_until("new clients are served again", || {
            server.client().try_call("GET key").is_ok_and(|reply| reply.to_string() == "kept")
        });
    });
}

#[test]
fn a_glob_cannot_take_exponential_time() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    client.ok(["SET", &"a".repeat(200), "1"]);
    for piece in ["a*", "*?", "*[a-z]"] {
        let pattern = piece.repeat(60) + "b";
        client.check(["KEYS", &pattern], "[]");
        assert_eq!(client.scan(["SCAN", "0", "MATCH", &pattern], 1), []);
    }
}
