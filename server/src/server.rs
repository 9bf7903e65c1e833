//! What all threads share.

use crate::client::{Client, ClientRef};
use crate::commands::{Registered, Registry};
use crate::engine::{
    Disposal, Gate, Keyspace, Mail, Plan, Published, Regime, Retirement, Shard, Sharding, Task,
};
use crate::memory::Memory;
use crate::messaging;
use crate::net::Listeners;
use crate::observe::Observations;
use crate::persistence::Persistence;
use crate::scripting::Scripts;
use crate::stats::{Counter, Counters, Histogram, Stats};
use crossbeam_utils::CachePadded;
use dashmap::DashMap;
use mio::Waker;
use ostraca_order::{LaneSet, Mailbox, Sequencer};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

/// The side of a worker that other threads see.
pub struct WorkerHandle {
    pub mailbox: CachePadded<Mailbox<Mail>>,
    waker: Waker,
    pub stats: CachePadded<Stats>,
}

pub struct Server {
    me: Weak<Server>,
    pub commands: Registry,
    pub sharding: Sharding,
    pub sequencer: Sequencer<Plan, Gate>,
    pub retirement: CachePadded<Retirement>,
    pub regime: Published,
    pub workers: Box<[WorkerHandle]>,
    pub disposal: Disposal,
    pub memory: Memory,
    pub persistence: Persistence,
    pub replication: crate::replication::Replication,
    pub scripts: Scripts,
    pub tracking: messaging::Figures,
    pub observations: Observations,
    /// ACL LOG.
    pub denials: Mutex<ostraca_acl::Log>,
    pub listeners: Listeners,
    pub clients: DashMap<u64, Arc<Client>>,
    pub last_client_id: AtomicU64,
    /// Counts a connection from the moment it is accepted, before a worker has it.
    pub connections: AtomicUsize,
    pub rejected_connections: Counter,
    pub started: Instant,
    pub run_id: String,
    pub config_file: Option<PathBuf>,
}

impl Server {
    /// Takes a waker for each worker.
    pub fn new(
        regime: Regime,
        config_file: Option<PathBuf>,
        commands: Registry,
        listeners: Listeners,
        wakers: Vec<Waker>,
    ) -> Arc<Self> {
        let sharding = Sharding::new(wakers.len());
        let regime = Arc::new(regime);
        let shards = sharding.everything().iter().map(|lane| Shard::new(lane, &sharding, &regime));
        let sequencer = Sequencer::new(shards, Gate::default());
        let handle = |waker| WorkerHandle {
            mailbox: CachePadded::default(),
            waker,
            stats: Stats::new(commands.all().len()).into(),
        };
        let workers = wakers.into_iter().map(handle).collect();
        Arc::new_cyclic(|me| Self {
            me: me.clone(),
            memory: Memory::new(sharding.shards(), regime.config.maxmemory),
            commands,
            sharding,
            sequencer,
            retirement: CachePadded::default(),
            regime: Published::new(regime),
            workers,
            disposal: Disposal::start(),
            persistence: Persistence::default(),
            replication: Default::default(),
            scripts: Scripts::default(),
            tracking: messaging::Figures::default(),
            observations: Observations::default(),
            denials: Mutex::default(),
            listeners,
            clients: DashMap::new(),
            last_client_id: AtomicU64::new(0),
            connections: AtomicUsize::new(0),
            rejected_connections: Counter::default(),
            started: Instant::now(),
            run_id: (0..40).map(|_| fastrand::digit(16)).collect(),
            config_file,
        })
    }

    /// A handle for another thread to keep.
    pub fn share(&self) -> Arc<Self> {
        self.me.upgrade().expect("the server is borrowed")
    }

    /// Returns whether the worker had to be woken.
    pub fn send(&self, worker: usize, mail: Mail) -> bool {
        let handle = &self.workers[worker];
        let was_parked = handle.mailbox.send(mail);
        if was_parked {
            handle.waker.wake().expect("an event counter accepts a write");
        }
        was_parked
    }

    /// Runs `work` soon, at one place in the order, with the shards of `lanes` on loan.
    pub fn run(&self, lanes: LaneSet, work: impl FnOnce(&mut Keyspace<'_>) + Send + 'static) {
        let lane = lanes.iter().next().expect("a task needs a lane");
        self.send(self.sharding.owner(lane), Mail::Tasks(vec![Task::new(lanes, work)]));
    }

    /// Sends the reply that a command put off with [`Keyspace::defer`].
    pub fn answer(&self, client: ClientRef, reply: Vec<u8>) {
        self.send(client.worker as usize, Mail::Answer(client, reply));
    }

    /// Counts a connection as blocked until it is answered.
    pub fn note_blocked(&self, client: ClientRef) {
        self.clients.get(&client.id).inspect(|client| client.activity.blocked.set(1));
    }

    /// Closes a connection, whatever it is doing.
    pub fn disconnect(&self, client: ClientRef) {
        self.send(client.worker as usize, Mail::Disconnect(client));
    }

    pub fn stats(&self) -> impl Iterator<Item = &Stats> + Clone {
        self.workers.iter().map(|worker| &*worker.stats)
    }

    /// The sum of one counter over all workers.
    pub fn total(&self, counter: impl Fn(&Counters) -> &Counter) -> u64 {
        self.stats().map(|stats| counter(&stats.counters).get()).sum()
    }

    /// How long a command's calls took, if any were counted.
    pub fn histogram(&self, command: &Registered) -> Option<Histogram> {
        Histogram::sum(self.stats().map(|stats| &stats.commands[command.id]))
    }

    pub fn connection_count(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}
