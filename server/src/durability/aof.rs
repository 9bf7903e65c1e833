//! The AOF buffer. Commit appends writes here, then asks up to which position replies may be sent.
//!
//! Invariant: while the manifest names the AOF, a write is acknowledged only once the kernel has
//! it, or under `appendfsync always` the disk. A *position* counts the writes appended so far.

use crate::durability::Durability;
use ostraca_config::AppendFsync;
use ostraca_engine::AckPosition;
use ostraca_order::ShardId;
use ostraca_persistence::FileSet;
use ostraca_persistence::aof::AofWriter;
use std::sync::Arc;
use std::sync::mpsc::Sender;

/// A request to the AOF. Commit applies it after every earlier write and before every later one.
pub enum AofControl {
    /// Later writes go to `next`. The AOF so far, if there is one, is sent back.
    Switch { next: Option<AofWriter>, phase: AofPhase, previous: Sender<Option<AofWriter>> },
    /// The sender is dropped once the AOF has every earlier write.
    Signal(Sender<()>),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum AofPhase {
    /// The manifest names the AOF, if there is one.
    #[default]
    Settled,
    /// The previous AOF is being closed. Replies wait until the manifest names this one.
    Switching,
    /// The AOF counts only once its base is committed, and promises nothing until then.
    Starting,
}

#[derive(Default)]
pub struct Aof {
    pub(super) writer: Option<AofWriter>,
    pub(super) phase: AofPhase,
    /// The positions up to which writes are in the buffer, with the kernel, and on disk.
    pub(super) written: u64,
    pub(super) flushed: u64,
    pub(super) synced: u64,
    /// The position at which the writer began.
    start: u64,
    /// Why the last flush failed. The next may succeed.
    write_failure: Option<Arc<str>>,
    /// Why the files may have lost a write. Only a rewrite mends that.
    pub(super) breakage: Option<Arc<str>>,
    /// WAITAOF wants the writes up to here synced, whatever `appendfsync` says.
    pub(super) awaited: u64,
    /// `no-appendfsync-on-rewrite` is in effect.
    pub(super) is_sync_suspended: bool,
}

impl Aof {
    /// Returns the write's position, if the AOF is on.
    #[inline]
    pub fn push(&mut self, shard_id: ShardId, op: u32, db: u32, command: &[u8]) -> Option<u64> {
        let writer = self.writer.as_mut()?;
        // The control shard has no file of its own.
        writer.push(shard_id.min(writer.set().files - 1), op.into(), db as usize, command);
        self.written += 1;
        Some(self.written)
    }

    /// The position of the last write, if the AOF is on.
    pub fn position(&self) -> Option<u64> {
        self.writer.as_ref().map(|_| self.written)
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Asks the `aof_fsync` thread to sync the writes so far, whatever `appendfsync` says.
    pub fn request_sync(&mut self, durability: &Durability) {
        self.awaited = self.written;
        durability.sync_wanted.notify_one();
    }

    pub fn end_round(&mut self) {
        if let Some(writer) = &mut self.writer {
            writer.end_round();
        }
    }

    pub fn apply(&mut self, durability: &Durability, control: AofControl) {
        match control {
            AofControl::Switch { next, phase, previous } => {
                self.end_round();
                self.flush(durability);
                _ = previous.send(std::mem::replace(&mut self.writer, next));
                self.phase = phase;
                self.start = self.written;
                self.breakage = self.breakage.take().or(self.write_failure.take());
            }
            AofControl::Signal(sender) => drop(sender),
        }
        durability.sync_wanted.notify_one();
    }

    /// Hands the buffer to the kernel or to the `aof_fsync` thread. Returns the position up to
    /// which replies may be sent.
    pub fn ack_position(&mut self, durability: &Durability) -> AckPosition {
        let syncs_first =
            self.policy(durability) == AppendFsync::Always && self.phase != AofPhase::Starting;
        if syncs_first {
            if self.synced < self.written {
                durability.sync_wanted.notify_one();
            }
        } else if self.write_failure.is_none() {
            self.flush(durability);
        }
        let mut position = if syncs_first { self.synced } else { self.flushed };
        if self.phase == AofPhase::Switching {
            position = position.min(self.start);
        }
        AckPosition { position, is_failing: self.failure().is_some() }
    }

    pub(super) fn policy(&self, durability: &Durability) -> AppendFsync {
        if self.is_sync_suspended {
            AppendFsync::No
        } else {
            durability.engine.state().config.appendfsync
        }
    }

    pub(super) fn flush(&mut self, durability: &Durability) {
        let Some(writer) = self.writer.as_mut().filter(|_| self.breakage.is_none()) else { return };
        let failure = writer.flush().err().map(|error| error.to_string().into());
        if failure.is_none() {
            self.flushed = self.written;
        }
        if failure != self.write_failure {
            self.write_failure = failure;
            self.report(durability);
        }
    }

    pub(super) fn failure(&self) -> Option<Arc<str>> {
        self.breakage.as_ref().or(self.write_failure.as_ref()).cloned()
    }

    pub(super) fn set(&self) -> Option<FileSet> {
        self.writer.as_ref().map(AofWriter::set)
    }

    /// Whether the AOF's files hold every write so far, or will once they are synced.
    pub(super) fn is_whole(&self) -> bool {
        self.writer.is_some() && self.phase == AofPhase::Settled && self.breakage.is_none()
    }

    /// Whether every write up to `position` would survive a power cut.
    pub fn is_durable(&self, position: u64) -> bool {
        self.writer.is_some() && self.phase != AofPhase::Starting && self.synced >= position
    }

    /// Records that a write may be lost. The server refuses writes until a rewrite succeeds.
    pub(super) fn mark_broken(&mut self, durability: &Durability, cause: &dyn std::fmt::Display) {
        self.breakage = Some(cause.to_string().into());
        self.report(durability);
    }

    /// Ends a switch: all earlier writes are durable, and the manifest names this AOF if it is on.
    pub(super) fn settle(&mut self, durability: &Durability) {
        if std::mem::take(&mut self.phase) != AofPhase::Settled {
            self.flushed = self.flushed.max(self.start);
            self.synced = self.synced.max(self.start);
            if self.breakage.take().is_some() {
                self.report(durability);
            }
            durability.sync_wanted.notify_one();
        }
    }

    /// Tells the shards to refuse writes, or to accept them again.
    fn report(&self, durability: &Durability) {
        match self.failure() {
            Some(cause) => log::warn!("Refusing writes, since the AOF cannot be written: {cause}"),
            None => log::warn!("The AOF can be written again"),
        }
        durability.sync_wanted.notify_one();
        durability.run_global(|durability, db| {
            let failure = durability.aof().failure();
            db.change_state(|state| state.aof_failure = failure);
        });
    }
}
