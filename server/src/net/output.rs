//! The replies and pushes that a connection's socket has not taken yet, as a queue of segments.
//!
//! Usually there are none: replies go from the worker's own buffer straight to the socket.

use super::Stream;
use ostraca_buffers::{Chain, Part, Queue};
use std::io::{self, ErrorKind, IoSlice};

/// The most that is written to one connection before the others get a turn.
const TURN: usize = 1 << 20;
/// The most segments in one write: enough for a turn of the smallest shared values.
const SEGMENTS: usize = 2 * TURN / ostraca_buffers::LARGE_VALUE;
/// A subscriber is written to often, and keeps a buffer of this size.
const KEPT_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct Output {
    queue: Queue,
    /// The socket was full, and has not said since that there is room.
    pub is_stalled: bool,
    /// It is a replica's, which keeps a buffer for a whole turn.
    pub is_stream: bool,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    pub fn queue(&mut self, part: Part<'_>) {
        self.queue.push(part);
    }

    /// Writes what is queued and then `fresh`, as far as the socket takes them, and queues the
    /// rest. Empties `fresh`, and returns the number of bytes written. `done` is the result of
    /// writing `fresh`, if a batched call has done that.
    #[inline]
    pub fn send(
        &mut self,
        stream: &mut Stream,
        fresh: &mut Chain,
        done: Option<io::Result<usize>>,
    ) -> io::Result<usize> {
        if !self.is_empty() || self.is_stalled || fresh.has_slices() || fresh.len() > TURN {
            self.queue.take(fresh);
            return self.flush(stream);
        }
        if fresh.is_empty() {
            return Ok(0);
        }
        let bytes = &**fresh.copied();
        let written = unless_full(done.unwrap_or_else(|| stream.write(bytes)));
        if let Ok(written) = written
            && written < bytes.len()
        {
            self.is_stalled = true;
            self.queue(bytes[written..].into());
        }
        fresh.truncate(0);
        written
    }

    #[inline(never)]
    fn flush(&mut self, stream: &mut Stream) -> io::Result<usize> {
        if self.is_stalled || self.is_empty() {
            return Ok(0);
        }
        let mut segments = [IoSlice::new(&[]); SEGMENTS];
        let segments = self.queue.front(&mut segments, TURN);
        let offered: usize = segments.iter().map(|segment| segment.len()).sum();
        let written = unless_full(stream.write_vectored(segments))?;
        self.is_stalled = written < offered;
        self.queue.advance(written);
        self.queue.shrink_to(if self.is_stream { TURN } else { KEPT_BYTES });
        Ok(written)
    }
}

#[inline]
fn unless_full(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        result => result,
    }
}
