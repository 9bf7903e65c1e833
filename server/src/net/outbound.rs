//! Connections that the server opens, which follow `bind-source-addr` and may speak TLS.
//!
//! Invariant: every call here blocks, for at most the given time, so a worker must make none.

use super::Listeners;
use super::tls::describe_failure;
use openssl::ssl::{Ssl, SslContext, SslStream};
use ostraca_config::Config;
use socket2::{Domain, Socket, Type};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

pub struct Outbound {
    /// For its timeouts, or to shut it down. Data must go through the `Outbound`.
    pub socket: Arc<TcpStream>,
    session: Option<SslStream<SharedSocket>>,
}

/// The socket under a TLS session. A signal must not interrupt it, as OpenSSL would not retry.
struct SharedSocket(Arc<TcpStream>);

impl Outbound {
    /// Speaks TLS if `tls-replication` says so. `timeout` also bounds each later read and write.
    pub fn connect(
        config: &Config,
        listeners: &Listeners,
        host: &str,
        port: u16,
        timeout: Duration,
    ) -> io::Result<Self> {
        Self::open(config, listeners, (host, port), config.tls_replication, timeout)
    }

    pub fn open(
        config: &Config,
        listeners: &Listeners,
        (host, port): (&str, u16),
        uses_tls: bool,
        timeout: Duration,
    ) -> io::Result<Self> {
        let mut opened = Err(ErrorKind::AddrNotAvailable.into());
        for address in (host, port).to_socket_addrs()? {
            opened = opened.or_else(|_| open(address, config.bind_source_addr.as_deref(), timeout));
        }
        let socket = Arc::new(opened?);
        let mut session = None;
        if uses_tls {
            let contexts = listeners.tls().ok_or(ErrorKind::ConnectionAborted)?;
            session = Some(shake_hands(&contexts.client, host, &socket)?);
        }
        Ok(Self { socket, session })
    }
}

fn shake_hands(
    context: &SslContext,
    host: &str,
    socket: &Arc<TcpStream>,
) -> io::Result<SslStream<SharedSocket>> {
    let mut ssl = Ssl::new(context)?;
    // A proxy may route by this name (SNI), which must not be an address.
    if host.parse::<IpAddr>().is_err() {
        ssl.set_hostname(host)?;
    }
    let mut session = SslStream::new(ssl, SharedSocket(Arc::clone(socket)))?;
    if let Err(error) = session.connect() {
        let why = describe_failure(session.ssl(), &error);
        return Err(io::Error::other(format!("the TLS handshake failed: {why}")));
    }
    Ok(session)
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

fn uninterrupted(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

impl Read for SharedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        uninterrupted(|| self.0.as_ref().read(buffer))
    }
}

impl Write for SharedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        uninterrupted(|| self.0.as_ref().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Outbound {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.session {
            Some(session) => session.read(buffer),
            None => self.socket.as_ref().read(buffer),
        }
    }
}

impl Write for Outbound {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.session {
            Some(session) => session.write(bytes),
            None => self.socket.as_ref().write(bytes),
        }
    }

    /// Neither the socket nor OpenSSL holds anything back.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
