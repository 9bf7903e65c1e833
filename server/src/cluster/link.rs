//! One connection of the bus: its socket, and the bytes on their way in and out.
//!
//! Invariant: no call blocks, and the input buffer grows only as bytes arrive.

use crate::net::{Stream, TlsStream};
use mio::net::TcpStream;
use openssl::ssl::SslContext;
use socket2::{Domain, Socket, Type};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

const READ_BYTES: usize = 64 * 1024;
/// The packets that share one system call.
const WRITTEN_TOGETHER: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Connecting,
    Handshake,
    Open,
}

pub struct Link {
    pub stream: Stream,
    stage: Stage,
    pub is_outbound: bool,
    pub input: Vec<u8>,
    output: VecDeque<Arc<Vec<u8>>>,
    /// The bytes of the first packet that have left.
    written: usize,
    pub unsent: usize,
}

impl Link {
    fn new(socket: TcpStream, tls: Option<&SslContext>, is_outbound: bool) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let stream = match tls {
            Some(context) => {
                Stream::Tls(Box::new(TlsStream::of_bus(socket, context, is_outbound)?))
            }
            None => Stream::Tcp(socket),
        };
        let stage = if is_outbound { Stage::Connecting } else { Stage::Handshake };
        let (input, output) = Default::default();
        Ok(Self { stream, stage, is_outbound, input, output, written: 0, unsent: 0 })
    }

    pub fn accepted(socket: TcpStream, tls: Option<&SslContext>) -> io::Result<Self> {
        Self::new(socket, tls, false)
    }

    pub fn dial(
        address: SocketAddr,
        source: Option<IpAddr>,
        tls: Option<&SslContext>,
    ) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        if let Some(source) = source.filter(|source| source.is_ipv6() == address.is_ipv6()) {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Self::new(TcpStream::from_std(socket.into()), tls, true),
        }
    }

    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    /// Goes on connecting, as far as the socket allows.
    pub fn open(&mut self) -> io::Result<()> {
        let socket = match &mut self.stream {
            Stream::Tcp(socket) => socket,
            Stream::Tls(stream) => stream.socket(),
            Stream::Unix(_) => unreachable!("the bus is TCP"),
        };
        if self.stage == Stage::Connecting {
            if let Some(error) = socket.take_error()? {
                return Err(error);
            }
            if socket.peer_addr().is_err() {
                return Ok(());
            }
            self.stage = Stage::Handshake;
        }
        if let Stream::Tls(stream) = &mut self.stream {
            if !stream.shake_hands()? {
                return Ok(());
            }
            // A session that began on the clients' port may be resumed here without a certificate.
            if !stream.has_certificate() {
                return Err(io::Error::other("it showed no certificate"));
            }
        }
        self.stage = Stage::Open;
        Ok(())
    }

    /// Reads once into `input`. Returns whether more may be waiting.
    pub fn read(&mut self) -> io::Result<bool> {
        let mut buffer = [0; READ_BYTES];
        match self.stream.read(&mut buffer) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => {
                self.input.extend_from_slice(&buffer[..count]);
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(true),
            Err(error) => Err(error),
        }
    }

    pub fn consume(&mut self, count: usize) {
        if count > 0 {
            // An idle link keeps no buffer.
            self.input = self.input[count..].to_vec();
        }
    }

    pub fn queue(&mut self, packet: Arc<Vec<u8>>) {
        self.unsent += packet.len();
        self.output.push_back(packet);
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.is_open() && !self.output.is_empty() {
            let packets = self.output.iter().take(WRITTEN_TOGETHER);
            let mut segments: Vec<_> = packets.map(|packet| IoSlice::new(packet)).collect();
            segments[0].advance(self.written);
            let count = match self.stream.write_vectored(&mut segments) {
                Ok(0) => break,
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            self.unsent -= count;
            self.written += count;
            while let Some(sent) = self.output.pop_front_if(|packet| packet.len() <= self.written) {
                self.written -= sent.len();
            }
        }
        Ok(())
    }
}
