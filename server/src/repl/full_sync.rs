//! Sends one snapshot to the replicas that wait for one and read the same encodings.
//!
//! Invariant: the snapshot goes to a nameless file as fast as the disk takes it, and each replica's
//! thread follows that file at the replica's own pace. So no replica can delay a write.

use super::backlog::random_id;
use super::primary::{Handshake, Phase, Primary, Replica, send};
use super::spawn;
use crate::durability::Source;
use crate::net::replica_output_limit;
use crate::repl::{Replication, at_commit};
use crate::scripts::Functions;
use ostraca_keyspace::client::Client;
use ostraca_persistence::rdb::{FUNCTIONS_VERSION, Feature, Target};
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
/// After a snapshot that its replicas cannot hold, the next waits so many times as long as it took.
const BACKOFF: u32 = 10;
const POLL_PERIOD: Duration = Duration::from_millis(1);

struct Spool {
    file: File,
    length: AtomicU64,
    /// Whether it is whole, once it has ended.
    outcome: OnceLock<bool>,
    /// The keys that its replicas cannot hold, if that is why it is not.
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

/// No other snapshot may run meanwhile.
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
            let mut primary = replication.primary();
            primary.cron.is_sync_queued = false;
            let waiting =
                primary.replicas.extract_if(.., |replica| replica.phase == Phase::Waiting);
            return waiting
                .for_each(|replica| replication.engine.mail.disconnect(replica.client.reference));
        }
    };
    let ((sender, stream_database), shared) = (channel(), Arc::clone(&spool));
    let started = Instant::now();
    let begun = replication.run_global_and_wait(|replication, db| {
        let has_functions = db.control::<Functions>().list().next().is_some();
        let target = choose_target(&mut replication.primary(), replication, has_functions)?;
        let feeds = !db.state().is_replica() || db.state().role.feeds;
        db.change_state(|state| state.role.feeds = feeds);
        at_commit(db, move |primary, stream| {
            if feeds {
                primary.begin_feeding();
            }
            begin_transfers(primary, stream.replication, &shared, target);
            _ = sender.send(primary.backlog.database);
        });
        // What the values need is known only at the end, so their own types have to say it.
        let version = target.version_ahead().max(if has_functions { FUNCTIONS_VERSION } else { 0 });
        Some((Source::begin_for_replicas(db, target, stream_database), target, version))
    });
    let Some((source, target, version)) = begun else { return };
    let outcome = source.write(&replication.durability, &*spool, version);
    if let Err(error) = &outcome {
        log::warn!("A snapshot for replicas failed: {error}");
        if error.kind() == io::ErrorKind::Unsupported {
            let next_attempt = Instant::now() + BACKOFF * started.elapsed();
            replication.primary().cron.next_attempts.insert(target, next_attempt);
            _ = spool.unfit.set(error.to_string());
        }
    }
    _ = spool.outcome.set(outcome.is_ok());
}

/// The target of the replica that has waited longest, of those that can hold the functions.
fn choose_target(
    primary: &mut Primary,
    replication: &Replication,
    has_functions: bool,
) -> Option<Target> {
    let mut unfit = Vec::new();
    primary.replicas.retain_mut(|replica| {
        if replica.phase != Phase::Waiting
            || !has_functions
            || replica.target.has(Feature::FUNCTIONS)
        {
            return true;
        }
        if replica.is_target_assumed {
            // The snapshot's version settles it: a Redis without functions refuses that.
            replica.target = Target::Redis(Feature::FUNCTIONS.redis);
            return true;
        }
        unfit.push(replica.explain("Refusing", &format!("{} has no functions", replica.target)));
        replication.engine.mail.disconnect(replica.client.reference);
        false
    });
    for message in unfit {
        primary.note_unfit(message);
    }
    let target = primary.waiting().next().map(|replica| replica.target);
    primary.cron.is_sync_queued = target.is_some();
    target
}

fn begin_transfers(
    primary: &mut Primary,
    replication: &Replication,
    spool: &Arc<Spool>,
    target: Target,
) {
    primary.cron.is_sync_queued = false;
    let is_served = |it: &&mut Replica| it.phase == Phase::Waiting && it.target == target;
    for replica in primary.replicas.iter_mut().filter(is_served) {
        replica.enter(replication, Phase::Receiving);
        let (id, offset) = (&primary.backlog.id, primary.backlog.offset);
        let reply = replica.counts_offsets.then(|| format!("+FULLRESYNC {id} {offset}\r\n"));
        let (client, handshake) = (Arc::clone(&replica.client), replica.handshake.clone());
        let spool = Arc::clone(spool);
        spawn(replication, "full-sync", move |replication| {
            let mut transfer = Transfer::new(replication, &client);
            transfer.send(reply.unwrap_or_default().into());
            if let Err(error) = transfer.run(&spool, &handshake) {
                let mut primary = replication.primary();
                match spool.unfit.get().zip(primary.replica(client.reference.id)) {
                    Some((keys, replica)) => {
                        let message = replica.explain("Refusing", keys);
                        primary.note_unfit(message);
                    }
                    None => log::warn!("The full sync of {} failed: {error}", client.peer.address),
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

    fn run(&mut self, spool: &Spool, handshake: &Handshake) -> io::Result<()> {
        let config = &self.replication.engine.state().config;
        let mark = (handshake.takes_end_mark && config.repl_diskless_sync).then(random_id);
        let header = match &mark {
            Some(mark) => format!("$EOF:{mark}\r\n"),
            None => format!("${}\r\n", self.await_length(spool)?),
        };
        self.send(header.into());
        let limit = replica_output_limit(config);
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
        let mut primary = self.replication.primary();
        primary.counts.bytes_out += position;
        let phase = if mark.is_some() { Phase::Loading } else { Phase::Online };
        self.send(mark.unwrap_or_default().into());
        if let Some(replica) = primary.replica(self.client.reference.id) {
            replica.enter(self.replication, phase);
        }
        drop(primary);
        if handshake.wants_only_snapshot {
            _ = self.drain_to(0);
            self.replication.engine.mail.disconnect(self.client.reference);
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
        if spool.outcome.get() == Some(&false) {
            return Err(io::Error::other("its snapshot failed"));
        }
        Ok(spool.length.load(Acquire))
    }

    fn send(&mut self, bytes: Vec<u8>) {
        self.queued += bytes.len() as u64;
        send(self.replication, self.client, bytes);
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
        thread::sleep(POLL_PERIOD);
        Ok(())
    }
}
