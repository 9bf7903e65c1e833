//! What is running, what is due, and what INFO says of it.

use crate::clock::{self, Instant};
use crate::engine::Keyspace;
use ostraca_config::Config;
use std::fmt::Display;
use std::time::Duration;

/// After a failure, nothing starts unasked for this long.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// Each start adds a log. With more than this, a rewrite is due whatever their size.
const MAX_LOGS: usize = 8;

/// Every snapshot is the same. This only says under which name it is reported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Save,
    BackgroundSave,
    Rewrite,
    /// A full sync, in either direction. It saves nothing.
    Replication,
}

#[derive(Default)]
struct Record {
    started: u64,
    failures_in_a_row: u64,
    last_duration: Option<Duration>,
}

/// How far loading has come.
#[derive(Clone, Copy, Default)]
pub struct Loading {
    /// Unix milliseconds.
    pub started: i64,
    pub total_bytes: u64,
    pub loaded_bytes: u64,
    pub keys: u64,
    pub expired_keys: u64,
}

pub struct Status {
    running: Option<(Purpose, Instant)>,
    pub is_save_scheduled: bool,
    pub is_rewrite_scheduled: bool,
    /// Unix seconds.
    pub last_save: i64,
    pub(super) saved_changes: u64,
    last_failure: Option<Instant>,
    saves: Record,
    rewrites: Record,
    snapshot_size: u64,
    closed_logs_size: u64,
    logs: usize,
    pub(super) loading: Loading,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            running: None,
            is_save_scheduled: false,
            is_rewrite_scheduled: false,
            last_save: clock::now() / 1000,
            saved_changes: 0,
            last_failure: None,
            saves: Record::default(),
            rewrites: Record::default(),
            snapshot_size: 0,
            closed_logs_size: 0,
            logs: 0,
            loading: Loading::default(),
        }
    }
}

impl Status {
    pub fn running(&self) -> Option<Purpose> {
        self.running.map(|(purpose, _)| purpose)
    }

    pub fn loaded_percent(&self) -> u64 {
        (self.loading.loaded_bytes * 100 / self.loading.total_bytes.max(1)).min(100)
    }

    /// Takes the right to run a snapshot, unless one is running.
    pub fn claim(&mut self, purpose: Purpose) -> bool {
        if self.running.is_some() {
            return false;
        }
        self.running = Some((purpose, Instant::now()));
        match purpose {
            Purpose::Replication => return true,
            Purpose::Rewrite => self.is_rewrite_scheduled = false,
            _ => self.is_save_scheduled = false,
        }
        self.record(purpose).started += 1;
        true
    }

    /// Gives up a claim under which nothing was saved.
    pub(super) fn release(&mut self) {
        self.running = None;
    }

    fn record(&mut self, purpose: Purpose) -> &mut Record {
        if purpose == Purpose::Rewrite { &mut self.rewrites } else { &mut self.saves }
    }

    /// `changes` are those that the snapshot holds, if it succeeded.
    pub(super) fn finish(&mut self, changes: Option<u64>) -> Purpose {
        let (purpose, started) = self.running.take().expect("the snapshot was claimed");
        let record = self.record(purpose);
        record.last_duration = Some(started.elapsed());
        record.failures_in_a_row = if changes.is_some() { 0 } else { record.failures_in_a_row + 1 };
        self.last_failure = changes.is_none().then(Instant::now);
        if let Some(changes) = changes {
            (self.saved_changes, self.last_save) = (changes, clock::now() / 1000);
        }
        purpose
    }

    pub(super) fn note_files(&mut self, snapshot_size: u64, closed_logs_size: u64, logs: usize) {
        (self.snapshot_size, self.closed_logs_size, self.logs) =
            (snapshot_size, closed_logs_size, logs);
    }

    pub(super) fn may_retry(&self) -> bool {
        self.last_failure.is_none_or(|failure| failure.elapsed() >= RETRY_DELAY)
    }

    pub(super) fn has_outgrown(&self, config: &Config, log_size: u64) -> bool {
        let (logs, percentage) =
            (self.closed_logs_size + log_size, config.auto_aof_rewrite_percentage);
        let is_large = self.snapshot_size + logs > config.auto_aof_rewrite_min_size
            && logs * 100 / self.snapshot_size.max(1) >= percentage;
        percentage > 0 && (is_large || self.logs > MAX_LOGS)
    }

    /// The fewest changes for which a `save` rule is due by now.
    pub(super) fn changes_to_save(&self, config: &Config) -> Option<u64> {
        let seconds = (clock::now() / 1000 - self.last_save).max(0) as u64;
        let due = config.save.iter().filter(|rule| seconds > rule.seconds);
        due.map(|rule| self.saved_changes.saturating_add(rule.changes)).min()
    }
}

/// The step must hold every shard.
pub fn total_changes(db: &Keyspace<'_>) -> u64 {
    db.shards().map(|shard| shard.changes).sum()
}

/// Writes the fields of INFO's section. The step must hold every shard.
pub fn info(db: &Keyspace<'_>, mut field: impl FnMut(&str, &dyn Display)) {
    let (persistence, regime) = (&db.server.persistence, db.regime());
    let (is_log_whole, log_size, buffered) = {
        let log = persistence.log();
        let (size, buffered) = log.writer.as_ref().map_or((0, 0), |it| (it.size(), it.buffered()));
        (log.is_whole(), size, buffered)
    };
    let status = persistence.status();
    let seconds =
        |duration: Option<Duration>| duration.map_or(-1, |duration| duration.as_secs() as i64);
    let running_for =
        |purpose| status.running.filter(|it| it.0 == purpose).map(|it| it.1.elapsed());
    let (saving, rewriting) = (running_for(Purpose::BackgroundSave), running_for(Purpose::Rewrite));
    let health = |has_failed: bool| if has_failed { "err" } else { "ok" };
    let is_log_pending = regime.config.appendonly && !is_log_whole && status.running.is_none();

    field("loading", &u8::from(regime.loading));
    field("async_loading", &0);
    field("rdb_changes_since_last_save", &total_changes(db).saturating_sub(status.saved_changes));
    field("rdb_bgsave_in_progress", &u8::from(saving.is_some()));
    field("rdb_last_save_time", &status.last_save);
    field("rdb_last_bgsave_status", &health(regime.save_failed));
    field("rdb_last_bgsave_time_sec", &seconds(status.saves.last_duration));
    field("rdb_current_bgsave_time_sec", &seconds(saving));
    field("rdb_saves", &status.saves.started);
    field("rdb_saves_consecutive_failures", &status.saves.failures_in_a_row);
    field("rdb_last_load_keys_expired", &status.loading.expired_keys);
    field("rdb_last_load_keys_loaded", &status.loading.keys);
    field("aof_enabled", &u8::from(regime.config.appendonly));
    field("aof_rewrite_in_progress", &u8::from(rewriting.is_some()));
    field("aof_rewrite_scheduled", &u8::from(status.is_rewrite_scheduled || is_log_pending));
    field("aof_last_rewrite_time_sec", &seconds(status.rewrites.last_duration));
    field("aof_current_rewrite_time_sec", &seconds(rewriting));
    field("aof_last_bgrewrite_status", &health(status.rewrites.failures_in_a_row > 0));
    field("aof_rewrites", &status.rewrites.started);
    field("aof_rewrites_consecutive_failures", &status.rewrites.failures_in_a_row);
    field("aof_last_write_status", &health(regime.log_failure.is_some()));
    if regime.config.appendonly {
        field("aof_current_size", &(status.snapshot_size + status.closed_logs_size + log_size));
        field("aof_base_size", &status.snapshot_size);
        field("aof_pending_rewrite", &u8::from(status.is_rewrite_scheduled));
        field("aof_buffer_length", &buffered);
    }
    if regime.loading {
        let Loading { started, total_bytes, loaded_bytes, .. } = status.loading;
        let done = loaded_bytes.max(1) as f64 / total_bytes.max(loaded_bytes).max(1) as f64;
        let seconds_left = (db.now() - started) as f64 / 1000.0 * (1.0 / done - 1.0);
        field("loading_start_time", &(started / 1000));
        field("loading_total_bytes", &total_bytes);
        field("loading_loaded_bytes", &loaded_bytes);
        field("loading_loaded_perc", &format_args!("{:.2}", 100.0 * done));
        field("loading_eta_seconds", &(seconds_left as u64));
    }
}
