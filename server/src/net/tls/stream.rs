//! A TLS session over a socket that never blocks.
//!
//! Invariant: bytes count as written only once their records have all reached the socket. So the
//! caller, who retries with the rest, is the one that flushes, and its limits see every byte.
//!
//! A small request costs one `recv`, and its reply one `send` straight from OpenSSL's buffer.

use super::errors::{describe, describe_failure};
use crate::net::sockets::unless_blocked;
use mio::net::TcpStream;
use openssl::nid::Nid;
use openssl::ssl::{self, ErrorCode, Ssl, SslContext, SslStream, SslVerifyMode};
use std::io::{self, ErrorKind, IoSlice, Read, Write};

/// The most plaintext in one record.
const RECORD: usize = 16 * 1024;
/// The most that is encrypted ahead of the socket, and sent by one system call.
const CHUNK: usize = 4 * RECORD;
/// A peer that provokes alerts and never reads them is dropped at this backlog.
const MAX_UNSENT: usize = 4 * CHUNK;

pub struct TlsStream {
    session: SslStream<Transport>,
    /// How many bytes at the start of the caller's next write are encrypted already.
    encrypted: usize,
}

/// The socket as OpenSSL sees it. A write never blocks, so OpenSSL never has one to repeat.
struct Transport {
    socket: TcpStream,
    /// The last read was short, so another would only say that the socket is empty.
    is_drained: bool,
    /// Records that the socket has not taken, from `sent` on.
    unsent: Vec<u8>,
    sent: usize,
    /// More records follow at once, and this one should share their system call.
    is_corked: bool,
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_drained {
            return Err(ErrorKind::WouldBlock.into());
        }
        let length = self.socket.read(buffer)?;
        self.is_drained = length < buffer.len();
        Ok(length)
    }
}

impl Write for Transport {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let backlog = &self.unsent[self.sent..];
        if self.unsent.len() > MAX_UNSENT {
            return Err(io::Error::other("the peer does not read"));
        }
        let result = if self.is_corked {
            Ok(0)
        } else if backlog.is_empty() {
            self.socket.write(record)
        } else {
            self.socket.write_vectored(&[IoSlice::new(backlog), IoSlice::new(record)])
        };
        let taken = unless_blocked(result)?.unwrap_or(0);
        let of_backlog = taken.min(backlog.len());
        if of_backlog > 0 {
            self.advance(of_backlog);
        }
        self.unsent.extend_from_slice(&record[taken - of_backlog..]);
        Ok(record.len())
    }

    /// [`Self::send_backlog`] does this, since it can tell of a full socket without failing.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Transport {
    /// Returns whether the socket took every record.
    fn send_backlog(&mut self) -> io::Result<bool> {
        while !self.unsent.is_empty() {
            match unless_blocked(self.socket.write(&self.unsent[self.sent..]))? {
                Some(length) => self.advance(length),
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    fn advance(&mut self, length: usize) {
        self.sent += length;
        if self.sent == self.unsent.len() {
            // An idle connection keeps no buffer.
            self.unsent = Vec::new();
            self.sent = 0;
        }
    }
}

impl TlsStream {
    pub(super) fn new(socket: TcpStream, context: &SslContext) -> io::Result<Self> {
        Self::set_up(socket, context, |ssl| ssl.set_accept_state())
    }

    /// On the cluster bus both ends must show a certificate, whatever `tls-auth-clients` says.
    pub fn of_bus(socket: TcpStream, context: &SslContext, is_outbound: bool) -> io::Result<Self> {
        Self::set_up(socket, context, |ssl| {
            ssl.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
            if is_outbound { ssl.set_connect_state() } else { ssl.set_accept_state() }
        })
    }

    fn set_up(
        socket: TcpStream,
        context: &SslContext,
        set: impl FnOnce(&mut Ssl),
    ) -> io::Result<Self> {
        let transport =
            Transport { socket, is_drained: false, unsent: Vec::new(), sent: 0, is_corked: false };
        let session = Ssl::new(context).and_then(|mut ssl| {
            set(&mut ssl);
            SslStream::new(ssl, transport)
        });
        let session = session.map_err(|errors| io::Error::other(describe(&errors)))?;
        Ok(Self { session, encrypted: 0 })
    }

    pub fn socket(&mut self) -> &mut TcpStream {
        &mut self.session.get_mut().socket
    }

    /// Goes as far as the socket allows. Returns whether the handshake is over.
    pub fn shake_hands(&mut self) -> io::Result<bool> {
        while !self.session.ssl().is_init_finished() {
            self.session.get_mut().is_drained = false;
            let Err(error) = self.session.do_handshake() else { break };
            if error.code() != ErrorCode::WANT_READ {
                return Err(io::Error::other(describe_failure(self.session.ssl(), &error)));
            }
            // After a short read the socket is asked again, or its end might be missed.
            if !self.session.get_ref().is_drained {
                break;
            }
        }
        Ok(self.session.get_mut().send_backlog()? && self.session.ssl().is_init_finished())
    }

    pub fn has_certificate(&self) -> bool {
        self.session.ssl().peer_certificate().is_some()
    }

    /// The first common name in the peer's certificate, which the handshake has verified.
    pub(super) fn peer_name(&self) -> Option<Vec<u8>> {
        let certificate = self.session.ssl().peer_certificate()?;
        let name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next()?;
        Some(name.data().as_slice().to_vec())
    }

    #[inline(never)]
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.session.get_mut().is_drained = false;
        let mut filled = 0;
        while filled < buffer.len() {
            match self.session.ssl_read(&mut buffer[filled..]) {
                Ok(length) => filled += length,
                Err(error) if is_end(&error) => break,
                Err(error) if error.code() != ErrorCode::WANT_READ => return Err(to_io(error)),
                Err(_) if filled > 0 => break,
                // With nothing to return, the end of the input must not be missed.
                Err(_) if std::mem::take(&mut self.session.get_mut().is_drained) => {}
                Err(_) => return Err(ErrorKind::WouldBlock.into()),
            }
        }
        Ok(filled)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&mut [IoSlice::new(bytes)])
    }

    #[inline(never)]
    pub fn write_vectored(&mut self, mut segments: &mut [IoSlice<'_>]) -> io::Result<usize> {
        let total: usize = segments.iter().map(|segment| segment.len()).sum();
        let mut written = 0;
        while self.session.get_mut().send_backlog()? {
            let sent = std::mem::take(&mut self.encrypted).min(total - written);
            written += sent;
            IoSlice::advance_slices(&mut segments, sent);
            if written == total {
                break;
            }
            self.encrypt(segments, CHUNK.min(total - written))?;
        }
        Ok(written)
    }

    /// Encrypts the first `length` bytes, and offers their records to the socket in one system call.
    fn encrypt(&mut self, segments: &[IoSlice<'_>], length: usize) -> io::Result<()> {
        if length > RECORD {
            // A record's header, MAC and padding take less than this share.
            self.session.get_mut().unsent.reserve(length + length / 64);
        }
        let mut segments = segments.iter().map(|segment| &**segment);
        let (mut segment, mut joined): (&[u8], _) =
            (segments.next().unwrap_or_default(), Vec::new());
        for start in (0..length).step_by(RECORD) {
            let size = RECORD.min(length - start);
            let record = segment.split_off(..size).unwrap_or_else(|| {
                // It spans segments, as where a shared value follows its header.
                joined.clear();
                while segment.len() < size - joined.len() {
                    joined.extend_from_slice(segment);
                    segment = segments.next().expect("the segments have that many bytes");
                }
                let (last, rest) = segment.split_at(size - joined.len());
                joined.extend_from_slice(last);
                segment = rest;
                &joined
            });
            self.session.get_mut().is_corked = start + size < length;
            let result = self.session.ssl_write(record);
            self.session.get_mut().is_corked = false;
            self.encrypted += result.map_err(to_io)?;
        }
        Ok(())
    }
}

/// Whether the peer has closed, with `close_notify` or without. Many clients leave it out. Requests
/// say their own length, so a truncated one is never taken for whole.
fn is_end(error: &ssl::Error) -> bool {
    let is_bare_eof = error.code() == ErrorCode::SYSCALL && error.io_error().is_none();
    error.code() == ErrorCode::ZERO_RETURN || is_bare_eof
}

fn to_io(error: ssl::Error) -> io::Error {
    error.into_io_error().unwrap_or_else(|error| match error.ssl_error() {
        Some(errors) => io::Error::other(describe(errors)),
        None => ErrorKind::UnexpectedEof.into(),
    })
}

impl Drop for TlsStream {
    /// Sends `close_notify`, if there is room.
    fn drop(&mut self) {
        _ = self.session.shutdown();
    }
}
