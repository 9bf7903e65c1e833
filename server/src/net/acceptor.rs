//! Checks each new connection against `maxclients` and protected mode, and assigns it to a worker
//! for life.

use super::{Listeners, Stream};
use ostraca_config::TlsAuthUser;
use ostraca_engine::{Engine, Mail};
use ostraca_keyspace::RuntimeState;
use ostraca_keyspace::client::{Peer, Session};
use ostraca_keyspace::stats::Counter;
use ostraca_protocol::Reply;
use ostraca_runtime::lock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

const PROTECTED: &str = "DENIED ostraca is running in protected mode: the default user has no \
    password, so only local connections are accepted. To let other hosts in, set a password with \
    requirepass or ACLs, or, on a network that you trust, set protected-mode no.";

/// A connection on its way to a worker.
pub(super) struct Accepted {
    pub id: u64,
    pub stream: Stream,
    pub peer: Peer,
    pub session: Session,
}

pub struct Acceptor {
    pub engine: Arc<Engine>,
    pub listeners: Arc<Listeners>,
    pub rejected_connections: Counter,
    /// Counts a connection from the moment it is accepted, before a worker has it.
    connections: AtomicUsize,
    /// For each worker, the connections that it has yet to register.
    queues: Box<[Mutex<Vec<Accepted>>]>,
}

impl Acceptor {
    pub fn new(engine: &Arc<Engine>, listeners: Arc<Listeners>) -> Self {
        Self {
            engine: Arc::clone(engine),
            listeners,
            rejected_connections: Counter::default(),
            connections: AtomicUsize::new(0),
            queues: (0..engine.mail.workers()).map(|_| Mutex::default()).collect(),
        }
    }

    pub fn connection_count(&self) -> usize {
        self.connections.load(Relaxed)
    }

    /// Serves a new connection, or sends it an error and closes it. `certified` is the common name
    /// in its TLS certificate.
    pub fn admit(&self, mut stream: Stream, peer: Peer, certified: Option<Vec<u8>>) {
        let state = self.engine.state();
        if let Some(error) = rejection(&state, &peer, self.connection_count()) {
            self.rejected_connections.add_shared(1);
            let mut reply = Reply::default();
            if peer.is_memcached {
                reply.raw(format!("SERVER_ERROR {error}\r\n").as_bytes());
            } else {
                reply.error(error);
            }
            _ = stream.write(reply.bytes());
            return;
        }
        let is_user = |name: &Vec<u8>| {
            state.config.tls_auth_clients_user == TlsAuthUser::CommonName
                && state.users.get(name).is_some_and(|user| user.is_enabled())
        };
        let mut session = match certified.filter(is_user) {
            Some(name) => Session { user: Some(name.into()), ..Session::default() },
            None => state.new_session(),
        };
        if peer.is_memcached {
            session.db = state.config.memcached_database as u32;
        }
        self.adopt(stream, peer, session);
    }

    /// Hands the stream to a worker, without the checks of [`Self::admit`].
    pub fn adopt(&self, stream: Stream, peer: Peer, session: Session) {
        self.connections.fetch_add(1, Relaxed);
        let id = self.engine.clients.next_id();
        let worker = id as usize % self.queues.len();
        lock(&self.queues[worker]).push(Accepted { id, stream, peer, session });
        self.engine.mail.send(worker, Mail::Accepted);
    }

    pub(super) fn take_accepted(&self, worker: usize) -> Vec<Accepted> {
        std::mem::take(&mut lock(&self.queues[worker]))
    }

    pub(super) fn note_closed(&self) {
        self.connections.fetch_sub(1, Relaxed);
    }
}

/// The error with which a new connection is turned away, if it is.
fn rejection(state: &RuntimeState, peer: &Peer, connections: usize) -> Option<&'static str> {
    if connections >= state.config.maxclients {
        return Some("ERR max number of clients reached");
    }
    is_kept_out(state, peer).then_some(PROTECTED)
}

/// Whether protected mode bars this peer.
pub fn is_kept_out(state: &RuntimeState, peer: &Peer) -> bool {
    state.config.protected_mode && state.users.default_user().is_nopass() && !peer.is_local
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_mode_refuses_only_other_hosts() {
        let config = ostraca_config::Config::default();
        let users = ostraca_acl::Users::new(ostraca_commands::data::TABLE.catalogue(), true);
        let mut state = RuntimeState::new(config, users);
        let peer = |is_local| Peer { is_local, ..Peer::default() };
        assert_eq!(rejection(&state, &peer(false), 0), Some(PROTECTED));
        assert_eq!(rejection(&state, &peer(true), 0), None);
        let mut locked = state.clone();
        Arc::make_mut(&mut locked.users).require_password(Some(b"secret"));
        assert_eq!(rejection(&locked, &peer(false), 0), None);
        state.config.protected_mode = false;
        assert_eq!(rejection(&state, &peer(false), 0), None);
    }
}
