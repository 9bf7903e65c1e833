//! The state machine itself. Each file adds one concern to [`Cluster`].
//!
//! Invariant: a change that must outlive a crash sets `is_unsaved` in the same call as the packets
//! that tell of it are queued, so both leave in one [`Output`].

mod admin;
mod claims;
mod election;
mod failure;
mod gossip;
mod links;
mod migration;
mod receive;

pub use admin::{FailoverMode, Refusal, SetSlot};
pub use links::{Link, LinkId};

use crate::message::{Header, WireAddress};
use crate::{Address, Body, Flags, Kind, Message, NodeId, Publication, SlotSet, Topology};
use election::{Election, Handover, ManualFailover};
use indexmap::IndexMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How often [`Cluster::tick`] must be called.
pub const TICK_MILLISECONDS: i64 = 100;
/// Further nodes are not learnt, whoever tells of them.
const MAX_NODES: usize = 16_384;

/// Milliseconds. Every timeout follows the monotonic clock. The wall clock only dates gossip.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub monotonic: i64,
    pub wall: i64,
}

impl Time {
    /// A monotonic time as Unix milliseconds.
    pub fn wall_or_zero(self, at: Option<i64>) -> i64 {
        at.map_or(0, |at| (self.wall - (self.monotonic - at)).max(0))
    }
}

/// The `cluster-*` settings. Times are milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// What this node announces. Without an IP address, others use the one that they see.
    pub address: Address,
    pub hostname: String,
    pub name: String,
    pub uses_tls: bool,
    pub node_timeout: i64,
    pub requires_full_coverage: bool,
    pub allows_replica_migration: bool,
    pub migration_barrier: usize,
    pub never_fails_over: bool,
    /// How long a replica may have been without its primary, and still replace it.
    pub max_data_age: Option<i64>,
}

/// How far replication has got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub offset: u64,
    /// When this replica last heard from the primary that it follows, while in step with it.
    pub heard: Option<i64>,
    /// It is in step now, so its offset is one of that primary's present stream.
    pub is_linked: bool,
}

#[derive(Debug)]
pub enum Action {
    /// Answer with [`Cluster::connected`] or [`Cluster::closed`].
    Connect {
        link: LinkId,
        host: String,
        port: u16,
    },
    Send(LinkId, Arc<Vec<u8>>),
    Close(LinkId),
    /// Another node's message for this node's subscribers.
    Deliver(Publication),
}

pub struct Output {
    /// The new `nodes.conf`, which must be durable before any action is taken.
    pub file: Option<String>,
    pub actions: Vec<Action>,
}

/// Packets by [`Kind`], and their bytes.
#[derive(Clone, Default)]
pub struct Traffic {
    pub packets: [u64; Kind::ALL.len()],
    pub bytes: u64,
}

pub struct Cluster {
    pub(crate) topology: Topology,
    settings: Settings,
    now: Time,
    progress: Progress,
    random: fastrand::Rng,
    links: IndexMap<LinkId, Link>,
    last_link: LinkId,
    ticks: u64,
    /// Forgotten nodes, and until when gossip may not bring them back.
    banned: BTreeMap<NodeId, i64>,
    /// The slots whose owners have stopped claiming them, which any claim may therefore take.
    disowned: SlotSet,
    /// The slots that another node has taken, and whose keys must go.
    lost: SlotSet,
    /// Some node was PFAIL at the last tick, so heartbeats must look for those that are.
    has_suspects: bool,
    is_up: bool,
    /// A primary that has restarted, or was cut off, first waits to hear whether it was replaced.
    down_until: i64,
    pub(crate) election: Option<Election>,
    manual_failover: Option<ManualFailover>,
    handover: Option<Handover>,
    actions: Vec<Action>,
    is_unsaved: bool,
    /// This node's own role, slots or names have changed, and it has yet to tell the others.
    has_news: bool,
    version: u64,
    pub sent: Traffic,
    pub received: Traffic,
    /// For DEBUG DROP-CLUSTER-PACKET-FILTER.
    pub drops: Option<Kind>,
}

impl Cluster {
    pub fn new(mut topology: Topology, settings: Settings, now: Time, seed: u64) -> Self {
        const RESTART_DELAY: i64 = 2000;
        for node in topology.nodes.values_mut() {
            node.failed_at = now.monotonic;
        }
        let is_alone = topology.nodes.len() == 1;
        let mut cluster = Self {
            topology,
            settings: Settings::default(),
            now,
            progress: Progress::default(),
            random: fastrand::Rng::with_seed(seed),
            links: IndexMap::new(),
            last_link: 0,
            ticks: 0,
            banned: BTreeMap::new(),
            disowned: SlotSet::default(),
            lost: SlotSet::default(),
            has_suspects: false,
            is_up: false,
            down_until: now.monotonic + if is_alone { 0 } else { RESTART_DELAY },
            election: None,
            manual_failover: None,
            handover: None,
            actions: Vec::new(),
            is_unsaved: true,
            has_news: false,
            version: 0,
            sent: Traffic::default(),
            received: Traffic::default(),
            drops: None,
        };
        cluster.configure(settings);
        cluster
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Whether `cluster_state` is `ok`.
    pub fn is_up(&self) -> bool {
        self.is_up
    }

    /// Grows with every change that may affect where a command is sent, or whether it runs.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Gives the time and the state of replication for the calls that follow.
    pub fn advance(&mut self, now: Time, progress: Progress) {
        self.now = now;
        self.progress = progress;
        self.topology.myself_mut().offset = progress.offset;
    }

    pub fn configure(&mut self, settings: Settings) {
        if settings == self.settings {
            return;
        }
        let myself = self.topology.myself_mut();
        let keeps_ip = settings.address.ip.is_empty() && self.settings.address.ip.is_empty();
        let ip = if keeps_ip { &myself.address.ip } else { &settings.address.ip };
        myself.address = Address { ip: ip.clone(), ..settings.address };
        myself.hostname.clone_from(&settings.hostname);
        myself.name.clone_from(&settings.name);
        myself.flags.set(Flags::NOFAILOVER, settings.never_fails_over);
        self.settings = settings;
        self.note_own_change();
        self.update_state();
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        self.keep_links();
        self.send_pings();
        self.suspect_silent_nodes();
        self.follow_promoted_sibling();
        self.expire_manual_failover();
        self.run_election();
        if self.ticks.is_multiple_of(10) {
            let now = self.now.monotonic;
            self.banned.retain(|_, until| *until > now);
            self.close_idle_links();
            self.migrate_to_orphan();
        }
        self.update_state();
    }

    pub fn take_output(&mut self) -> Output {
        if std::mem::take(&mut self.has_news) {
            self.announce(|_| true);
        }
        Output { file: self.take_file(), actions: std::mem::take(&mut self.actions) }
    }

    /// The text of `nodes.conf`, if it has changed. The caller must have saved it before it acts on
    /// the next [`Output`].
    pub fn take_file(&mut self) -> Option<String> {
        std::mem::take(&mut self.is_unsaved).then(|| self.topology.to_file(self.now))
    }

    /// The slots whose keys this node must now remove.
    pub fn take_lost_slots(&mut self) -> SlotSet {
        std::mem::take(&mut self.lost)
    }

    /// Sends a message to every other node, or to those of this shard.
    pub fn publish(&mut self, publication: Publication) {
        let (is_sharded, leader) = (publication.is_sharded, self.topology.my_leader().id);
        let kind = if is_sharded { Kind::PublishShard } else { Kind::Publish };
        let message = self.message(kind, Body::Publication(publication));
        self.broadcast(&message, |node| !is_sharded || node.primary.unwrap_or(node.id) == leader);
    }

    fn note_change(&mut self) {
        self.is_unsaved = true;
        self.version += 1;
    }

    fn note_own_change(&mut self) {
        self.note_change();
        self.has_news = true;
    }

    fn my_id(&self) -> NodeId {
        self.topology.myself().id
    }

    fn since(&self, at: i64) -> i64 {
        self.now.monotonic - at
    }

    fn message(&self, kind: Kind, body: Body) -> Message {
        let (myself, leader) = (self.topology.myself(), self.topology.my_leader());
        let paused_at = self.handover.as_ref().and_then(|handover| handover.offset);
        let header = Header {
            sender: myself.id,
            flags: myself.flags | Flags::EXTENSIONS,
            primary: myself.primary,
            current_epoch: self.topology.current_epoch,
            config_epoch: leader.config_epoch,
            offset: paused_at.unwrap_or(self.progress.offset),
            slots: leader.slots.clone(),
            address: self.to_wire(&self.settings.address),
            is_cluster_up: self.is_up,
            is_paused: paused_at.is_some(),
            is_forced: kind == Kind::VoteRequest && self.manual_failover.is_some(),
            takes_extensions: true,
            is_valkey: false,
        };
        Message { kind, header, body }
    }

    fn to_wire(&self, address: &Address) -> WireAddress {
        let uses_tls = self.settings.uses_tls;
        let ports = [address.client_port(uses_tls), address.client_port(!uses_tls)];
        WireAddress { ip: address.ip.clone(), ports, bus_port: address.bus_port }
    }

    fn address_of(&self, wire: &WireAddress) -> Address {
        let tls = usize::from(!self.settings.uses_tls);
        let (port, tls_port) = (wire.ports[1 - tls], wire.ports[tls]);
        Address { ip: wire.ip.clone(), port, tls_port, bus_port: wire.bus_port }
    }
}
