//! Sends one snapshot to every replica that waits for one.
//!
//! Invariant: the snapshot goes to a nameless file as fast as the disk takes it, and each replica's
//! thread follows that file at the replica's own pace. So no replica can delay a write.

use super::history::random_id;
use super::hub::{Handshake, Hub, Phase, send};
use super::{output_limit, spawn};
use crate::client::Client;
use crate::persistence::{Source, with_everything};
use crate::server::Server;
use ostraca_persistence::rdb::OLDEST_VERSION;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

/// The most of a snapshot that waits in one connection's output.
const WINDOW: u64 = 2 << 20;
const POLL_PERIOD: Duration = Duration::from_millis(1);

struct Spool {
    file: File,
    length: AtomicU64,
    /// Whether it is whole, once it has ended.
    outcome: OnceLock<bool>,
}

impl Write for &Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = (&self.file).write(bytes)?;
        self.length.fetch_add(count as u64, Release);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// No other snapshot may run meanwhile.
pub fn run(server: &Server) {
    let dir = &server.regime.get().config.dir;
    let spool = match tempfile::tempfile_in(dir) {
        Ok(file) => Arc::new(Spool { file, length: 0.into(), outcome: OnceLock::new() }),
        Err(error) => {
            log::warn!("Cannot spool a snapshot for replicas in {}: {error}", dir.display());
            let mut hub = server.replication.hub();
            hub.patrol.is_sync_queued = false;
            let waiting = hub.replicas.extract_if(.., |replica| replica.phase == Phase::Waiting);
            return waiting.for_each(|replica| server.disconnect(replica.client.reference));
        }
    };
    let ((sender, stream_database), shared) = (channel(), Arc::clone(&spool));
    let source = with_everything(server, |db| {
        let feeds = !db.regime().is_replica() || db.regime().replication.feeds;
        db.change_regime(|regime| regime.replication.feeds = feeds);
        db.at_retirement(move |hub, post| {
            if feeds {
                hub.begin_feeding();
            }
            begin_transfers(hub, post.server, &shared);
            _ = sender.send(hub.history.database);
        });
        let hub = db.server.replication.hub();
        let mut waiting = hub.replicas.iter().filter(|replica| replica.phase == Phase::Waiting);
        let is_for_stock = waiting.any(|replica| !replica.handshake.is_ostraca);
        drop(hub);
        Source::begin_for_replicas(db, is_for_stock, stream_database)
    });
    // What the data needs is known only at the end. A reader goes by each value's own type, so an
    // old Redis refuses this file only if it really has a value that is too new for it.
    let outcome = source.write(server, &*spool, OLDEST_VERSION);
    let outcome =
        outcome.inspect_err(|error| log::warn!("A snapshot for replicas failed: {error}"));
    _ = spool.outcome.set(outcome.is_ok());
}

fn begin_transfers(hub: &mut Hub, server: &Server, spool: &Arc<Spool>) {
    hub.patrol.is_sync_queued = false;
    for replica in hub.replicas.iter_mut().filter(|replica| replica.phase == Phase::Waiting) {
        replica.enter(server, Phase::Receiving);
        let (id, offset) = (&hub.history.id, hub.history.offset);
        let reply = replica.counts_offsets.then(|| format!("+FULLRESYNC {id} {offset}\r\n"));
        let (client, handshake) = (Arc::clone(&replica.client), replica.handshake.clone());
        let spool = Arc::clone(spool);
        spawn(server, "full-sync", move |server| {
            let mut transfer = Transfer::new(server, &client);
            transfer.send(reply.unwrap_or_default().into());
            if let Err(error) = transfer.run(&spool, &handshake) {
                log::warn!("The full sync of {} failed: {error}", client.peer.address);
                server.disconnect(client.reference);
            }
        });
    }
}

struct Transfer<'a> {
    server: &'a Server,
    client: &'a Client,
    /// What the connection's count of bytes out will be when it has caught up.
    queued: u64,
}

impl<'a> Transfer<'a> {
    fn new(server: &'a Server, client: &'a Client) -> Self {
        Self { server, client, queued: client.activity.bytes_out.get() }
    }

    fn run(&mut self, spool: &Spool, handshake: &Handshake) -> io::Result<()> {
        let config = &self.server.regime.get().config;
        let mark = (handshake.takes_end_mark && config.repl_diskless_sync).then(random_id);
        let header = match &mark {
            Some(mark) => format!("$EOF:{mark}\r\n"),
            None => format!("${}\r\n", self.await_length(spool)?),
        };
        self.send(header.into());
        let limit = output_limit(config);
        let limits = [limit.hard, limit.soft].into_iter().filter(|limit| *limit > 0);
        let window = limits.fold(WINDOW, |window, limit| window.min(limit / 2)).max(4096);
        let mut position = 0;
        loop {
            let (outcome, length) = (spool.outcome.get(), spool.length.load(Acquire));
            match outcome {
                Some(false) => return Err(io::Error::other("its snapshot failed")),
                Some(true) if position == length => break,
                None if position == length => self.pause()?,
                _ => {
                    let mut piece = vec![0; (length - position).min(window / 4) as usize];
                    spool.file.read_exact_at(&mut piece, position)?;
                    position += piece.len() as u64;
                    self.drain_to(window - piece.len() as u64)?;
                    self.send(piece);
                }
            }
        }
        self.drain_to(0)?;
        let mut hub = self.server.replication.hub();
        hub.counts.bytes_out += position;
        let phase = if mark.is_some() { Phase::Loading } else { Phase::Online };
        self.send(mark.unwrap_or_default().into());
        if let Some(replica) = hub.replica(self.client.reference.id) {
            replica.enter(self.server, phase);
        }
        drop(hub);
        if handshake.wants_only_snapshot {
            _ = self.drain_to(0);
            self.server.disconnect(self.client.reference);
        }
        Ok(())
    }

    /// An empty line each second keeps the replica from giving up.
    fn await_length(&mut self, spool: &Spool) -> io::Result<u64> {
        let mut spoke = Instant::now();
        while spool.outcome.get().is_none() {
            self.pause()?;
            if spoke.elapsed().as_secs() >= 1 {
                spoke = Instant::now();
                self.send(b"\n".into());
            }
        }
        Ok(spool.length.load(Acquire))
    }

    fn send(&mut self, bytes: Vec<u8>) {
        self.queued += bytes.len() as u64;
        send(self.server, self.client, bytes);
    }

    /// Waits until at most `unsent` bytes have yet to reach the socket.
    fn drain_to(&self, unsent: u64) -> io::Result<()> {
        let started = Instant::now();
        while self.queued.saturating_sub(self.client.activity.bytes_out.get()) > unsent {
            self.pause()?;
            if started.elapsed().as_secs() > self.server.regime.get().config.repl_timeout {
                return Err(io::Error::other("it took too little for repl-timeout"));
            }
        }
        Ok(())
    }

    fn pause(&self) -> io::Result<()> {
        if !self.server.clients.contains_key(&self.client.reference.id) {
            return Err(io::Error::other("its connection closed"));
        }
        thread::sleep(POLL_PERIOD);
        Ok(())
    }
}
