//! Lengths, strings and times: the words of the format, read and written.

use super::Target;
use super::format::prefix::*;
use super::lzf::{self, Compressor};
use crate::error::ensure;
use crate::{Fault, Input};
use ostraca_text::parse_i64;
use std::io::{self, Write};

/// No request can bring a longer key or member, and collections count their bytes in 32 bits.
const MAX_ITEM: usize = u32::MAX as usize - 1024;
/// Shorter strings are not worth compressing.
const MIN_COMPRESSED: usize = 21;

impl Input<'_> {
    #[inline]
    pub(super) fn length(&mut self) -> Result<u64, Fault> {
        let first = self.byte()?;
        self.length_after(first)
    }

    #[inline]
    fn length_after(&mut self, first: u8) -> Result<u64, Fault> {
        Ok(match first {
            ..LENGTH_14 => first.into(),
            LENGTH_14..LENGTH_32 => u16::from_be_bytes([first & 0x3f, self.byte()?]).into(),
            LENGTH_32 => u32::from_be_bytes(self.array()?).into(),
            LENGTH_64 => u64::from_be_bytes(self.array()?),
            _ => return Err(Fault::Corrupt("a length has an unknown form")),
        })
    }

    pub(super) fn time(&mut self) -> Result<i64, Fault> {
        self.array().map(i64::from_le_bytes)
    }

    /// Appends a string to `out`.
    #[inline]
    pub(super) fn string(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let number = match self.byte()? {
            INTEGER_8 => i8::from_le_bytes(self.array()?).into(),
            INTEGER_16 => i16::from_le_bytes(self.array()?).into(),
            INTEGER_32 => i32::from_le_bytes(self.array()?),
            COMPRESSED => return self.compressed(out),
            first => {
                let length = self.length_after(first)?;
                return self.append_to(out, length);
            }
        };
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        Ok(())
    }

    fn compressed(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        const PIECE: u64 = 64 * 1024;
        let (mut stored, length, start) = (self.length()?, self.length()?, out.len());
        if length > PIECE {
            // Growing would copy the string, so it gets all the room that its bytes could fill.
            let arriving = stored.min(self.size().saturating_sub(self.offset()));
            _ = out.try_reserve(length.min(arriving.saturating_mul(lzf::MAX_RATIO)) as usize);
        }
        loop {
            let (wanted, is_last) = (stored.min(PIECE) as usize, stored <= PIECE);
            let piece = self.peek(wanted)?.get(..wanted).ok_or(Fault::Truncated)?;
            let taken = lzf::expand(piece, is_last, out, start, length)
                .ok_or(Fault::Corrupt("a compressed string is damaged"))?;
            self.consume(taken);
            stored -= taken as u64;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Reads a key, a member or a packed run of members into `buffer`, in place of what it held.
    #[inline]
    pub(super) fn item<'b>(&mut self, buffer: &'b mut Vec<u8>) -> Result<&'b [u8], Fault> {
        buffer.clear();
        self.string(buffer)?;
        ensure(buffer.len() <= MAX_ITEM, "a key or member is 4 GiB or longer")?;
        Ok(buffer)
    }
}

pub struct Output<W> {
    pub sink: W,
    pub target: Target,
    pub(super) compressor: Option<Compressor>,
    /// A longer string is compressed in pieces, which takes more time and less memory.
    pub(super) longest_whole: usize,
}

impl<W: Write> Output<W> {
    pub fn new(sink: W, compress: bool, target: Target) -> Self {
        let compressor = compress.then(Compressor::default);
        Self { sink, target, compressor, longest_whole: usize::MAX }
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sink.write_all(bytes)
    }

    #[inline]
    pub fn length(&mut self, length: u64) -> io::Result<()> {
        write_length(&mut self.sink, length)
    }

    pub fn count(&mut self, count: usize) -> io::Result<()> {
        self.length(count as u64)
    }

    /// What precedes the bytes of a compressed string.
    pub(super) fn compressed_lengths(&mut self, packed: usize, whole: usize) -> io::Result<()> {
        write_compressed_lengths(&mut self.sink, packed, whole)
    }

    #[inline]
    pub fn time(&mut self, time: i64) -> io::Result<()> {
        self.bytes(&time.to_le_bytes())
    }

    #[inline]
    pub fn string(&mut self, string: &[u8]) -> io::Result<()> {
        if string.len() <= 11
            && let Some(number) = parse_i64(string).and_then(|number| i32::try_from(number).ok())
        {
            let [a, b, c, d] = number.to_le_bytes();
            return match number {
                -0x80..0x80 => self.bytes(&[INTEGER_8, a]),
                -0x8000..0x8000 => self.bytes(&[INTEGER_16, a, b]),
                _ => self.bytes(&[INTEGER_32, a, b, c, d]),
            };
        }
        if string.len() > self.longest_whole {
            return self.string_in_pieces(string.len(), |range, _, out| out.extend(&string[range]));
        }
        if string.len() >= MIN_COMPRESSED
            && let Some(packed) = self.compressor.as_mut().and_then(|lzf| lzf.compress(string))
        {
            write_compressed_lengths(&mut self.sink, packed.len(), string.len())?;
            return self.sink.write_all(packed);
        }
        self.count(string.len())?;
        self.bytes(string)
    }
}

#[inline]
fn write_compressed_lengths(sink: &mut impl Write, packed: usize, whole: usize) -> io::Result<()> {
    sink.write_all(&[COMPRESSED])?;
    write_length(sink, packed as u64)?;
    write_length(sink, whole as u64)
}

#[inline]
fn write_length(sink: &mut impl Write, length: u64) -> io::Result<()> {
    let [a, b, c, d, e, f, g, h] = length.to_be_bytes();
    match length {
        ..0x40 => sink.write_all(&[h]),
        0x40..0x4000 => sink.write_all(&[LENGTH_14 | g, h]),
        0x4000..=0xffff_ffff => sink.write_all(&[LENGTH_32, e, f, g, h]),
        _ => sink.write_all(&[LENGTH_64, a, b, c, d, e, f, g, h]),
    }
}
