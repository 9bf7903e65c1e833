//! The replies and pushes that a connection's socket has not taken yet, as a queue of segments.
//!
//! A segment is copied bytes, a shared value, or a reply that is still to come. Usually there are
//! none: replies go from the worker's own buffer straight to the socket.

use super::Stream;
use super::sockets::unless_blocked;
use ostraca_buffers::{Chain, Part, Queue};
use ostraca_protocol::{Pending, Readiness, Reply};
use std::collections::VecDeque;
use std::io::{self, IoSlice};

/// The most that is written to one connection before the others get a turn.
const TURN: usize = 1 << 20;
/// The most segments in one write: enough for a turn of the smallest shared values.
const SEGMENTS: usize = 2 * TURN / ostraca_buffers::LARGE_VALUE;
/// A subscriber is written to often, and keeps a buffer of this size.
const KEPT_BYTES: usize = 16 * 1024;

/// A pending reply is polled once fewer bytes than this are ahead of it.
const LOW_WATER: usize = 64 * 1024;
/// While one is awaited, so many of those behind it may start.
const STARTED_EARLY: usize = 16;

#[derive(Default)]
pub struct Output {
    /// What can be sent now.
    queue: Queue,
    /// Each pending reply, with the output that follows it.
    later: VecDeque<(Box<dyn Pending>, Chain)>,
    later_bytes: usize,
    /// A pending reply outgrew the connection's limit.
    pub has_overflowed: bool,
    /// The socket was full, and has not said since that there is room.
    pub is_stalled: bool,
    /// It is a replica's, which keeps a buffer for a whole turn.
    pub is_stream: bool,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len() + self.later_bytes
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.later.is_empty()
    }

    /// Whether there are bytes that the socket may take.
    #[inline]
    pub fn can_send(&self) -> bool {
        !self.queue.is_empty() && !self.is_stalled
    }

    #[inline]
    pub fn pending_replies(&self) -> usize {
        self.later.len()
    }

    #[inline]
    pub fn queue(&mut self, part: Part<'_>) {
        if let Some((_, after)) = self.later.back_mut() {
            self.later_bytes += part.len();
            after.append(part);
        } else {
            self.queue.push(part);
        }
    }

    /// Queues replies of which some are pending, and empties `replies`.
    #[cold]
    pub fn queue_with_pending(&mut self, replies: &mut Reply) {
        let mut start = 0;
        while let Some((place, pending)) = replies.take_pending() {
            self.queue(replies.chain().part(start..place.start));
            self.later.push_back((pending, Chain::default()));
            start = place.end;
        }
        self.queue(replies.chain().part(start..replies.mark()));
        replies.recycle();
    }

    /// Takes what the first pending replies have ready, as far as the socket will soon need it.
    fn poll_pending(&mut self) {
        while self.queue.len() < LOW_WATER
            && let Some((pending, after)) = self.later.front_mut()
        {
            match pending.poll(&mut self.queue) {
                Readiness::Waiting => {
                    for (pending, _) in self.later.iter_mut().take(STARTED_EARLY) {
                        pending.start_early();
                    }
                    break;
                }
                Readiness::More => {}
                Readiness::Done => {
                    self.later_bytes -= after.len();
                    self.queue.take(after);
                    self.later.pop_front();
                }
                Readiness::Overflowed => return self.has_overflowed = true,
            }
        }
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
            if self.later.is_empty() {
                self.queue.take(fresh);
            } else {
                self.queue(fresh.whole());
                fresh.recycle();
            }
            self.poll_pending();
            let written = self.flush(stream);
            self.poll_pending();
            return written;
        }
        if fresh.is_empty() {
            return Ok(0);
        }
        let bytes = &**fresh.copied();
        let written = unless_blocked(done.unwrap_or_else(|| stream.write(bytes)))
            .map(Option::unwrap_or_default);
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
        if !self.can_send() {
            return Ok(0);
        }
        let mut segments = [IoSlice::new(&[]); SEGMENTS];
        let segments = self.queue.front(&mut segments, TURN);
        let offered: usize = segments.iter().map(|segment| segment.len()).sum();
        let written = unless_blocked(stream.write_vectored(segments))?.unwrap_or(0);
        self.is_stalled = written < offered;
        self.queue.advance(written);
        self.queue.shrink_to(if self.is_stream { TURN } else { KEPT_BYTES });
        Ok(written)
    }
}
