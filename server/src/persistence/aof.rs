//! The AOF buffer. Retirement appends writes here, then asks up to which position replies may be sent.
//!
//! Invariant: while the manifest names the AOF, a write is acknowledged only once the kernel has it,
//! or under `appendfsync always` the disk. A *position* counts the writes appended so far.

use crate::client::ClientRef;
use crate::server::Server;
use ostraca_config::AppendFsync;
use ostraca_order::Lane;
use ostraca_persistence::FileSet;
use ostraca_persistence::aof::AofWriter;
use std::sync::Arc;
use std::sync::mpsc::Sender;

/// What a step asks of the AOF, at its place in the order.
pub enum AofControl {
    /// Later writes go to `next`. The AOF so far, if there is one, is sent back.
    Switch {
        next: Option<AofWriter>,
        phase: AofPhase,
        previous: Sender<Option<AofWriter>>,
    },
    AwaitSync(SyncWaiter),
    /// Is dropped once the AOF has every earlier write.
    Signal(Sender<()>),
}

/// A connection in WAITAOF.
pub struct SyncWaiter {
    pub client: ClientRef,
    pub needs_disk: bool,
    pub replicas: i64,
    /// The replication offset that they must reach. Retirement fills it in.
    pub offset: Arc<std::sync::atomic::AtomicU64>,
    /// Unix milliseconds.
    pub deadline: Option<i64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum AofPhase {
    /// The manifest names the AOF, if there is one.
    #[default]
    Settled,
    /// The AOF before is being closed, and then this one is named. Its writes wait for that.
    Switching,
    /// The AOF counts only once its base is committed, and promises nothing until then.
    Starting,
}

pub struct AckPosition {
    /// Writes up to this position may be answered.
    pub position: u64,
    /// The AOF is failing, so later writes get no answer: their connections are closed.
    pub is_failing: bool,
}

#[derive(Default)]
pub struct Aof {
    pub(super) writer: Option<AofWriter>,
    pub(super) phase: AofPhase,
    pub(super) written: u64,
    pub(super) flushed: u64,
    pub(super) synced: u64,
    /// The position at which the writer began.
    start: u64,
    /// Why the last flush failed. The next may succeed.
    write_failure: Option<Arc<str>>,
    /// Why the files may have lost a write. Only a rewrite mends that.
    pub(super) breakage: Option<Arc<str>>,
    /// Each with the position that it waits for.
    pub(super) waiters: Vec<(u64, SyncWaiter)>,
    /// `appendfsync`, cached until the settings leave `epoch`.
    policy: Option<AppendFsync>,
    epoch: u64,
    /// `no-appendfsync-on-rewrite` is in effect.
    pub(super) is_sync_suspended: bool,
}

impl Aof {
    /// Returns the write's position, if the AOF is on.
    #[inline]
    pub fn push(&mut self, lane: Lane, step: u32, db: u32, command: &[u8]) -> Option<u64> {
        let writer = self.writer.as_mut()?;
        // The control shard has no file of its own.
        writer.push(lane.min(writer.set().files - 1), step.into(), db as usize, command);
        self.written += 1;
        Some(self.written)
    }

    /// The position of the last write, if the AOF is on.
    pub fn position(&self) -> Option<u64> {
        self.writer.as_ref().map(|_| self.written)
    }

    pub fn end_round(&mut self) {
        self.writer.as_mut().map(AofWriter::end_round);
    }

    pub fn apply(&mut self, server: &Server, control: AofControl) {
        match control {
            AofControl::Switch { next, phase, previous } => {
                self.end_round();
                self.flush(server);
                _ = previous.send(std::mem::replace(&mut self.writer, next));
                (self.phase, self.start) = (phase, self.written);
                self.breakage = self.breakage.take().or(self.write_failure.take());
            }
            AofControl::Signal(sender) => drop(sender),
            AofControl::AwaitSync(waiter) => {
                server.note_blocked(waiter.client);
                self.waiters.push((self.written, waiter));
            }
        }
        server.persistence.sync_wanted.notify_one();
    }

    /// Ends a connection's WAITAOF with this error, or as if it had timed out.
    pub fn unblock(&mut self, server: &Server, client: u64, error: Option<&str>) -> bool {
        let found = self.waiters.iter().position(|(_, waiter)| waiter.client.id == client);
        let Some(index) = found else { return false };
        match error {
            Some(error) => {
                server.answer(self.waiters.remove(index).1.client, format!("-{error}\r\n").into())
            }
            None => self.waiters[index].1.deadline = Some(0),
        }
        true
    }

    /// Hands what is buffered to the system or to the fsync thread, and says what may be answered.
    pub fn ack_position(&mut self, server: &Server) -> AckPosition {
        let syncs_first =
            self.policy(server) == AppendFsync::Always && self.phase != AofPhase::Starting;
        if syncs_first {
            if self.synced < self.written {
                server.persistence.sync_wanted.notify_one();
            }
        } else if self.write_failure.is_none() {
            self.flush(server);
        }
        let mut position = if syncs_first { self.synced } else { self.flushed };
        if self.phase == AofPhase::Switching {
            position = position.min(self.start);
        }
        AckPosition { position, is_failing: self.failure().is_some() }
    }

    pub(super) fn policy(&mut self, server: &Server) -> AppendFsync {
        let epoch = server.regime.epoch();
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.policy = None;
        }
        let policy = *self.policy.get_or_insert_with(|| server.regime.get().config.appendfsync);
        if self.is_sync_suspended { AppendFsync::No } else { policy }
    }

    pub(super) fn flush(&mut self, server: &Server) {
        let Some(writer) = self.writer.as_mut().filter(|_| self.breakage.is_none()) else { return };
        let failure = writer.flush().err().map(|error| error.to_string().into());
        if failure.is_none() {
            self.flushed = self.written;
        }
        if failure != self.write_failure {
            self.write_failure = failure;
            self.report(server);
        }
    }

    pub(super) fn failure(&self) -> Option<Arc<str>> {
        self.breakage.as_ref().or(self.write_failure.as_ref()).cloned()
    }

    pub(super) fn set(&self) -> Option<FileSet> {
        self.writer.as_ref().map(AofWriter::set)
    }

    /// Whether the folder holds all that came before the AOF's next write, or will once synced.
    pub(super) fn is_whole(&self) -> bool {
        self.writer.is_some() && self.phase == AofPhase::Settled && self.breakage.is_none()
    }

    /// Whether every write up to `position` would survive a power cut.
    pub fn is_durable(&self, position: u64) -> bool {
        self.writer.is_some() && self.phase != AofPhase::Starting && self.synced >= position
    }

    pub(super) fn break_down(&mut self, server: &Server, cause: &dyn std::fmt::Display) {
        self.breakage = Some(cause.to_string().into());
        self.report(server);
    }

    /// Everything before this AOF is durable, and the manifest names it, or it is off.
    pub(super) fn settle(&mut self, server: &Server) {
        if std::mem::take(&mut self.phase) != AofPhase::Settled {
            (self.flushed, self.synced) =
                (self.flushed.max(self.start), self.synced.max(self.start));
            if self.breakage.take().is_some() {
                self.report(server);
            }
            server.persistence.sync_wanted.notify_one();
        }
    }

    /// Tells the shards to refuse writes, or to accept them again.
    fn report(&self, server: &Server) {
        match self.failure() {
            Some(cause) => log::warn!("Refusing writes, since the AOF cannot be written: {cause}"),
            None => log::warn!("The AOF can be written again"),
        }
        server.persistence.sync_wanted.notify_one();
        server.run(server.sharding.everything(), |db| {
            let failure = db.server.persistence.aof().failure();
            db.change_regime(|regime| regime.log_failure = failure);
        });
    }
}
