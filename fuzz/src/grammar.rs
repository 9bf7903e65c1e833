//! Changes requests a word at a time, and makes new ones from what COMMAND DOCS says of each.
//!
//! Changing bytes alone seldom spells an option, or a number at the edge of its type.

use crate::server::{Request, call, config};
use fastrand::Rng;
use ostraca::fuzzing::Sandbox;
use ostraca_test_support::Reply;
use std::sync::LazyLock;

const VARIANTS: usize = 24;
const KEYS: &str = "k0 k1 k2 n0 n1 n2 l0 l1 s0 s1 z0 z1 h0 h1 x0 x1 p0 g0 b0 missing";
const SMALL: &str = "0 1 1 1 2 2 3 -1 -2 5 10 100";
const EDGES: &str = "63 64 255 256 65535 65536 524287 2147483647 2147483648 -2147483648 \
    -2147483649 4294967295 4294967296 281474976710655 281474976710656 9007199254740993 \
    9223372036854775 9223372036854776 4611686018427387903 4611686018427387904 \
    -4611686018427387904 9223372036854775806 9223372036854775807 -9223372036854775807 \
    -9223372036854775808 9223372036854775808 18446744073709551615 18446744073709551616 -0 0.5 \
    0.999999999 1e-9 5e-324 1e15 1e19 1.7e308 -1.7e308 1e4932 inf -inf nan 180 -180 85.05112878";
const IDS: &str = "- + $ > * 0 1-1 1-2 2-0 3-* (1-1 9223372036854775808-0 1-18446744073709551615 \
    18446744073709551615-18446744073709551615";
const OTHERS: &str = "a a b c f g * ~ = (1 [a (b u8 #1 #9223372036854775807 h*->a k* # default";

/// Each command's words, with its documentation.
static COMMANDS: LazyLock<Vec<(Request, Reply)>> = LazyLock::new(|| {
    let docs = call(&Sandbox::new(config()), &[b"COMMAND", b"DOCS"]).unwrap();
    let mut commands = Vec::new();
    for command in docs.items().chunks(2) {
        for leaf in field(&command[1], "subcommands").map_or(command, Reply::items).chunks(2) {
            let words = leaf[0].bytes().split(|byte| *byte == b'|').map(Vec::from).collect();
            commands.push((words, leaf[1].clone()));
        }
    }
    commands
});

fn field<'a>(map: &'a Reply, name: &str) -> Option<&'a Reply> {
    map.items().chunks(2).find(|pair| pair[0].bytes() == name.as_bytes()).map(|pair| &pair[1])
}

fn pick(random: &mut Rng, words: &str) -> Vec<u8> {
    random.choice(words.split(' ').collect::<Vec<_>>()).unwrap().into()
}

fn value(random: &mut Rng) -> Vec<u8> {
    let words = random.choice([SMALL, SMALL, EDGES, EDGES, IDS, OTHERS, KEYS]).unwrap();
    pick(random, words)
}

/// One request for each command that there is.
pub fn every_command(random: &mut Rng) -> Vec<Request> {
    (0..COMMANDS.len()).map(|index| request(random, index)).collect()
}

fn request(random: &mut Rng, index: usize) -> Request {
    let (mut words, docs) = (COMMANDS[index].0.clone(), &COMMANDS[index].1);
    let keys = match docs.field("group").bytes() {
        b"string" | b"bitmap" => "k0 k1 k2 n0 n1 n2 p0",
        b"list" => "l0 l1",
        b"set" => "s0 s1",
        b"sorted-set" => "z0 z0 z1 g0",
        b"hash" => "h0 h1",
        b"stream" => "x0 x0 x1",
        b"array" => "a0 a1",
        b"geo" => "g0 g0 z0",
        b"bf" => match &words[0][..2].to_ascii_lowercase()[..] {
            b"bf" => "b0 missing",
            b"cf" => "c0 missing",
            b"cm" => "m0 m0 missing",
            b"to" => "t0 missing",
            _ => "d0 d0 missing",
        },
        _ => KEYS,
    };
    for argument in parts(docs).iter() {
        expand(random, argument, keys, &mut words);
    }
    words
}

fn parts(of: &Reply) -> &[Reply] {
    field(of, "arguments").map_or(&[], Reply::items)
}

fn expand(random: &mut Rng, argument: &Reply, keys: &str, words: &mut Request) {
    let flags = field(argument, "flags").map(Reply::texts).unwrap_or_default();
    let is = |flag: &str| flags.iter().any(|it| it == flag);
    if is("optional") && random.bool() {
        return;
    }
    for turn in 0..if is("multiple") { random.usize(1..3) } else { 1 } {
        let token = field(argument, "token").filter(|_| turn == 0 || is("multiple_token"));
        words.extend(token.map(|token| token.bytes().into()));
        match argument.field("type").bytes() {
            b"pure-token" => {}
            b"key" => words.push(pick(random, keys)),
            b"block" => {
                for part in parts(argument) {
                    expand(random, part, keys, words);
                }
            }
            b"oneof" => {
                let part = random.choice(parts(argument)).unwrap();
                expand(random, part, keys, words);
            }
            _ => words.push(likely_value(random, &argument.field("name").text(), keys)),
        }
    }
}

/// Mostly one that gets past the first checks of an argument of this name.
fn likely_value(random: &mut Rng, name: &str, keys: &str) -> Vec<u8> {
    let words = match name {
        _ if random.u8(..5) == 0 => return value(random),
        _ if name.starts_with("num") => "1",
        "group" => "g",
        "consumer" | "member" | "field" | "element" | "pivot" | "item" => "a a b c",
        "source" | "destination" => keys,
        "encoding" => "i1 u8 i33 u63 i64",
        "id" | "start" | "end" if keys.starts_with('x') => IDS,
        _ => random.choice([SMALL, EDGES]).unwrap(),
    };
    pick(random, words)
}

pub fn mutate(random: &mut Rng, requests: &mut Vec<Request>) {
    for _ in 0..random.u8(1..5) {
        change(random, requests);
    }
    // A run costs as much as dozens of commands, so a short input gets variants of its own.
    let originals = requests.len();
    if (1..VARIANTS).contains(&originals) {
        for _ in 0..VARIANTS {
            let mut variant = vec![requests[random.usize(..originals)].clone()];
            for _ in 0..random.u8(1..4) {
                change(random, &mut variant);
            }
            requests.append(&mut variant);
        }
    } else if random.bool() {
        requests.retain(|_| random.u8(..4) == 0);
    }
}

fn change(random: &mut Rng, requests: &mut Vec<Request>) {
    if requests.is_empty() || random.u8(..6) == 0 {
        let index = random.usize(..COMMANDS.len());
        return requests.insert(random.usize(..=requests.len()), request(random, index));
    }
    let line = random.usize(..requests.len());
    let words = &mut requests[line];
    let at = random.usize(1..words.len().max(2));
    match random.u8(..12) {
        0 => drop(requests.remove(line)),
        1 => {
            let copy = words.clone();
            requests.insert(random.usize(..=requests.len()), copy);
        }
        2 => {
            // The start of this request, and the options of another of its kind.
            let is_named = |(name, _): &(Request, _)| {
                name.iter().zip(&*words).all(|(one, other)| one.eq_ignore_ascii_case(other))
            };
            if let Some(index) = COMMANDS.iter().position(is_named) {
                words.truncate(at + 1);
                words.extend(request(random, index).into_iter().skip(at + 1));
            }
        }
        _ if at == words.len() => words.push(value(random)),
        3 => drop(words.remove(at)),
        4 => words.insert(at, value(random)),
        5 => words[at] = pick(random, KEYS),
        6..=8 => words[at] = pick(random, EDGES),
        _ => words[at] = value(random),
    }
}
