//! How a full sync's RDB is delimited on the link.
//!
//! ```text
//! $<length>\r\n  RDB               when the length is known ahead
//! $EOF:<mark>\r\n  RDB  <mark>     otherwise, with a random mark of 40 bytes
//! ```
//!
//! Neither form is a RESP bulk string, since no line break follows the RDB.

use crate::backlog::random_replid;
use crate::error::LinkError;
use crate::resp::LineReader;

const MARK_LENGTH: usize = 40;

/// How a replica finds the end of the RDB.
pub enum SnapshotEnd {
    Length(u64),
    Mark(String),
}

impl SnapshotEnd {
    pub fn random_mark() -> Self {
        Self::Mark(random_replid())
    }

    /// What the primary sends before the RDB.
    pub fn header(&self) -> Vec<u8> {
        match self {
            Self::Length(length) => format!("${length}\r\n").into(),
            Self::Mark(mark) => format!("$EOF:{mark}\r\n").into(),
        }
    }

    /// What the primary sends after the RDB.
    pub fn trailer(&self) -> Vec<u8> {
        match self {
            Self::Length(_) => Vec::new(),
            Self::Mark(mark) => mark.as_bytes().into(),
        }
    }
}

/// Reads the line before the RDB.
#[derive(Default)]
pub struct SnapshotHeader(LineReader);

impl SnapshotHeader {
    /// Takes bytes from the front of `input`, up to the RDB's first.
    pub fn receive(&mut self, input: &mut &[u8]) -> Result<Option<SnapshotBody>, LinkError> {
        let Some(line) = self.0.receive(input)? else { return Ok(None) };
        let end = match (line.strip_prefix("$EOF:"), line.strip_prefix('$')) {
            (Some(mark), _) if mark.len() == MARK_LENGTH => SnapshotEnd::Mark(mark.into()),
            (None, Some(length)) => SnapshotEnd::Length(length.parse()?),
            _ => return Err(LinkError::NoSnapshot(line)),
        };
        Ok(Some(SnapshotBody { end, received: 0, tail: Vec::new() }))
    }
}

/// Finds the RDB's end, while its bytes go straight to the loader.
pub struct SnapshotBody {
    end: SnapshotEnd,
    received: u64,
    /// The latest bytes, to compare with the mark.
    tail: Vec<u8>,
}

impl SnapshotBody {
    /// Its length, if that is known ahead.
    pub fn length(&self) -> Option<u64> {
        match self.end {
            SnapshotEnd::Length(length) => Some(length),
            SnapshotEnd::Mark(_) => None,
        }
    }

    /// How many of `wanted` bytes may be read next. Zero means that the snapshot has ended.
    pub fn room(&self, wanted: usize) -> usize {
        match &self.end {
            SnapshotEnd::Length(length) => (length - self.received).min(wanted as u64) as usize,
            SnapshotEnd::Mark(mark) if mark.as_bytes() == self.tail => 0,
            SnapshotEnd::Mark(_) => wanted,
        }
    }

    /// Notes bytes that were read, which must be no more than [`Self::room`] allowed.
    pub fn receive(&mut self, bytes: &[u8]) {
        self.received += bytes.len() as u64;
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(MARK_LENGTH)..]);
        self.tail.drain(..self.tail.len().saturating_sub(MARK_LENGTH));
    }
}
