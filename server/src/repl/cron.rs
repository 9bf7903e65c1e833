//! What time asks of replication: pings, timeouts, limits, and the count of healthy replicas.

use super::full_sync;
use super::primary::{Phase, Primary, Replica, send};
use crate::net::replica_output_limit;
use crate::repl::{Replication, at_commit};
use ostraca_config::{Config, OutputLimit};
use ostraca_keyspace::Failover;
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

/// Called at the pace of housekeeping.
pub fn tick(replication: &Replication) {
    let (state, mut primary) = (replication.engine.state(), replication.primary());
    let config = &state.config;
    primary.backlog_size = config.repl_backlog_size;
    primary.forget_lost(replication);
    primary.replicas.retain_mut(|replica| {
        let Some(reason) = fault_of(replica, config) else { return true };
        log::warn!("Dropping replica {}: {reason}", replica.name());
        replication.engine.mail.disconnect(replica.client.reference);
        false
    });
    primary.start_sync_if_due(replication);
    if is_due(&mut primary.cron.reassured, 1) {
        let waiting = primary.replicas.iter().filter(|replica| replica.phase == Phase::Waiting);
        waiting.for_each(|replica| send(replication, &replica.client, b"\n".into()));
    }
    let healthy = primary.healthy_replicas(config);
    if std::mem::replace(&mut primary.cron.healthy_replicas, healthy) != healthy {
        replication.run_global(|replication, db| {
            let healthy = replication.primary().cron.healthy_replicas;
            db.change_state(|state| state.role.healthy_replicas = healthy);
        });
    }
    if !primary.is_feeding || !primary.replicas.is_empty() {
        primary.cron.alone_since = None;
    } else if config.repl_backlog_ttl > 0
        && is_due(&mut primary.cron.alone_since, config.repl_backlog_ttl)
    {
        drop_backlog(replication);
    }
    if primary.replicas.is_empty() {
        primary.cron.pinged = None;
    } else if is_due(&mut primary.cron.pinged, config.repl_ping_replica_period) {
        ping(replication);
    }
}

fn fault_of(replica: &mut Replica, config: &Config) -> Option<&'static str> {
    let OutputLimit { hard, soft, soft_seconds } = replica_output_limit(config);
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
fn ping(replication: &Replication) {
    replication.engine.run_control(|db| {
        if db.state().role.feeds && db.state().active_pause().is_none() {
            at_commit(db, |primary, stream| primary.append(PING, stream));
        }
    });
}

fn drop_backlog(replication: &Replication) {
    replication.engine.run_global(|db| {
        let state = db.state();
        if !state.is_replica() && state.role.failover == Failover::None {
            db.change_state(|state| state.role.feeds = false);
            at_commit(db, |primary, stream| {
                log::info!("Dropping the backlog, after repl-backlog-ttl without replicas");
                (primary.is_feeding, primary.backlog.recent, primary.backlog.previous) =
                    (false, None, None);
                primary.drop_replicas(stream.replication);
            });
        }
    });
}

impl Primary {
    pub(super) fn healthy_replicas(&self, config: &Config) -> usize {
        let lag = |replica: &Replica| replica.acknowledged_at.elapsed().as_secs();
        self.online().filter(|replica| lag(replica) <= config.min_replicas_max_lag).count()
    }

    /// Those that a snapshot may begin for, in the order in which they came.
    pub(super) fn waiting(&self) -> impl Iterator<Item = &Replica> {
        let is_due = |it: &Replica| !self.cron.next_attempts.contains_key(&it.target);
        self.replicas.iter().filter(move |it| it.phase == Phase::Waiting && is_due(it))
    }

    pub(super) fn start_sync_if_due(&mut self, replication: &Replication) {
        self.cron.next_attempts.retain(|_, at| *at > Instant::now());
        let waiting: Vec<_> = self.waiting().collect();
        let Some(first) = waiting.first().filter(|_| !self.cron.is_sync_queued) else { return };
        let config = &replication.engine.state().config;
        if !config.repl_diskless_sync
            || first.acknowledged_at.elapsed()
                >= Duration::from_secs(config.repl_diskless_sync_delay)
            || (1..=waiting.len()).contains(&config.repl_diskless_sync_max_replicas)
            || waiting.iter().any(|replica| !replica.handshake.takes_end_mark)
        {
            self.cron.is_sync_queued = true;
            replication.run_alone(full_sync::run);
        }
    }
}
