//! In cluster mode, which node serves each slot, as of one position in the order.
//!
//! Invariant: a `Routes` never changes. The server replaces it in an op that holds every shard.

use crate::client::Client;
use crate::sharding::SLOTS;
use ostraca_config::{Config, EndpointType};
use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// An index into [`Routes::nodes`].
pub type NodeIndex = u16;

pub struct Routes {
    /// Above 0, and higher in each that replaces another.
    pub version: u64,
    pub is_up: bool,
    /// A replica is taking over, and waits for this node's last write.
    pub pauses_writes: bool,
    /// This node is the first.
    pub nodes: Vec<Endpoint>,
    /// By slot.
    pub owners: Vec<Option<NodeIndex>>,
    /// This node's primary, or itself.
    pub leader: NodeIndex,
    pub migrating: HashMap<u16, NodeIndex>,
    pub importing: HashSet<u16>,
    /// A bit for each slot whose commands simply run here.
    pub settled: [u64; SLOTS / 64],
    pub traffic: Arc<SlotTraffic>,
}

impl Routes {
    pub const MYSELF: NodeIndex = 0;

    #[inline]
    pub fn is_settled(&self, slot: u16) -> bool {
        self.settled[usize::from(slot) / 64 % (SLOTS / 64)] >> (slot % 64) & 1 == 1
    }

    pub fn owner(&self, slot: u16) -> Option<NodeIndex> {
        self.owners[usize::from(slot)]
    }

    /// Whether this node or its primary owns the slot.
    pub fn is_in_shard(&self, slot: u16) -> bool {
        self.owner(slot) == Some(self.leader)
    }
}

/// Where clients find a node.
pub struct Endpoint {
    pub ip: String,
    pub hostname: String,
    pub port: u16,
    pub tls_port: u16,
}

impl Endpoint {
    /// The host that clients are to use. Without one, they use that of the node that they asked.
    pub fn host(&self, config: &Config) -> Option<&str> {
        match config.cluster_preferred_endpoint_type {
            EndpointType::Ip => Some(&self.ip),
            EndpointType::Hostname if self.hostname.is_empty() => Some("?"),
            EndpointType::Hostname => Some(&self.hostname),
            EndpointType::Unknown => None,
        }
    }

    pub fn port_for(&self, client: &Client, config: &Config) -> u16 {
        if wants_tls(client, config) { self.tls_port } else { self.port }
    }
}

/// Whether a client should be told the nodes' TLS ports: if it came by one, or there are no others.
pub fn wants_tls(client: &Client, config: &Config) -> bool {
    let local_port = client.peer.local_address.rsplit(':').next().and_then(|it| it.parse().ok());
    config.tls_port != 0 && (config.port == 0 || local_port == Some(config.tls_port))
}

/// For CLUSTER SLOT-STATS: each slot's nanoseconds, bytes in and bytes out.
#[derive(Default)]
pub struct SlotTraffic(OnceLock<Box<[[AtomicU64; 3]]>>);

impl SlotTraffic {
    pub fn add(&self, slot: u16, amounts: [u64; 3]) {
        let slots = self.0.get_or_init(|| (0..SLOTS).map(|_| Default::default()).collect());
        for (counter, amount) in slots[usize::from(slot)].iter().zip(amounts) {
            counter.fetch_add(amount, Relaxed);
        }
    }

    pub fn of(&self, slot: u16) -> [u64; 3] {
        self.0
            .get()
            .map_or([0; 3], |it| it[usize::from(slot)].each_ref().map(|it| it.load(Relaxed)))
    }

    pub fn reset(&self, slot: u16) {
        for counter in self.0.get().into_iter().flat_map(|slots| &slots[usize::from(slot)]) {
            counter.store(0, Relaxed);
        }
    }
}
