//! The main thread: accepts connections and hands each to a worker for life, handles signals, and
//! runs the cron.

use crate::host::Server;
use crate::net::{Handshakes, Incoming, Service, Stream, is_kept_out};
use crate::{assembly, metrics, repl, service, shutdown};
use mio::{Events, Interest, Poll, Token};
use ostraca_engine::cron;
use ostraca_keyspace::defrag::CollectionSchedule;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

const SIGNALS: Token = Token(1);

/// Returns only if the event loop fails.
pub fn listen(server: &Arc<Server>, mut poll: Poll) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    poll.registry().register(&mut signals, SIGNALS, Interest::READABLE)?;
    let listeners = &server.acceptor.listeners;
    service::supervise(&server.durability)?;
    let mut handshakes = None;
    let mut events = Events::with_capacity(8);
    let mut next_tick = Instant::now();
    let (mut is_stalled, mut is_ready) = (false, false);
    let mut collections = CollectionSchedule::default();
    loop {
        if !is_ready && !server.engine.state().loading {
            is_ready = true;
            listeners.leave_queued(false);
            log::info!("Ready to accept connections on {}", listeners.addresses().join(", "));
        }
        match poll.poll(&mut events, Some(next_tick.saturating_duration_since(Instant::now()))) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        if events.iter().any(|event| event.token() == SIGNALS) {
            for signal in signals.pending() {
                take_signal(server, signal);
            }
        }
        // When descriptors run out, or connections are left queued, they stay in the backlog with
        // no further event, so accepting is retried.
        if is_stalled || listeners.is_activated() || !events.is_empty() {
            let result = accept_all(server, &mut handshakes);
            if let (Err(error), false) = (&result, is_stalled) {
                log::warn!("Cannot accept connections for now: {error}");
            }
            is_stalled = result.is_err();
        }
        if Instant::now() >= next_tick {
            next_tick = Instant::now() + cron::PERIOD;
            assembly::tick(server);
            server.durability.watch_fsync();
            cron::collect_memory(&server.engine, &mut collections);
        }
    }
}

fn take_signal(server: &Arc<Server>, signal: i32) {
    let config = &server.engine.state().config;
    let (name, options) = match signal {
        SIGTERM => ("SIGTERM", config.shutdown_on_sigterm),
        SIGINT => ("SIGINT", config.shutdown_on_sigint),
        _ => return,
    };
    log::warn!("Received {name}, shutting down");
    let (durability, replication) =
        (Arc::clone(&server.durability), Arc::clone(&server.replication));
    let listeners = Arc::clone(&server.acceptor.listeners);
    let member = server.cluster.get().cloned();
    server.engine.run_global(move |db| {
        let has_written = member.is_some_and(|member| member.remove_all_lost(db));
        if !repl::delay_shutdown(&replication, db, options, has_written, |_| None) {
            shutdown::shut_down(&durability, &listeners, db, options, None)
        }
    });
}

fn accept_all(server: &Arc<Server>, handshakes: &mut Option<Handshakes>) -> io::Result<()> {
    loop {
        let state = server.engine.state();
        let (accepted, peer) = match server.acceptor.listeners.accept(&state) {
            Ok(Some(accepted)) => accepted,
            Ok(None) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
            Err(error) => return Err(error),
        };
        match accepted {
            Incoming::Unix(stream) => server.acceptor.admit(stream, peer, None),
            Incoming::Tcp(Service::Resp, socket) => {
                server.acceptor.admit(Stream::Tcp(socket), peer, None)
            }
            Incoming::Tcp(Service::Memcached, socket) if !state.config.memcached_tls => {
                server.acceptor.admit(Stream::Tcp(socket), peer, None)
            }
            Incoming::Tcp(Service::Tls | Service::Memcached, socket) => match handshakes {
                Some(running) => running,
                None => handshakes.insert(Handshakes::start(&server.acceptor)?),
            }
            .begin(&server.acceptor, socket, peer)?,
            Incoming::Tcp(Service::Metrics, socket) => {
                metrics::serve(server, socket.into(), is_kept_out(&state, &peer))?;
            }
        }
    }
}
