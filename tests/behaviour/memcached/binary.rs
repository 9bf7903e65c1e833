//! What memccapable and the clients in `outside` leave out of the binary protocol.

use super::{exchange, start};
use ostraca_test_support::Client;
use std::io::Read;

pub const GET: u8 = 0;
const SET: u8 = 1;
const NOOP: u8 = 0x0a;
const SET_QUIETLY: u8 = 0x11;
const GET_AND_TOUCH: u8 = 0x1d;
const AUTHENTICATE: u8 = 0x21;

pub fn packet(opcode: u8, extras: &[u8], key: &str, value: &[u8]) -> Vec<u8> {
    let body = [extras, key.as_bytes(), value].concat();
    let mut header = vec![0x80, opcode];
    header.extend((key.len() as u16).to_be_bytes());
    header.extend([extras.len() as u8, 0, 0, 0]);
    header.extend((body.len() as u32).to_be_bytes());
    [&header[..], b"mine", &[0; 8], &body].concat()
}

/// The status and the body of the next response, which must be to `opcode`.
#[track_caller]
pub fn response(client: &mut Client, opcode: u8) -> (u8, Vec<u8>) {
    let mut header = [0; 24];
    client.reader().read_exact(&mut header).unwrap();
    assert_eq!((&header[..2], &header[12..16]), (&[0x81, opcode][..], &b"mine"[..]));
    let mut body = vec![0; u32::from_be_bytes(header[8..12].try_into().unwrap()) as usize];
    client.reader().read_exact(&mut body).unwrap();
    (header[7], body)
}

#[track_caller]
fn call(client: &mut Client, request: Vec<u8>) -> (u8, Vec<u8>) {
    client.write(&request);
    response(client, request[1])
}

#[test]
fn items_are_shared_with_the_other_protocols_whatever_their_size() {
    let (server, mut client) = start("");
    for length in [0, 1, 2000, 500_000] {
        let value: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
        assert_eq!(call(&mut client, packet(SET, &[0, 0, 0, 7, 0, 0, 0, 0], "key", &value)).0, 0);
        client.write(packet(GET, b"", "key", b"").repeat(2));
        for _ in 0..2 {
            assert!(response(&mut client, GET) == (0, [&[0, 0, 0, 7], &value[..]].concat()));
        }
        exchange(&mut client, "mg key f s\r\n", &format!("HD f7 s{length}\r\n"));
    }
    assert_eq!(call(&mut client, packet(GET_AND_TOUCH, &[0, 0, 4, 0], "key", b"")).0, 0);
    assert!((900..=1024).contains(&server.client().call("TTL key").integer()));
}

#[test]
fn sasl_logs_in_as_an_acl_user() {
    let (server, mut client) = start("--requirepass secret");
    let (redis, client) = (&mut server.client(), &mut client);
    redis.ok("AUTH secret");
    redis.ok("ACL SETUSER web on >pass ~web:* +@all");
    assert_eq!(call(client, packet(0x20, b"", "", b"")), (0, b"PLAIN".into()));
    assert_eq!(call(client, packet(0x0b, b"", "", b"")), (0, b"1.6.18".into()));
    for (mechanism, secret) in [("PLAIN", "\0web\0no"), ("PLAIN", "web"), ("X", "\0web\0pass")] {
        assert_eq!(call(client, packet(AUTHENTICATE, b"", mechanism, secret.as_bytes())).0, 0x20);
        assert_eq!(call(client, packet(GET, b"", "web:1", b"")).0, 0x20);
        assert_eq!(call(client, packet(0x10, b"", "", b"")).0, 0x20);
    }
    assert_eq!(call(client, packet(AUTHENTICATE, b"", "PLAIN", b"\0web\0pass")).0, 0);
    assert_eq!(call(client, packet(SET, &[0; 8], "web:1", b"x")).0, 0);
    assert_eq!(call(client, packet(SET_QUIETLY, &[0; 8], "private", b"x")).0, 0x20);
    redis.check("KEYS *", "[web:1]");
}

#[test]
fn a_bad_or_refused_packet_gets_its_status_and_the_connection_stays_in_step() {
    let (server, mut client) = start("--memcached-max-item-size 1kb");
    let (redis, client) = (&mut server.client(), &mut client);
    redis.ok("MSET large old full old");
    for (request, status) in [
        (packet(0x7f, b"ab", "key", b"x"), 0x81),
        (packet(GET, b"", "", b""), 4),
        (packet(GET, b"", &"k".repeat(251), b""), 4),
        (packet(GET, b"", "key", &[0; 5000]), 4),
        (packet(SET, b"", "key", b"x"), 4),
        (packet(SET_QUIETLY, &[0; 8], "large", &[0; 200_000]), 3),
        (packet(NOOP, b"", "", b""), 0),
    ] {
        assert_eq!(call(client, request).0, status);
    }
    redis.ok("CONFIG SET maxmemory 1");
    assert_eq!(call(client, packet(SET_QUIETLY, &[0; 8], "full", b"x")).0, 0x82);
    redis.check("DBSIZE", "0");

    client.write([&b" "[..], &[0x80; 24], b" a b c\r\n"].concat());
    exchange(client, "", "ERROR\r\n");
    let mut contradiction = packet(GET, b"", "key", b"");
    contradiction[11] = 1;
    client.write(contradiction);
    assert_eq!(client.read_until_closed()[..8], *b"\x81\0\0\0\0\0\0\x04");
}

/// The planner remembers the command of each shape of request, which must pass the checks all the same.
#[test]
fn a_request_like_an_earlier_one_is_still_checked() {
    let (server, mut client) = start("--memcached-max-item-size 1kb --rename-command del gone");
    let (redis, client) = (&mut server.client(), &mut client);
    let (set, get) = (packet(SET, &[0; 8], "key", b"x"), packet(GET, b"", "key", b""));
    for _ in 0..2 {
        assert_eq!(call(client, set.clone()).0, 0);
        assert_eq!(call(client, get.clone()).0, 0);
        exchange(client, "get none\r\n", "END\r\n");
        assert_eq!(call(client, packet(GET, b"", "key", b"x")).0, 4);
        assert_eq!(call(client, packet(0x40 + GET, b"", "key", b"")).0, 0x81);
        assert_eq!(call(client, packet(0x04, b"", "key", b"")).0, 0x86);
        // The value that is skipped looks like requests.
        assert_eq!(call(client, packet(SET, &[0; 8], "large", &get.repeat(100))).0, 3);
    }
    redis.ok("ACL SETUSER default resetkeys ~other");
    assert_eq!([call(client, set).0, call(client, get).0], [0x20; 2]);
    exchange(client, "get none\r\n", "SERVER_ERROR NOPERM");
}
