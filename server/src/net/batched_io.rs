//! Batches the socket reads of a round into one system call, and its writes into another.
//!
//! Invariant: the result of a batched read or write reaches its connection before the worker does
//! anything else. A socket that does not qualify, or is the only one ready, gets a plain call.

use super::connection::Connection;
use super::ring::{Ring, WIDTH};
use ostraca_buffers::Chain;
use slab::Slab;
use std::os::fd::RawFd;
use std::{io, mem};

/// The room for one connection's input. It is no power of two, or all would share cache sets.
const ROOM: usize = 8 * 1024 + 320;
/// Connections are read together until their last reads add up to this, which is about a round.
const EXPECTED_BYTES: usize = 64 * 1024;
/// A larger write is not batched, since copying it costs far more than the system call.
const LARGEST_WRITE: usize = 16 * 1024;

#[derive(Default)]
struct DeferredWrite {
    slot: usize,
    socket: RawFd,
    replies: Chain,
}

pub struct BatchedIo {
    /// The ring is opened on first use.
    ring: Option<Ring>,
    is_allowed: bool,
    /// For each of the next turns, the index of its read in the batch, if it has one.
    turns: Vec<Option<u8>>,
    sockets: Vec<RawFd>,
    input: Vec<u8>,
    /// The first `waiting` entries hold replies to send. The others are spare buffers.
    writes: Vec<DeferredWrite>,
    waiting: usize,
    /// The ring made the last writes.
    is_written: bool,
}

impl BatchedIo {
    pub fn new(is_allowed: bool) -> Self {
        Self {
            ring: None,
            is_allowed,
            turns: Vec::new(),
            sockets: Vec::new(),
            input: Vec::new(),
            writes: Vec::new(),
            waiting: 0,
            is_written: false,
        }
    }

    /// Frees the buffers.
    pub fn shrink(&mut self) {
        self.input = Vec::new();
        self.writes = Vec::new();
    }

    /// Whether `count` operations are worth a call of the ring, and there is one.
    fn is_worthwhile(&mut self, count: usize) -> bool {
        if count > 1 && self.is_allowed && self.ring.is_none() {
            match Ring::new() {
                Ok(ring) => self.ring = Some(ring),
                Err(error) => log::info!("Using plain socket calls: io_uring: {error}"),
            }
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

    /// The buffer and the result of the batched read for a turn, if it had one.
    #[inline]
    pub fn input(&self, turn: usize) -> Option<(&[u8], io::Result<usize>)> {
        let index = usize::from((*self.turns.get(turn)?)?);
        Some((&self.input[index * ROOM..][..ROOM], self.ring.as_ref()?.result(index)))
    }

    /// Takes a connection's replies, to send with others, if they qualify.
    #[inline]
    pub fn defer(&mut self, slot: usize, connection: &Connection, replies: &mut Chain) -> bool {
        let qualifies = self.is_allowed
            && (1..=LARGEST_WRITE).contains(&replies.len())
            && !replies.has_slices()
            && replies.copied().capacity() <= 4 * LARGEST_WRITE;
        let Some(socket) = connection.writer().filter(|_| qualifies) else { return false };
        if self.waiting == self.writes.len() {
            self.writes.push(Default::default());
        }
        let write = &mut self.writes[self.waiting];
        write.slot = slot;
        write.socket = socket;
        mem::swap(&mut write.replies, replies);
        self.waiting += 1;
        true
    }

    pub fn is_full(&self) -> bool {
        self.waiting == WIDTH
    }

    /// Writes what was deferred, and returns for how many connections.
    pub fn write(&mut self) -> usize {
        let count = mem::take(&mut self.waiting);
        self.is_written = self.is_worthwhile(count);
        if let Some(ring) = self.ring.as_mut().filter(|_| self.is_written) {
            ring.write(self.writes[..count].iter().map(|it| (it.socket, &**it.replies.copied())));
        }
        count
    }

    /// The slot and the replies of a deferred write, and its result if the ring made it.
    #[inline]
    pub fn output(&mut self, index: usize) -> (usize, &mut Chain, Option<io::Result<usize>>) {
        let ring = self.ring.as_ref().filter(|_| self.is_written);
        let DeferredWrite { slot, replies, .. } = &mut self.writes[index];
        (*slot, replies, ring.map(|ring| ring.result(index)))
    }
}
