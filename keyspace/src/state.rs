//! The server-wide state that every command may consult: settings, users, role and active features.
//!
//! Invariant: it changes only in an op that holds every shard, and each shard keeps the state as of
//! its own position. So a change has an exact position, and reading takes no lock. Planners read a
//! published copy, which is current before the change is acknowledged.

use crate::client::{CallerFlags, ClientRef, Session};
use crate::hot_keys::HotKeysSession;
use crate::routes::Routes;
use crate::usage::Meter;
use ostraca_acl::{User, Users};
use ostraca_config::{Config, ForcedPacking, KeyspaceEvents};
use ostraca_runtime::clock;
use ostraca_storage::collections::Limits;
use std::sync::Arc;

pub const READ_ONLY: &str = "READONLY You can't write against a read only replica.";
const SAVE_FAILED: &str = "MISCONF Redis is configured to save RDB snapshots, but it's currently \
    unable to persist to disk. Commands that may modify the data set are disabled, because this \
    instance is configured to report errors during writes if RDB snapshotting fails \
    (stop-writes-on-bgsave-error option). Please check the Redis logs for details about the RDB error.";

#[derive(Clone, Copy, Debug)]
pub struct Pause {
    /// Monotonic milliseconds.
    pub until: i64,
    pub writes_only: bool,
}

#[derive(Clone)]
pub struct RuntimeState {
    /// Counts the changes.
    pub epoch: u64,
    pub config: Config,
    pub users: Arc<Users>,
    /// The data is being loaded, and most commands answer LOADING.
    pub loading: bool,
    /// Writes are propagated to the AOF, and replies wait for commit.
    pub aof_enabled: bool,
    pub role: RoleState,
    /// Set in cluster mode.
    pub routes: Option<Arc<Routes>>,
    /// Why the AOF cannot be written, for as long as it cannot.
    pub aof_failure: Option<Arc<str>>,
    /// The last snapshot in the background failed, and none has succeeded since.
    pub save_failed: bool,
    /// It failed at a value that the disk tier could not give. Writes go on, since one must mend that.
    pub save_met_bad_value: bool,
    /// Some client caches keys.
    pub tracking: bool,
    /// Some client follows every change under a prefix.
    pub tracks_prefixes: bool,
    pub pause: Option<Pause>,
    pub monitors: Arc<[ClientRef]>,
    /// The latest HOTKEYS session, which may have ended.
    pub hot_keys: Option<Arc<HotKeysSession>>,
    /// Cron removes expired keys, unless DEBUG SET-ACTIVE-EXPIRE has turned that off.
    pub expires_actively: bool,
    /// The BUSY error, while a script is past `busy-reply-threshold`. Only planners see it.
    pub busy: Option<&'static str>,
    /// Recomputed from the fields above at every change.
    pub fast: FastFlags,
}

/// Flags precomputed from the runtime state, so that a feature that is off costs one branch.
#[derive(Clone, Default)]
pub struct FastFlags {
    pub limits: Limits,
    /// The classes of keyspace event that go to some channel.
    pub events: KeyspaceEvents,
    /// Keyspace events or client tracking are on, or this is a writable replica, so a change to a
    /// key has effects.
    pub notifies_changes: bool,
    /// The AOF or the replicas take writes.
    pub propagates: bool,
    /// Some commands may be refused or paused, so the planner must check each one.
    pub restricts_commands: bool,
    /// Even brief commands are timed one by one.
    pub times_each_command: bool,
    /// `maxmemory` is set.
    pub has_budget: bool,
    /// Strings may be compressed, or moved to disk.
    pub packs: bool,
    /// All of them are, before each op.
    pub forces_packing: bool,
    /// The bytes of `maxmemory` that eviction keeps free, so that a packed string can come back.
    pub spare_bytes: usize,
    /// An op that passed the planner's checks may still be refused on its shard.
    pub rechecks_ops: bool,
    /// That of the routes, or 0 outside cluster mode.
    pub routes_version: u64,
    pub meter: Meter,
    /// The cost from which a command is offloaded.
    pub offload_from: usize,
    /// The nanoseconds from which a command counts as slow.
    pub slow_from: u64,
    pub slowlog_threshold: u64,
    pub latency_threshold: u64,
    /// The bytes above which COMMANDLOG takes a request, and a reply.
    pub large_request: usize,
    pub large_reply: usize,
    pub tracks_hot_keys: bool,
    /// MONITOR, HOTKEYS or CLUSTER SLOT-STATS sees each command.
    pub is_observed: bool,
    /// Some user may not do everything.
    pub has_limited_users: bool,
}

impl RuntimeState {
    pub fn new(config: Config, users: Users) -> Self {
        let mut state = Self {
            epoch: 0,
            config,
            users: Arc::new(users),
            loading: false,
            aof_enabled: false,
            role: Default::default(),
            routes: None,
            aof_failure: None,
            save_failed: false,
            save_met_bad_value: false,
            tracking: false,
            tracks_prefixes: false,
            pause: None,
            monitors: Arc::default(),
            hot_keys: None,
            expires_actively: true,
            busy: None,
            fast: FastFlags::default(),
        };
        state.derive();
        state
    }

    /// A copy with `change` applied, in the next epoch.
    pub fn changed(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = Self { epoch: self.epoch + 1, ..self.clone() };
        change(&mut next);
        next.derive();
        next
    }

    fn derive(&mut self) {
        let config = &self.config;
        let evicts = config.maxmemory > 0 && !config.replica_ignore_maxmemory;
        self.role.may_differ |= self.is_replica() && (!config.replica_read_only || evicts);
        let events = config.notify_keyspace_events;
        let channels = KeyspaceEvents::KEYSPACE
            | KeyspaceEvents::KEYEVENT
            | KeyspaceEvents::SUBKEYSPACE
            | KeyspaceEvents::SUBKEYEVENT
            | KeyspaceEvents::SUBKEYSPACE_ITEM
            | KeyspaceEvents::SUBKEYSPACE_EVENT;
        let events = if events.intersects(channels) { events } else { KeyspaceEvents::empty() };
        let tracks_hot_keys = self.hot_keys.as_ref().is_some_and(|session| session.is_active());
        let slot_stats = config.cluster_slot_stats_enabled;
        let counts_slots = self.routes.is_some() && (slot_stats.cpu || slot_stats.net);
        let is_observed = counts_slots || tracks_hot_keys || !self.monitors.is_empty();
        let slowlog_threshold = u64::try_from(config.slowlog_log_slower_than)
            .map_or(u64::MAX, |it| it.saturating_mul(1000));
        let latency_threshold = match config.latency_monitor_threshold {
            0 => u64::MAX,
            milliseconds => milliseconds.saturating_mul(1_000_000),
        };
        let slow_from = slowlog_threshold.min(latency_threshold);
        let forces_packing = config.debug_pack_values != ForcedPacking::No;
        let packs = config.value_compression || config.tier_dir.is_some() || forces_packing;
        self.fast = FastFlags {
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
            routes_version: self.routes.as_ref().map_or(0, |routes| routes.version),
            packs,
            forces_packing,
            spare_bytes: if packs { crate::packing::spare_bytes(config.maxmemory) } else { 0 },
            rechecks_ops: config.maxmemory > 0 || self.is_read_only() || forces_packing,
            meter: Meter::of(config.maxmemory_policy),
            offload_from: usize::try_from(config.offload_threshold).unwrap_or(usize::MAX),
            notifies_changes: !events.is_empty()
                || self.tracking
                || self.is_replica() && !self.is_read_only(),
            propagates: self.aof_enabled || self.role.feeds && !self.loading,
            restricts_commands: self.disk_refusal().is_some()
                || self.busy.is_some()
                || self.loading
                || self.is_replica()
                || self.lacks_replicas()
                || self.holds_writes()
                || self.pause.is_some(),
            times_each_command: is_observed || slow_from < 1_000_000,
            slow_from,
            slowlog_threshold,
            latency_threshold,
            large_request: config.commandlog_request_larger_than.try_into().unwrap_or(usize::MAX),
            large_reply: config.commandlog_reply_larger_than.try_into().unwrap_or(usize::MAX),
            tracks_hot_keys,
            is_observed,
            has_limited_users: self.users.has_restricted(),
        };
    }

    #[inline]
    pub fn is_replica(&self) -> bool {
        self.config.replicaof.is_some()
    }

    pub fn is_read_only(&self) -> bool {
        self.is_replica() && self.config.replica_read_only
    }

    /// Whether this is a replica that has lost its primary, and has no stale data to serve or may
    /// not serve it.
    pub fn is_stale(&self) -> bool {
        self.is_replica()
            && !self.role.is_linked
            && (self.role.is_emptied || !self.config.replica_serve_stale_data)
    }

    pub fn lacks_replicas(&self) -> bool {
        !self.is_replica()
            && self.config.min_replicas_max_lag > 0
            && self.role.healthy_replicas < self.config.min_replicas_to_write
    }

    /// Whether a connection can do nothing until it authenticates.
    pub fn requires_login(&self) -> bool {
        let default = self.users.default_user();
        !(default.is_nopass() && default.is_enabled())
    }

    /// The session of a connection from outside, before its first command.
    pub fn new_session(&self) -> Session {
        let mut session = Session::default();
        session.flags.set(CallerFlags::UNAUTHENTICATED, self.requires_login());
        session
    }

    /// None once the user has been removed, while its connections are being closed.
    pub fn user_of(&self, session: &Session) -> Option<&Arc<User>> {
        self.users.get(session.user_name())
    }

    /// The MISCONF error for writes, after a failed BGSAVE or AOF write.
    pub fn disk_refusal(&self) -> Option<String> {
        if self.save_failed
            && !self.save_met_bad_value
            && self.config.stop_writes_on_bgsave_error
            && !self.config.save.is_empty()
        {
            return Some(SAVE_FAILED.into());
        }
        self.aof_failure
            .as_ref()
            .map(|cause| format!("MISCONF Errors writing to the AOF file: {cause}"))
    }

    /// The pause that CLIENT PAUSE, a failover or a shutdown has in force.
    pub fn active_pause(&self) -> Option<Pause> {
        let failover = Pause { until: i64::MAX, writes_only: true };
        let asked = self.pause.filter(|pause| pause.until > clock::monotonic());
        asked.or(self.holds_writes().then_some(failover))
    }

    fn holds_writes(&self) -> bool {
        self.role.holds_writes() || self.routes.as_ref().is_some_and(|routes| routes.pauses_writes)
    }

    /// Whether this server may remove expired keys of its own accord.
    pub fn may_remove_keys(&self) -> bool {
        !self.is_replica() && self.may_evict()
    }

    pub(crate) fn may_evict(&self) -> bool {
        !self.loading
            && self.active_pause().is_none()
            && !(self.is_replica() && self.config.replica_ignore_maxmemory)
    }
}

/// Replication's part of the runtime state. The role itself is the setting `replicaof`.
#[derive(Clone, Copy, Default)]
pub struct RoleState {
    /// Counts changes of role. A link or a failover of an earlier term has no effect.
    pub term: u64,
    /// This server's own writes go into the replication stream.
    pub feeds: bool,
    /// A replica is in step with its primary.
    pub is_linked: bool,
    /// A replica has dropped its data for a full sync, and none has succeeded since.
    pub is_emptied: bool,
    /// The data may have changed outside the stream since the last full sync.
    pub may_differ: bool,
    pub healthy_replicas: usize,
    pub failover: Failover,
}

impl RoleState {
    pub fn holds_writes(self) -> bool {
        self.failover != Failover::None
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Failover {
    #[default]
    None,
    CatchingUp,
    /// This server is a replica already, and is asking the other to take over.
    Switching,
    /// Not a failover, but a shutdown that waits for the stream to come to rest.
    Leaving,
}
