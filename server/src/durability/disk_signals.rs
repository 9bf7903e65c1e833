//! How the AOF's disk keeps up: for INFO, LATENCY and the server log.
//!
//! Invariant: a slow fsync shows while it lasts, not only once it has ended.

use super::Durability;
use ostraca_config::AppendFsync;
use ostraca_runtime::clock;
use std::fmt::Display;
use std::io;

/// An fsync counts as delayed after this many milliseconds, as in Redis.
const DELAY: i64 = 2000;

/// Times are in monotonic milliseconds.
#[derive(Default)]
pub struct DiskSignals {
    /// When the running fsync began.
    fsync_started: Option<i64>,
    is_delay_counted: bool,
    pub delayed_fsyncs: u64,
    /// The oldest write that is not known to be on disk.
    oldest_unsynced: Option<i64>,
    /// The oldest write since the last fsync began.
    oldest_uncovered: Option<i64>,
}

impl DiskSignals {
    #[inline]
    pub(super) fn note_write(&mut self) {
        if self.oldest_uncovered.is_none() {
            self.oldest_uncovered = Some(clock::monotonic());
            self.oldest_unsynced = self.oldest_unsynced.or(self.oldest_uncovered);
        }
    }

    /// Counts the running fsync, and returns true, when it is first seen to be delayed.
    fn count_delay(&mut self) -> bool {
        let is_delayed = self.fsync_started.is_some_and(|at| clock::monotonic() - at >= DELAY);
        let is_new = is_delayed && !self.is_delay_counted;
        self.is_delay_counted |= is_new;
        self.delayed_fsyncs += u64::from(is_new);
        is_new
    }

    /// Notes that no write waits for an fsync.
    pub(super) fn note_all_synced(&mut self) {
        self.oldest_unsynced = None;
        self.oldest_uncovered = None;
    }
}

impl Durability {
    /// Runs an fsync of the AOF's writes so far. The caller holds `syncing`.
    pub(super) fn timed_fsync(&self, fsync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let started = clock::monotonic();
        {
            let aof = &mut *self.aof();
            aof.signals.fsync_started = Some(started);
            aof.signals.oldest_uncovered = (aof.flushed < aof.written).then_some(started);
        }
        let outcome = fsync();
        self.watch_fsync();
        let milliseconds = clock::monotonic() - started;
        let was_delayed = {
            let signals = &mut self.aof().signals;
            signals.fsync_started = None;
            if outcome.is_ok() {
                signals.oldest_unsynced = signals.oldest_uncovered;
            }
            std::mem::take(&mut signals.is_delay_counted)
        };
        if was_delayed {
            log::warn!("That fsync of the AOF took {:.1} seconds", milliseconds as f64 / 1e3);
        }
        let is_always = self.engine.state().config.appendfsync == AppendFsync::Always;
        let event = if is_always { "aof-fsync-always" } else { "aof-fsync" };
        self.engine.note_latency(event, milliseconds);
        outcome
    }

    /// Runs a write to the AOF's files.
    pub(super) fn timed_write<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.engine.peek_state().config.latency_monitor_threshold == 0 {
            return write();
        }
        let (started, is_syncing) =
            (clock::monotonic(), self.aof().signals.fsync_started.is_some());
        let outcome = write();
        let milliseconds = clock::monotonic() - started;
        let cause = if is_syncing { "aof-write-pending-fsync" } else { "aof-write-alone" };
        for event in ["aof-write", cause] {
            self.engine.note_latency(event, milliseconds);
        }
        outcome
    }

    /// Reports an fsync that is taking long. The server's cron calls this.
    pub fn watch_fsync(&self) {
        let is_newly_delayed = self.aof().signals.count_delay();
        if is_newly_delayed {
            log::warn!(
                "An fsync of the AOF is taking over 2 seconds, so the disk is busy or failing. A \
                 power cut would lose the writes since the one before"
            );
        }
    }

    /// The fields of INFO persistence, while the AOF is on.
    pub(super) fn disk_info(&self, policy: AppendFsync, mut field: impl FnMut(&str, &dyn Display)) {
        let signals = &self.aof().signals;
        field("aof_pending_bio_fsync", &u8::from(signals.fsync_started.is_some()));
        field("aof_delayed_fsync", &signals.delayed_fsyncs);
        // Otherwise the kernel writes when it likes, and does not say when.
        if policy != AppendFsync::No {
            let age = signals.oldest_unsynced.map_or(0, |at| clock::monotonic() - at);
            field("ostraca_aof_unsynced_seconds", &format_args!("{:.3}", age as f64 / 1e3));
        }
    }
}
