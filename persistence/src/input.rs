//! A named stream of bytes that knows its offset and its checksum.
//!
//! Invariant: memory grows with the bytes that have arrived. A length that they claim only reserves
//! room, and no more than the stream has left.

use crate::error::InFile;
use crate::{Disk, Error, Fault};
use crc_fast::{CrcAlgorithm, Digest};
use std::io::{ErrorKind, Read};

const BUFFER_SIZE: usize = 128 * 1024;

pub struct Input<'a> {
    name: String,
    source: Box<dyn Read + Send + 'a>,
    size: u64,
    buffer: Vec<u8>,
    /// `buffer[at..filled]` is yet to be read.
    at: usize,
    filled: usize,
    /// How many bytes came before the buffer's first.
    passed: u64,
    /// The checksum of those bytes.
    digest: Digest,
}

impl<'a> Input<'a> {
    /// `size` is how many bytes to expect; the source may have more or fewer.
    pub fn new(name: &str, source: Box<dyn Read + Send + 'a>, size: u64) -> Self {
        Self {
            name: name.to_owned(),
            source,
            size,
            buffer: vec![0; size.clamp(64, BUFFER_SIZE as u64) as usize],
            at: 0,
            filled: 0,
            passed: 0,
            digest: Digest::new(CrcAlgorithm::Crc64Redis),
        }
    }

    /// What a running server appends later is not read, or reading might never catch up.
    pub(crate) fn open(disk: &dyn Disk, name: &str) -> Result<Self, Error> {
        let (source, size) = disk.open(name, 0).in_file(name)?;
        Ok(Self::new(name, Box::new(source.take(size)), size))
    }

    pub(crate) fn of_bytes(bytes: &'a [u8]) -> Self {
        Self::new("", Box::new(bytes), bytes.len() as u64)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn offset(&self) -> u64 {
        self.passed + self.at as u64
    }

    pub(crate) fn error_at(&self, offset: u64, fault: Fault) -> Error {
        Error::At { file: self.name.clone(), offset, fault }
    }

    /// The CRC-64 of everything read so far.
    pub(crate) fn checksum(&self) -> u64 {
        let mut digest = self.digest;
        digest.update(&self.buffer[..self.at]);
        digest.finalize()
    }

    /// What has arrived and is yet to be read: at least `wanted` bytes, unless the stream ends.
    #[inline]
    pub(crate) fn peek(&mut self, wanted: usize) -> Result<&[u8], Fault> {
        if self.filled - self.at < wanted {
            self.refill(wanted)?;
        }
        Ok(&self.buffer[self.at..self.filled])
    }

    #[cold]
    fn refill(&mut self, wanted: usize) -> Result<(), Fault> {
        if self.at > 0 {
            self.digest.update(&self.buffer[..self.at]);
            self.buffer.copy_within(self.at..self.filled, 0);
            self.passed += self.at as u64;
            self.filled -= std::mem::take(&mut self.at);
        }
        while self.filled < wanted {
            if self.filled == self.buffer.len() {
                self.buffer.resize(self.filled * 2, 0);
            }
            match self.source.read(&mut self.buffer[self.filled..]) {
                Ok(0) => break,
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Passes bytes that [`Self::peek`] has shown.
    #[inline]
    pub(crate) fn consume(&mut self, count: usize) {
        self.at += count;
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let bytes = *self.peek(N)?.first_chunk().ok_or(Fault::Truncated)?;
        self.at += N;
        Ok(bytes)
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8, Fault> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    pub(crate) fn append_to(&mut self, out: &mut Vec<u8>, mut count: u64) -> Result<(), Fault> {
        if count > BUFFER_SIZE as u64 && out.is_empty() {
            self.reserve(out, count);
        }
        while count > 0 {
            let arrived = self.peek(1)?;
            if arrived.is_empty() {
                return Err(Fault::Truncated);
            }
            let piece = count.min(arrived.len() as u64) as usize;
            out.extend_from_slice(&arrived[..piece]);
            self.at += piece;
            count -= piece as u64;
        }
        Ok(())
    }

    /// Makes room in `out` for the next `count` bytes, so that it is not moved while they arrive.
    #[cold]
    pub(crate) fn reserve(&self, out: &mut Vec<u8>, count: u64) {
        _ = out.try_reserve(count.min(self.size.saturating_sub(self.offset())) as usize);
    }

    /// Reads to the end. Returns the offset after the last byte that is not zero, if there is one.
    pub(crate) fn end_of_data(&mut self) -> Result<Option<u64>, Fault> {
        let mut end = None;
        loop {
            let offset = self.offset();
            let arrived = self.peek(1)?;
            if arrived.is_empty() {
                return Ok(end);
            }
            end = arrived
                .iter()
                .rposition(|&byte| byte != 0)
                .map(|at| offset + at as u64 + 1)
                .or(end);
            self.at = self.filled;
        }
    }
}
