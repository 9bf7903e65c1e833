//! The listening sockets, which follow the settings.
//!
//! Invariant: a change of address either takes effect whole, or leaves the old sockets listening.

use super::Stream;
use crate::client::Peer;
use crate::lock;
use mio::net::{TcpListener, UnixListener};
use mio::{Interest, Poll, Registry, Token};
use ostraca_config::{BindAddress, Config};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

/// All listeners share a token: they are few, so the listener thread tries each.
pub const LISTENERS: Token = Token(0);

pub struct Listeners {
    registry: Registry,
    tcp: Mutex<Vec<TcpListener>>,
    unix: Option<(UnixListener, PathBuf)>,
}

impl Listeners {
    pub fn open(poll: &Poll, config: &Config) -> Result<Self, String> {
        let registry = poll.registry().try_clone().map_err(|error| error.to_string())?;
        let tcp = bind_all(&registry, config)?;
        let bind_unix = |path: &PathBuf| match bind_unix(&registry, path, config.unixsocketperm) {
            Ok(listener) => Ok((listener, path.clone())),
            Err(error) => Err(format!("cannot listen on unixsocket {}: {error}", path.display())),
        };
        let unix = config.unixsocket.as_ref().map(bind_unix).transpose()?;
        if tcp.is_empty() && unix.is_none() {
            return Err("nothing to listen on: set port and bind, or unixsocket".into());
        }
        Ok(Self { registry, tcp: Mutex::new(tcp), unix })
    }

    /// For a server that nobody can reach.
    pub fn none() -> io::Result<Self> {
        Ok(Self {
            registry: Poll::new()?.registry().try_clone()?,
            tcp: Mutex::default(),
            unix: None,
        })
    }

    /// Moves the TCP sockets to the addresses of `new`.
    pub fn rebind(&self, old: &Config, new: &Config) -> Result<(), String> {
        let mut tcp = lock(&self.tcp);
        // The old addresses may overlap the new ones, so they must be given up first.
        tcp.clear();
        let bound = bind_all(&self.registry, new).map(|listeners| *tcp = listeners);
        if bound.is_err() {
            *tcp = bind_all(&self.registry, old).inspect_err(|error| log::error!("{error}"))?;
        }
        bound
    }

    pub fn addresses(&self) -> Vec<String> {
        let tcp = lock(&self.tcp);
        let tcp = tcp.iter().filter_map(|listener| listener.local_addr().ok());
        let unix = self.unix.iter().map(|(_, path)| path.display().to_string());
        tcp.map(|address| address.to_string()).chain(unix).collect()
    }

    /// The next waiting connection of any socket.
    pub fn accept(&self, config: &Config) -> io::Result<Option<(Stream, Peer)>> {
        for listener in lock(&self.tcp).iter() {
            let Some((stream, address)) = pending(listener.accept())? else { continue };
            // These fail only if the peer has gone already, which the first read reports.
            _ = stream.set_nodelay(true);
            if config.tcp_keepalive > 0 {
                let time = Duration::from_secs(config.tcp_keepalive);
                let interval = Duration::from_secs((config.tcp_keepalive / 3).max(1));
                let probes =
                    TcpKeepalive::new().with_time(time).with_interval(interval).with_retries(3);
                _ = SockRef::from(&stream).set_tcp_keepalive(&probes);
            }
            let peer = Peer {
                address: address.to_string(),
                local_address: stream
                    .local_addr()
                    .map(|local| local.to_string())
                    .unwrap_or_default(),
                descriptor: stream.as_raw_fd(),
                is_local: address.ip().to_canonical().is_loopback(),
                is_unix: false,
                is_memcached: listener.local_addr()?.port() == config.memcached_port,
            };
            return Ok(Some((Stream::Tcp(stream), peer)));
        }
        let Some((listener, path)) = &self.unix else { return Ok(None) };
        Ok(pending(listener.accept())?.map(|(stream, _)| {
            let (address, descriptor) = (format!("{}:0", path.display()), stream.as_raw_fd());
            let peer = Peer {
                local_address: address.clone(),
                address,
                descriptor,
                is_local: true,
                is_unix: true,
                is_memcached: false,
            };
            (Stream::Unix(stream), peer)
        }))
    }

    pub fn close(&self) {
        lock(&self.tcp).clear();
        if let Some((_, path)) = &self.unix {
            _ = fs::remove_file(path);
        }
    }
}

fn pending<T>(accepted: io::Result<T>) -> io::Result<Option<T>> {
    match accepted {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        accepted => accepted.map(Some),
    }
}

fn bind_all(registry: &Registry, config: &Config) -> Result<Vec<TcpListener>, String> {
    let mut listeners = Vec::new();
    let ports = [config.port, config.memcached_port].into_iter().filter(|port| *port != 0);
    for (port, BindAddress { host, optional }) in
        ports.flat_map(|port| config.bind.iter().map(move |it| (port, it)))
    {
        match bind_tcp(registry, host, port, config.tcp_backlog) {
            Ok(listener) => listeners.push(listener),
            Err(error) if *optional && error.kind() != ErrorKind::AddrInUse => {
                log::debug!("Skipping the address {host}: {error}");
            }
            Err(error) => {
                return Err(format!("cannot listen on {host} port {port}: {error}"));
            }
        }
    }
    Ok(listeners)
}

fn bind_tcp(registry: &Registry, host: &str, port: u16, backlog: i32) -> io::Result<TcpListener> {
    let host = match host {
        "*" => "0.0.0.0",
        "::*" => "::",
        host => host,
    };
    let addresses = (host, port).to_socket_addrs()?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    let mut listener = TcpListener::from_std(socket.into());
    registry.register(&mut listener, LISTENERS, Interest::READABLE)?;
    Ok(listener)
}

fn bind_unix(registry: &Registry, path: &Path, permissions: u32) -> io::Result<UnixListener> {
    // A killed server leaves its socket behind. Any other file is not ours to remove.
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let mut listener = UnixListener::bind(path)?;
    if permissions != 0 {
        fs::set_permissions(path, Permissions::from_mode(permissions))?;
    }
    registry.register(&mut listener, LISTENERS, Interest::READABLE)?;
    Ok(listener)
}
