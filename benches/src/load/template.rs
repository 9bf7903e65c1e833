//! Requests rendered once, so that sending one costs a copy and a few digits.
//!
//! A template is one or more commands separated by ` ; `. Arguments are separated by spaces.
//!
//! | Notation | Becomes |
//! | --- | --- |
//! | `####` | A key number, padded with zeros to that width |
//! | `%%%%` | The last key number again |
//! | `@32` | An argument of 32 bytes |
//! | `"two words"` | One argument |

use std::ops::Range;

use anyhow::{Result, bail};
use ostraca_test_support::encode;

use super::Protocol;

pub struct Template {
    bytes: Vec<u8>,
    holes: Vec<Hole>,
    pub replies: usize,
}

struct Hole {
    digits: Range<usize>,
    is_new_number: bool,
}

impl Template {
    pub fn new(text: &str, protocol: Protocol) -> Result<Template> {
        let commands: Vec<_> = text.split(" ; ").map(arguments).collect();
        let mut bytes = Vec::new();
        for command in &commands {
            bytes.extend(match (protocol, &command[..]) {
                (Protocol::Resp, _) => encode(command),
                (Protocol::Memcached, [name, keys @ ..]) if name == "GET" || name == "MGET" => {
                    format!("get {}\r\n", keys.join(" ")).into()
                }
                (Protocol::Memcached, [name, key, value, _, ttl]) if name == "SET" => {
                    // memcached takes a larger number for a Unix time.
                    let ttl = ttl.parse::<u32>()?.min(30 * 86_400);
                    format!("set {key} 0 {ttl} {}\r\n{value}\r\n", value.len()).into()
                }
                (Protocol::Memcached, [name, key, value]) if name == "SET" => {
                    format!("set {key} 0 0 {}\r\n{value}\r\n", value.len()).into()
                }
                (Protocol::Memcached, _) => bail!("memcached has nothing like {text}"),
            });
        }
        let (mut holes, mut start) = (Vec::new(), 0);
        for run in bytes.chunk_by_mut(|a, b| a == b) {
            if let b'#' | b'%' = run[0] {
                holes
                    .push(Hole { digits: start..start + run.len(), is_new_number: run[0] == b'#' });
                run.fill(b'0');
            }
            start += run.len();
        }
        Ok(Template { bytes, holes, replies: commands.len() })
    }

    #[inline]
    pub fn append_to(&self, out: &mut Vec<u8>, mut next_number: impl FnMut() -> u32) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        let mut number = 0;
        for hole in &self.holes {
            if hole.is_new_number {
                number = next_number();
            }
            let mut rest = number;
            for digit in out[start..][hole.digits.clone()].iter_mut().rev() {
                *digit = b'0' + (rest % 10) as u8;
                rest /= 10;
                if rest == 0 {
                    break;
                }
            }
            assert!(rest == 0, "a key number is wider than its place in the template");
        }
    }
}

fn arguments(command: &str) -> Vec<String> {
    let expand = |word: &str| match word.strip_prefix('@').and_then(|size| size.parse().ok()) {
        Some(size) => "x".repeat(size),
        None => word.to_owned(),
    };
    let split = |(index, part): (usize, &str)| match index % 2 {
        0 => part.split_whitespace().map(expand).collect(),
        _ => vec![part.to_owned()],
    };
    command.split('"').enumerate().flat_map(split).collect()
}

#[test]
fn numbers_are_patched_in_place() {
    let render = |text, protocol| {
        let (mut out, mut numbers) = (Vec::new(), 41..);
        Template::new(text, protocol).unwrap().append_to(&mut out, || numbers.next().unwrap());
        out
    };
    let expected = [encode(["A", "k041", "41 b"]), encode("B 42 xxx")].concat();
    assert_eq!(render("A k### \"%% b\" ; B ## @3", Protocol::Resp), expected);
    assert_eq!(render("SET k## @2", Protocol::Memcached), b"set k41 0 0 2\r\nxx\r\n");
}
