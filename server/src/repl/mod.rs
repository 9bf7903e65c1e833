//! Redis's replication protocol, in both directions. `docs/replication.md` has the promises.
//!
//! ```text
//! writes ──commit──▶ framer ─┐                ┌─▶ backlog
//!                                ├─▶ hub: offset ─┼─▶ pushes to each replica's connection
//! primary ──link──▶ tasks ───────┘                └─▶ held, behind a spooled snapshot
//! ```
//!
//! Invariant: the stream grows only at commit, so an offset names one place in the order. A
//! step that needs the stream as of its own place leaves an [`Order`] for commit to run.

use crate::durability::{Durability, Job};
use crate::net::Listeners;
use ostraca_engine::{Engine, GlobalContext, Outbox};
use ostraca_keyspace::{Call, Effect};
use ostraca_runtime::lock;

mod apply;
mod backlog;
mod cron;
mod failover;
mod framer;
mod full_sync;
mod info;
mod link;
mod primary;
mod role;
mod stock_filter;

pub use cron::tick;
pub use failover::{Takeover, delay_shutdown};
pub use info::{info, role, stats};
pub use primary::{Handshake, Primary, Resume};
pub use role::{follow, promote, start};

use std::sync::{Arc, Mutex, MutexGuard, Weak};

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
}

impl Replication {
    pub fn new(durability: &Arc<Durability>, listeners: &Arc<Listeners>) -> Arc<Self> {
        Arc::new_cyclic(|me| Self {
            me: me.clone(),
            engine: Arc::clone(&durability.engine),
            durability: Arc::clone(durability),
            listeners: Arc::clone(listeners),
            primary: Mutex::default(),
        })
    }

    /// Whoever needs the AOF too locks that first.
    pub fn primary(&self) -> MutexGuard<'_, Primary> {
        lock(&self.primary)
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

    /// The same, and waits for the result. A worker that called this would hang.
    fn run_global_and_wait<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut GlobalContext<'_, '_>) -> T + Send + 'static,
    ) -> T {
        let this = self.share();
        self.engine.run_global_and_wait(move |db| work(&this, db))
    }

    /// Has the snapshotter run `work` while no other snapshot runs.
    fn run_alone(&self, work: impl FnOnce(&Self) + Send + 'static) {
        let this = self.share();
        self.durability.send(Job::Alone(Box::new(move || work(&this))));
    }
}

pub fn at_commit(
    call: &mut Call<'_>,
    op: impl FnOnce(&mut Primary, &mut StreamContext<'_>) + Send + 'static,
) {
    let op: StreamOp = Box::new(op);
    call.emit(|_| Effect::Control(Box::new(op)));
}

fn spawn(replication: &Replication, name: &str, work: impl FnOnce(&Replication) + Send + 'static) {
    let replication = replication.share();
    let thread = std::thread::Builder::new().name(name.into()).spawn(move || work(&replication));
    if let Err(error) = thread {
        log::error!("Cannot start the {name} thread: {error}");
    }
}
