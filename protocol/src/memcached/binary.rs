//! memcached's binary protocol. A packet is a header of 24 bytes, then extras, a key and a value.
//!
//! Invariant: a request becomes four arguments: its header, key, extras and value. So the key is
//! argument 1, as in the text protocol, and no text request begins like one.

use super::Frame;
use crate::{Args, Reply, Span};

pub const MAGIC: u8 = 0x80;
pub const HEADER: usize = 24;

/// The answer to a header whose lengths contradict each other: [`Status::Invalid`].
const MALFORMED: &[u8; HEADER] = b"\x81\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Get,
    GetWithKey,
    Set,
    Add,
    Replace,
    Append,
    Prepend,
    Delete,
    Increment,
    Decrement,
    Touch,
    GetAndTouch,
    GetAndTouchWithKey,
    Flush,
    Stat,
    Noop,
    Version,
    Verbosity,
    Quit,
    ListMechanisms,
    Authenticate,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok = 0,
    NotFound = 1,
    Exists = 2,
    TooLarge = 3,
    Invalid = 4,
    NotStored = 5,
    NotANumber = 6,
    Denied = 0x20,
    UnknownCommand = 0x81,
    OutOfMemory = 0x82,
    TemporaryFailure = 0x86,
}

impl Status {
    /// The body that memcached sends with it.
    fn text(self) -> &'static str {
        match self {
            Self::Ok | Self::TemporaryFailure => "",
            Self::NotFound => "Not found",
            Self::Exists => "Data exists for key.",
            Self::TooLarge => "Too large.",
            Self::Invalid => "Invalid arguments",
            Self::NotStored => "Not stored.",
            Self::NotANumber => "Non-numeric server-side value for incr or decr",
            Self::Denied => "Auth failure.",
            Self::UnknownCommand => "Unknown command",
            Self::OutOfMemory => "Out of memory",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Packet<'a> {
    header: &'a [u8; HEADER],
    pub opcode: Opcode,
    /// Its usual outcome gets no response: a miss for a read, and success for anything else.
    pub is_quiet: bool,
    pub key: &'a [u8],
    pub extras: &'a [u8],
    pub value: &'a [u8],
}

/// A big-endian number of up to eight bytes.
#[inline]
pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// By its byte: each opcode, and whether it is the quiet form.
static OPCODES: [(Opcode, bool); 256] = {
    let (mut all, mut byte) = ([(Opcode::Unknown, false); 256], 0);
    while byte < all.len() {
        all[byte] = decode(byte as u8);
        byte += 1;
    }
    all
};

const fn decode(opcode: u8) -> (Opcode, bool) {
    let is_quiet = matches!(opcode, 0x09 | 0x0d | 0x11..=0x1a | 0x1e | 0x24);
    let opcode = match opcode {
        0x00 | 0x09 => Opcode::Get,
        0x01 | 0x11 => Opcode::Set,
        0x02 | 0x12 => Opcode::Add,
        0x03 | 0x13 => Opcode::Replace,
        0x04 | 0x14 => Opcode::Delete,
        0x05 | 0x15 => Opcode::Increment,
        0x06 | 0x16 => Opcode::Decrement,
        0x07 | 0x17 => Opcode::Quit,
        0x08 | 0x18 => Opcode::Flush,
        0x0a => Opcode::Noop,
        0x0b => Opcode::Version,
        0x0c | 0x0d => Opcode::GetWithKey,
        0x0e | 0x19 => Opcode::Append,
        0x0f | 0x1a => Opcode::Prepend,
        0x10 => Opcode::Stat,
        0x1b => Opcode::Verbosity,
        0x1c => Opcode::Touch,
        0x1d | 0x1e => Opcode::GetAndTouch,
        0x20 => Opcode::ListMechanisms,
        0x21 | 0x22 => Opcode::Authenticate,
        0x23 | 0x24 => Opcode::GetAndTouchWithKey,
        _ => Opcode::Unknown,
    };
    (opcode, is_quiet)
}

impl<'a> Packet<'a> {
    /// `None` for a request of the text protocol.
    #[inline(always)]
    pub fn of(args: Args<'a>) -> Option<Self> {
        let header = args.get(0)?.first_chunk::<HEADER>().filter(|header| header[0] == MAGIC)?;
        let (opcode, is_quiet) = OPCODES[usize::from(header[1])];
        let (value, key, extras) = (args.get(3)?, args.at(1), args.at(2));
        Some(Self { header, opcode, is_quiet, key, extras, value })
    }

    /// The CAS value that the item must have, if one is given.
    #[inline]
    pub fn version(self) -> Option<u64> {
        Some(u64::from_be_bytes(*self.header.last_chunk()?)).filter(|version| *version != 0)
    }

    /// Writes a response up to its value, which the caller must add.
    #[inline(always)]
    pub fn begin_response(
        self,
        status: Status,
        version: u64,
        (extras, key, value_length): (&[u8], &[u8], usize),
        reply: &mut Reply,
    ) {
        let mut header = *self.header;
        let body = (extras.len() + key.len() + value_length) as u32;
        header[0] = MAGIC + 1;
        header[2..4].copy_from_slice(&(key.len() as u16).to_be_bytes());
        header[4..8].copy_from_slice(&[extras.len() as u8, 0, 0, status as u8]);
        header[8..12].copy_from_slice(&body.to_be_bytes());
        header[16..].copy_from_slice(&version.to_be_bytes());
        reply.raw(&header);
        reply.raw(extras);
        if !key.is_empty() {
            reply.raw(key);
        }
    }

    pub fn respond(self, status: Status, version: u64, value: &[u8], reply: &mut Reply) {
        self.begin_response(status, version, (b"", b"", value.len()), reply);
        reply.raw(value);
    }

    /// Answers with a status alone, unless it is the success of a quiet request.
    #[inline]
    pub fn answer(self, status: Status, version: u64, reply: &mut Reply) {
        if status != Status::Ok {
            self.respond(status, version, status.text().as_bytes(), reply);
        } else if !self.is_quiet {
            self.begin_response(status, version, (b"", b"", 0), reply);
        }
    }
}

#[inline]
pub(super) fn parse(input: &[u8], start: usize, max_item: usize, spans: &mut Vec<Span>) -> Frame {
    let Some(header) = input[start..].first_chunk::<HEADER>() else {
        return Frame::Incomplete { end: None };
    };
    let extras = start + HEADER;
    let key = extras + usize::from(header[4]);
    let value = key + big_endian(&header[2..4]) as usize;
    let Some(length) = (extras + big_endian(&header[8..12]) as usize).checked_sub(value) else {
        return Frame::Fatal(MALFORMED);
    };
    let is_oversized = length > max_item;
    let end = if is_oversized { value } else { value + length };
    if input.len() < end {
        return Frame::Incomplete { end: Some(end) };
    }
    spans.extend([start..extras, key..value, extras..key, value..end].map(Span::new));
    if is_oversized { Frame::Oversized { end, skip: length } } else { Frame::Request { end } }
}

#[test]
fn a_packet_is_incomplete_until_its_last_byte_and_an_oversized_one_until_its_key() {
    let request = b"\x80\x11\0\x01\x08\0\0\0\0\0\0\x0bwhat\0\0\0\0\0\0\0\x09EXTRAS..kvv";
    for cut in 1..request.len() {
        let announced = (cut >= HEADER).then_some(request.len());
        assert_eq!(
            super::request_length(&request[..cut], super::tests::items_of(2)),
            Err(announced)
        );
    }
    let mut spans = Vec::new();
    assert_eq!(parse(request, 0, 2, &mut spans), Frame::Request { end: request.len() });
    let packet = Packet::of(Args::new(request, &spans)).unwrap();
    assert_eq!((packet.opcode, packet.is_quiet, packet.version()), (Opcode::Set, true, Some(9)));
    assert_eq!([packet.extras, packet.key, packet.value], [&b"EXTRAS.."[..], b"k", b"vv"]);
    assert_eq!(parse(&request[..33], 0, 1, &mut spans), Frame::Oversized { end: 33, skip: 2 });
}
