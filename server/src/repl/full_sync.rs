//! Sends one snapshot to the replicas that wait for one and read the same encodings.
//!
//! It is streamed to those that find its end by a mark, at the pace of the slowest. Only for those
//! that must be told its length first does it go through a nameless file.
//!
//! Invariant: no replica can delay a write. No shard waits for this snapshot: what it cannot send
//! yet stays in memory, and past its limit there it is abandoned.

use super::transfer::{POLL_PERIOD, Transfer, piece_bytes};
use super::{Replication, at_commit, spawn};
use crate::durability::Source;
use crate::scripts::Functions;
use ostraca_keyspace::snapshot::Ledger;
use ostraca_persistence::rdb::FUNCTIONS_VERSION;
use ostraca_replication::{KEEPALIVE, Phase, SnapshotEnd};
use ostraca_runtime::{Instant, threads};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

/// How long a replica may take nothing while a save or another replica waits for it.
const SHARED_PATIENCE: Duration = Duration::from_secs(5);

/// Takes the snapshot and sends it. No other snapshot may run meanwhile.
pub fn run(replication: &Replication) {
    let (sender, committed) = channel();
    let started = Instant::now();
    let shared = replication.share();
    let begun = replication.durability.between_purges(move |durability, db| {
        let replication = &*shared;
        let has_functions = db.control::<Functions>().list().next().is_some();
        let target = replication.primary().choose_full_sync(has_functions)?;
        let feeds = !db.state().is_replica() || db.state().role.feeds;
        db.change_state(|state| state.role.feeds = feeds);
        at_commit(db, move |primary, stream| {
            if feeds {
                primary.begin_feeding();
            }
            let mut transfers = Vec::new();
            for (replica, reply) in primary.begin_full_sync(target, Instant::now()) {
                let mut transfer = Transfer::new(stream.replication, replica);
                transfer.send(reply);
                transfers.push(transfer);
            }
            _ = sender.send((transfers, primary.backlog().database()));
        });
        // The version is written before the values are seen, so it cannot depend on them.
        let version = target.version_ahead().max(if has_functions { FUNCTIONS_VERSION } else { 0 });
        Some((Source::begin_for_replicas(durability, db, target), target, version))
    });
    let Some((mut source, target, version)) = begun else { return };
    let (transfers, database) = threads::receive(&committed).expect("every round commits");
    source.stream_database = Some(database);
    let mut fanout = Fanout::new(replication, transfers, Arc::clone(&source.ledger));
    match source.write(&replication.durability, &mut fanout, version).map(drop) {
        Ok(()) => {
            let seconds = started.elapsed().as_secs_f64();
            log::info!("Made {} bytes for replicas in {seconds:.3} seconds", fanout.length);
            fanout.finish();
        }
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            replication.primary().back_off_full_sync(target, started, Instant::now());
            for transfer in fanout.streamed.into_iter().chain(fanout.spooled) {
                transfer.refuse(&error.to_string());
            }
        }
        Err(error) => {
            for transfer in fanout.streamed.into_iter().chain(fanout.spooled) {
                transfer.fail(&error);
            }
        }
    }
}

/// Takes the snapshot's bytes for all of its replicas, and fails once none is left.
struct Fanout<'a> {
    replication: &'a Replication,
    ledger: Arc<Ledger>,
    streamed: Vec<Transfer>,
    end: SnapshotEnd,
    spooled: Vec<Transfer>,
    spool: Option<File>,
    last_keepalive: Instant,
    piece_bytes: u64,
    length: u64,
}

impl<'a> Fanout<'a> {
    fn new(replication: &'a Replication, transfers: Vec<Transfer>, ledger: Arc<Ledger>) -> Self {
        let config = &replication.engine.state().config;
        let (mut streamed, spooled): (Vec<_>, _) =
            transfers.into_iter().partition(|it| it.takes_end_mark && config.repl_diskless_sync);
        let end = SnapshotEnd::random_mark();
        for transfer in &mut streamed {
            transfer.send(end.header());
        }
        Self {
            replication,
            ledger,
            streamed,
            end,
            spooled,
            spool: None,
            last_keepalive: Instant::now(),
            piece_bytes: piece_bytes(config),
            length: 0,
        }
    }

    fn write_spool(&mut self, bytes: &[u8]) -> io::Result<()> {
        let dir = &self.replication.engine.state().config.dir;
        let written = match &mut self.spool {
            Some(spool) => spool.write_all(bytes),
            None => {
                tempfile::tempfile_in(dir).and_then(|it| self.spool.insert(it).write_all(bytes))
            }
        };
        written.map_err(|error| io::Error::other(format!("{}: {error}", dir.display())))
    }

    /// Waits until every replica that is streamed to has room for a piece, or has been dropped.
    fn await_room(&mut self) -> io::Result<()> {
        let (started, piece_bytes) = (Instant::now(), self.piece_bytes);
        loop {
            for transfers in [&mut self.streamed, &mut self.spooled] {
                for transfer in transfers.extract_if(.., |it| it.is_closed()) {
                    transfer.fail(&"its connection closed");
                }
            }
            if self.last_keepalive.elapsed().as_secs() >= 1 {
                self.last_keepalive = Instant::now();
                for transfer in &mut self.spooled {
                    transfer.send(KEEPALIVE.into());
                }
            }
            if self.streamed.iter().all(|it| it.has_room(piece_bytes)) {
                return Ok(());
            }
            self.ledger.ensure_kept()?;
            if let Some(reason) = self.reason_to_drop(started.elapsed()) {
                for transfer in self.streamed.extract_if(.., |it| !it.has_room(piece_bytes)) {
                    transfer.fail(&reason);
                }
            }
            threads::sleep(POLL_PERIOD);
        }
    }

    /// Why the replicas that have had no room for this long must go, if they must.
    fn reason_to_drop(&self, stall: Duration) -> Option<&'static str> {
        if stall.as_secs() > self.replication.engine.state().config.repl_timeout {
            return Some("it took too little for repl-timeout");
        }
        let others_wait = || {
            let is_save_waiting = self.replication.durability.status().is_claim_wanted;
            is_save_waiting
                || !self.spooled.is_empty()
                || self.streamed.iter().any(|it| it.has_room(self.piece_bytes))
                || self.replication.primary().replicas().iter().any(|it| it.phase == Phase::Waiting)
        };
        (stall >= SHARED_PATIENCE && others_wait())
            .then_some("it stalled while a save or another replica waited")
    }

    /// Leaves the rest to a thread for each replica, so that the next snapshot can begin.
    fn finish(self) {
        let (length, end, spool) = (self.length, Arc::new(self.end), self.spool.map(Arc::new));
        let streamed = self.streamed.into_iter().map(|transfer| (transfer, None));
        let spooled = self.spooled.into_iter().map(|transfer| (transfer, spool.clone()));
        for (mut transfer, spool) in streamed.chain(spooled) {
            let end = Arc::clone(&end);
            spawn(self.replication, "full-sync", move |_| {
                let outcome = match spool {
                    Some(spool) => transfer.send_spool(&spool, length),
                    None => transfer.finish(length, &end),
                };
                if let Err(error) = outcome {
                    transfer.fail(&error);
                }
            });
        }
    }
}

impl Write for Fanout<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(self.piece_bytes as usize)];
        self.await_room()?;
        for transfer in &mut self.streamed {
            transfer.send(piece.into());
        }
        if !self.spooled.is_empty()
            && let Err(error) = self.write_spool(piece)
        {
            for transfer in self.spooled.drain(..) {
                transfer.fail(&format_args!("its snapshot cannot be written to {error}"));
            }
        }
        if self.spooled.is_empty() {
            self.spool = None;
            if self.streamed.is_empty() {
                return Err(io::Error::other("no replica is left"));
            }
        }
        self.length += piece.len() as u64;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
