//! The thread that does the TLS handshakes of new clients, so that their cost never delays a
//! worker.
//!
//! Invariant: a handshake that fails or stalls costs only its own connection. Each has a deadline,
//! and when descriptors run short the oldest makes way.

use super::TlsStream;
use crate::net::{Acceptor, Stream, WAKER};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token, Waker};
use ostraca_keyspace::client::Peer;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Connections that wait for the thread. Further ones are closed.
const MAX_QUEUED: usize = 4096;
/// This many handshakes may run even at `maxclients`, so that their clients get the error.
const MIN_AT_ONCE: usize = 8;

struct Handshake {
    stream: TlsStream,
    peer: Peer,
    deadline: Instant,
}

pub struct Handshakes {
    queue: SyncSender<Handshake>,
    waker: Waker,
}

impl Handshakes {
    pub fn start(acceptor: &Arc<Acceptor>) -> io::Result<Self> {
        let (acceptor, poll) = (Arc::clone(acceptor), Poll::new()?);
        let waker = Waker::new(poll.registry(), WAKER)?;
        let (queue, accepted) = sync_channel(MAX_QUEUED);
        let thread = std::thread::Builder::new().name("handshakes".into());
        thread.spawn(move || run(&acceptor, poll, &accepted))?;
        Ok(Self { queue, waker })
    }

    pub fn begin(&self, acceptor: &Acceptor, socket: TcpStream, peer: Peer) -> io::Result<()> {
        // CONFIG SET may have just turned TLS off.
        let Some(contexts) = acceptor.listeners.tls() else { return Ok(()) };
        let stream = TlsStream::new(socket, &contexts.server)?;
        let deadline = Instant::now() + TIMEOUT;
        if self.queue.try_send(Handshake { stream, peer, deadline }).is_err() {
            acceptor.rejected_connections.add_shared(1);
        }
        self.waker.wake()
    }
}

fn run(acceptor: &Acceptor, mut poll: Poll, accepted: &Receiver<Handshake>) {
    // The handshakes are keyed by token, which is in order of arrival and so of deadline.
    let mut pending = BTreeMap::<Token, Handshake>::new();
    let mut tokens = (0..).map(Token);
    let mut events = Events::with_capacity(64);
    loop {
        let next = pending.values().next().map(|it| it.deadline.duration_since(Instant::now()));
        if let Err(error) = poll.poll(&mut events, next) {
            assert_eq!(error.kind(), ErrorKind::Interrupted, "the event loop failed: {error}");
        }
        for token in events.iter().map(|event| event.token()) {
            let Some(mut handshake) = pending.remove(&token) else { continue };
            match handshake.stream.shake_hands() {
                Ok(false) => _ = pending.insert(token, handshake),
                Ok(true) => {
                    let Handshake { mut stream, peer, .. } = handshake;
                    _ = poll.registry().deregister(stream.socket());
                    let name = stream.peer_name();
                    acceptor.admit(Stream::Tls(Box::new(stream)), peer, name);
                }
                Err(error) => {
                    log::info!("The TLS handshake with {} failed: {error}", handshake.peer.address);
                }
            }
        }
        for (mut handshake, token) in accepted.try_iter().take(MAX_QUEUED).zip(&mut tokens) {
            let interest = Interest::READABLE | Interest::WRITABLE;
            if poll.registry().register(handshake.stream.socket(), token, interest).is_ok() {
                pending.insert(token, handshake);
            }
        }
        let room =
            acceptor.engine.state().config.maxclients.saturating_sub(acceptor.connection_count());
        while let Some((&token, oldest)) = pending.first_key_value()
            && (pending.len() > room.max(MIN_AT_ONCE) || oldest.deadline <= Instant::now())
        {
            log::debug!("Closing {}, whose TLS handshake has stalled", oldest.peer.address);
            pending.remove(&token);
        }
    }
}
