//! FAILOVER: a primary pauses writes and lets its replicas catch up, before it swaps roles with one.
//!
//! Invariant: writes are paused from the command until the replica has agreed or the attempt is
//! given up, so there are never two primaries that take them.

use super::role::{await_committed, await_planned, follow, promote};
use super::{Primary, Replica, Replication, at_commit, spawn};
use ostraca_config::Primary as PrimaryAddress;
use ostraca_engine::GlobalContext;
use ostraca_keyspace::Failover;
use ostraca_runtime::{clock, threads};
use std::time::Duration;

const POLL_PERIOD: Duration = Duration::from_millis(10);

/// The arguments of FAILOVER.
#[derive(Default)]
pub struct Takeover {
    pub target: Option<PrimaryAddress>,
    /// Monotonic milliseconds.
    pub deadline: Option<i64>,
    /// At the deadline, go ahead instead of giving up.
    pub is_forced: bool,
}

impl Takeover {
    fn accepts(&self, replica: &Replica) -> bool {
        self.target.as_ref().is_none_or(|PrimaryAddress { host, port }| {
            replica.host().eq_ignore_ascii_case(host) && replica.conf.port == *port
        })
    }

    /// Pauses writes, and starts a thread that waits for a replica to catch up.
    pub fn begin(
        self,
        replication: &Replication,
        db: &mut GlobalContext<'_, '_>,
    ) -> Result<(), &'static str> {
        let mut primary = replication.primary();
        replication.forget_closed(&mut primary);
        if primary.replicas().is_empty() {
            return Err("ERR FAILOVER requires connected replicas.");
        }
        if self.is_forced && (self.deadline.is_none() || self.target.is_none()) {
            return Err("ERR FAILOVER with force option requires both a timeout and target HOST \
                and IP.");
        }
        if !primary.replicas().iter().any(|replica| self.accepts(replica)) {
            return Err("ERR FAILOVER target HOST and PORT is not a replica.");
        }
        if self.target.is_some() && !primary.online().any(|replica| self.accepts(replica)) {
            return Err("ERR FAILOVER target replica is not online.");
        }
        drop(primary);
        let term = enter(db, Failover::CatchingUp);
        spawn(replication, "failover", move |replication| {
            let successor = self.await_successor(replication, term);
            replication.run_global(move |replication, db| {
                if db.state().role.term != term {
                    return;
                }
                match successor {
                    Some(successor) => follow(replication, db, successor, Failover::Switching),
                    None => Self::abort(replication, db, "no replica caught up in time"),
                }
            });
        });
        Ok(())
    }

    fn await_successor(self, replication: &Replication, term: u64) -> Option<PrimaryAddress> {
        let successor = await_replicas(replication, term, self.deadline, |primary| {
            let is_ready =
                |it: &&Replica| self.accepts(it) && it.acknowledged == primary.backlog().offset();
            let successor = primary.online().find(is_ready)?;
            Some(PrimaryAddress { host: successor.host().into(), port: successor.conf.port })
        });
        successor.or(self.target.filter(|_| self.is_forced))
    }

    /// Ends a failover or a delayed shutdown, and takes writes again.
    pub fn abort(replication: &Replication, db: &mut GlobalContext<'_, '_>, reason: &str) {
        if db.state().role.failover == Failover::Leaving
            && let Some(address) = db.config().replicaof.clone()
        {
            log::warn!("Connecting again, since {reason}");
            return follow(replication, db, address, Failover::None);
        }
        log::warn!("Taking writes again, since {reason}");
        if db.state().is_replica() {
            promote(replication, db);
        } else {
            enter(db, Failover::None);
        }
    }
}

/// Moves to a stage of the failover, and returns the term that this begins.
pub(super) fn enter(db: &mut GlobalContext<'_, '_>, failover: Failover) -> u64 {
    db.change_state(|state| {
        state.role.term += 1;
        state.role.failover = failover;
    });
    db.state().role.term
}

/// Requests ACKs for the last write. Then polls `check` until it returns a value, the deadline
/// passes or the term ends.
pub(super) fn await_replicas<T>(
    replication: &Replication,
    term: u64,
    deadline: Option<i64>,
    check: impl Fn(&Primary) -> Option<T>,
) -> Option<T> {
    await_planned(replication);
    replication
        .engine
        .run_global_and_wait(|db| at_commit(db, |primary, stream| primary.request_acks(stream)));
    await_committed(replication);
    while replication.engine.state().role.term == term
        && deadline.is_none_or(|deadline| deadline > clock::monotonic())
    {
        if let Some(answer) = check(&replication.primary()) {
            return Some(answer);
        }
        threads::sleep(POLL_PERIOD);
    }
    None
}
