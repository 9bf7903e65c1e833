//! Connections that the server opens, which follow `bind-source-addr` and may speak TLS.
//!
//! Invariant: every call here blocks, for at most the given time, so none is for a worker.

use crate::server::Server;
use rustls::ClientConnection;
use rustls::pki_types::ServerName;
use socket2::{Domain, Socket, Type};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

pub struct Outbound {
    /// For its timeouts, or to shut it down. Data must go through the `Outbound`.
    pub socket: TcpStream,
    session: Option<ClientConnection>,
}

impl Outbound {
    /// Speaks TLS if `tls-replication` says so. `timeout` also bounds each later read and write.
    pub fn connect(server: &Server, host: &str, port: u16, timeout: Duration) -> io::Result<Self> {
        let config = &server.regime.get().config;
        let mut opened = Err(ErrorKind::AddrNotAvailable.into());
        for address in (host, port).to_socket_addrs()? {
            opened = opened.or_else(|_| open(address, config.bind_source_addr.as_deref(), timeout));
        }
        let (mut socket, mut session) = (opened?, None);
        if config.tls_replication {
            let contexts = server.listeners.tls().ok_or(ErrorKind::ConnectionAborted)?;
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            let new = ClientConnection::new(contexts.client, name).map_err(io::Error::other)?;
            let session = session.insert(new);
            while session.is_handshaking() {
                session.complete_io(&mut socket)?;
            }
        }
        Ok(Self { socket, session })
    }
}

fn open(address: SocketAddr, source: Option<&str>, timeout: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if let Some(source) = source {
        let local = (source, 0).to_socket_addrs()?.find(|it| it.is_ipv6() == address.is_ipv6());
        socket.bind(&local.ok_or(ErrorKind::AddrNotAvailable)?.into())?;
    }
    socket.connect_timeout(&address.into(), timeout)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket.into())
}

impl Read for Outbound {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.session {
            Some(session) => rustls::Stream::new(session, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

impl Write for Outbound {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.session {
            Some(session) => rustls::Stream::new(session, &mut self.socket).write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.session {
            Some(session) => rustls::Stream::new(session, &mut self.socket).flush(),
            None => Ok(()),
        }
    }
}
