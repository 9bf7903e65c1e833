//! The server-wide state that every command may consult: settings, and which features are on.
//!
//! Invariant: it changes only in a step that holds every shard, and each shard keeps the regime of
//! its own place in the order. So a change has an exact place, and reading it takes no lock.
//! Planners read a published copy, which is current before the change is acknowledged.

use super::usage::Meter;
use crate::client::ClientRef;
use crate::lock;
use crate::observe::{self, HotKeys};
use ostraca_acl::Users;
use ostraca_config::{Config, KeyspaceEvents};
use ostraca_storage::collections::Limits;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

const SAVE_FAILED: &str = "MISCONF Redis is configured to save RDB snapshots, but it's currently \
    unable to persist to disk. Commands that may modify the data set are disabled, because this \
    instance is configured to report errors during writes if RDB snapshotting fails \
    (stop-writes-on-bgsave-error option). Please check the Redis logs for details about the RDB error.";

#[derive(Clone, Copy, Debug)]
pub struct Pause {
    /// Unix milliseconds.
    pub until: i64,
    pub writes_only: bool,
}

#[derive(Clone)]
pub struct Regime {
    pub config: Config,
    pub users: Arc<Users>,
    /// The data is being loaded, and most commands answer LOADING.
    pub loading: bool,
    /// Writes leave their effects for a log, and replies wait for retirement.
    pub recording: bool,
    pub replication: crate::replication::Standing,
    /// Why the log cannot be written, for as long as it cannot.
    pub log_failure: Option<Arc<str>>,
    /// The last snapshot in the background failed, and none has succeeded since.
    pub save_failed: bool,
    /// Some client caches keys.
    pub tracking: bool,
    pub pause: Option<Pause>,
    pub monitors: Arc<[ClientRef]>,
    /// The latest survey, which may have ended.
    pub hot_keys: Option<Arc<HotKeys>>,
    /// Housekeeping removes expired keys, unless a test has asked it not to.
    pub expires_actively: bool,
    /// The error for most commands, while a script is overdue. Only planners see it.
    pub busy: Option<&'static str>,
    /// What follows from the fields above.
    pub derived: Derived,
}

/// Kept ready so that a feature that is off costs one branch.
#[derive(Clone, Default)]
pub struct Derived {
    pub limits: Limits,
    /// The classes of keyspace event that go to some channel.
    pub events: KeyspaceEvents,
    /// A change to a key concerns somebody outside its shard.
    pub announces_changes: bool,
    /// The log or the replicas take writes.
    pub records: bool,
    /// Commands must go through admission.
    pub restricts_commands: bool,
    /// Even brief commands are timed one by one.
    pub times_each_command: bool,
    /// `maxmemory` is set.
    pub has_budget: bool,
    /// A step that its planner admitted may yet be refused on its shard.
    pub vets_steps: bool,
    pub meter: Meter,
    /// The nanoseconds from which a command counts as slow.
    pub slow_from: u64,
    pub is_surveyed: bool,
    /// A monitor or a survey of hot keys sees each command.
    pub is_watched: bool,
    /// Some user may not do everything.
    pub has_limited_users: bool,
}

impl Regime {
    pub fn new(config: Config, users: Users) -> Self {
        let mut regime = Self {
            config,
            users: Arc::new(users),
            loading: false,
            recording: false,
            replication: Default::default(),
            log_failure: None,
            save_failed: false,
            tracking: false,
            pause: None,
            monitors: Arc::default(),
            hot_keys: None,
            expires_actively: true,
            busy: None,
            derived: Derived::default(),
        };
        regime.derive();
        regime
    }

    pub(super) fn derive(&mut self) {
        let config = &self.config;
        let events = config.notify_keyspace_events;
        let channels = KeyspaceEvents::KEYSPACE
            | KeyspaceEvents::KEYEVENT
            | KeyspaceEvents::SUBKEYSPACE
            | KeyspaceEvents::SUBKEYEVENT
            | KeyspaceEvents::SUBKEYSPACE_ITEM
            | KeyspaceEvents::SUBKEYSPACE_EVENT;
        let events = if events.intersects(channels) { events } else { KeyspaceEvents::empty() };
        let is_surveyed = observe::is_surveyed(self);
        let is_watched = is_surveyed || !self.monitors.is_empty();
        let slow_from = observe::slow_from(config);
        self.derived = Derived {
            limits: Limits {
                hash_max_listpack_entries: config.hash_max_listpack_entries,
                hash_max_listpack_value: config.hash_max_listpack_value,
                set_max_intset_entries: config.set_max_intset_entries,
                set_max_listpack_entries: config.set_max_listpack_entries,
                set_max_listpack_value: config.set_max_listpack_value,
                zset_max_listpack_entries: config.zset_max_listpack_entries,
                zset_max_listpack_value: config.zset_max_listpack_value,
                list_max_listpack_size: config.list_max_listpack_size.into(),
            },
            events,
            has_budget: config.maxmemory > 0,
            vets_steps: config.maxmemory > 0 || self.is_read_only(),
            meter: Meter::of(config.maxmemory_policy),
            announces_changes: !events.is_empty() || self.tracking,
            records: self.recording || self.replication.feeds && !self.loading,
            restricts_commands: self.disk_refusal().is_some()
                || self.busy.is_some()
                || self.loading
                || self.is_replica()
                || self.lacks_replicas()
                || self.replication.holds_writes()
                || self.pause.is_some(),
            times_each_command: is_watched || slow_from < 1_000_000,
            slow_from,
            is_surveyed,
            is_watched,
            has_limited_users: self.users.has_restricted(),
        };
    }

    /// The error for writes, while they could not be kept.
    pub fn disk_refusal(&self) -> Option<String> {
        if self.save_failed
            && self.config.stop_writes_on_bgsave_error
            && !self.config.save.is_empty()
        {
            return Some(SAVE_FAILED.into());
        }
        self.log_failure
            .as_ref()
            .map(|cause| format!("MISCONF Errors writing to the AOF file: {cause}"))
    }

    pub fn pause_at(&self, now: i64) -> Option<Pause> {
        let handover = Pause { until: i64::MAX, writes_only: true };
        let asked = self.pause.filter(|pause| pause.until > now);
        asked.or(self.replication.holds_writes().then_some(handover))
    }

    /// Whether this server may remove expired keys of its own accord.
    pub fn may_remove_keys(&self, now: i64) -> bool {
        !self.is_replica() && self.may_evict(now)
    }

    pub fn may_evict(&self, now: i64) -> bool {
        !self.loading
            && self.pause_at(now).is_none()
            && !(self.is_replica() && self.config.replica_ignore_maxmemory)
    }
}

/// The newest regime, for threads that hold no shard.
pub struct Published {
    regime: Mutex<Arc<Regime>>,
    epoch: AtomicU64,
}

impl Published {
    pub fn new(regime: Arc<Regime>) -> Self {
        Self { regime: Mutex::new(regime), epoch: AtomicU64::new(0) }
    }

    pub fn get(&self) -> Arc<Regime> {
        Arc::clone(&lock(&self.regime))
    }

    /// Changes whenever the regime does.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    /// An overdue script holds a shard, so no step can change the regime meanwhile.
    pub fn set_busy(&self, error: Option<&'static str>) {
        let mut regime = Regime { busy: error, ..Regime::clone(&self.get()) };
        regime.derive();
        self.set(Arc::new(regime));
    }

    pub(super) fn set(&self, regime: Arc<Regime>) {
        *lock(&self.regime) = regime;
        self.epoch.fetch_add(1, Ordering::Release);
    }
}
