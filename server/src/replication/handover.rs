//! FAILOVER: a primary stops writing, lets a replica catch up, and changes places with it.
//!
//! Invariant: writes are paused from the command until the replica has agreed or the attempt is
//! given up, so there are never two primaries that take them.

use super::hub::Replica;
use super::role::{await_admitted, follow, promote};
use super::spawn;
use crate::engine::Keyspace;
use crate::persistence::with_everything;
use crate::server::Server;
use ostraca_config::Primary;
use std::sync::mpsc::channel;
use std::time::Duration;

const POLL_PERIOD: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Failover {
    #[default]
    None,
    CatchingUp,
    /// This server is a replica already, and is asking the other to take over.
    Switching,
}

/// The arguments of FAILOVER.
#[derive(Default)]
pub struct Takeover {
    pub target: Option<Primary>,
    /// Unix milliseconds.
    pub deadline: Option<i64>,
    /// At the deadline, go ahead instead of giving up.
    pub is_forced: bool,
}

impl Takeover {
    fn admits(&self, replica: &Replica) -> bool {
        self.target.as_ref().is_none_or(|Primary { host, port }| {
            replica.host().eq_ignore_ascii_case(host) && replica.handshake.port == *port
        })
    }

    /// The step must hold everything.
    pub fn begin(self, db: &mut Keyspace<'_>) -> Result<(), &'static str> {
        let mut hub = db.server.replication.hub();
        hub.forget_lost(db.server);
        if hub.replicas.is_empty() {
            return Err("ERR FAILOVER requires connected replicas.");
        }
        if self.is_forced && (self.deadline.is_none() || self.target.is_none()) {
            return Err("ERR FAILOVER with force option requires both a timeout and target HOST \
                and IP.");
        }
        if !hub.replicas.iter().any(|replica| self.admits(replica)) {
            return Err("ERR FAILOVER target HOST and PORT is not a replica.");
        }
        if self.target.is_some() && !hub.online().any(|replica| self.admits(replica)) {
            return Err("ERR FAILOVER target replica is not online.");
        }
        drop(hub);
        db.change_regime(|regime| {
            regime.replication.term += 1;
            regime.replication.failover = Failover::CatchingUp;
        });
        let term = db.regime().replication.term;
        spawn(db.server, "failover", move |server| {
            let heir = self.await_heir(server, term);
            server.run(server.sharding.everything(), move |db| match heir {
                _ if db.regime().replication.term != term => {}
                Some(heir) => follow(db, heir, Failover::Switching),
                None => Self::abort(db, "no replica caught up in time"),
            });
        });
        Ok(())
    }

    fn await_heir(self, server: &Server, term: u64) -> Option<Primary> {
        await_admitted(server);
        let (retired, wait) = channel::<()>();
        with_everything(server, |db| db.at_retirement(move |_, _| drop(retired)));
        _ = wait.recv();
        while server.regime.get().replication.term == term {
            if self.deadline.is_some_and(|deadline| deadline <= crate::clock::now()) {
                return self.target.filter(|_| self.is_forced);
            }
            let hub = server.replication.hub();
            let is_ready = |it: &&Replica| self.admits(it) && it.acknowledged == hub.history.offset;
            if let Some(heir) = hub.online().find(is_ready) {
                return Some(Primary { host: heir.host().into(), port: heir.handshake.port });
            }
            drop(hub);
            std::thread::sleep(POLL_PERIOD);
        }
        None
    }

    /// The step must hold everything.
    pub fn abort(db: &mut Keyspace<'_>, reason: &str) {
        log::warn!("The failover is given up: {reason}");
        if db.regime().is_replica() {
            return promote(db);
        }
        db.change_regime(|regime| {
            regime.replication.term += 1;
            regime.replication.failover = Failover::None;
        });
    }
}
