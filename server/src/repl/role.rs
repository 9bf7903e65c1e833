//! Changes of role. Each holds every shard, and begins a new *term*: a number by which work for an
//! earlier role sees that it is out of date.
//!
//! Invariant: a write that was planned under the old role is refused on its shard or, if replicas
//! are writable, goes into the old stream. For that, a demoted primary keeps feeding its stream
//! until every worker has seen the change.

use super::{Replication, at_commit, link, spawn};
use crate::{logging, service};
use ostraca_config::Primary as PrimaryAddress;
use ostraca_engine::{GlobalContext, Mail, Task, Unblock, unblock};
use ostraca_keyspace::Failover;
use ostraca_order::ShardSet;
use ostraca_runtime::threads::receive;
use std::sync::mpsc::channel;

const DEMOTED: &str = "UNBLOCKED force unblock from blocking operation, instance state changed \
    (master -> replica?)";

/// Follows the primary that the configuration names, if it names one.
pub fn start(replication: &Replication) {
    if let Some(address) = replication.engine.state().config.replicaof.clone() {
        replication.run_global_and_wait(|replication, db| {
            follow(replication, db, address, Failover::None)
        });
    }
}

pub fn follow(
    replication: &Replication,
    db: &mut GlobalContext<'_, '_>,
    address: PrimaryAddress,
    failover: Failover,
) {
    let was_primary = !db.state().is_replica();
    let term = begin_term(replication, db, Some(address.clone()), failover);
    log::info!("Following the primary {}:{}", address.host, address.port);
    spawn(replication, "link", move |replication| {
        if was_primary {
            await_planned(replication);
            await_committed(replication);
        }
        replication.engine.run_global_and_wait(move |db| {
            if db.state().role.term == term {
                stop_feeding(db, was_primary);
            }
        });
        await_committed(replication);
        link::keep(replication, &address, term);
    });
}

fn stop_feeding(db: &mut GlobalContext<'_, '_>, was_primary: bool) {
    db.change_state(|state| state.role.feeds = false);
    if was_primary {
        for client in db.engine.clients.sorted().iter().filter(|it| it.activity.blocked.get() > 0) {
            unblock(db, client.reference.id, Unblock::Error(DEMOTED));
        }
    }
    at_commit(db, |primary, _| primary.stop_feeding());
}

pub fn promote(replication: &Replication, db: &mut GlobalContext<'_, '_>) {
    begin_term(replication, db, None, Failover::None);
    // CLUSTER RESET makes a primary even of an emptied replica, and it must then save again.
    db.change_state(|state| state.role.is_emptied = false);
    log::info!("This server is now a primary");
    at_commit(db, |primary, _| primary.promote());
}

pub(super) fn begin_term(
    replication: &Replication,
    db: &mut GlobalContext<'_, '_>,
    address: Option<PrimaryAddress>,
    failover: Failover,
) -> u64 {
    logging::set_role(address.is_some());
    db.change_state(|state| {
        let role = &mut state.role;
        role.term += 1;
        role.feeds |= address.is_none();
        role.is_linked = false;
        role.failover = failover;
        state.config.replicaof = address;
    });
    _ = service::adjust_oom_score(db.config());
    let term = db.state().role.term;
    replication.link().begin_term(replication, term);
    term
}

/// Returns once every command that was planned under an earlier runtime state has its ticket.
pub fn await_planned(replication: &Replication) {
    let (sender, all_ran) = channel::<()>();
    for worker in 0..replication.engine.mail.workers() {
        let sender = sender.clone();
        let task = Task::new(ShardSet::of(worker), |_| drop(sender));
        replication.engine.mail.send(worker, Mail::Tasks(vec![task]));
    }
    drop(sender);
    receive(&all_ran);
}

/// Returns once every round that has a ticket has committed.
pub fn await_committed(replication: &Replication) {
    let (committed, wait) = channel::<()>();
    replication.engine.run_on(0, |db| at_commit(db, move |_, _| drop(committed)));
    receive(&wait);
}
