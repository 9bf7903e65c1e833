//! Entry identifiers in requests and replies.

use crate::prelude::*;
use ostraca_keyspace::until_nul;
use ostraca_storage::stream::Id;
use ostraca_text::parse_u64;
use std::ops::Deref;

const INVALID: CommandError =
    CommandError::Fixed("ERR Invalid stream ID specified as stream command argument");
const LONGEST: usize = 127;

/// The time, and the text of the sequence if there is one.
fn split(text: &[u8]) -> Result<(u64, Option<&[u8]>), CommandError> {
    let mut parts = until_nul(text).splitn(2, |byte| *byte == b'-');
    let millis = parts.next().filter(|_| text.len() <= LONGEST).and_then(parse_u64);
    Ok((millis.ok_or(INVALID)?, parts.next()))
}

fn with_default(text: &[u8], default: u64) -> Result<Id, CommandError> {
    let (millis, sequence) = split(text)?;
    Ok(Id::new(millis, sequence.map_or(Some(default), parse_u64).ok_or(INVALID)?))
}

pub fn exact(text: &[u8]) -> Result<Id, CommandError> {
    with_default(text, 0)
}

pub fn all(texts: Args) -> Result<Vec<Id>, CommandError> {
    texts.iter().map(exact).collect()
}

/// Also takes `-` and `+`.
pub fn loose(text: &[u8], default_sequence: u64) -> Result<Id, CommandError> {
    match text {
        b"-" => Ok(Id::ZERO),
        b"+" => Ok(Id::MAX),
        _ => with_default(text, default_sequence),
    }
}

/// The first and last identifiers of a range, whose ends `(` excludes.
pub fn start(text: &[u8]) -> Result<Id, CommandError> {
    let [b'(', excluded @ ..] = text else { return loose(text, 0) };
    exact(excluded)?.next().ok_or("ERR invalid start ID for the interval".into())
}

pub fn end(text: &[u8]) -> Result<Id, CommandError> {
    let [b'(', excluded @ ..] = text else { return loose(text, u64::MAX) };
    with_default(excluded, u64::MAX)?.previous().ok_or("ERR invalid end ID for the interval".into())
}

/// What XADD is asked to call its entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Any,
    At(u64),
    Exactly(Id),
}

impl Wanted {
    pub fn parse(text: &[u8]) -> Result<Self, CommandError> {
        if text == b"*" {
            return Ok(Self::Any);
        }
        match split(text)? {
            (millis, Some(b"*")) => Ok(Self::At(millis)),
            _ => exact(text).map(Self::Exactly),
        }
    }

    pub fn after(self, last: Id, now: u64) -> Result<Id, CommandError> {
        let next = last
            .next()
            .ok_or("ERR The stream has exhausted the last possible ID, unable to add more items")?;
        match self {
            Self::Any => Ok(next.max(Id::new(now, 0))),
            Self::At(millis) if millis >= next.millis => Ok(next.max(Id::new(millis, 0))),
            Self::Exactly(id) if id >= next => Ok(id),
            _ => Err(
                "ERR The ID specified in XADD is equal or smaller than the target stream top item"
                    .into(),
            ),
        }
    }
}

/// An identifier's text, without an allocation.
pub struct Text {
    bytes: [u8; 41],
    length: usize,
}

pub fn text(id: Id) -> Text {
    let (mut millis, mut sequence) = (itoa::Buffer::new(), itoa::Buffer::new());
    let mut text = Text { bytes: [0; 41], length: 0 };
    for part in [millis.format(id.millis), "-", sequence.format(id.sequence)] {
        text.bytes[text.length..][..part.len()].copy_from_slice(part.as_bytes());
        text.length += part.len();
    }
    text
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

pub fn write(reply: &mut Reply, id: Id) {
    reply.bulk(&*text(id));
}
