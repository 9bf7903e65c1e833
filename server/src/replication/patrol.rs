//! What time asks of replication: pings, timeouts, limits, and the count of healthy replicas.

use super::hub::{Hub, Phase, Replica, send};
use super::{Failover, full_sync};
use crate::persistence::Job;
use crate::server::Server;
use ostraca_config::{Config, OutputLimit};
use ostraca_order::LaneSet;
use ostraca_persistence::rdb::Target;
use std::collections::HashMap;
use std::time::{Duration, Instant};

const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";

#[derive(Default)]
pub struct Memory {
    pinged: Option<Instant>,
    reassured: Option<Instant>,
    alone_since: Option<Instant>,
    healthy_replicas: usize,
    pub is_sync_queued: bool,
    /// When to try again, for each kind of replica that could not hold the last snapshot.
    pub next_attempts: HashMap<Target, Instant>,
}

/// Whether `seconds` have passed since `last`, which then starts again.
fn is_due(last: &mut Option<Instant>, seconds: u64) -> bool {
    let is_due = last.get_or_insert_with(Instant::now).elapsed().as_secs() >= seconds;
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

/// A replica must be able to take the whole backlog, or it could never resume.
pub fn output_limit(config: &Config) -> OutputLimit {
    let limit = config.client_output_buffer_limit.replica;
    let floor = if limit.hard == 0 { 0 } else { config.repl_backlog_size as u64 };
    OutputLimit { hard: limit.hard.max(floor), ..limit }
}

/// Called at the pace of housekeeping.
pub fn tick(server: &Server) {
    let (regime, mut hub) = (server.regime.get(), server.replication.hub());
    let config = &regime.config;
    hub.backlog_size = config.repl_backlog_size;
    hub.forget_lost(server);
    hub.replicas.retain_mut(|replica| {
        let Some(reason) = fault_of(replica, config) else { return true };
        log::warn!("Dropping replica {}: {reason}", replica.name());
        server.disconnect(replica.client.reference);
        false
    });
    hub.waiters.retain(|(_, waiter)| server.clients.contains_key(&waiter.client.id));
    hub.answer_waiters(server);
    hub.start_sync_if_due(server);
    if is_due(&mut hub.patrol.reassured, 1) {
        let waiting = hub.replicas.iter().filter(|replica| replica.phase == Phase::Waiting);
        waiting.for_each(|replica| send(server, &replica.client, b"\n".into()));
    }
    let healthy = hub.healthy_replicas(config);
    if std::mem::replace(&mut hub.patrol.healthy_replicas, healthy) != healthy {
        server.run(server.sharding.everything(), |db| {
            let healthy = db.server.replication.hub().patrol.healthy_replicas;
            db.change_regime(|regime| regime.replication.healthy_replicas = healthy);
        });
    }
    if !hub.is_feeding || !hub.replicas.is_empty() {
        hub.patrol.alone_since = None;
    } else if config.repl_backlog_ttl > 0
        && is_due(&mut hub.patrol.alone_since, config.repl_backlog_ttl)
    {
        drop_backlog(server);
    }
    if hub.replicas.is_empty() {
        hub.patrol.pinged = None;
    } else if is_due(&mut hub.patrol.pinged, config.repl_ping_replica_period) {
        ping(server);
    }
}

fn fault_of(replica: &mut Replica, config: &Config) -> Option<&'static str> {
    let OutputLimit { hard, soft, soft_seconds } = output_limit(config);
    let exceeds = |limit| limit != 0 && replica.held.len() as u64 >= limit;
    let since = exceeds(soft).then(|| replica.over_soft_limit_since.unwrap_or_else(Instant::now));
    if exceeds(hard) || since.is_some_and(|since| since.elapsed().as_secs() > soft_seconds) {
        return Some("the writes during its full sync reached client-output-buffer-limit");
    }
    replica.over_soft_limit_since = since;
    let bytes = replica.client.activity.bytes_in.get();
    if bytes != replica.heard.0 {
        replica.heard = (bytes, Instant::now());
    }
    let must_speak = match replica.phase {
        Phase::Waiting | Phase::Receiving => false,
        Phase::Loading => true,
        Phase::Online => replica.counts_offsets,
    };
    (must_speak && replica.heard.1.elapsed().as_secs() > config.repl_timeout)
        .then_some("it was silent for repl-timeout")
}

/// A pause keeps the offset still, so that a replica can catch up with it.
fn ping(server: &Server) {
    server.run(LaneSet::of(server.sharding.control()), |db| {
        if db.regime().replication.feeds && db.regime().pause_at(db.now()).is_none() {
            db.at_retirement(|hub, post| hub.append(PING, post));
        }
    });
}

fn drop_backlog(server: &Server) {
    server.run(server.sharding.everything(), |db| {
        let regime = db.regime();
        if !regime.is_replica() && regime.replication.failover == Failover::None {
            db.change_regime(|regime| regime.replication.feeds = false);
            db.at_retirement(|hub, post| {
                log::info!("Dropping the backlog, after repl-backlog-ttl without replicas");
                (hub.is_feeding, hub.history.backlog, hub.history.previous) = (false, None, None);
                hub.drop_replicas(post.server);
            });
        }
    });
}

impl Hub {
    pub(super) fn healthy_replicas(&self, config: &Config) -> usize {
        let lag = |replica: &Replica| replica.acknowledged_at.elapsed().as_secs();
        self.online().filter(|replica| lag(replica) <= config.min_replicas_max_lag).count()
    }

    /// Those that a snapshot may begin for, in the order in which they came.
    pub(super) fn waiting(&self) -> impl Iterator<Item = &Replica> {
        let is_due = |it: &Replica| !self.patrol.next_attempts.contains_key(&it.target);
        self.replicas.iter().filter(move |it| it.phase == Phase::Waiting && is_due(it))
    }

    pub(super) fn start_sync_if_due(&mut self, server: &Server) {
        self.patrol.next_attempts.retain(|_, at| *at > Instant::now());
        let waiting: Vec<_> = self.waiting().collect();
        let Some(first) = waiting.first().filter(|_| !self.patrol.is_sync_queued) else { return };
        let config = &server.regime.get().config;
        if !config.repl_diskless_sync
            || first.acknowledged_at.elapsed()
                >= Duration::from_secs(config.repl_diskless_sync_delay)
            || (1..=waiting.len()).contains(&config.repl_diskless_sync_max_replicas)
            || waiting.iter().any(|replica| !replica.handshake.takes_end_mark)
        {
            self.patrol.is_sync_queued = true;
            server.persistence.send(Job::Alone(Box::new(full_sync::run)));
        }
    }
}
