//! However requests are spelled, cut up or piled up, they get the same replies.

use std::thread;
use std::time::Duration;

use ostraca_test_support::{Launch, at_1_and_4_workers, encode};

#[test]
fn a_request_may_be_split_at_any_byte() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        let bytes = [
            encode(["SET", "key", "a\r\nb"]),
            b"STRLEN key\r\n".into(),
            encode(["MGET", "", "key"]),
        ]
        .concat();
        let halves = (1..bytes.len()).map(|cut| vec![&bytes[..cut], &bytes[cut..]]);
        for pieces in halves.chain([bytes.chunks(1).collect()]) {
            for piece in pieces {
                client.write(piece);
                // Makes it likely that the server reads this piece alone.
                thread::sleep(Duration::from_millis(1));
            }
            for expected in ["OK", "4", "[nil a\r\nb]"] {
                client.check_next(expected);
            }
        }
    });
}

#[test]
fn inline_commands_follow_the_quoting_rules_of_redis() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    for (line, expected) in [
        ("PING\r\n", "PONG"),
        ("ping\n", "PONG"),
        ("\r\n\n  \r\n*0\r\n*-1\r\n \tECHO   spaced \r\n", "spaced"),
        ("ECHO \"two words\\n\\x41\\\"\"\r\n", "two words\nA\""),
        ("ECHO 'it\\'s \\n'\r\n", "it's \\n"),
        ("ECHO \"\"\r\n", ""),
    ] {
        client.write(line);
        client.check_next(expected);
    }
}

#[test]
fn a_deep_pipeline_is_answered_in_order() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let replies =
            server.client().pipeline((0..100_000).map(|n| format!("INCR counter:{}", n % 7)));
        for (n, reply) in replies.iter().enumerate() {
            assert_eq!(reply.integer() as usize, n / 7 + 1);
        }
    });
}

#[test]
fn keys_and_values_are_binary_safe_at_any_size() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        for size in [0, 1, 255, 256, 16_384, 65_535, 65_536, 1_000_003, 20 << 20] {
            let mut bytes = vec![0; size];
            fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
            client.ok([b"SET", &bytes[..], &bytes]);
            assert!(client.call([b"GET", &bytes[..]]).bytes() == bytes, "{size} bytes");
            client.check([b"DEL", &bytes[..]], "1");
        }
    });
}

#[test]
fn a_string_may_reach_512_mb_and_no_more() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    client.check("SETRANGE big 536870911 x", "536870912");
    client.check("GETRANGE big -1 -1", "x");
    client.fails("APPEND big y", "exceeds maximum allowed size");
}

#[test]
fn hello_switches_protocol_in_the_middle_of_a_pipeline() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let replies = server.client().pipeline(["GET k", "HELLO 3", "GET k", "RESET", "GET k"]);
        assert_eq!(format!("{:?}", [0, 2, 4].map(|n| &replies[n])), "[$nil, _nil, $nil]");
        assert_eq!(replies[1].field("server").text(), "redis");
        assert_eq!(replies[1].field("version").text(), "8.8.0");
    });
}

#[test]
fn connections_that_are_ready_together_each_get_their_own_replies() {
    for io_uring in ["yes", "no"] {
        let server = Launch::ostraca().workers(1).flags(&format!("--io-uring {io_uring}")).start();
        let mut clients: Vec<_> = (0..150).map(|_| server.client()).collect();
        clients.iter_mut().for_each(|client| client.check("PING", "PONG"));
        for turn in 0..3 {
            // Around the sizes at which a read or a write no longer shares a system call.
            let value = |number: usize| {
                let length = [1, 8400, 8500, 30, 17_000, 5][(number + turn) % 6] + number;
                format!("{number:0length$}")
            };
            server.freeze();
            drop(clients.pop());
            for (number, client) in clients.iter_mut().enumerate() {
                let key = number.to_string();
                client
                    .write([encode(["SET", &key, &value(number)]), encode(["GET", &key])].concat());
                client.write("*1\r\n$4\r\nPI");
            }
            server.thaw();
            for (number, client) in clients.iter_mut().enumerate() {
                client.write("NG\r\n");
                ["OK", &value(number), "PONG"].iter().for_each(|reply| client.check_next(reply));
            }
        }
    }
}
