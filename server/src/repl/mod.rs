//! Replication's threads and sockets. The protocol itself is in [`ostraca_replication`], and
//! `docs/replication.md` has the promises.
//!
//! ```text
//! writes ───────────────────────commit──┐            ┌─▶ backlog
//!                                       ├─▶ Primary ─┼─▶ online replicas, as pushes
//! link thread ──▶ replay tasks ─commit──┘            └─▶ other replicas, after a snapshot
//! ```
//!
//! Invariant: the stream grows only at commit, so an offset names one position in the order. An op
//! that needs the stream as of its own position leaves a [`StreamOp`] for commit to run.
//!
//! The lock order is the AOF, then the primary, then the link's status.

mod apply;
mod cron;
mod failover;
mod full_sync;
mod guard;
mod info;
mod link;
mod probe;
mod progress;
mod receive;
mod restart;
mod role;
mod transfer;

pub use cron::tick;
pub use failover::Takeover;
pub use info::{StreamMemory, info, memory, role, stats};
#[cfg(test)]
pub use link::Wire;
pub use progress::{Standing, final_offset, progress};
pub use restart::delay_shutdown;
pub use role::{follow, promote, start};

use crate::durability::{Durability, Job};
use crate::net::Listeners;
use guard::{PrimaryGuard, ReplicaConnection};
use link::LinkStatus;
use ostraca_buffers::Chain;
use ostraca_engine::{Engine, GlobalContext, Mail, Outbox, Pushes};
use ostraca_keyspace::client::{Client, ClientRef};
use ostraca_keyspace::{Call, Effect};
use ostraca_replication::{Psync, ReplicaConf};
use ostraca_runtime::{Instant, lock, threads};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

pub type Primary = ostraca_replication::Primary<ReplicaConnection>;
type Replica = ostraca_replication::Replica<ReplicaConnection>;

/// What an op asks of the stream, at its position in the order.
pub type StreamOp = Box<dyn FnOnce(&mut Primary, &mut StreamContext<'_>) + Send>;

/// Where a committing op's part of the stream goes.
pub struct StreamContext<'a> {
    pub replication: &'a Replication,
    pub outbox: &'a mut Outbox,
    pub op: u32,
}

pub struct Replication {
    me: Weak<Self>,
    engine: Arc<Engine>,
    durability: Arc<Durability>,
    listeners: Arc<Listeners>,
    primary: Mutex<Primary>,
    link: Mutex<LinkStatus>,
    dial: OnceLock<link::Dial>,
}

impl Replication {
    pub fn new(durability: &Arc<Durability>, listeners: &Arc<Listeners>) -> Arc<Self> {
        let replication = Arc::new_cyclic(|me| Self {
            me: me.clone(),
            engine: Arc::clone(&durability.engine),
            durability: Arc::clone(durability),
            listeners: Arc::clone(listeners),
            primary: Mutex::default(),
            link: Mutex::default(),
            dial: OnceLock::new(),
        });
        let me = Arc::downgrade(&replication);
        durability.on_resume(move |db, point| {
            if let Some(replication) = me.upgrade() {
                restart::resume(&replication, db, point);
            }
        });
        replication
    }

    /// Has the link to the primary go through a simulation.
    #[cfg(test)]
    pub fn dial_with(&self, dial: link::Dial) {
        self.dial.get_or_init(|| dial);
    }

    pub fn primary(&self) -> PrimaryGuard<'_> {
        PrimaryGuard { replication: self, primary: lock(&self.primary) }
    }

    fn link(&self) -> MutexGuard<'_, LinkStatus> {
        lock(&self.link)
    }

    /// Forgets the replicas whose connections have closed.
    pub fn forget_closed(&self, primary: &mut Primary) {
        primary.forget_closed(|id| self.engine.clients.contains(id));
    }

    /// Sends bytes outside commit. They could overtake the stream, so it must not have begun yet.
    fn send(&self, replica: ClientRef, bytes: impl Into<Chain>) {
        let pushes = Pushes::single(replica, bytes);
        self.engine.mail.send(replica.worker as usize, Mail::Pushes(pushes));
    }

    /// A handle for another thread to keep.
    fn share(&self) -> Arc<Self> {
        self.me.upgrade().expect("it is borrowed")
    }

    /// Runs `work` soon, with every shard held.
    fn run_global(&self, work: impl FnOnce(&Self, &mut GlobalContext<'_, '_>) + Send + 'static) {
        let this = self.share();
        self.engine.run_global(move |db| work(&this, db));
    }

    /// Like [`Self::run_global`], but waits for the result. A worker that called this would hang.
    fn run_global_and_wait<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut GlobalContext<'_, '_>) -> T + Send + 'static,
    ) -> T {
        let this = self.share();
        self.engine.run_named_and_wait("replication", move |db| work(&this, db))
    }

    /// Has the snapshotter run `work` while no other snapshot runs.
    fn run_alone(&self, work: impl FnOnce(&Self) + Send + 'static) {
        let this = self.share();
        self.durability.send(Job::Alone(Box::new(move || work(&this))));
    }
}

/// Answers PSYNC, or SYNC if `psync` is `None`: as of the command's position, or for a replica that
/// is Redis, once its release is known.
pub fn attach(call: &mut Call<'_>, client: Arc<Client>, conf: ReplicaConf, psync: Option<Psync>) {
    if psync.is_none() || !conf.needs_probe() {
        return attach_now(call, client, conf, psync);
    }
    let term = call.state().role.term;
    at_commit(call, move |_, stream| {
        probe::ask_and_attach(stream.replication, client, conf, psync, term);
    });
}

fn attach_now(call: &mut Call<'_>, client: Arc<Client>, conf: ReplicaConf, psync: Option<Psync>) {
    let term = call.state().role.term;
    at_commit(call, move |primary, stream| {
        let config = &stream.replication.engine.state().config;
        let Some(missed) = psync.as_ref().and_then(|it| primary.missed(&conf, it, config)) else {
            let connection = ReplicaConnection::new(client);
            return primary.attach(connection, conf, psync, config, Instant::now(), stream);
        };
        spawn(stream.replication, "resync", move |replication| {
            let psync = psync.map(|psync| Psync { filtered: Some(missed.filter()), ..psync });
            attach_later(replication, client, conf, psync, term);
        });
    });
}

/// Answers PSYNC from another thread, unless the role's `term` has ended meanwhile.
fn attach_later(
    replication: &Replication,
    client: Arc<Client>,
    conf: ReplicaConf,
    psync: Option<Psync>,
    term: u64,
) {
    replication.run_global(move |replication, db| {
        let role = db.state().role;
        if role.term == term && (role.is_linked || !db.state().is_replica()) {
            attach_now(db, client, conf, psync);
        } else {
            replication.engine.mail.disconnect(client.reference);
        }
    });
}

/// Has commit run `op` after every earlier write, and before every later one.
fn at_commit(
    call: &mut Call<'_>,
    op: impl FnOnce(&mut Primary, &mut StreamContext<'_>) + Send + 'static,
) {
    let op: StreamOp = Box::new(op);
    call.emit(|_| Effect::Control(Box::new(op)));
}

fn spawn(replication: &Replication, name: &str, work: impl FnOnce(&Replication) + Send + 'static) {
    let replication = replication.share();
    if let Err(error) = threads::spawn(name, move || work(&replication)) {
        log::error!("Cannot start the {name} thread: {error}");
    }
}
