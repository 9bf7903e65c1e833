//! What a primary knows of one replica.

use super::conf::ReplicaConf;
use super::output::{Action, Connection};
use ostraca_buffers::Queue;
use ostraca_config::{Config, OutputLimit};
use ostraca_persistence::rdb::Target;
use ostraca_runtime::Instant;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its snapshot has not begun.
    Waiting,
    /// Its snapshot is being sent.
    Receiving,
    /// It finds the snapshot's end mark only if nothing follows, so the stream waits for its ACK.
    Loading,
    Online,
}

pub struct Replica<C> {
    pub connection: C,
    pub conf: ReplicaConf,
    /// Decides the encodings of its snapshot, and the commands of its stream.
    pub target: Target,

    /// A replica that sent SYNC instead knows no offsets, and never acknowledges.
    pub uses_psync: bool,
    pub phase: Phase,
    /// The stream since its snapshot began, until it is online.
    pub(super) pending: Queue,
    over_soft_limit_since: Option<Instant>,
    /// The offset of its last ACK.
    pub acknowledged: u64,
    /// The offset that it has in a synced AOF, if its AOF is on.
    pub(super) durable: Option<u64>,
    /// When it last acknowledged, or else when its phase began.
    pub(super) acknowledged_at: Instant,
    bytes_received: u64,
    /// When `bytes_received` last changed.
    heard_at: Instant,
}

impl<C: Connection> Replica<C> {
    pub(super) fn new(
        connection: C,
        conf: ReplicaConf,
        uses_psync: bool,
        config: &Config,
        now: Instant,
    ) -> Self {
        let target = conf.target(uses_psync, config);
        Self {
            connection,
            conf,
            target,
            uses_psync,
            phase: Phase::Waiting,
            pending: Queue::default(),
            over_soft_limit_since: None,
            acknowledged: 0,
            durable: None,
            acknowledged_at: now,
            bytes_received: 0,
            heard_at: now,
        }
    }

    pub fn host(&self) -> &str {
        let address = self.connection.address();
        let own = address.rsplit_once(':').map_or("?", |(host, _)| host.trim_matches(['[', ']']));
        self.conf.host.as_deref().unwrap_or(own)
    }

    /// The time since its last ACK, or else since its phase began.
    pub fn lag(&self, now: Instant) -> Duration {
        now - self.acknowledged_at
    }

    /// How much of the stream waits behind its snapshot.
    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn name(&self) -> String {
        format!("{}:{}", self.host(), self.conf.port)
    }

    /// Says why it cannot be given some data, and what to do if it was taken for too old a server.
    pub(super) fn explain(&self, verb: &str, reason: &str) -> String {
        let hint = if matches!(self.target, Target::RedisFrom(_)) {
            ". If the replica is newer, give its version in redis-replica-version"
        } else {
            ""
        };
        format!("{verb} replica {}: {reason}{hint}", self.name())
    }

    pub(super) fn enter(&mut self, phase: Phase, now: Instant) {
        self.phase = phase;
        self.acknowledged_at = now;
        self.heard_at = now;
    }

    /// Ends a full sync. The action sends the stream that has waited behind the snapshot.
    pub(super) fn go_online(&mut self, now: Instant) -> Action<C::Handle> {
        self.enter(Phase::Online, now);
        log::info!("Replica {} is in sync", self.name());
        Action::Send(self.connection.handle(), std::mem::take(self.pending.tail()))
    }

    pub(super) fn disconnect(&self) -> Action<C::Handle> {
        Action::Disconnect(self.connection.handle())
    }

    /// Applies `client-output-buffer-limit` and `repl-timeout`. An error says why it must go.
    pub(super) fn check_limits(
        &mut self,
        limit: OutputLimit,
        timeout_seconds: u64,
        now: Instant,
    ) -> Result<(), &'static str> {
        let exceeds = |limit| limit != 0 && self.pending.len() as u64 >= limit;
        let since = exceeds(limit.soft).then(|| self.over_soft_limit_since.unwrap_or(now));
        if exceeds(limit.hard)
            || since.is_some_and(|since| (now - since).as_secs() > limit.soft_seconds)
        {
            return Err("the writes during its full sync reached client-output-buffer-limit");
        }
        self.over_soft_limit_since = since;

        let bytes_received = self.connection.bytes_received();
        if bytes_received != self.bytes_received {
            self.bytes_received = bytes_received;
            self.heard_at = now;
        }
        let must_speak = match self.phase {
            Phase::Waiting | Phase::Receiving => false,
            Phase::Loading => true,
            Phase::Online => self.uses_psync,
        };
        if must_speak && (now - self.heard_at).as_secs() > timeout_seconds {
            return Err("it was silent for repl-timeout");
        }
        Ok(())
    }
}
