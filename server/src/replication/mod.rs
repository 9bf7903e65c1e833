//! Redis's replication protocol, in both directions. `docs/replication.md` has the promises.
//!
//! ```text
//! writes ──retirement──▶ framer ─┐                ┌─▶ backlog
//!                                ├─▶ hub: offset ─┼─▶ pushes to each replica's connection
//! primary ──link──▶ tasks ───────┘                └─▶ held, behind a spooled snapshot
//! ```
//!
//! Invariant: the stream grows only at retirement, so an offset names one place in the order. A
//! step that needs the stream as of its own place leaves an [`Order`] for retirement to run.

mod apply;
mod charge;
mod framer;
mod full_sync;
mod handover;
mod history;
mod hub;
mod info;
mod link;
mod mask;
mod patrol;
mod role;

pub use charge::Charge;
pub use handover::{Failover, Takeover, delay_shutdown};
pub use hub::{Handshake, Hub, Resume, Waiter};
pub use info::{info, role, stats};
pub use patrol::{output_limit, tick};
pub use role::{follow, promote, start};

use crate::engine::{Effect, Keyspace, Regime};
use crate::lock;
use crate::messaging::Post;
use crate::server::Server;
use std::sync::{Mutex, MutexGuard};

/// What a step asks of the stream, at its place in the order.
pub type Order = Box<dyn FnOnce(&mut Hub, &mut Post<'_>) + Send>;

#[derive(Default)]
pub struct Replication(Mutex<Hub>);

impl Replication {
    /// Whoever needs the log too locks that first.
    pub fn hub(&self) -> MutexGuard<'_, Hub> {
        lock(&self.0)
    }
}

/// Replication's part of the regime. The role itself is the setting `replicaof`.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    /// Counts changes of role. A link or a failover of an earlier term has no effect.
    term: u64,
    /// This server's own writes go into the stream.
    pub feeds: bool,
    /// A replica is in step with its primary.
    pub is_linked: bool,
    healthy_replicas: usize,
    pub failover: Failover,
}

impl Standing {
    pub fn holds_writes(self) -> bool {
        self.failover != Failover::None
    }
}

impl Regime {
    #[inline]
    pub fn is_replica(&self) -> bool {
        self.config.replicaof.is_some()
    }

    pub fn is_read_only(&self) -> bool {
        self.is_replica() && self.config.replica_read_only
    }

    /// Whether its data is too old to be served.
    pub fn is_stale(&self) -> bool {
        self.is_replica() && !self.replication.is_linked && !self.config.replica_serve_stale_data
    }

    pub fn lacks_replicas(&self) -> bool {
        !self.is_replica()
            && self.config.min_replicas_max_lag > 0
            && self.replication.healthy_replicas < self.config.min_replicas_to_write
    }

    /// The error for writes, while the role forbids them.
    pub fn role_refusal(&self) -> Option<&'static str> {
        if self.lacks_replicas() {
            return Some("NOREPLICAS Not enough good replicas to write.");
        }
        self.is_read_only().then_some(READ_ONLY)
    }
}

pub const READ_ONLY: &str = "READONLY You can't write against a read only replica.";
pub const STALE: &str =
    "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.";

impl Keyspace<'_> {
    pub fn at_retirement(&mut self, order: impl FnOnce(&mut Hub, &mut Post<'_>) + Send + 'static) {
        self.emit(|_| Effect::Stream(Box::new(order)));
    }
}

fn spawn(server: &Server, name: &str, work: impl FnOnce(&Server) + Send + 'static) {
    let server = server.share();
    let thread = std::thread::Builder::new().name(name.into()).spawn(move || work(&server));
    if let Err(error) = thread {
        log::error!("Cannot start the {name} thread: {error}");
    }
}
