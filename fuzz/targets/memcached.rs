//! A byte that says how the rest is split, and then what a client sends to the memcached port.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca::fuzzing::Sandbox;
use ostraca_fuzz::seed;
use ostraca_fuzz::server::{self, requests};
use ostraca_protocol::memcached::request_length;
use std::sync::LazyLock;

const MAX_ITEM: usize = 64;
const SEEDS: [&str; 8] = [
    "set a 5 0 2\r\n10\r\nappend a 0 0 1\r\n0\r\nincr a 7\r\ndecr a 1 noreply\r\nget a list b\r\n",
    "add a 0 100 1\r\nx\r\ngets a\r\ncas a 0 0 1 1\r\ny\r\ntouch a -1\r\ngats 9 a text\r\n",
    "replace text 0 0 1\r\nx\r\nprepend text 0 0 99\r\nlong\r\ndelete text 0 noreply\r\nquit\r\n",
    "ms a 2 T90 F3 c k Oq MS\r\nhi\r\nmg a v f t s c h l k R99 T5\r\nme a\r\nmn\r\n",
    "mg a N30 v\r\nms a 1 C1 E9 I\r\nx\r\nmd a I T30 q\r\nmg a v u\r\nmd a x\r\n",
    "ma n N0 J5 D2 MD v t c\r\nma number MI q\r\nms YQ== 1 b MA N9\r\nx\r\nmg YQ== b k v\r\n",
    "stats\r\nstats settings\r\nstats reset\r\nversion\r\nverbosity 1\r\n",
    "flush_all 10\r\nflush_all noreply\r\nget text\r\n",
];

static SERVER: LazyLock<Sandbox> = LazyLock::new(|| {
    let mut config = server::config();
    config.memcached_max_item_size = MAX_ITEM;
    Sandbox::new(config)
});

fn converse(input: &[u8], piece: usize) -> Vec<u8> {
    SERVER.memcached(b"flush_all\r\n", usize::MAX);
    SERVER.resp(&requests("MSET text hello number 10\nRPUSH list a"));
    SERVER.memcached(input, piece).replies
}

/// The word that opens each reply. The rest may hold a time or a version, which differ by run.
fn outline(mut replies: &[u8]) -> Vec<&[u8]> {
    let mut outline = Vec::new();
    // The refusal of the binary protocol is in that protocol, and last.
    while !matches!(replies, [] | [0x81, ..]) {
        let end = replies.windows(2).position(|pair| pair == b"\r\n").expect("a whole line");
        let words: Vec<_> = replies[..end].split(|byte| *byte == b' ').collect();
        replies = &replies[end + 2..];
        let length = match words[0] {
            b"VALUE" => Some(words[3]),
            b"VA" => Some(words[1]),
            b"STORED" | b"NOT_STORED" | b"EXISTS" | b"NOT_FOUND" | b"DELETED" | b"TOUCHED"
            | b"END" | b"OK" | b"RESET" | b"STAT" | b"VERSION" | b"ERROR" | b"CLIENT_ERROR"
            | b"SERVER_ERROR" | b"HD" | b"EN" | b"NF" | b"NS" | b"EX" | b"MN" | b"ME" => None,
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
    if let Ok(length) = request_length(input, MAX_ITEM) {
        assert_eq!(request_length(&input[..length], MAX_ITEM), Ok(length));
    }
    assert_eq!(outline(&converse(input, usize::MAX)), outline(&converse(input, piece)));
}

fuzz_target!(init: seed(|| SEEDS.map(|seed| format!("\x02{seed}")).into()), |data: &[u8]| {
    if let [piece, input @ ..] = data {
        // As in memcached, a longer line is refused only if it arrives in pieces.
        check(usize::from(*piece) + 1, &input[..input.len().min(2048)]);
    }
});
