//! The main thread: accepts connections and hands each to a worker for life, takes signals, and
//! keeps the time for housekeeping.

use super::Stream;
use super::sockets::{Accepted, Service};
use super::tls::Handshakes;
use crate::client::{Peer, Session};
use crate::engine::{Mail, Regime, housekeeping};
use crate::server::Server;
use crate::{metrics, service, startup};
use mio::{Events, Interest, Poll, Token};
use ostraca_config::TlsAuthUser;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;
use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

const SIGNALS: Token = Token(1);

const PROTECTED: &str = "-DENIED ostraca is running in protected mode: the default user has no \
    password, so only local connections are accepted. To let other hosts in, set a password with \
    requirepass or ACLs, or, on a network that you trust, set protected-mode no.\r\n";

/// A connection on its way to a worker.
pub struct Arrival {
    pub id: u64,
    pub stream: Stream,
    pub peer: Peer,
    pub session: Session,
}

impl Server {
    /// Has a worker serve the stream as a client. Returns the client's id.
    pub fn adopt(&self, stream: Stream, peer: Peer, session: Session) -> u64 {
        self.connections.fetch_add(1, Relaxed);
        let id = self.last_client_id.fetch_add(1, Relaxed) + 1;
        let arrival = Box::new(Arrival { id, stream, peer, session });
        self.send(id as usize % self.workers.len(), Mail::Connection(arrival));
        id
    }

    /// Serves a connection from outside, or tells it why not. `certified` is the name in its
    /// certificate.
    pub(super) fn admit(&self, mut stream: Stream, peer: Peer, certified: Option<Vec<u8>>) {
        let regime = self.regime.get();
        if let Some(refusal) = refusal(&regime, &peer, self.connection_count()) {
            self.rejected_connections.add_shared(1);
            let marker = if peer.is_memcached { "SERVER_ERROR " } else { "-" };
            _ = stream.write(refusal.replacen('-', marker, 1).as_bytes());
            return;
        }
        let is_user = |name: &Vec<u8>| {
            regime.config.tls_auth_clients_user == TlsAuthUser::CommonName
                && regime.users.get(name).is_some_and(|user| user.is_enabled())
        };
        let session = match certified.filter(is_user) {
            Some(name) => Session { user: Some(name.into()), ..Session::default() },
            None => Session::anonymous(&regime),
        };
        self.adopt(stream, peer, session);
    }
}

/// Returns only if the event loop fails.
pub fn listen(server: &Server, mut poll: Poll) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    poll.registry().register(&mut signals, SIGNALS, Interest::READABLE)?;
    log::info!("Ready to accept connections on {}", server.listeners.addresses().join(", "));
    service::supervise(server)?;
    let mut handshakes = None;
    let mut events = Events::with_capacity(8);
    let mut next_tick = Instant::now();
    let mut is_stalled = false;
    loop {
        match poll.poll(&mut events, Some(next_tick.saturating_duration_since(Instant::now()))) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        if events.iter().any(|event| event.token() == SIGNALS) {
            signals.pending().for_each(|signal| take_signal(server, signal));
        }
        // Without descriptors, connections stay in the backlog and no new event says so.
        if is_stalled || !events.is_empty() {
            let result = accept_all(server, &mut handshakes);
            if let (Err(error), false) = (&result, is_stalled) {
                log::warn!("Cannot accept connections for now: {error}");
            }
            is_stalled = result.is_err();
        }
        if Instant::now() >= next_tick {
            next_tick = Instant::now() + housekeeping::PERIOD;
            housekeeping::tick(server);
            crate::observe::tick(server);
            crate::replication::tick(server);
        }
    }
}

fn take_signal(server: &Server, signal: i32) {
    let config = &server.regime.get().config;
    let (name, options) = match signal {
        SIGTERM => ("SIGTERM", config.shutdown_on_sigterm),
        SIGINT => ("SIGINT", config.shutdown_on_sigint),
        _ => return,
    };
    log::warn!("Received {name}, shutting down");
    server.run(server.sharding.everything(), move |db| {
        if !crate::replication::delay_shutdown(db, options, |_| None) {
            startup::shut_down(db, options)
        }
    });
}

fn accept_all(server: &Server, handshakes: &mut Option<Handshakes>) -> io::Result<()> {
    loop {
        let regime = server.regime.get();
        let (accepted, peer) = match server.listeners.accept(&regime.config) {
            Ok(Some(accepted)) => accepted,
            Ok(None) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
            Err(error) => return Err(error),
        };
        match accepted {
            Accepted::Unix(stream) => server.admit(stream, peer, None),
            Accepted::Tcp(Service::Resp, socket) => server.admit(Stream::Tcp(socket), peer, None),
            Accepted::Tcp(Service::Memcached, socket) => {
                server.admit(Stream::Tcp(socket), Peer { is_memcached: true, ..peer }, None);
            }
            Accepted::Tcp(Service::Tls, socket) => match handshakes {
                Some(running) => running,
                None => handshakes.insert(Handshakes::start(server)?),
            }
            .begin(server, socket, peer)?,
            Accepted::Tcp(Service::Metrics, socket) => {
                metrics::serve(server, socket.into(), is_kept_out(&regime, &peer))?;
            }
        }
    }
}

fn refusal(regime: &Regime, peer: &Peer, connections: usize) -> Option<&'static str> {
    if connections >= regime.config.maxclients {
        return Some("-ERR max number of clients reached\r\n");
    }
    is_kept_out(regime, peer).then_some(PROTECTED)
}

fn is_kept_out(regime: &Regime, peer: &Peer) -> bool {
    regime.config.protected_mode && regime.users.default_user().is_nopass() && !peer.is_local
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_mode_refuses_only_other_hosts() {
        let config = ostraca_config::Config::default();
        let users = crate::access::load_users(&config, &[]).unwrap();
        let mut regime = Regime::new(config, users);
        let peer = |is_local| Peer { is_local, ..Peer::default() };
        assert_eq!(refusal(&regime, &peer(false), 0), Some(PROTECTED));
        assert_eq!(refusal(&regime, &peer(true), 0), None);
        let mut locked = regime.clone();
        std::sync::Arc::make_mut(&mut locked.users).require_password(Some(b"secret"));
        assert_eq!(refusal(&locked, &peer(false), 0), None);
        regime.config.protected_mode = false;
        assert_eq!(refusal(&regime, &peer(false), 0), None);
    }
}
