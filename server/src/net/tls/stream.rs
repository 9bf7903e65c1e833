//! A TLS session over a socket that never blocks.
//!
//! Invariant: bytes count as written only once their records have all reached the socket. So the
//! caller, who retries with the rest, is the one that flushes, and its limits see every byte.

use crate::net::sockets::unless_blocked;
use mio::net::TcpStream;
use rustls::Connection;
use std::io::{self, ErrorKind, Read, Write};

/// The most that is encrypted ahead of the socket.
const CHUNK: usize = 64 * 1024;

pub struct TlsStream {
    pub socket: TcpStream,
    session: Connection,
    /// How many bytes at the start of the caller's next write are encrypted already.
    encrypted: usize,
}

/// Notes a short read, which saves the call that would only say that the socket is empty.
struct Intake<'a> {
    socket: &'a mut TcpStream,
    is_drained: bool,
}

impl Read for Intake<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_drained {
            return Err(ErrorKind::WouldBlock.into());
        }
        let length = self.socket.read(buffer)?;
        self.is_drained = length < buffer.len();
        Ok(length)
    }
}

impl TlsStream {
    pub fn new(socket: TcpStream, session: impl Into<Connection>) -> Self {
        let mut session = session.into();
        session.set_buffer_limit(None);
        Self { socket, session, encrypted: 0 }
    }

    /// Goes as far as the socket allows. Returns whether the handshake is over.
    pub(super) fn shake_hands(&mut self) -> io::Result<bool> {
        while self.flush()? {
            if !self.session.is_handshaking() {
                return Ok(true);
            }
            match unless_blocked(self.session.read_tls(&mut self.socket))? {
                None => break,
                Some(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Some(_) => _ = self.session.process_new_packets().map_err(io::Error::other)?,
            }
        }
        Ok(false)
    }

    pub(super) fn peer_name(&self) -> Option<Vec<u8>> {
        super::subject::common_name(self.session.peer_certificates()?.first()?)
    }

    #[inline(never)]
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut intake = Intake { socket: &mut self.socket, is_drained: false };
        let mut filled = 0;
        while filled < buffer.len() {
            match self.session.reader().read(&mut buffer[filled..]) {
                Ok(length @ 1..) => filled += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    // With nothing to return, the end of the input must not be missed.
                    intake.is_drained &= filled > 0;
                    match unless_blocked(self.session.read_tls(&mut intake))? {
                        None if filled == 0 => return Err(error),
                        None => break,
                        Some(_) => {
                            _ = self.session.process_new_packets().map_err(io::Error::other)?
                        }
                    }
                }
                // Many clients leave without a goodbye. Requests say their own length, so a cut one
                // is never taken for whole.
                _ => break,
            }
        }
        Ok(filled)
    }

    #[inline(never)]
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut written = 0;
        while self.flush()? {
            written += std::mem::take(&mut self.encrypted).min(bytes.len() - written);
            if written == bytes.len() {
                break;
            }
            let rest = &bytes[written..];
            self.encrypted = self.session.writer().write(&rest[..rest.len().min(CHUNK)])?;
        }
        Ok(written)
    }

    /// Returns whether the socket took every record.
    fn flush(&mut self) -> io::Result<bool> {
        while self.session.wants_write() {
            if unless_blocked(self.session.write_tls(&mut self.socket))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Drop for TlsStream {
    /// Sends the goodbye, or the alert that says what went wrong, if there is room.
    fn drop(&mut self) {
        self.session.send_close_notify();
        _ = self.flush();
    }
}
