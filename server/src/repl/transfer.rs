//! The snapshot on its way to one replica.
//!
//! Invariant: at most a window of it waits in the connection's output, which is below that
//! connection's limit.

use super::{Replica, Replication};
use crate::net::replica_output_limit;
use ostraca_config::Config;
use ostraca_keyspace::client::Client;
use ostraca_replication::SnapshotEnd;
use ostraca_runtime::{Instant, threads};
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

const WINDOW: u64 = 2 << 20;
/// A window has room for this many pieces.
const PIECES: u64 = 4;
pub const POLL_PERIOD: Duration = Duration::from_millis(1);

/// The most that is sent at once.
pub fn piece_bytes(config: &Config) -> u64 {
    let limit = replica_output_limit(config);
    let limits = [limit.hard, limit.soft].into_iter().filter(|limit| *limit > 0);
    limits.fold(WINDOW, |window, limit| window.min(limit / 2)).max(4096) / PIECES
}

pub struct Transfer {
    replication: Arc<Replication>,
    client: Arc<Client>,
    pub takes_end_mark: bool,
    wants_only_snapshot: bool,
    /// What the connection's count of bytes out will be when it has caught up.
    queued: u64,
}

impl Transfer {
    pub fn new(replication: &Replication, replica: &Replica) -> Self {
        let client = Arc::clone(&replica.connection.client);
        Self {
            replication: replication.share(),
            takes_end_mark: replica.conf.takes_end_mark,
            wants_only_snapshot: replica.conf.wants_only_snapshot,
            queued: client.activity.bytes_out.get(),
            client,
        }
    }

    pub fn send(&mut self, bytes: Vec<u8>) {
        self.queued += bytes.len() as u64;
        self.replication.send(self.client.reference, bytes);
    }

    /// The bytes that have yet to reach the socket.
    fn unsent(&self) -> u64 {
        self.queued.saturating_sub(self.client.activity.bytes_out.get())
    }

    pub fn has_room(&self, piece_bytes: u64) -> bool {
        self.unsent() <= (PIECES - 1) * piece_bytes
    }

    pub fn is_closed(&self) -> bool {
        !self.replication.engine.clients.contains(self.client.reference.id)
    }

    /// Sends a snapshot that is whole in `spool`, at this replica's own pace.
    pub fn send_spool(&mut self, spool: &File, length: u64) -> io::Result<()> {
        let end = SnapshotEnd::Length(length);
        self.send(end.header());
        let piece_bytes = piece_bytes(&self.replication.engine.state().config);
        for position in (0..length).step_by(piece_bytes as usize) {
            let mut piece = vec![0; (length - position).min(piece_bytes) as usize];
            spool.read_exact_at(&mut piece, position)?;
            self.wait_until(|it| it.has_room(piece_bytes))?;
            self.send(piece);
        }
        self.finish(length, &end)
    }

    /// Follows the last of an RDB's `length` bytes.
    pub fn finish(&mut self, length: u64, end: &SnapshotEnd) -> io::Result<()> {
        self.wait_until(|it| it.unsent() == 0)?;
        let replication = Arc::clone(&self.replication);
        let mut primary = replication.primary();
        // The lock keeps the replica's ACK, which the trailer prompts, behind the change of phase.
        self.send(end.trailer());
        primary.finish_full_sync(self.client.reference.id, length, end, Instant::now());
        drop(primary);
        if self.wants_only_snapshot {
            _ = self.wait_until(|it| it.unsent() == 0);
            replication.engine.mail.disconnect(self.client.reference);
        }
        Ok(())
    }

    pub fn fail(self, reason: &dyn Display) {
        log::warn!("The full sync of {} failed: {reason}", self.client.peer.address);
        self.replication.engine.mail.disconnect(self.client.reference);
    }

    /// Like [`Self::fail`], for a replica that cannot hold some of the data.
    pub fn refuse(self, reason: &str) {
        self.replication.primary().refuse_full_sync(self.client.reference.id, reason);
        self.replication.engine.mail.disconnect(self.client.reference);
    }

    fn wait_until(&self, is_drained: impl Fn(&Self) -> bool) -> io::Result<()> {
        let started = Instant::now();
        while !is_drained(self) {
            if self.is_closed() {
                return Err(io::Error::other("its connection closed"));
            }
            if started.elapsed().as_secs() > self.replication.engine.state().config.repl_timeout {
                return Err(io::Error::other("it took too little for repl-timeout"));
            }
            threads::sleep(POLL_PERIOD);
        }
        Ok(())
    }
}
