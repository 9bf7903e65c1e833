//! FAILOVER and SHUTDOWN: a primary stops writing and lets replicas catch up, before it changes
//! places with one or exits.
//!
//! Invariant: writes are paused from the command until the replica has agreed or the attempt is
//! given up, so there are never two primaries that take them.

use super::hub::{Hub, Replica};
use super::role::{await_admitted, await_retired, follow, promote};
use super::spawn;
use crate::client::ClientRef;
use crate::engine::Keyspace;
use crate::persistence::with_everything;
use crate::server::Server;
use ostraca_config::{Primary, ShutdownOptions};
use std::time::Duration;

const POLL_PERIOD: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Failover {
    #[default]
    None,
    CatchingUp,
    /// This server is a replica already, and is asking the other to take over.
    Switching,
    /// Not a failover, but a shutdown that waits for the replicas.
    Leaving,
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
        let term = enter(db, Failover::CatchingUp);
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
        let heir = await_replicas(server, term, self.deadline, |hub| {
            let is_ready = |it: &&Replica| self.admits(it) && it.acknowledged == hub.history.offset;
            let heir = hub.online().find(is_ready)?;
            Some(Primary { host: heir.host().into(), port: heir.handshake.port })
        });
        heir.or(self.target.filter(|_| self.is_forced))
    }

    /// The step must hold everything.
    pub fn abort(db: &mut Keyspace<'_>, reason: &str) {
        log::warn!("Taking writes again, since {reason}");
        if db.regime().is_replica() {
            promote(db);
        } else {
            enter(db, Failover::None);
        }
    }
}

/// Puts a shutdown off until the replicas have every write. Returns false if there is no need.
/// `waiting` gives the connection to tell if the shutdown then fails.
pub fn delay_shutdown(
    db: &mut Keyspace<'_>,
    options: ShutdownOptions,
    waiting: impl FnOnce(&mut Keyspace<'_>) -> Option<ClientRef>,
) -> bool {
    let (regime, timeout) = (db.regime(), db.config().shutdown_timeout as i64 * 1000);
    if options.now
        || timeout == 0
        || regime.is_replica()
        || regime.replication.holds_writes()
        || !db.server.replication.hub().online().any(|replica| replica.counts_offsets)
    {
        return false;
    }
    log::info!("Waiting for the replicas before shutting down");
    let (term, waiting, deadline) = (enter(db, Failover::Leaving), waiting(db), db.now() + timeout);
    spawn(db.server, "shutdown", move |server| {
        let has_all = |hub: &Hub| {
            let lags = |it: &Replica| it.counts_offsets && it.acknowledged < hub.last_write;
            (!hub.online().any(lags)).then_some(())
        };
        if await_replicas(server, term, Some(deadline), has_all).is_none() {
            log::warn!("Some replica lacks the last writes");
        }
        server.run(server.sharding.everything(), move |db| {
            if db.regime().replication.term == term {
                crate::startup::shut_down(db, options);
                Takeover::abort(db, "the shutdown failed");
            }
            let failure = "-ERR Errors trying to SHUTDOWN. Check logs.\r\n";
            waiting.into_iter().for_each(|client| db.server.answer(client, failure.into()));
        });
    });
    true
}

/// Returns the term that this begins.
fn enter(db: &mut Keyspace<'_>, failover: Failover) -> u64 {
    db.change_regime(|regime| {
        regime.replication.term += 1;
        regime.replication.failover = failover;
    });
    db.regime().replication.term
}

/// Once the last write has its offset, asks `look` until it answers, or the time or the term ends.
fn await_replicas<T>(
    server: &Server,
    term: u64,
    deadline: Option<i64>,
    look: impl Fn(&Hub) -> Option<T>,
) -> Option<T> {
    await_admitted(server);
    with_everything(server, |db| {
        db.at_retirement(|hub, post| _ = hub.ask_for_acknowledgements(post))
    });
    await_retired(server);
    while server.regime.get().replication.term == term
        && deadline.is_none_or(|deadline| deadline > crate::clock::now())
    {
        if let Some(answer) = look(&server.replication.hub()) {
            return Some(answer);
        }
        std::thread::sleep(POLL_PERIOD);
    }
    None
}
