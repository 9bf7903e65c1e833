//! The listening sockets, which follow the settings.
//!
//! Invariant: a change of address either takes effect whole, or leaves the old sockets listening.

use super::{Contexts, Stream, activation};
use mio::net::{TcpListener, TcpStream, UnixListener};
use mio::{Interest, Poll, Registry, Token};
use ostraca_config::{BindAddress, Config, SetError};
use ostraca_keyspace::client::Peer;
use ostraca_keyspace::{Failover, RuntimeState};
use ostraca_runtime::lock;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// All listeners share a token: they are few, so the listener thread tries each.
pub const LISTENERS: Token = Token(0);

/// What a TCP port is for. Each is served on every `bind` address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Resp,
    Tls,
    Memcached,
    Metrics,
}

impl Service {
    const ALL: [Self; 4] = [Self::Resp, Self::Tls, Self::Memcached, Self::Metrics];

    /// The name and the value of its setting.
    fn port(self, config: &Config) -> (&'static str, u16) {
        match self {
            Self::Resp => ("port", config.port),
            Self::Tls => ("tls-port", config.tls_port),
            Self::Memcached => ("memcached-port", config.memcached_port),
            Self::Metrics => ("metrics-port", config.metrics_port),
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Resp => "",
            Self::Tls => " (TLS)",
            Self::Memcached => " (memcached)",
            Self::Metrics => " (metrics)",
        }
    }
}

pub enum Incoming {
    Tcp(Service, TcpStream),
    Unix(Stream),
}

pub struct Listeners {
    registry: Registry,
    tcp: Mutex<Vec<(Service, TcpListener)>>,
    unix: Option<(UnixListener, PathBuf)>,
    tls: Mutex<Option<Contexts>>,
    activated: Activated,
}

/// The sockets of socket activation. They listen whatever the settings say, and outlive the process.
#[derive(Default)]
struct Activated {
    tcp: Vec<(Service, TcpListener)>,
    unix: Vec<(UnixListener, PathBuf)>,
    /// The server is starting or stopping, so their clients are better off in the kernel's queue.
    leaves_queued: AtomicBool,
}

impl Activated {
    /// A socket serves what its port is set for. Any other serves RESP, in TLS if all else does.
    fn take(registry: &Registry, config: &Config) -> io::Result<Self> {
        let mut activated = Self { leaves_queued: true.into(), ..Self::default() };
        let is_tls_only = config.port == 0 && config.tls_port != 0;
        let other = if is_tls_only { Service::Tls } else { Service::Resp };
        for socket in activation::take_sockets()? {
            let address = socket.local_addr()?;
            if let Some(port) = address.as_socket().map(|address| address.port()) {
                let service = Service::ALL.into_iter().find(|it| it.port(config).1 == port);
                let mut listener = TcpListener::from_std(socket.into());
                registry.register(&mut listener, LISTENERS, Interest::READABLE)?;
                activated.tcp.push((service.unwrap_or(other), listener));
            } else if address.is_unix() {
                let mut listener = UnixListener::from_std(socket.into());
                registry.register(&mut listener, LISTENERS, Interest::READABLE)?;
                activated
                    .unix
                    .push((listener, address.as_pathname().unwrap_or("@".as_ref()).into()));
            } else {
                return Err(io::Error::other("each must be a TCP or Unix socket"));
            }
        }
        Ok(activated)
    }

    /// Those of `services` whose ports the server must bind itself.
    fn unserved(&self, config: &Config, services: &[Service]) -> Vec<Service> {
        let has_port =
            |port| self.tcp.iter().any(|(_, it)| it.local_addr().is_ok_and(|it| it.port() == port));
        services.iter().copied().filter(|service| !has_port(service.port(config).1)).collect()
    }

    fn has_path(&self, path: &Path) -> bool {
        let path = path.canonicalize().ok();
        path.is_some() && self.unix.iter().any(|(_, own)| own.canonicalize().ok() == path)
    }
}

impl Listeners {
    pub fn open(poll: &Poll, config: &Config) -> Result<Self, String> {
        let tls = Mutex::new(Contexts::load(config)?);
        let registry = poll.registry().try_clone().map_err(|error| error.to_string())?;
        let activated = Activated::take(&registry, config)
            .map_err(|error| format!("cannot use the sockets of LISTEN_FDS: {error}"))?;
        let services = activated.unserved(config, &Service::ALL);
        let tcp = bind_all(&registry, config, &services).map_err(|(_, problem)| problem)?;
        let bind_unix = |path: &PathBuf| match bind_unix(&registry, path, config.unixsocketperm) {
            Ok(listener) => Ok((listener, path.clone())),
            Err(error) => Err(format!("cannot listen on unixsocket {}: {error}", path.display())),
        };
        let path = config.unixsocket.as_ref().filter(|path| !activated.has_path(path));
        let unix = path.map(bind_unix).transpose()?;
        if tcp.iter().chain(&activated.tcp).all(|(service, _)| *service == Service::Metrics)
            && unix.is_none()
            && activated.unix.is_empty()
        {
            return Err("nothing to listen on: set port and bind, or unixsocket".into());
        }
        Ok(Self { registry, tcp: Mutex::new(tcp), unix, tls, activated })
    }

    /// No listeners, for a server that takes no connections.
    pub fn none() -> io::Result<Self> {
        let registry = Poll::new()?.registry().try_clone()?;
        let activated = Activated::default();
        Ok(Self { registry, tcp: Mutex::default(), unix: None, tls: Mutex::default(), activated })
    }

    pub fn is_activated(&self) -> bool {
        !self.activated.tcp.is_empty() || !self.activated.unix.is_empty()
    }

    /// Stops accepting clients from the sockets of socket activation, or goes on.
    pub fn leave_queued(&self, leaves_queued: bool) {
        self.activated.leaves_queued.store(leaves_queued, Relaxed);
    }

    pub fn tls(&self) -> Option<Contexts> {
        lock(&self.tls).clone()
    }

    /// Acts on a CONFIG SET. If that names a TLS setting, even with its old value, the files are
    /// read again.
    pub fn follow(
        &self,
        old: &Config,
        new: &Config,
        tls_setting: Option<String>,
    ) -> Result<(), SetError> {
        const NO_PORT: &str = "Unable to listen on this port. Check server logs.";
        let failed = |name: &str, reason: &str, problem: String| {
            log::warn!("{problem}");
            SetError::Failed { name: name.into(), reason: reason.into() }
        };
        let reload = |name: String| {
            let reason = "Unable to update TLS configuration. Check server logs.";
            Contexts::load(new).map_err(|problem| failed(&name, reason, problem))
        };
        let contexts = tls_setting.map(reload).transpose()?;
        // The lock is held throughout, so that no client is accepted on a new port under the old
        // contexts.
        let mut tls = lock(&self.tls);
        self.rebind(old, new).map_err(|(service, problem)| match service.port(new) {
            port if port != service.port(old) => failed(port.0, NO_PORT, problem),
            _ => failed("bind", "Failed to bind to specified addresses.", problem),
        })?;
        if let Some(contexts) = contexts {
            *tls = contexts;
        }
        Ok(())
    }

    fn rebind(&self, old: &Config, new: &Config) -> Result<(), (Service, String)> {
        let mut moved = Service::ALL.to_vec();
        moved.retain(|service| old.bind != new.bind || service.port(old) != service.port(new));
        let mut tcp = lock(&self.tcp);
        if old.tcp_keepalive != new.tcp_keepalive {
            for (_, listener) in tcp.iter() {
                set_options(SockRef::from(listener), new);
            }
        }
        // The old addresses may overlap the new ones, so they must be given up first.
        tcp.retain(|(service, _)| !moved.contains(service));
        match bind_all(&self.registry, new, &self.activated.unserved(new, &moved)) {
            Ok(listeners) => tcp.extend(listeners),
            Err(failure) => {
                match bind_all(&self.registry, old, &self.activated.unserved(old, &moved)) {
                    Ok(listeners) => tcp.extend(listeners),
                    Err((_, problem)) => log::error!("{problem}"),
                }
                return Err(failure);
            }
        }
        Ok(())
    }

    pub fn addresses(&self) -> Vec<String> {
        let tcp = lock(&self.tcp);
        let tcp = tcp.iter().chain(&self.activated.tcp).filter_map(|(service, listener)| {
            Some(format!("{}{}", listener.local_addr().ok()?, service.label()))
        });
        let unix = self.unix.iter().chain(&self.activated.unix);
        tcp.chain(unix.map(|(_, path)| path.display().to_string())).collect()
    }

    /// Whether other hosts can connect.
    pub fn is_exposed(&self) -> bool {
        let is_local = |it: &TcpListener| it.local_addr().is_ok_and(|it| it.ip().is_loopback());
        !lock(&self.tcp).iter().chain(&self.activated.tcp).all(|(_, listener)| is_local(listener))
    }

    /// The next waiting connection of any socket.
    pub fn accept(&self, state: &RuntimeState) -> io::Result<Option<(Incoming, Peer)>> {
        let Activated { tcp, unix, leaves_queued } = &self.activated;
        let is_serving = !leaves_queued.load(Relaxed) && state.role.failover != Failover::Leaving;
        let activated =
            tcp.iter().filter(|(service, _)| is_serving || *service == Service::Metrics);
        let bound = lock(&self.tcp);
        for (index, (service, listener)) in bound.iter().chain(activated).enumerate() {
            let Some((stream, address)) = unless_blocked(listener.accept())? else { continue };
            if index >= bound.len() {
                // It may have been queued before this process began.
                set_options(SockRef::from(&stream), &state.config);
            }
            let is_memcached = *service == Service::Memcached;
            let peer = Peer { is_memcached, ..describe(&stream, address) };
            return Ok(Some((Incoming::Tcp(*service, stream), peer)));
        }
        for (listener, path) in self.unix.iter().chain(unix.iter().filter(|_| is_serving)) {
            let Some((stream, _)) = unless_blocked(listener.accept())? else { continue };
            let (address, descriptor) = (format!("{}:0", path.display()), stream.as_raw_fd());
            let peer = Peer {
                local_address: address.clone(),
                address,
                descriptor,
                is_local: true,
                is_unix: true,
                is_memcached: false,
            };
            return Ok(Some((Incoming::Unix(Stream::Unix(stream)), peer)));
        }
        Ok(None)
    }

    pub fn close(&self) {
        lock(&self.tcp).clear();
        if let Some((_, path)) = &self.unix {
            _ = fs::remove_file(path);
        }
    }
}

/// A connection inherits these from its listener, which saves it five system calls.
fn set_options(socket: SockRef<'_>, config: &Config) {
    // These fail only if the peer has gone already, which the first read reports.
    _ = socket.set_tcp_nodelay(true);
    _ = if config.tcp_keepalive > 0 {
        let time = Duration::from_secs(config.tcp_keepalive);
        let interval = Duration::from_secs((config.tcp_keepalive / 3).max(1));
        let probes = TcpKeepalive::new().with_time(time).with_interval(interval).with_retries(3);
        socket.set_tcp_keepalive(&probes)
    } else {
        socket.set_keepalive(false)
    };
}

fn describe(stream: &TcpStream, address: SocketAddr) -> Peer {
    Peer {
        address: address.to_string(),
        local_address: stream.local_addr().map(|local| local.to_string()).unwrap_or_default(),
        descriptor: stream.as_raw_fd(),
        is_local: address.ip().to_canonical().is_loopback(),
        is_unix: false,
        is_memcached: false,
    }
}

/// Turns `WouldBlock` into `None`.
pub fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}

fn bind_all(
    registry: &Registry,
    config: &Config,
    services: &[Service],
) -> Result<Vec<(Service, TcpListener)>, (Service, String)> {
    let mut listeners = Vec::new();
    for &service in services {
        let (setting, port) = service.port(config);
        let bound =
            bind_port(registry, config, setting, port).map_err(|problem| (service, problem))?;
        listeners.extend(bound.into_iter().map(|listener| (service, listener)));
    }
    Ok(listeners)
}

/// Listens on one port of every `bind` address, under the token [`LISTENERS`].
pub fn bind_port(
    registry: &Registry,
    config: &Config,
    setting: &str,
    port: u16,
) -> Result<Vec<TcpListener>, String> {
    let mut listeners = Vec::new();
    for BindAddress { host, optional } in config.bind.iter().filter(|_| port != 0) {
        match bind_tcp(registry, host, port, config) {
            Ok(listener) => listeners.push(listener),
            Err(error) if *optional && error.kind() != ErrorKind::AddrInUse => {
                log::debug!("Skipping the address {host}: {error}");
            }
            Err(error) => return Err(format!("cannot listen on {host} {setting} {port}: {error}")),
        }
    }
    Ok(listeners)
}

fn bind_tcp(
    registry: &Registry,
    host: &str,
    port: u16,
    config: &Config,
) -> io::Result<TcpListener> {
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
    set_options(SockRef::from(&socket), config);
    socket.listen(config.tcp_backlog)?;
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

#[test]
fn a_connection_has_the_options_of_the_latest_settings() {
    let (poll, mut config) = (Poll::new().unwrap(), Config::default());
    let listener = bind_tcp(poll.registry(), "127.0.0.1", 0, &config).unwrap();
    let (address, listeners) = (listener.local_addr().unwrap(), Listeners::none().unwrap());
    lock(&listeners.tcp).push((Service::Resp, listener));
    for seconds in [300, 60, 0] {
        let old = config.clone();
        config.tcp_keepalive = seconds;
        listeners.rebind(&old, &config).map_err(|(_, problem)| problem).unwrap();
        let _client = std::net::TcpStream::connect(address).unwrap();
        let mut accepted = std::iter::repeat_with(|| lock(&listeners.tcp)[0].1.accept().ok());
        let (stream, _) = accepted.find_map(|accepted| accepted).unwrap();
        let socket = SockRef::from(&stream);
        assert!(socket.tcp_nodelay().unwrap());
        let time = socket.keepalive().unwrap().then(|| socket.tcp_keepalive_time().unwrap());
        assert_eq!(time.unwrap_or_default().as_secs(), seconds);
    }
}
