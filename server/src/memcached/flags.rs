//! The flags of the meta commands: a letter each, and for some a token after it.

use super::items::write_number;
use base64::prelude::{BASE64_STANDARD, Engine};
use ostraca_commands::prelude::*;
use ostraca_protocol::memcached::{BAD_FORMAT, number};
use std::str::FromStr;

const MAX_OPAQUE: usize = 32;
const BAD_TOKEN: &str = "CLIENT_ERROR bad token in command line format\r\n";

/// The words of a request that are flags.
pub fn of_request(words: Args) -> Args {
    if &words[0] == b"ms" { words.slice(3..words.len() - 1) } else { words.from(2) }
}

pub fn asks_for_base64(flags: Args) -> bool {
    flags.iter().any(|flag| flag[0] == b'b')
}

#[derive(Clone, Copy)]
pub struct Flags<'a>(Args<'a>);

/// What a reply can tell of an item.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub version: Option<u64>,
    pub client_flags: Option<u32>,
    pub is_fetched: Option<bool>,
    pub idle_seconds: Option<i64>,
    pub size: Option<usize>,
    /// -1 for no deadline.
    pub seconds_left: Option<i64>,
}

impl<'a> Flags<'a> {
    /// The request's flags, or the reply that refuses them.
    pub fn parse(words: Args<'a>) -> Result<Self, &'static str> {
        let (flags, mut seen) = (of_request(words), 0u128);
        for flag in flags.iter() {
            let (letter, token) = (flag[0], &flag[1..]);
            let (is_valid, error) = match letter {
                b'N' | b'R' | b'T' => (number::<i64>(token).is_some(), BAD_TOKEN),
                b'C' | b'D' | b'J' => (number::<u64>(token).is_some(), BAD_TOKEN),
                b'F' => (number::<u32>(token).is_some(), BAD_FORMAT),
                b'M' => (token.len() == 1, "CLIENT_ERROR incorrect length for M token\r\n"),
                b'O' => (token.len() <= MAX_OPAQUE, "CLIENT_ERROR opaque token too long\r\n"),
                _ => (b"bcfhklqstuvILP".contains(&letter), "CLIENT_ERROR invalid flag\r\n"),
            };
            if !is_valid || seen >> letter & 1 == 1 {
                return Err(match &words[0] {
                    b"md" | b"ma" => "CLIENT_ERROR invalid or duplicate flag\r\n",
                    _ if is_valid => "CLIENT_ERROR duplicate flag\r\n",
                    _ => error,
                });
            }
            seen |= 1 << letter;
        }
        Ok(Self(flags))
    }

    pub fn token(self, letter: u8) -> Option<&'a [u8]> {
        self.0.iter().find_map(|flag| flag.strip_prefix(&[letter]))
    }

    pub fn has(self, letter: u8) -> bool {
        self.token(letter).is_some()
    }

    pub fn number<T: FromStr + TryFrom<u32>>(self, letter: u8) -> Option<T> {
        self.token(letter).and_then(number)
    }

    /// memcached acts on flags from left to right.
    pub fn is_before(self, one: u8, other: u8) -> bool {
        let position = |letter| self.0.iter().position(|flag| flag[0] == letter);
        position(one) < position(other)
    }

    /// Writes what each flag asks to be told, as far as `facts` know it.
    pub fn write(self, key: &[u8], facts: Facts, reply: &mut Reply) {
        for flag in self.0.iter() {
            match flag[0] {
                b'O' => reply.raw(&[b" ", flag].concat()),
                b'k' if self.has(b'b') => {
                    reply.raw(format!(" k{} b", BASE64_STANDARD.encode(key)).as_bytes())
                }
                b'k' => reply.raw(&[b" k", key].concat()),
                b'c' => write_known(reply, " c", facts.version),
                b'f' => write_known(reply, " f", facts.client_flags),
                b'h' => write_known(reply, " h", facts.is_fetched.map(u8::from)),
                b'l' => write_known(reply, " l", facts.idle_seconds),
                b's' => write_known(reply, " s", facts.size),
                b't' => write_known(reply, " t", facts.seconds_left),
                _ => {}
            }
        }
    }
}

fn write_known(reply: &mut Reply, prefix: &str, number: Option<impl itoa::Integer>) {
    if let Some(number) = number {
        write_number(reply, prefix, number);
    }
}
