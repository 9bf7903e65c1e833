//! One shard's part of one round: a header, then runs of RESP commands, each after its position.
//!
//! ```text
//! #000000000005 002 000000001a 5e1f03aa 9b7c11d0   round, frames, length, two checksums
//! #3 1                                             position in the round, database unless 0
//! *2 $3 DEL $1 k
//! ```
//!
//! The header has a checksum of its own, or a damaged length would pass for a torn tail.

use super::command_length;
use crate::Fault;
use crc_fast::crc32_iscsi;
use ostraca_protocol::Progress;
use ostraca_text::parse_u64;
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

#[inline]
pub fn push_run(body: &mut Vec<u8>, position: u64, database: usize, commands: &[u8]) {
    body.push(b'#');
    body.extend_from_slice(itoa::Buffer::new().format(position).as_bytes());
    if database != 0 {
        body.push(b' ');
        body.extend_from_slice(itoa::Buffer::new().format(database).as_bytes());
    }
    body.extend_from_slice(b"\r\n");
    body.extend_from_slice(commands);
}

pub struct Run<'a> {
    pub position: u64,
    pub database: u64,
    pub commands: &'a [u8],
}

pub fn parse_runs<'a>(mut body: &'a [u8], runs: &mut Vec<Run<'a>>) -> Result<(), Fault> {
    const MALFORMED: Fault = Fault::Corrupt("a frame is malformed");
    while !body.is_empty() {
        let (position, database) = take_position(&mut body).ok_or(MALFORMED)?;
        let mut length = 0;
        while body.get(length).is_some_and(|&next| next != b'#') {
            length +=
                command_length(&mut Progress::default(), &body[length..])?.ok_or(MALFORMED)?;
        }
        runs.push(Run { position, database, commands: &body[..length] });
        body = &body[length..];
    }
    Ok(())
}

fn take_position(body: &mut &[u8]) -> Option<(u64, u64)> {
    let line = body.split_off(..=body.iter().position(|&byte| byte == b'\n')?)?;
    let mut words = line.strip_prefix(b"#")?.strip_suffix(b"\r\n")?.splitn(2, |&byte| byte == b' ');
    Some((parse_u64(words.next()?)?, words.next().map_or(Some(0), parse_u64)?))
}
