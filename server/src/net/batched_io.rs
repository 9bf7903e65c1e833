//! The reads and the writes of one round that share a system call.
//!
//! Invariant: whatever is gathered here is handed to its connection before the worker turns to
//! anything else. What does not qualify, or comes alone, takes a plain call.

use super::connection::Connection;
use super::ring::{Ring, WIDTH};
use slab::Slab;
use std::io;
use std::os::fd::RawFd;

/// The room for one connection's input. It is no power of two, or all would share cache sets.
const ROOM: usize = 8 * 1024 + 320;
/// Connections are read together until their last reads add up to this, which is about a round.
const EXPECTED_BYTES: usize = 64 * 1024;
/// Past this, a system call is little of what a write costs.
const LARGEST_WRITE: usize = 16 * 1024;

pub struct BatchedIo {
    /// Opened when it is first of use.
    ring: Option<Ring>,
    is_allowed: bool,
    /// For each of the next turns, its place in the ring's call, if it has one.
    turns: Vec<Option<u8>>,
    sockets: Vec<RawFd>,
    input: Vec<u8>,
    /// The first `waiting` are replies to send, each with its slot. The others are spare buffers.
    writes: Vec<(usize, RawFd, Vec<u8>)>,
    waiting: usize,
    /// The ring made the last writes.
    is_written: bool,
}

impl BatchedIo {
    pub fn new(is_allowed: bool) -> Self {
        let (turns, sockets, input, writes) = Default::default();
        Self {
            ring: None,
            is_allowed,
            turns,
            sockets,
            input,
            writes,
            waiting: 0,
            is_written: false,
        }
    }

    /// Frees the buffers.
    pub fn shrink(&mut self) {
        (self.input, self.writes) = Default::default();
    }

    /// Whether `count` operations are worth a call of the ring, and there is one.
    fn is_worthwhile(&mut self, count: usize) -> bool {
        if count > 1 && self.is_allowed && self.ring.is_none() {
            let refused = |error: &_| log::info!("Using plain socket calls: io_uring: {error}");
            self.ring = Ring::new().inspect_err(refused).ok();
            self.is_allowed = self.ring.is_some();
        }
        count > 1 && self.is_allowed
    }

    /// Reads ahead for the first of `slots`. Returns how many must now have their turns, in order.
    pub fn read(
        &mut self,
        slots: impl ExactSizeIterator<Item = usize>,
        connections: &Slab<Connection>,
    ) -> usize {
        self.turns.clear();
        self.sockets.clear();
        if slots.len() == 1 || !self.is_allowed {
            return 1;
        }
        let mut expected = 0;
        for slot in slots.take(WIDTH) {
            let connection = connections.get(slot);
            let socket = connection.filter(|it| it.last_read < ROOM).and_then(Connection::reader);
            // A slot that was closed and reused may be listed twice.
            let socket = socket.filter(|socket| !self.sockets.contains(socket));
            self.turns.push(socket.map(|_| self.sockets.len() as u8));
            self.sockets.extend(socket);
            expected += connection.map_or(0, |connection| connection.last_read);
            if socket.is_none() || expected >= EXPECTED_BYTES {
                break;
            }
        }
        if !self.is_worthwhile(self.sockets.len()) {
            self.turns.clear();
            return 1;
        }
        self.input.resize(self.input.len().max(self.sockets.len() * ROOM), 0);
        let reads = self.sockets.iter().copied().zip(self.input.chunks_mut(ROOM));
        self.ring.as_mut().expect("it is worthwhile").read(reads);
        self.turns.len()
    }

    /// The buffer and the result of the read for one of those turns, if it had one.
    #[inline]
    pub fn input(&self, turn: usize) -> Option<(&[u8], io::Result<usize>)> {
        let index = usize::from((*self.turns.get(turn)?)?);
        Some((&self.input[index * ROOM..][..ROOM], self.ring.as_ref()?.result(index)))
    }

    /// Takes a connection's replies, to send with others, if they qualify.
    #[inline]
    pub fn defer(&mut self, slot: usize, connection: &Connection, replies: &mut Vec<u8>) -> bool {
        let qualifies = self.is_allowed
            && (1..=LARGEST_WRITE).contains(&replies.len())
            && replies.capacity() <= 4 * LARGEST_WRITE;
        let Some(socket) = connection.writer().filter(|_| qualifies) else { return false };
        if self.waiting == self.writes.len() {
            self.writes.push(Default::default());
        }
        let write = &mut self.writes[self.waiting];
        (write.0, write.1) = (slot, socket);
        std::mem::swap(&mut write.2, replies);
        self.waiting += 1;
        true
    }

    pub fn is_full(&self) -> bool {
        self.waiting == WIDTH
    }

    /// Writes what was deferred, and returns for how many connections.
    pub fn write(&mut self) -> usize {
        let count = std::mem::take(&mut self.waiting);
        self.is_written = self.is_worthwhile(count);
        if let Some(ring) = self.ring.as_mut().filter(|_| self.is_written) {
            ring.write(self.writes[..count].iter().map(|(_, socket, bytes)| (*socket, &bytes[..])));
        }
        count
    }

    /// The slot and the replies of one of those, and the result if the ring wrote them.
    #[inline]
    pub fn output(&mut self, index: usize) -> (usize, &mut Vec<u8>, Option<io::Result<usize>>) {
        let ring = self.ring.as_ref().filter(|_| self.is_written);
        let (slot, _, replies) = &mut self.writes[index];
        (*slot, replies, ring.map(|ring| ring.result(index)))
    }
}
