//! Cluster mode's thread, sockets and file. The protocol itself is in [`ostraca_cluster`], and
//! `docs/cluster.md` has the promises.
//!
//! ```text
//! bus thread ────────┐               ┌─▶ nodes.conf, and only then the bus
//!                    ├─▶ Cluster ────┤
//! CLUSTER commands ──┘               └─▶ `apply`, with every shard held: routes, role and pause
//! ```
//!
//! Invariant: the bus thread never waits for a shard, so a slow command causes no failover.
//!
//! The lock order is the file, then the cluster. Nothing else is locked under either.

mod apply;
mod bus;
mod emulation;
mod file;
mod link;
mod lost_slots;
mod settings;

pub use apply::endpoint;
pub use emulation::emulated;
pub use lost_slots::remove_keys;
pub use settings::check;

use crate::net::Listeners;
use crate::repl::Replication;
use file::NodesFile;
use mio::{Poll, Waker};
use ostraca_cluster::{Cluster, LinkId, Progress, Publication, Time, Topology};
use ostraca_config::Config;
use ostraca_engine::{Context, Engine};
use ostraca_keyspace::client::ClientRef;
use ostraca_keyspace::routes::SlotTraffic;
use ostraca_keyspace::stats::Counter;
use ostraca_protocol::Reply;
use ostraca_runtime::{clock, lock, threads};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};

/// Messages that wait for the bus thread, or for this node's subscribers, are dropped past this.
const MAX_QUEUED_BYTES: usize = 256 << 20;

/// This server as a node of a cluster.
pub struct Member {
    engine: Arc<Engine>,
    replication: Arc<Replication>,
    listeners: Arc<Listeners>,
    bus_port: u16,
    file: Mutex<NodesFile>,
    cluster: Mutex<Cluster>,
    progress: Mutex<Progress>,
    mail: Mutex<BusMail>,
    waker: Waker,
    applied: Mutex<apply::Applied>,
    is_apply_queued: AtomicBool,
    lost: Mutex<lost_slots::LostSlots>,
    traffic: Arc<SlotTraffic>,
    /// The bytes of other nodes' messages that have yet to reach the control shard.
    undelivered: AtomicUsize,
    /// The links that have unsent bytes, as of the last tick.
    pub unsent: Mutex<HashMap<LinkId, usize>>,
    pub overflowed_links: Counter,
    pub bad_links: Counter,
    pub dropped_messages: Counter,
}

/// What other threads leave for the bus thread.
#[derive(Default)]
struct BusMail {
    publications: Vec<Publication>,
    publication_bytes: usize,
    /// The replies that wait for `nodes.conf` to be saved.
    answers: Vec<(ClientRef, String)>,
    resolved: Vec<(LinkId, Option<SocketAddr>)>,
}

/// What must be ready before the server is put together.
pub struct Prepared {
    file: NodesFile,
    topology: Topology,
    poll: Poll,
    sockets: Vec<mio::net::TcpListener>,
    bus_port: u16,
}

/// Reads `nodes.conf` and opens the bus port. Sets the role in `config`, since loading depends on it.
pub fn prepare(config: &mut Config) -> Result<Option<Prepared>, String> {
    if !config.cluster_enabled {
        return Ok(None);
    }
    let (file, topology) = NodesFile::open(config)?;
    let bus_port = settings::bus_port(config)?;
    let poll = Poll::new().map_err(|error| format!("cannot create an event loop: {error}"))?;
    let sockets = crate::net::bind_port(poll.registry(), config, "cluster-port", bus_port)?;
    config.databases = 1;
    config.replicaof = apply::primary_address(&topology, config);
    ostraca_keyspace::index_slots();
    log::info!("This is cluster node {}, with its bus on port {bus_port}", topology.myself().id);
    Ok(Some(Prepared { file, topology, poll, sockets, bus_port }))
}

pub fn now() -> Time {
    Time { monotonic: clock::monotonic(), wall: clock::now() }
}

impl Member {
    /// Puts the routes in force, and starts the bus. The data must be loaded or loading.
    pub fn start(
        Prepared { file, topology, poll, sockets, bus_port }: Prepared,
        engine: &Arc<Engine>,
        replication: &Arc<Replication>,
        listeners: &Arc<Listeners>,
    ) -> Result<Arc<Self>, String> {
        let cannot = |error| format!("cannot start the cluster bus: {error}");
        let settings = settings::of(&engine.state().config, bus_port);
        let member = Arc::new(Self {
            engine: Arc::clone(engine),
            replication: Arc::clone(replication),
            listeners: Arc::clone(listeners),
            bus_port,
            file: Mutex::new(file),
            cluster: Mutex::new(Cluster::new(topology, settings, now(), file::secure_seed())),
            progress: Mutex::default(),
            mail: Mutex::default(),
            waker: Waker::new(poll.registry(), crate::net::WAKER).map_err(cannot)?,
            applied: Mutex::default(),
            is_apply_queued: false.into(),
            lost: Mutex::default(),
            traffic: Arc::default(),
            undelivered: 0.into(),
            unsent: Mutex::default(),
            overflowed_links: Counter::default(),
            bad_links: Counter::default(),
            dropped_messages: Counter::default(),
        });
        member.save();
        let shared = Arc::clone(&member);
        engine.run_global_and_wait(move |db| shared.apply(db));
        let shared = Arc::clone(&member);
        threads::spawn("cluster-bus", move || bus::run(&shared, poll, sockets)).map_err(cannot)?;
        Ok(member)
    }

    /// The state machine, with its clock set. After a change, call [`Self::apply`] or [`Self::wake`].
    pub fn lock(&self) -> MutexGuard<'_, Cluster> {
        let progress = *lock(&self.progress);
        let mut cluster = lock(&self.cluster);
        cluster.advance(now(), progress);
        cluster
    }

    /// Takes over the settings that CONFIG SET may have changed.
    pub fn configure(&self, config: &Config) {
        self.lock().configure(settings::of(config, self.bus_port));
        self.wake();
    }

    pub fn wake(&self) {
        self.waker.wake().expect("an event counter accepts a write");
    }

    /// Returns once every change so far is durable.
    fn save(&self) {
        let file = lock(&self.file);
        let text = self.lock().take_file();
        file.write(text);
    }

    /// Answers with this status once `nodes.conf` has the command's change. The bus thread writes it,
    /// so that no shard waits for the disk, unless the command is in a transaction.
    pub fn answer_once_saved(&self, db: &mut Context<'_>, status: String, reply: &mut Reply) {
        match db.defer() {
            Some(client) => lock(&self.mail).answers.push((client, status)),
            None => {
                self.save();
                reply.status(&status);
            }
        }
        self.wake();
    }

    /// Passes a client's message to the other nodes. Commit calls this, so messages keep their order.
    pub fn publish(&self, publication: Publication) {
        let mut mail = lock(&self.mail);
        if mail.publication_bytes > MAX_QUEUED_BYTES {
            return self.dropped_messages.add_shared(1);
        }
        mail.publication_bytes += size_of_publication(&publication);
        mail.publications.push(publication);
        if mail.publications.len() == 1 {
            self.wake();
        }
    }

    /// The fields of CLUSTER INFO that only a real node has.
    pub fn counts(&self) -> [(&'static str, u64); 3] {
        [
            ("total_cluster_links_buffer_limit_exceeded", self.overflowed_links.get()),
            ("ostraca_cluster_bad_links", self.bad_links.get()),
            ("ostraca_cluster_dropped_messages", self.dropped_messages.get()),
        ]
    }
}

fn size_of_publication(publication: &Publication) -> usize {
    size_of::<Publication>() + publication.channel.len() + publication.message.len()
}
