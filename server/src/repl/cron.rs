//! Gives the primary the time, and does the periodic work that needs a position in the order.

use super::{Replication, at_commit};
use crate::net::replica_output_limit;
use ostraca_keyspace::Failover;
use ostraca_runtime::Instant;

/// The server's cron calls this.
pub fn tick(replication: &Replication) {
    let config = &replication.engine.state().config;
    let mut primary = replication.primary();
    replication.forget_closed(&mut primary);
    primary.cron(config, replica_output_limit(config), Instant::now());
}

/// Tells the shards how many replicas count for `min-replicas-to-write`.
pub fn publish_health(replication: &Replication) {
    replication.run_global(|replication, db| {
        let healthy = replication.primary().healthy_replicas();
        db.change_state(|state| state.role.healthy_replicas = healthy);
    });
}

/// Sends no PING during a pause. The offset then stands still, so a replica can catch up with it.
/// Nor does a primary that has just been demoted, or it could not resume from its successor.
pub fn ping(replication: &Replication) {
    replication.engine.run_control(|db| {
        let state = db.state();
        if state.role.feeds && !state.is_replica() && state.active_pause().is_none() {
            at_commit(db, |primary, stream| primary.ping(stream));
        }
    });
}

pub fn drop_backlog(replication: &Replication) {
    replication.engine.run_global(|db| {
        let state = db.state();
        if !state.is_replica() && state.role.failover == Failover::None {
            db.change_state(|state| state.role.feeds = false);
            at_commit(db, |primary, _| primary.drop_backlog());
        }
    });
}
