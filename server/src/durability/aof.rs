//! The AOF buffer. Commit appends frames here, then asks up to which position replies may be sent.
//!
//! Invariant: while the manifest names the AOF, a write is acknowledged only once the kernel has
//! it, or under `appendfsync always` the disk. A *position* counts the frames appended so far.
//!
//! One thread at a time writes, with no lock held. Commit never waits for it: that thread asks for the
//! replies to be released when it is done, and whoever does so sees to the next write.

use super::disk_signals::DiskSignals;
use super::history::is_disk_full;
use crate::durability::Durability;
use ostraca_buffers::Chain;
use ostraca_config::AppendFsync;
use ostraca_engine::AckPosition;
use ostraca_keyspace::Effect;
use ostraca_persistence::FileSet;
use ostraca_persistence::aof::{AofWriter, Frame};
use ostraca_runtime::clock;
use std::collections::VecDeque;
use std::sync::mpsc::Sender;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

/// A request to the AOF. Commit applies it after every earlier write and before every later one.
pub enum AofControl {
    /// Later writes go to `next`. The AOF so far, if there is one, is sent back.
    Switch { next: Option<Box<AofWriter>>, phase: AofPhase, previous: Sender<Option<AofWriter>> },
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
    /// The AOFs that have been switched from, oldest first, until their last frames are written.
    retired: VecDeque<Retired>,
    /// A thread is writing a group of frames, which the next must not overtake.
    is_writing: bool,
    /// How many threads wait in [`Durability::flush_aof`].
    flushers: usize,
    /// The positions up to which writes are in the buffer, with the kernel, and on disk.
    pub(super) written: u64,
    pub(super) flushed: u64,
    pub(super) synced: u64,
    /// The position at which the writer began.
    start: u64,
    /// Why the last flush failed. The next may succeed.
    write_failure: Option<Arc<str>>,
    /// A flush has found the disk full, and the history has not been given up since.
    pub(super) has_found_disk_full: bool,
    /// Why the files may have lost a write. Only a rewrite mends that.
    pub(super) breakage: Option<Arc<str>>,
    /// WAITAOF wants the writes up to here synced, whatever `appendfsync` says.
    pub(super) awaited: u64,
    /// `no-appendfsync-on-rewrite` is in effect.
    pub(super) is_sync_suspended: bool,
    pub signals: DiskSignals,
}

struct Retired {
    writer: Option<AofWriter>,
    /// The position of its last frame.
    end: u64,
    previous: Sender<Option<AofWriter>>,
}

/// A round's writes, encoded: those before its first [`AofControl`], then those after each.
pub struct Frames(Vec<Option<Frame>>);

impl Frames {
    pub fn encode(effects: &[(&Effect, &Chain)]) -> Self {
        let encode = |effects: &[(&Effect, &Chain)]| {
            Frame::encode(effects.iter().filter_map(|(effect, bytes)| match effect {
                Effect::Write { targets, db, command, .. } if targets.aof => {
                    Some((*db, bytes.part(command.clone())))
                }
                _ => None,
            }))
        };
        Self(effects.split(|(effect, _)| AofControl::is_in(effect)).map(encode).collect())
    }
}

impl AofControl {
    pub fn is_in(effect: &Effect) -> bool {
        matches!(effect, Effect::Control(control) if control.is::<Self>())
    }
}

impl Durability {
    /// Appends a round's frames, with its controls between them. Returns the position of its last
    /// write, if the AOF took any.
    pub fn commit(
        &self,
        frames: Option<Frames>,
        controls: impl Iterator<Item = AofControl>,
    ) -> Option<u64> {
        let mut frames = frames.into_iter().flat_map(|frames| frames.0);
        let mut push_next = || {
            let (frame, second) = (frames.next().flatten()?, clock::now() / 1000);
            self.aof().push(frame, second)
        };
        let mut position = push_next();
        for control in controls {
            self.apply(control);
            position = push_next().or(position);
        }
        position
    }

    fn apply(&self, control: AofControl) {
        match control {
            AofControl::Switch { next, phase, previous } => {
                let aof = &mut *self.aof();
                let writer = std::mem::replace(&mut aof.writer, next.map(|next| *next));
                aof.retired.push_back(Retired { writer, end: aof.written, previous });
                if let Some(writer) = &mut aof.writer {
                    writer.needs_base = phase == AofPhase::Starting;
                }
                aof.phase = phase;
                aof.start = aof.written;
            }
            AofControl::Signal(sender) => drop(sender),
        }
        self.sync_wanted.notify_one();
    }

    /// The position up to which replies may be sent. Under `appendfsync always` it has the `aof_fsync`
    /// thread write the buffer, and otherwise it says whether the caller must.
    pub fn ack_position(&self) -> AckPosition {
        let aof = self.aof();
        let syncs_first =
            aof.policy(self) == AppendFsync::Always && aof.phase != AofPhase::Starting;
        let is_failing = aof.failure().is_some();
        let is_buffered = aof.flushed < aof.written && (aof.writer.is_some() || aof.has_retired());
        let wants_write = is_buffered && !syncs_first && !is_failing && !aof.is_writing;
        let mut position = if syncs_first { aof.synced } else { aof.flushed };
        if aof.phase == AofPhase::Switching {
            position = position.min(aof.start);
        }
        let wants_sync = syncs_first && aof.synced < aof.written;
        drop(aof);
        if wants_sync {
            self.sync_wanted.notify_one();
        }
        AckPosition { position, is_failing, wants_write }
    }

    /// Hands the buffer to the kernel, unless another thread is writing. The caller must then have
    /// the replies released.
    pub fn write_aof(&self) {
        let aof = self.aof();
        if !aof.is_writing {
            self.write_all(aof);
        }
    }

    /// Returns once the kernel has every frame so far, or has refused them. It is not for commit, since
    /// it may wait for another thread's write.
    pub(super) fn flush_aof(&self) {
        /// A write wakes one thread, so a second looks again by itself.
        const LOOK_AGAIN: Duration = Duration::from_millis(5);
        let mut aof = self.aof();
        let position = aof.written;
        while aof.is_writing {
            if aof.flushed >= position && !aof.has_retired() {
                return;
            }
            aof.flushers += 1;
            aof = self.write_ended.wait(&self.aof, aof, LOOK_AGAIN);
            aof.flushers -= 1;
        }
        self.write_all(aof);
        self.engine.release_replies(|| self.ack_position());
    }

    /// Writes a group of each retired AOF, and then one of the current.
    fn write_all<'d>(&'d self, mut aof: MutexGuard<'d, Aof>) {
        aof.is_writing = true;
        loop {
            let retired_end = aof.retired.front().map(|retired| retired.end);
            let position = retired_end.unwrap_or(aof.written);
            aof = self.write_group(aof, position);
            if retired_end.is_some() {
                let Retired { writer, previous, .. } =
                    aof.retired.pop_front().expect("it was first");
                aof.breakage = aof.breakage.take().or(aof.write_failure.take());
                _ = previous.send(writer);
            } else if !aof.has_retired() {
                break;
            }
        }
        aof.is_writing = false;
        let is_awaited = aof.flushers > 0;
        drop(aof);
        if is_awaited {
            self.write_ended.notify_one();
        }
    }

    /// Writes the frames of the oldest AOF, which end at `position`. The lock is free meanwhile.
    fn write_group<'d>(
        &'d self,
        mut aof: MutexGuard<'d, Aof>,
        position: u64,
    ) -> MutexGuard<'d, Aof> {
        let is_broken = aof.breakage.is_some();
        let Some(writer) = aof.oldest_writer().filter(|_| !is_broken) else { return aof };
        let mut failure = None;
        if let Some(mut group) = writer.take_group() {
            drop(aof);
            let error = self.timed_write(|| group.write()).err();
            aof = self.aof();
            aof.has_found_disk_full |= error.as_ref().is_some_and(|error| is_disk_full(error));
            failure = error.map(|error| error.to_string().into());
            aof.oldest_writer().expect("a switch only retires it").end_group(group);
        }
        if failure.is_none() {
            aof.flushed = aof.flushed.max(position);
        }
        if failure != aof.write_failure {
            aof.write_failure = failure;
            aof.report(self);
        }
        aof
    }
}

impl Aof {
    /// Returns the frame's position, if the AOF is on.
    fn push(&mut self, frame: Frame, second: i64) -> Option<u64> {
        self.writer.as_mut()?.push_at(frame, second);
        self.written += 1;
        self.signals.note_write();
        Some(self.written)
    }

    fn oldest_writer(&mut self) -> Option<&mut AofWriter> {
        self.retired.front_mut().map_or(&mut self.writer, |retired| &mut retired.writer).as_mut()
    }

    /// Whether a switch waits for [`Durability::flush_aof`].
    pub(super) fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// The bytes that wait to be written.
    pub fn buffered(&self) -> usize {
        self.writer.as_ref().map_or(0, AofWriter::buffered)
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

    pub(super) fn policy(&self, durability: &Durability) -> AppendFsync {
        if self.is_sync_suspended {
            AppendFsync::No
        } else {
            durability.engine.state().config.appendfsync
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
            if self.synced == self.written {
                self.signals.note_all_synced();
            }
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
