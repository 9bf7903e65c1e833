//! The bytes that a connection's socket has not taken yet.
//!
//! Usually there are none: replies go from the worker's own buffer straight to the socket.

use ostraca_keyspace::{ReplicaCharge, recycle};
use std::io::{self, ErrorKind};

/// The most that is written to one connection before the others get a turn.
const TURN: usize = 1 << 20;

#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    sent: usize,
    /// The socket was full, and has not said since that there is room.
    pub is_stalled: bool,
    /// The buffer's memory, as counted for a replica. Other connections have none.
    pub charge: Option<ReplicaCharge>,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn queue(&mut self, bytes: &[u8]) {
        if self.sent > self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.sent));
        }
        match &mut self.charge {
            Some(charge) => charge.extend(&mut self.bytes, bytes),
            None => self.bytes.extend_from_slice(bytes),
        }
    }

    /// Writes what is queued and then `fresh`, as far as the socket takes them, and queues the
    /// rest. Empties `fresh`, and returns the number of bytes written.
    #[inline]
    pub fn send(
        &mut self,
        socket: impl FnOnce(&[u8]) -> io::Result<usize>,
        fresh: &mut Vec<u8>,
    ) -> io::Result<usize> {
        if self.is_empty() && fresh.len() <= TURN {
            let written = write(socket, fresh, &mut self.is_stalled);
            if let Ok(written) = written
                && written < fresh.len()
            {
                self.queue(&fresh[written..]);
            }
            fresh.clear();
            return written;
        }
        if self.is_empty() {
            self.bytes = std::mem::take(fresh);
        }
        self.queue(fresh);
        recycle(fresh);
        let turn = &self.bytes[self.sent..][..self.len().min(TURN)];
        let written = write(socket, turn, &mut self.is_stalled)?;
        self.sent += written;
        if self.sent == self.bytes.len() {
            // A subscriber is written to often, and keeps a small buffer.
            self.sent = 0;
            self.bytes.clear();
            self.bytes.shrink_to(if self.charge.is_some() { TURN } else { 16 * 1024 });
            if let Some(charge) = &mut self.charge {
                charge.set(self.bytes.capacity());
            }
        }
        Ok(written)
    }
}

#[inline]
fn write(
    socket: impl FnOnce(&[u8]) -> io::Result<usize>,
    bytes: &[u8],
    is_stalled: &mut bool,
) -> io::Result<usize> {
    if bytes.is_empty() || *is_stalled {
        return Ok(0);
    }
    let written = match socket(bytes) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
        written => written?,
    };
    *is_stalled = written < bytes.len();
    Ok(written)
}
