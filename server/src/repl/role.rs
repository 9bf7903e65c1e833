//! Changes of role. Each is a step that holds everything, and begins a new term.
//!
//! Invariant: a write that was admitted under the old role is refused on its shard or, if replicas
//! are writable, is in the old history. For that, a demoted primary goes on feeding its stream until
//! every worker has seen the change.

use super::backlog::random_id;
use super::{link, spawn};
use crate::logging;
use crate::repl::{Replication, at_commit};
use ostraca_config::Primary as PrimaryAddress;
use ostraca_engine::{GlobalContext, Mail, Task, Unblock, unblock};
use ostraca_keyspace::Failover;
use ostraca_order::ShardSet;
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
            await_admitted(replication);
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
    at_commit(db, |primary, _| primary.is_feeding = false);
}

pub fn promote(replication: &Replication, db: &mut GlobalContext<'_, '_>) {
    begin_term(replication, db, None, Failover::None);
    log::info!("This server is now a primary");
    at_commit(db, |primary, stream| {
        primary.backlog.rename(random_id());
        primary.last_write = primary.backlog.offset;
        primary.begin_feeding();
        primary.drop_replicas(stream.replication);
    });
}

fn begin_term(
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
        (role.is_linked, role.failover) = (false, failover);
        state.config.replicaof = address;
    });
    let term = db.state().role.term;
    replication.primary().link.begin_term(replication, term);
    term
}

/// Returns once every command that was admitted under an earlier runtime state has its ticket.
pub fn await_admitted(replication: &Replication) {
    let (sender, all_ran) = channel::<()>();
    for worker in 0..replication.engine.mail.workers() {
        let sender = sender.clone();
        replication
            .engine
            .mail
            .send(worker, Mail::Tasks(vec![Task::new(ShardSet::of(worker), |_| drop(sender))]));
    }
    drop(sender);
    _ = all_ran.recv();
}

/// Returns once every round that has a ticket has had its effects.
pub fn await_committed(replication: &Replication) {
    let (committed, wait) = channel::<()>();
    replication.engine.run_on(0, |db| at_commit(db, move |_, _| drop(committed)));
    _ = wait.recv();
}
