//! A connection's socket, of whichever kind.

use super::tls::TlsStream;
use mio::event::Source;
use mio::net::{TcpStream, UnixStream};
use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, recv};
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};

/// The most that is decrypted for one connection before the others get a turn.
const TLS_WINDOW: usize = 256 * 1024;

pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(Box<TlsStream>),
}

impl Stream {
    pub fn source(&mut self) -> &mut dyn Source {
        match self {
            Self::Tcp(stream) => stream,
            Self::Unix(stream) => stream,
            Self::Tls(stream) => stream.socket(),
        }
    }

    /// Whether input may have come with a handshake, and so be announced by no event.
    pub fn may_hold_input(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    /// The descriptor of a plain TCP connection, to read or write together with others.
    #[inline]
    pub fn bare_socket(&self) -> Option<RawFd> {
        match self {
            Self::Tcp(stream) => Some(stream.as_raw_fd()),
            Self::Unix(_) | Self::Tls(_) => None,
        }
    }

    /// A read that does not fill the buffer must mean that nothing more has arrived, unless an
    /// event has told of urgent data or of the end.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream) => stream.read(buffer),
            Self::Unix(stream) => stream.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }

    /// Like [`Self::read`], but appends within the capacity, which is not filled with zeroes first.
    /// Also returns how many bytes it asked for.
    pub fn read_into(&mut self, bytes: &mut Vec<u8>) -> (io::Result<usize>, usize) {
        let (length, room) = (bytes.len(), bytes.capacity() - bytes.len());
        let socket = match self {
            Self::Tcp(stream) => TcpStream::as_fd(stream),
            Self::Unix(stream) => UnixStream::as_fd(stream),
            Self::Tls(stream) => {
                let room = room.min(TLS_WINDOW);
                bytes.resize(length + room, 0);
                let result = stream.read(&mut bytes[length..]);
                bytes.truncate(length + result.as_ref().map_or(0, |count| *count));
                return (result, room);
            }
        };
        let result = recv(socket, spare_capacity(bytes), RecvFlags::empty());
        (result.map(|(count, _)| count).map_err(Into::into), room)
    }

    /// A write that takes less than all must be followed by an event when there is room again.
    /// The next write must begin with the bytes that were not taken.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream) => stream.write(bytes),
            Self::Unix(stream) => stream.write(bytes),
            Self::Tls(stream) => stream.write(bytes),
        }
    }

    /// Like [`Self::write`] for the segments together. It may change `segments`.
    pub fn write_vectored(&mut self, segments: &mut [IoSlice<'_>]) -> io::Result<usize> {
        match self {
            // `send` is cheaper than `writev`, which goes through the file layer.
            Self::Tcp(stream) if segments.len() == 1 => stream.write(&segments[0]),
            Self::Tcp(stream) => stream.write_vectored(segments),
            Self::Unix(stream) => stream.write_vectored(segments),
            Self::Tls(stream) => stream.write_vectored(segments),
        }
    }
}
