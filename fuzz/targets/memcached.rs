//! A byte that says how the rest is split, and then what a client sends to the memcached port.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca::fuzzing::Sandbox;
use ostraca_fuzz::seed;
use ostraca_fuzz::server::{self, requests};
use ostraca_protocol::Limits;
use ostraca_protocol::memcached::binary::{HEADER, MAGIC, big_endian};
use ostraca_protocol::memcached::request_length;
use std::sync::LazyLock;

const LIMITS: Limits = Limits { max_bulk: 64, authenticated: true };
const SEEDS: [&str; 9] = [
    "set a 5 0 2\r\n10\r\nappend a 0 0 1\r\n0\r\nincr a 7\r\ndecr a 1 noreply\r\nget a list b\r\n",
    "add a 0 100 1\r\nx\r\ngets a\r\ncas a 0 0 1 1\r\ny\r\ntouch a -1\r\ngats 9 a text\r\n",
    "replace text 0 0 1\r\nx\r\nprepend text 0 0 99\r\nlong\r\ndelete text 0 noreply\r\nquit\r\n",
    "ms a 2 T90 F3 c k Oq MS\r\nhi\r\nmg a v f t s c h l k R99 T5\r\nme a\r\nmn\r\n",
    "mg a N30 v\r\nms a 1 C1 E9 I\r\nx\r\nmd a I T30 q\r\nmg a v u\r\nmd a x\r\n",
    "ma n N0 J5 D2 MD v t c\r\nma number MI q\r\nms YQ== 1 b MA N9\r\nx\r\nmg YQ== b k v\r\n",
    "stats\r\nstats settings\r\nstats reset\r\nversion\r\nverbosity 1\r\n",
    "stats items\r\nstats slabs\r\nstats cachedump 1 2\r\nlru_crawler metadump all\r\n",
    "flush_all 10\r\nflush_all noreply\r\nget text\r\n",
];
/// Binary requests: an opcode, the length of its extras, its key and its value.
const PACKETS: [&[(u8, u8, &str, &str)]; 4] = [
    &[(0x01, 8, "a", "10"), (0x19, 0, "a", "0"), (0x05, 20, "a", ""), (0x0c, 0, "a", "")],
    &[(0x12, 8, "text", "x"), (0x09, 0, "list", ""), (0x1d, 4, "text", ""), (0x0a, 0, "", "")],
    &[(0x1c, 4, "text", ""), (0x04, 0, "text", ""), (0x10, 0, "slabs", ""), (0x18, 4, "", "")],
    &[(0x20, 0, "", ""), (0x21, 0, "PLAIN", "\0default\0x"), (0x0b, 0, "", ""), (0x07, 0, "", "")],
];

fn packet(&(opcode, extras, key, value): &(u8, u8, &str, &str)) -> Vec<u8> {
    let mut bytes = vec![0; HEADER + usize::from(extras)];
    bytes[..5].copy_from_slice(&[MAGIC, opcode, 0, key.len() as u8, extras]);
    bytes[11] = extras + (key.len() + value.len()) as u8;
    [&bytes, key.as_bytes(), value.as_bytes()].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let binary = PACKETS.iter().map(|packets| packets.iter().flat_map(packet).collect());
    SEEDS.map(Vec::from).into_iter().chain(binary).map(|seed| [vec![2], seed].concat()).collect()
}

static SERVER: LazyLock<Sandbox> = LazyLock::new(|| {
    let mut config = server::config();
    config.memcached_max_item_size = LIMITS.max_bulk;
    Sandbox::new(config)
});

fn converse(input: &[u8], piece: usize) -> Vec<u8> {
    // `cache_memlimit` may have set a limit.
    SERVER.resp(&requests("CONFIG SET maxmemory 0"));
    SERVER.memcached(b"flush_all\r\n", usize::MAX);
    SERVER.resp(&requests("MSET text hello number 10\nRPUSH list a"));
    SERVER.memcached(input, piece).replies
}

/// The word that opens each reply. The rest may hold a time or a version, which differ by run.
fn outline(mut replies: &[u8]) -> Vec<&[u8]> {
    let mut outline = Vec::new();
    while !replies.is_empty() {
        if replies[0] == MAGIC + 1 {
            let body = big_endian(&replies[8..12]) as usize;
            assert!(usize::from(replies[4]) + big_endian(&replies[2..4]) as usize <= body);
            // The opcode, the status and the opaque value.
            outline.extend([&replies[1..2], &replies[6..8], &replies[12..16]]);
            replies = &replies[HEADER + body..];
            continue;
        }
        if replies.starts_with(b"key=") {
            replies = replies.splitn(2, |byte| *byte == b'\n').nth(1).expect("a whole line");
            continue;
        }
        let end = replies.windows(2).position(|pair| pair == b"\r\n").expect("a whole line");
        let words: Vec<_> = replies[..end].split(|byte| *byte == b' ').collect();
        replies = &replies[end + 2..];
        let length = match words[0] {
            b"VALUE" => Some(words[3]),
            b"VA" => Some(words[1]),
            b"STORED"
            | b"NOT_STORED"
            | b"EXISTS"
            | b"NOT_FOUND"
            | b"DELETED"
            | b"TOUCHED"
            | b"END"
            | b"OK"
            | b"RESET"
            | b"STAT"
            | b"VERSION"
            | b"ERROR"
            | b"CLIENT_ERROR"
            | b"SERVER_ERROR"
            | b"HD"
            | b"EN"
            | b"NF"
            | b"NS"
            | b"EX"
            | b"MN"
            | b"ME"
            | b"ITEM"
            | b"MEMLIMIT_TOO_SMALL" => None,
            [_, ..] if words[0].iter().all(u8::is_ascii_digit) => None,
            other => panic!("a reply starts with {}", other.escape_ascii()),
        };
        if let Some(length) = length {
            let length: usize = str::from_utf8(length).unwrap().parse().unwrap();
            replies = replies[length..].strip_prefix(b"\r\n").expect("data of the stated length");
        }
        outline.push(words[0]);
    }
    outline
}

fn check(piece: usize, input: &[u8]) {
    if let Ok(length) = request_length(input, LIMITS) {
        assert_eq!(request_length(&input[..length], LIMITS), Ok(length));
    }
    assert_eq!(outline(&converse(input, usize::MAX)), outline(&converse(input, piece)));
}

fuzz_target!(init: seed(seeds), |data: &[u8]| {
    if let [piece, input @ ..] = data {
        // As in memcached, a longer line is refused only if it arrives in pieces.
        check(usize::from(*piece) + 1, &input[..input.len().min(2048)]);
    }
});
