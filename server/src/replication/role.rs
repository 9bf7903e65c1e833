//! Changes of role. Each is a step that holds everything, and begins a new term.
//!
//! Invariant: a write that was admitted under the old role is refused on its shard or, if replicas
//! are writable, is in the old history. For that, a demoted primary goes on feeding its stream until
//! every worker has seen the change.

use super::history::random_id;
use super::{Failover, link, spawn};
use crate::engine::{Keyspace, Mail, Task, Unblock};
use crate::logging;
use crate::persistence::with_everything;
use crate::server::Server;
use ostraca_config::Primary;
use ostraca_order::LaneSet;
use std::sync::mpsc::channel;

const DEMOTED: &str = "UNBLOCKED force unblock from blocking operation, instance state changed \
    (master -> replica?)";

/// Follows the primary that the configuration names, if it names one.
pub fn start(server: &Server) {
    if let Some(primary) = server.regime.get().config.replicaof.clone() {
        with_everything(server, |db| follow(db, primary, Failover::None));
    }
}

pub fn follow(db: &mut Keyspace<'_>, primary: Primary, failover: Failover) {
    let was_primary = !db.regime().is_replica();
    let term = begin_term(db, Some(primary.clone()), failover);
    log::info!("Following the primary {}:{}", primary.host, primary.port);
    spawn(db.server, "link", move |server| {
        if was_primary {
            await_admitted(server);
            await_retired(server);
        }
        with_everything(server, move |db| {
            if db.regime().replication.term == term {
                stop_feeding(db, was_primary);
            }
        });
        await_retired(server);
        link::keep(server, &primary, term);
    });
}

fn stop_feeding(db: &mut Keyspace<'_>, was_primary: bool) {
    db.change_regime(|regime| regime.replication.feeds = false);
    if was_primary {
        for client in db.server.clients_by_id().iter().filter(|it| it.activity.blocked.get() > 0) {
            db.unblock(client.reference.id, Unblock::Error(DEMOTED));
        }
    }
    db.at_retirement(|hub, _| hub.is_feeding = false);
}

pub fn promote(db: &mut Keyspace<'_>) {
    begin_term(db, None, Failover::None);
    log::info!("This server is now a primary");
    db.at_retirement(|hub, post| {
        hub.history.rename(random_id());
        hub.last_write = hub.history.offset;
        hub.begin_feeding();
        hub.drop_replicas(post.server);
    });
}

fn begin_term(db: &mut Keyspace<'_>, primary: Option<Primary>, failover: Failover) -> u64 {
    logging::set_role(primary.is_some());
    db.change_regime(|regime| {
        let standing = &mut regime.replication;
        standing.term += 1;
        standing.feeds |= primary.is_none();
        (standing.is_linked, standing.failover) = (false, failover);
        regime.config.replicaof = primary;
    });
    let term = db.regime().replication.term;
    db.server.replication.hub().link.begin_term(db.server, term);
    term
}

/// Returns once every command that was admitted under an earlier regime has its ticket.
pub fn await_admitted(server: &Server) {
    let (sender, all_ran) = channel::<()>();
    for worker in 0..server.workers.len() {
        let sender = sender.clone();
        server.send(worker, Mail::Tasks(vec![Task::new(LaneSet::of(worker), |_| drop(sender))]));
    }
    drop(sender);
    _ = all_ran.recv();
}

/// Returns once every round that has a ticket has had its effects.
pub fn await_retired(server: &Server) {
    let (retired, wait) = channel::<()>();
    server.run(LaneSet::of(0), |db| db.at_retirement(move |_, _| drop(retired)));
    _ = wait.recv();
}
