//! Large values go in and out by reference, and replies cost neither keys nor unbounded memory.

use ostraca_test_support::{Client, Launch, Reply, Server, encode, wait_until};
use std::io::{Read, Write};
use std::net::TcpStream;

const MIB: usize = 1 << 20;

/// Bytes that differ at every offset, so that a shifted or repeated piece shows.
fn pattern(length: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..length.div_ceil(4) as u32).flat_map(u32::to_le_bytes).collect();
    bytes.truncate(length);
    bytes
}

fn set(client: &mut Client, key: &str, value: &[u8]) {
    client.ok([b"SET", key.as_bytes(), value]);
}

#[track_caller]
fn is_bulk(reply: Reply, expected: &[u8]) {
    assert!(matches!(reply, Reply::Bulk(bytes) if bytes == expected), "not the value");
}

/// How far the peak of resident memory rises while `work` runs.
fn growth(server: &Server, work: impl FnOnce()) -> usize {
    let before = server.memory("VmRSS");
    work();
    (server.memory("VmHWM") - before) as usize
}

#[test]
fn a_huge_value_is_stored_and_read_without_a_second_copy() {
    let value = pattern(64 * MIB);
    for workers in [1, 4, 64] {
        let server = Launch::ostraca().workers(workers).start();
        let mut client = server.client();
        let grown = growth(&server, || {
            client.ok([b"SET", &b"k"[..], &value, b"EX", b"1000"]);
            is_bulk(client.call("GET k"), &value);
            is_bulk(client.call("GETRANGE k 5 -6"), &value[5..value.len() - 5]);
        });
        assert!(grown < 88 * MIB, "64 MiB took {grown} bytes on {workers} workers");
    }
}

#[test]
fn a_huge_memcached_item_is_stored_and_read_without_a_second_copy() {
    let launch = Launch::ostraca().workers(4).flags("--memcached-max-item-size 100mb");
    let (server, value) = (launch.start_with_memcached_port(), pattern(64 * MIB));
    let mut socket = TcpStream::connect(server.memcached_address()).unwrap();
    let (size, header) = (value.len(), |text: &str| text.as_bytes().to_vec());
    let grown = growth(&server, || {
        let request = [
            header(&format!("set k 7 0 {size}\r\n")),
            value.clone(),
            header("\r\nget k\r\nmg k v\r\n"),
        ];
        socket.write_all(&request.concat()).unwrap();
        let expected = [
            header(&format!("STORED\r\nVALUE k 7 {size}\r\n")),
            value.clone(),
            header(&format!("\r\nEND\r\nVA {size}\r\n")),
            value.clone(),
            header("\r\n"),
        ]
        .concat();
        let mut replies = vec![0; expected.len()];
        socket.read_exact(&mut replies).unwrap();
        assert!(replies == expected);
    });
    assert!(grown < 88 * MIB, "64 MiB took {grown} bytes");
}

#[test]
fn a_value_that_lies_in_its_request_can_be_edited() {
    let server = Launch::ostraca().workers(4).start();
    let mut client = server.client();
    for length in [70_000, 100_000, MIB - 100, 3 * MIB] {
        let mut value = pattern(length);
        client.ok([b"SET", &b"k"[..], &value, b"KEEPTTL"]);
        client.check("COPY k copy REPLACE", "1");
        client.check("APPEND k tail", &(length + 4).to_string());
        is_bulk(client.call("GET copy"), &value);
        client.check(format!("SETRANGE copy {} x", length + 2), &(length + 3).to_string());
        is_bulk(client.call("GET k"), &[&value[..], b"tail"].concat());
        value.extend(b"\0\0x");
        is_bulk(client.call("GET copy"), &value);
    }
}

#[test]
fn a_reply_keeps_the_value_that_it_read() {
    for workers in [1, 4] {
        let server = Launch::ostraca().workers(workers).start();
        let (mut client, old) = (server.client(), pattern(100_000));
        let mut new = old.clone();
        new[0] = b'x';
        set(&mut client, "a", &old);
        set(&mut client, "b", &old[1..]);
        let replies = client.pipeline(["MGET a none b", "SETRANGE a 0 x"]);
        let values = [Reply::Bulk(old.clone()), Reply::NullBulk, Reply::Bulk(old[1..].to_vec())];
        assert!(replies[0] == Reply::Array(values.to_vec()));
        client.write([encode("CLIENT REPLY SKIP"), encode("GET b")].concat());
        let replies = client.pipeline(["MULTI", "GETDEL a", "GET a", "EXEC"]);
        assert!(replies[3] == Reply::Array(vec![Reply::Bulk(new), Reply::NullBulk]));
        is_bulk(client.call(["EVAL", "return redis.call('GET', KEYS[1])", "1", "b"]), &old[1..]);
    }
}

#[test]
fn pipelined_reads_of_a_large_value_evict_nothing() {
    for workers in [1, 4, 64] {
        let launch = Launch::ostraca().workers(workers);
        let server = launch.flags("--maxmemory 40mb --maxmemory-policy allkeys-lru").start();
        let (mut reader, mut writer, value) = (server.client(), server.client(), pattern(MIB));
        writer.pipeline((0..5_000).map(|key| format!("SET {key} {}", "x".repeat(1000))));
        set(&mut writer, "string", &value);
        writer.check([b"HSET", &b"hash"[..], b"field", &value], "1");
        for request in ["GET string", "HGET hash field"] {
            reader.write(encode(request).repeat(60));
            for _ in 0..60 {
                is_bulk(reader.read(), &value);
                writer.ok("SET other 1");
            }
        }
        assert_eq!(writer.info_number("evicted_keys"), 0, "on {workers} workers");
    }
}

#[test]
fn a_client_that_pipelines_faster_than_it_reads_is_slowed() {
    let server = Launch::ostraca().workers(4).start();
    let (mut client, value, count) = (server.client(), pattern(15_000), 20_000);
    set(&mut client, "k", &value);
    let socket = TcpStream::connect(server.address()).unwrap();
    let (mut sender, mut reader) = (socket.try_clone().unwrap(), Client::over(socket));
    let grown = growth(&server, || {
        std::thread::scope(|scope| {
            scope.spawn(move || sender.write_all(&encode("GET k").repeat(count)).unwrap());
            for _ in 0..count {
                is_bulk(reader.read(), &value);
            }
        });
    });
    assert!(grown < 120 * MIB, "300 MB of replies took {grown} bytes");
}

#[test]
fn a_client_that_writes_its_whole_pipeline_first_completes() {
    let server = Launch::ostraca().workers(4).start();
    let (mut client, value) = (server.client(), pattern(10_000));
    client.write(encode([&b"ECHO"[..], &value]).repeat(4_000));
    for _ in 0..4_000 {
        is_bulk(client.read(), &value);
    }
}

#[test]
fn the_commands_of_a_client_that_never_reads_still_run() {
    let server = Launch::ostraca().workers(4).start();
    let (mut deaf, mut other) = (server.client(), server.client());
    set(&mut other, "k", &pattern(10_000));
    deaf.write([encode("GET k").repeat(3_000), encode("SET done 1")].concat());
    other.wait_for("EXISTS done", "1");
}

#[test]
fn subscribers_are_closed_while_a_script_publishes_past_their_limit() {
    for workers in [1, 64] {
        let launch = Launch::ostraca().workers(workers);
        let server = launch.arg("--client-output-buffer-limit").arg("pubsub 1mb 0 0").start();
        let mut subscribers: Vec<_> = (0..50).map(|_| server.client()).collect();
        for subscriber in &mut subscribers {
            subscriber.call("SUBSCRIBE c");
        }
        let (mut client, message) = (server.client(), "x".repeat(1000));
        let grown = growth(&server, || {
            let script = "for i = 1, 10000 do redis.call('PUBLISH', 'c', ARGV[1]) end";
            client.call(["EVAL", script, "0", &message]);
            client.wait_for_info("client_output_buffer_limit_disconnections", "50");
        });
        assert!(grown < 100 * MIB, "{grown} bytes on {workers} workers");
    }
}

#[test]
fn a_large_message_is_kept_once_for_all_subscribers() {
    let server = Launch::ostraca().workers(4).start();
    let (mut subscribers, message) =
        (Vec::from_iter((0..20).map(|_| server.client())), pattern(7 * MIB));
    for subscriber in &mut subscribers {
        subscriber.call("SUBSCRIBE c");
    }
    let grown = growth(&server, || {
        server.client().check([b"PUBLISH", &b"c"[..], &message], "20");
        for subscriber in &mut subscribers {
            let Reply::Array(mut push) = subscriber.read() else { panic!("no message") };
            is_bulk(push.pop().unwrap(), &message);
        }
    });
    assert!(grown < 45 * MIB, "20 messages of 7 MiB took {grown} bytes");
}

#[test]
fn maxmemory_clients_holds_while_replies_are_built() {
    for workers in [1, 4] {
        let server = Launch::ostraca().workers(workers).flags("--maxmemory-clients 8mb").start();
        let mut client = server.client();
        client.check([b"HSET", &b"hash"[..], b"field", &pattern(MIB)], "1");
        let mut greedy: Vec<_> = (0..20).map(|_| server.client()).collect();
        let grown = growth(&server, || {
            for greedy in &mut greedy {
                greedy.write(encode("HGET hash field").repeat(200));
            }
            wait_until("all are evicted", || client.info_number("evicted_clients") >= 19);
        });
        assert!(grown < 100 * MIB, "{grown} bytes on {workers} workers");
    }
}
