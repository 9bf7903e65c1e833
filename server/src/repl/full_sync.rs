//! Sends one snapshot to the replicas that wait for one and read the same encodings.
//!
//! Invariant: the snapshot goes to a nameless file as fast as the disk takes it, and each replica's
//! thread follows that file at the replica's own pace. So no replica can delay a write.

use super::{Primary, Replication, at_commit, spawn};
use crate::durability::Source;
use crate::net::replica_output_limit;
use crate::scripts::Functions;
use ostraca_keyspace::client::Client;
use ostraca_persistence::rdb::{FUNCTIONS_VERSION, Target};
use ostraca_replication::{KEEPALIVE, ReplicaConf, SnapshotEnd};
use ostraca_runtime::{Instant, threads};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// The most of a snapshot that waits in one connection's output.
const WINDOW: u64 = 2 << 20;
const POLL_PERIOD: Duration = Duration::from_millis(1);

/// The snapshot's file. Transfers read it while it grows.
struct Spool {
    file: File,
    length: AtomicU64,
    /// Whether it is whole, once it has ended.
    outcome: OnceLock<bool>,
    /// Says which key its replicas cannot hold, if that is why it failed.
    unfit: OnceLock<String>,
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

/// Takes the snapshot and starts its transfers. No other snapshot may run meanwhile.
pub fn run(replication: &Replication) {
    let dir = &replication.engine.state().config.dir;
    let spool = match tempfile::tempfile_in(dir) {
        Ok(file) => Arc::new(Spool {
            file,
            length: 0.into(),
            outcome: OnceLock::new(),
            unfit: OnceLock::new(),
        }),
        Err(error) => {
            log::warn!("Cannot spool a snapshot for replicas in {}: {error}", dir.display());
            replication.primary().cancel_full_sync();
            return;
        }
    };
    let (sender, stream_database) = channel();
    let shared = Arc::clone(&spool);
    let started = Instant::now();
    let begun = replication.run_global_and_wait(|replication, db| {
        let has_functions = db.control::<Functions>().list().next().is_some();
        let target = replication.primary().choose_full_sync(has_functions)?;
        let feeds = !db.state().is_replica() || db.state().role.feeds;
        db.change_state(|state| state.role.feeds = feeds);
        at_commit(db, move |primary, stream| {
            if feeds {
                primary.begin_feeding();
            }
            begin_transfers(primary, stream.replication, &shared, target);
            _ = sender.send(primary.backlog().database());
        });
        // The version is written before the values are seen, so it cannot depend on them.
        let version = target.version_ahead().max(if has_functions { FUNCTIONS_VERSION } else { 0 });
        let source =
            Source::begin_for_replicas(&replication.durability, db, target, stream_database);
        Some((source, target, version))
    });
    let Some((source, target, version)) = begun else { return };
    let outcome = source.write(&replication.durability, &*spool, version);
    if let Err(error) = &outcome {
        log::warn!("A snapshot for replicas failed: {error}");
        if error.kind() == io::ErrorKind::Unsupported {
            replication.primary().back_off_full_sync(target, started, Instant::now());
            _ = spool.unfit.set(error.to_string());
        }
    }
    _ = spool.outcome.set(outcome.is_ok());
}

/// Starts a thread for each replica that this snapshot serves.
fn begin_transfers(
    primary: &mut Primary,
    replication: &Replication,
    spool: &Arc<Spool>,
    target: Target,
) {
    for (replica, reply) in primary.begin_full_sync(target, Instant::now()) {
        let client = Arc::clone(&replica.connection.client);
        let conf = replica.conf.clone();
        let spool = Arc::clone(spool);
        spawn(replication, "full-sync", move |replication| {
            let mut transfer = Transfer::new(replication, &client);
            transfer.send(reply);
            if let Err(error) = transfer.run(&spool, &conf) {
                let is_reported = spool.unfit.get().is_some_and(|reason| {
                    replication.primary().refuse_full_sync(client.reference.id, reason)
                });
                if !is_reported {
                    log::warn!("The full sync of {} failed: {error}", client.peer.address);
                }
                replication.engine.mail.disconnect(client.reference);
            }
        });
    }
}

struct Transfer<'a> {
    replication: &'a Replication,
    client: &'a Client,
    /// What the connection's count of bytes out will be when it has caught up.
    queued: u64,
}

impl<'a> Transfer<'a> {
    fn new(replication: &'a Replication, client: &'a Client) -> Self {
        Self { replication, client, queued: client.activity.bytes_out.get() }
    }

    fn run(&mut self, spool: &Spool, conf: &ReplicaConf) -> io::Result<()> {
        let config = &self.replication.engine.state().config;
        let end = if conf.takes_end_mark && config.repl_diskless_sync {
            SnapshotEnd::random_mark()
        } else {
            SnapshotEnd::Length(self.await_length(spool)?)
        };
        self.send(end.header());
        let limit = replica_output_limit(config);
        let limits = [limit.hard, limit.soft].into_iter().filter(|limit| *limit > 0);
        let window = limits.fold(WINDOW, |window, limit| window.min(limit / 2)).max(4096);
        let mut position = 0;
        loop {
            // The outcome is read first: once there is one, the length is final.
            let outcome = spool.outcome.get();
            let length = spool.length.load(Acquire);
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
        let mut primary = self.replication.primary();
        // The lock keeps the replica's ACK, which the trailer prompts, behind the change of phase.
        self.send(end.trailer());
        primary.finish_full_sync(self.client.reference.id, position, &end, Instant::now());
        drop(primary);
        if conf.wants_only_snapshot {
            _ = self.drain_to(0);
            self.replication.engine.mail.disconnect(self.client.reference);
        }
        Ok(())
    }

    /// Waits for the whole snapshot. A keepalive each second keeps the replica from timing out.
    fn await_length(&mut self, spool: &Spool) -> io::Result<u64> {
        let mut last_keepalive = Instant::now();
        while spool.outcome.get().is_none() {
            self.pause()?;
            if last_keepalive.elapsed().as_secs() >= 1 {
                last_keepalive = Instant::now();
                self.send(KEEPALIVE.into());
            }
        }
        if spool.outcome.get() == Some(&false) {
            return Err(io::Error::other("its snapshot failed"));
        }
        Ok(spool.length.load(Acquire))
    }

    fn send(&mut self, bytes: Vec<u8>) {
        self.queued += bytes.len() as u64;
        self.replication.send(self.client.reference, bytes);
    }

    /// Waits until at most `unsent` bytes have yet to reach the socket.
    fn drain_to(&self, unsent: u64) -> io::Result<()> {
        let started = Instant::now();
        while self.queued.saturating_sub(self.client.activity.bytes_out.get()) > unsent {
            self.pause()?;
            if started.elapsed().as_secs() > self.replication.engine.state().config.repl_timeout {
                return Err(io::Error::other("it took too little for repl-timeout"));
            }
        }
        Ok(())
    }

    fn pause(&self) -> io::Result<()> {
        if !self.replication.engine.clients.contains(self.client.reference.id) {
            return Err(io::Error::other("its connection closed"));
        }
        threads::sleep(POLL_PERIOD);
        Ok(())
    }
}
