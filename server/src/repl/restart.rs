//! A clean restart: the shutdown brings the stream to rest and records its position with the data,
//! and the next start goes on from there.
//!
//! Invariant: a position is recorded only if the data is exactly that of the stream up to it. So
//! writes are paused, the link is ended and every round has committed before it is read.

use super::failover::{await_replicas, enter};
use super::role::{await_committed, await_planned, begin_term};
use super::{Primary, Replica, Replication, Takeover, spawn};
use crate::shutdown;
use ostraca_config::ShutdownOptions;
use ostraca_engine::GlobalContext;
use ostraca_keyspace::client::ClientRef;
use ostraca_keyspace::offload::purge;
use ostraca_keyspace::{Failover, Keyspace};
use ostraca_persistence::ResumePoint;
use ostraca_replication::{Backlog, Phase};
use ostraca_runtime::clock;

/// Puts a shutdown off until the stream is at rest, and the replicas have every write. Returns
/// false if there is no need. `waiting` gives the connection to tell if the shutdown then fails.
/// If this op `has_written`, its effects have yet to commit.
pub fn delay_shutdown(
    replication: &Replication,
    db: &mut GlobalContext<'_, '_>,
    options: ShutdownOptions,
    has_written: bool,
    waiting: impl FnOnce(&mut Keyspace<'_>) -> Option<ClientRef>,
) -> bool {
    let (state, config) = (db.state(), db.config());
    let timeout = config.shutdown_timeout as i64 * 1000;
    let awaits_replicas = !options.now
        && timeout > 0
        && !state.is_replica()
        && replication.primary().replicas().iter().any(can_catch_up);
    let keeps_data = config.appendonly || options.save.unwrap_or(!config.save.is_empty());
    let can_resume = keeps_data && resume_point(replication, db).is_some();
    let owes_removals = (has_written || db.is_purging()) && db.is_propagating();
    if state.role.holds_writes() || !awaits_replicas && !can_resume && !owes_removals {
        return false;
    }
    let term = match config.replicaof.clone() {
        Some(address) => begin_term(replication, db, Some(address), Failover::Leaving),
        None => enter(db, Failover::Leaving),
    };
    let waiting = waiting(db);
    let deadline = clock::monotonic() + timeout;
    spawn(replication, "shutdown", move |replication| {
        // The pause halts the purges, whose removals belong in the AOF and the stream.
        await_planned(replication);
        replication.run_global_and_wait(move |_, db| {
            if db.state().role.term == term {
                purge::finish(db);
            }
        });
        if awaits_replicas {
            await_last_writes(replication, term, deadline);
        } else {
            await_committed(replication);
        }
        replication.run_global(move |replication, db| {
            if db.state().role.term == term {
                let Replication { durability, listeners, .. } = replication;
                let point = resume_point(replication, db);
                shutdown::shut_down(durability, listeners, db, options, point);
                Takeover::abort(replication, db, "the shutdown failed");
            }
            if let Some(client) = waiting {
                db.engine.mail.answer(client, |reply| {
                    reply.error("ERR Errors trying to SHUTDOWN. Check logs.")
                });
            }
        });
    });
    true
}

/// Whether it has been sent its snapshot, and acknowledges offsets.
fn can_catch_up(replica: &Replica) -> bool {
    replica.uses_psync && matches!(replica.phase, Phase::Loading | Phase::Online)
}

fn await_last_writes(replication: &Replication, term: u64, deadline: i64) {
    log::info!("Waiting for the replicas before shutting down");
    let has_all = |primary: &Primary| {
        // The next start has no backlog, so a replica that lacks only a PING could not resume.
        let end = primary.backlog().offset();
        let lags = |it: &Replica| can_catch_up(it) && it.acknowledged < end;
        (!primary.replicas().iter().any(lags)).then_some(())
    };
    if await_replicas(replication, term, Some(deadline), has_all).is_none() {
        log::warn!("Some replica lacks the last writes");
    }
}

/// The end of the stream, unless the data may differ from what the stream has made.
fn resume_point(replication: &Replication, db: &Keyspace<'_>) -> Option<ResumePoint> {
    let primary = replication.primary();
    let backlog = primary.backlog();
    let may_differ =
        db.state().loading || db.state().role.may_differ || replication.link().has_diverged;
    (backlog.is_active() && !may_differ).then(|| ResumePoint {
        replid: backlog.replid().into(),
        offset: backlog.offset(),
        database: backlog.database(),
    })
}

/// Goes on from where the loaded data stands. No write has been taken yet, so commit has no part.
pub fn resume(replication: &Replication, db: &mut GlobalContext<'_, '_>, point: ResumePoint) {
    let ResumePoint { replid, offset, database } = point;
    if database as usize >= db.config().databases {
        return;
    }
    log::info!("The data is that of offset {offset} in the replication stream {replid}");
    // This gives the backlog its size, before the first key can expire.
    super::tick(replication);
    let mut primary = replication.primary();
    primary.replace_backlog(Backlog::starting_at(replid, offset, database));
    if !db.state().is_replica() {
        // These files may be started from again, so new writes need a replid of their own.
        primary.promote();
        db.change_state(|state| state.role.feeds = true);
    }
}
