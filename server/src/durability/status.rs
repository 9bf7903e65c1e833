//! Which snapshot is running, which is due, and INFO's section on persistence.

use crate::durability::Durability;
use ostraca_config::{Config, SaveRule};
use ostraca_engine::Context;
use ostraca_keyspace::Keyspace;
use ostraca_keyspace::snapshot::Ledger;
use ostraca_persistence::Published;
use ostraca_runtime::{Instant, clock};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

/// After a failure, no automatic save or rewrite starts for this long.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// Each start adds an AOF. With more than this, a rewrite is due whatever their size.
const MAX_AOFS: usize = 8;

/// What the one running snapshot is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Save,
    BackgroundSave,
    Rewrite,
    /// Work that saves nothing, such as a full sync in either direction.
    Other,
}

#[derive(Default)]
struct Record {
    started: u64,
    failures_in_a_row: u64,
    last_failure: Option<Instant>,
    last_duration: Option<Duration>,
    /// The most memory that the last one kept.
    last_peak_bytes: usize,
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
    /// A primary's snapshot is being loaded.
    pub is_from_primary: bool,
}

pub struct Status {
    running: Option<(Purpose, Instant)>,
    /// The memory of the running snapshot, once it has begun.
    ledger: Option<Arc<Ledger>>,
    /// A claim has been refused since the running one was taken.
    pub is_claim_wanted: bool,
    /// What a background save is due for.
    pub(super) scheduled_save: Option<String>,
    pub is_rewrite_scheduled: bool,
    /// Unix seconds.
    pub last_save: i64,
    pub(super) saved_changes: u64,
    /// The Unix second that `save` rules count from. It moves even if `dbfilename` is left alone.
    last_snapshot: i64,
    /// The last save left `dbfilename` alone, because someone else had changed it.
    is_rdb_foreign: bool,
    /// How many snapshots FLUSHALL has saved. One that began before such a save is out of date.
    pub(super) flush_saves: u64,
    saves: Record,
    rewrites: Record,
    base_size: u64,
    closed_aofs_size: u64,
    aofs: usize,
    pub(super) loading: Loading,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            running: None,
            ledger: None,
            is_claim_wanted: false,
            scheduled_save: None,
            is_rewrite_scheduled: false,
            last_save: clock::now() / 1000,
            saved_changes: 0,
            last_snapshot: clock::now() / 1000,
            is_rdb_foreign: false,
            flush_saves: 0,
            saves: Record::default(),
            rewrites: Record::default(),
            base_size: 0,
            closed_aofs_size: 0,
            aofs: 0,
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
        self.is_claim_wanted = self.running.is_some();
        if self.is_claim_wanted {
            return false;
        }
        self.running = Some((purpose, Instant::now()));
        match purpose {
            Purpose::Other => return true,
            Purpose::Rewrite => self.is_rewrite_scheduled = false,
            _ => self.scheduled_save = None,
        }
        self.record(purpose).started += 1;
        true
    }

    /// Has a background save run soon. `cause` follows "for" in the server log.
    pub fn schedule_save(&mut self, cause: impl Into<String>) {
        self.scheduled_save.get_or_insert_with(|| cause.into());
    }

    /// The size of the AOF's base.
    pub(super) fn base_size(&self) -> u64 {
        self.base_size
    }

    /// Gives up a claim under which nothing was saved.
    pub(super) fn release(&mut self) {
        self.running = None;
        self.ledger = None;
    }

    /// Starts the count of the memory that the claimed snapshot keeps.
    pub(super) fn begin_ledger(&mut self) -> Arc<Ledger> {
        Arc::clone(self.ledger.insert(Ledger::begin()))
    }

    fn record(&mut self, purpose: Purpose) -> &mut Record {
        if purpose == Purpose::Rewrite { &mut self.rewrites } else { &mut self.saves }
    }

    pub(super) fn finish(&mut self, has_succeeded: bool) -> Purpose {
        let (purpose, started) = self.running.take().expect("the snapshot was claimed");
        let peak_bytes = self.ledger.take().map_or(0, |ledger| ledger.account().peak());
        let record = self.record(purpose);
        record.last_peak_bytes = peak_bytes;
        record.last_duration = Some(started.elapsed());
        record.failures_in_a_row = if has_succeeded { 0 } else { record.failures_in_a_row + 1 };
        record.last_failure = (!has_succeeded).then(Instant::now);
        purpose
    }

    /// Backup jobs copy `dbfilename` once LASTSAVE has moved, so it moves only with that file.
    pub(super) fn note_save(&mut self, changes: u64, published: Published) {
        self.saved_changes = changes;
        self.last_snapshot = clock::now() / 1000;
        self.is_rdb_foreign = published == Published::RdbIsForeign;
        if !self.is_rdb_foreign {
            self.last_save = self.last_snapshot;
        }
    }

    pub(super) fn note_files(&mut self, base_size: u64, closed_aofs_size: u64, aofs: usize) {
        self.base_size = base_size;
        self.closed_aofs_size = closed_aofs_size;
        self.aofs = aofs;
    }

    pub(super) fn may_retry(&self, purpose: Purpose) -> bool {
        let record = if purpose == Purpose::Rewrite { &self.rewrites } else { &self.saves };
        record.last_failure.is_none_or(|failure| failure.elapsed() >= RETRY_DELAY)
    }

    pub(super) fn has_outgrown(&self, config: &Config, aof_size: u64) -> bool {
        let aofs = self.closed_aofs_size + aof_size;
        let percentage = config.auto_aof_rewrite_percentage;
        let is_large = self.base_size + aofs > config.auto_aof_rewrite_min_size
            && aofs * 100 / self.base_size.max(1) >= percentage;
        percentage > 0 && (is_large || self.aofs > MAX_AOFS)
    }

    /// The fewest changes for which a `save` rule is due by now, and that rule.
    pub(super) fn changes_to_save<'c>(&self, config: &'c Config) -> Option<(u64, &'c SaveRule)> {
        let seconds = (clock::now() / 1000 - self.last_snapshot).max(0) as u64;
        let due = config.save.iter().filter(|rule| seconds > rule.seconds);
        let rule = due.min_by_key(|rule| rule.changes)?;
        Some((self.saved_changes.saturating_add(rule.changes), rule))
    }
}

/// Counts the changes in the shards that `db` holds.
pub fn total_changes(db: &Keyspace<'_>) -> u64 {
    db.shards().map(|shard| shard.changes).sum()
}

/// Writes the fields of INFO's section on persistence.
pub fn info(
    durability: &Durability,
    db: &Context<'_>,
    changes: u64,
    mut field: impl FnMut(&str, &dyn Display),
) {
    let state = db.state();
    let (is_aof_whole, aof_size, buffered) = {
        let aof = durability.aof();
        let (size, buffered) = aof.writer.as_ref().map_or((0, 0), |it| (it.size(), it.buffered()));
        (aof.is_whole(), size, buffered)
    };
    let status = durability.status();
    let seconds =
        |duration: Option<Duration>| duration.map_or(-1, |duration| duration.as_secs() as i64);
    let running_for =
        |purpose| status.running.filter(|it| it.0 == purpose).map(|it| it.1.elapsed());
    let saving = running_for(Purpose::BackgroundSave);
    let rewriting = running_for(Purpose::Rewrite);
    let health = |has_failed: bool| if has_failed { "err" } else { "ok" };
    let is_aof_pending = state.config.appendonly && !is_aof_whole && status.running.is_none();

    field("loading", &u8::from(state.loading));
    field("async_loading", &u8::from(status.loading.is_from_primary && !state.loading));
    let ledger = status.ledger.as_deref();
    field("current_cow_peak", &ledger.map_or(0, |ledger| ledger.account().peak()));
    field("current_cow_size", &ledger.map_or(0, |ledger| ledger.account().bytes()));
    field("current_cow_size_age", &0);
    let limit = ledger.map_or(0, |ledger| ledger.limit(&db.engine.shared, state.config.maxmemory));
    field("ostraca_current_cow_limit", &limit);
    field("rdb_changes_since_last_save", &changes.saturating_sub(status.saved_changes));
    field("rdb_bgsave_in_progress", &u8::from(saving.is_some()));
    field("rdb_last_save_time", &status.last_save);
    field("rdb_last_bgsave_status", &health(state.save_failed));
    field("rdb_last_bgsave_time_sec", &seconds(status.saves.last_duration));
    field("rdb_current_bgsave_time_sec", &seconds(saving));
    field("rdb_saves", &status.saves.started);
    field("rdb_saves_consecutive_failures", &status.saves.failures_in_a_row);
    field("rdb_last_cow_size", &status.saves.last_peak_bytes);
    field("rdb_last_load_keys_expired", &status.loading.expired_keys);
    field("rdb_last_load_keys_loaded", &status.loading.keys);
    field("ostraca_rdb_changed_by_others", &u8::from(status.is_rdb_foreign));
    field("aof_enabled", &u8::from(state.config.appendonly));
    field("aof_rewrite_in_progress", &u8::from(rewriting.is_some()));
    field("aof_rewrite_scheduled", &u8::from(status.is_rewrite_scheduled || is_aof_pending));
    field("aof_last_rewrite_time_sec", &seconds(status.rewrites.last_duration));
    field("aof_current_rewrite_time_sec", &seconds(rewriting));
    field("aof_last_bgrewrite_status", &health(status.rewrites.failures_in_a_row > 0));
    field("aof_rewrites", &status.rewrites.started);
    field("aof_rewrites_consecutive_failures", &status.rewrites.failures_in_a_row);
    field("aof_last_write_status", &health(state.aof_failure.is_some()));
    field("aof_last_cow_size", &status.rewrites.last_peak_bytes);
    // The server never forks, and monitoring agents read these.
    field("module_fork_in_progress", &0);
    field("module_fork_last_cow_size", &0);
    if state.config.appendonly {
        field("aof_current_size", &(status.base_size + status.closed_aofs_size + aof_size));
        field("aof_base_size", &status.base_size);
        field("aof_pending_rewrite", &u8::from(status.is_rewrite_scheduled));
        field("aof_buffer_length", &buffered);
    }
    if state.loading {
        let Loading { started, total_bytes, loaded_bytes, .. } = status.loading;
        let done = loaded_bytes.max(1) as f64 / total_bytes.max(loaded_bytes).max(1) as f64;
        let seconds_left = (db.now() - started) as f64 / 1000.0 * (1.0 / done - 1.0);
        field("loading_start_time", &(started / 1000));
        field("loading_total_bytes", &total_bytes);
        field("loading_loaded_bytes", &loaded_bytes);
        field("loading_loaded_perc", &format_args!("{:.2}", 100.0 * done));
        field("loading_eta_seconds", &(seconds_left as u64));
    }
    drop(status);
    if state.config.appendonly {
        durability.disk_info(state.config.appendfsync, field);
    }
}
