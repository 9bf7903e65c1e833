//! The writes of one round: a header, then runs of RESP commands, each after its position.
//!
//! ```text
//! #000000000005 001 000000001a 5e1f03aa 9b7c11d0   round, frames, length, two checksums
//! #0 1                                              position in the round, database unless 0
//! *2 $3 DEL $1 k
//! #@1767225600                                      Unix seconds, unless the frame before has them
//! ```
//!
//! The header has a checksum of its own, or a damaged length would pass for a torn tail.

use super::command_length;
use crate::Fault;
use crc_fast::{CrcAlgorithm, Digest, checksum_combine, crc32_iscsi};
use ostraca_buffers::{Chain, Part};
use ostraca_protocol::Progress;
use ostraca_text::{parse_i64, parse_u64};
use std::ops::Range;

/// Where each hexadecimal number lies.
const ROUND: Range<usize> = 1..13;
const FRAMES: Range<usize> = 14..17;
const LENGTH: Range<usize> = 18..28;
const BODY_CHECKSUM: Range<usize> = 29..37;
const HEADER_CHECKSUM: Range<usize> = 38..46;
pub const HEADER_SIZE: usize = 48;

#[derive(Clone, Copy)]
pub struct Header {
    pub round: u64,
    pub frames: u64,
    pub length: u64,
    pub checksum: u32,
}

impl Header {
    pub fn to_bytes(self) -> [u8; HEADER_SIZE] {
        fn put(digits: &mut [u8], number: u64) {
            for (index, digit) in digits.iter_mut().rev().enumerate() {
                *digit = b"0123456789abcdef"[(number >> (4 * index)) as usize & 0xf];
            }
        }
        let mut bytes = [b' '; HEADER_SIZE];
        bytes[0] = b'#';
        put(&mut bytes[ROUND], self.round);
        put(&mut bytes[FRAMES], self.frames);
        put(&mut bytes[LENGTH], self.length);
        put(&mut bytes[BODY_CHECKSUM], self.checksum.into());
        let checksum = crc32_iscsi(&bytes[..HEADER_CHECKSUM.start]);
        put(&mut bytes[HEADER_CHECKSUM], checksum.into());
        bytes[HEADER_CHECKSUM.end..].copy_from_slice(b"\r\n");
        bytes
    }

    pub fn parse(bytes: &[u8; HEADER_SIZE]) -> Option<Self> {
        let number =
            |at: Range<usize>| u64::from_str_radix(str::from_utf8(&bytes[at]).ok()?, 16).ok();
        let header = Self {
            round: number(ROUND)?,
            frames: number(FRAMES)?,
            length: number(LENGTH)?,
            checksum: number(BODY_CHECKSUM)? as u32,
        };
        (header.to_bytes() == *bytes).then_some(header)
    }
}

/// A round's frame. Any thread can make it, since only the header depends on the other rounds.
pub struct Frame {
    /// Room for the header, then the body.
    chain: Chain,
    checksum: u32,
}

impl Frame {
    /// Encodes whole commands, each with its database. `None` if there are none.
    pub fn encode<'a>(writes: impl Iterator<Item = (u32, Part<'a>)> + Clone) -> Option<Self> {
        const RUN_LINES: usize = 64;
        let copied =
            writes.clone().map(|(_, command)| command.copied().len()).reduce(|a, b| a + b)?;
        let mut chain = Chain::default();
        chain.copied_mut().reserve(HEADER_SIZE + RUN_LINES + copied);
        chain.extend(&[0; HEADER_SIZE]);
        let mut selected = None;
        for (database, command) in writes {
            if selected.replace(database) != Some(database) {
                // The commands are in order already, so all have the same position.
                chain.extend(b"#0");
                if database != 0 {
                    chain.extend(b" ");
                    chain.extend(itoa::Buffer::new().format(database).as_bytes());
                }
                chain.extend(b"\r\n");
            }
            chain.append(command);
        }
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        for segment in chain.part(HEADER_SIZE..chain.mark()).segments() {
            digest.update(segment);
        }
        Some(Self { chain, checksum: digest.finalize() as u32 })
    }

    /// Ends the frame with a timestamp.
    pub(super) fn stamp(&mut self, Timestamp { second, needs_base }: Timestamp) {
        let line = format!("#@{second}{}\r\n", if needs_base { NEEDS_BASE } else { "" });
        let (before, added) = (self.checksum.into(), crc32_iscsi(line.as_bytes()).into());
        self.checksum =
            checksum_combine(CrcAlgorithm::Crc32Iscsi, before, added, line.len() as u64) as u32;
        self.chain.extend(line.as_bytes());
    }

    /// The frame's bytes, as those of this round.
    pub(super) fn numbered(self, round: u64) -> Chain {
        let Self { mut chain, checksum } = self;
        let length = (chain.len() - HEADER_SIZE) as u64;
        let header = Header { round, frames: 1, length, checksum };
        chain.copied_mut()[..HEADER_SIZE].copy_from_slice(&header.to_bytes());
        chain
    }
}

/// When a round committed. It holds for the later rounds too, until the next.
#[derive(Clone, Copy)]
pub struct Timestamp {
    pub second: i64,
    /// This is the first round of an AOF that does not go on from the one before.
    pub needs_base: bool,
}

const NEEDS_BASE: &str = " base";

impl Timestamp {
    fn parse(line: &[u8]) -> Option<Self> {
        let line = line.strip_suffix(b"\r\n")?;
        let second = line.strip_suffix(NEEDS_BASE.as_bytes());
        Some(Self { second: parse_i64(second.unwrap_or(line))?, needs_base: second.is_some() })
    }
}

pub struct Run {
    pub position: u64,
    pub database: u64,
    /// Where the commands lie in the frame's body, and where the longest of them does.
    pub commands: Range<usize>,
    pub longest: Range<usize>,
}

/// Returns the frame's timestamp, if it has one.
pub fn parse_runs(body: &[u8], mut visit: impl FnMut(Run)) -> Result<Option<Timestamp>, Fault> {
    const MALFORMED: Fault = Fault::Corrupt("a frame is malformed");
    let mut rest = body;
    while !rest.is_empty() {
        if let Some(line) = rest.strip_prefix(b"#@") {
            return Timestamp::parse(line).map(Some).ok_or(MALFORMED);
        }
        let (position, database) = take_position(&mut rest).ok_or(MALFORMED)?;
        let start = body.len() - rest.len();
        let (mut end, mut longest) = (start, start..start);
        while body.get(end).is_some_and(|&next| next != b'#') {
            let length =
                command_length(&mut Progress::default(), &body[end..])?.ok_or(MALFORMED)?;
            if length > longest.len() {
                longest = end..end + length;
            }
            end += length;
        }
        visit(Run { position, database, commands: start..end, longest });
        rest = &body[end..];
    }
    Ok(None)
}

fn take_position(body: &mut &[u8]) -> Option<(u64, u64)> {
    let line = body.split_off(..=body.iter().position(|&byte| byte == b'\n')?)?;
    let mut words = line.strip_prefix(b"#")?.strip_suffix(b"\r\n")?.splitn(2, |&byte| byte == b' ');
    Some((parse_u64(words.next()?)?, words.next().map_or(Some(0), parse_u64)?))
}
