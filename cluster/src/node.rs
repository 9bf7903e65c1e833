//! What is known of one node.

use crate::{LinkId, SlotSet};
use std::fmt;

pub(crate) const ID_BYTES: usize = 40;

/// The name of a node or of a shard: 40 digits and lower-case letters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId([u8; ID_BYTES]);

impl NodeId {
    pub fn random(random: &mut fastrand::Rng) -> Self {
        Self(std::array::from_fn(|_| random.digit(16) as u8))
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let is_plain = |byte: &u8| byte.is_ascii_digit() | byte.is_ascii_lowercase();
        let bytes: [u8; ID_BYTES] = text.try_into().ok()?;
        bytes.iter().fold(true, |all, byte| all & is_plain(byte)).then_some(Self(bytes))
    }
}

impl AsRef<[u8]> for NodeId {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

bitflags::bitflags! {
    /// The bits are those of the bus.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u16 {
        const PRIMARY = 1;
        const REPLICA = 1 << 1;
        /// This node has had no answer from it for the node timeout.
        const PFAIL = 1 << 2;
        /// Most primaries have had none.
        const FAIL = 1 << 3;
        const MYSELF = 1 << 4;
        /// It has not answered yet, so its id is made up.
        const HANDSHAKE = 1 << 5;
        const NOADDR = 1 << 6;
        /// It must be sent MEET, since it may not know this cluster.
        const MEET = 1 << 7;
        /// A primary that is meant to have replicas, so that spare ones may move to it.
        const MIGRATE_TO = 1 << 8;
        const NOFAILOVER = 1 << 9;
        /// It takes pings with extensions, which Redis 6 does not.
        const EXTENSIONS = 1 << 10;
    }
}

impl Flags {
    pub const ROLE: Self = Self::PRIMARY.union(Self::REPLICA);
    pub const FAILING: Self = Self::PFAIL.union(Self::FAIL);
}

/// Where a node listens. An empty text, or port 0, is unknown or unused.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub ip: String,
    pub port: u16,
    pub tls_port: u16,
    pub bus_port: u16,
}

impl Address {
    pub fn client_port(&self, is_tls: bool) -> u16 {
        if is_tls { self.tls_port } else { self.port }
    }
}

/// Times are monotonic milliseconds.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: NodeId,
    pub shard_id: NodeId,
    pub flags: Flags,
    pub primary: Option<NodeId>,
    pub config_epoch: u64,
    pub slots: SlotSet,
    /// Its replication offset. A replica that has no data yet says 0.
    pub offset: u64,
    pub address: Address,
    pub hostname: String,
    /// Its `cluster-announce-human-nodename`.
    pub name: String,
    /// The address that a Valkey node wants clients to use, if not [`Address::ip`].
    pub client_ip: String,
    /// As of its last packet.
    pub is_valkey: bool,
    pub(crate) outbound: Option<LinkId>,
    pub(crate) inbound: Option<LinkId>,
    pub is_connected: bool,
    pub(crate) created: i64,
    /// When the oldest unanswered ping left.
    pub(crate) ping_sent: Option<i64>,
    /// When it last answered this node, or another that has gossiped about it.
    pub(crate) pong_received: Option<i64>,
    /// When any packet last came from it.
    pub(crate) heard: Option<i64>,
    pub(crate) failed_at: i64,
    /// When this node last voted for one of its replicas.
    pub(crate) voted_at: Option<i64>,
    pub(crate) orphaned_at: Option<i64>,
    /// The primaries that cannot reach it, and when each last said so.
    pub(crate) reports: Vec<(NodeId, i64)>,
}

impl Node {
    /// It is a shard of its own until it says otherwise.
    pub fn new(id: NodeId, flags: Flags, address: Address) -> Self {
        Self {
            id,
            shard_id: id,
            flags,
            primary: None,
            config_epoch: 0,
            slots: SlotSet::default(),
            offset: 0,
            address,
            hostname: String::new(),
            name: String::new(),
            client_ip: String::new(),
            is_valkey: false,
            outbound: None,
            inbound: None,
            is_connected: false,
            created: 0,
            ping_sent: None,
            pong_received: None,
            heard: None,
            failed_at: 0,
            voted_at: None,
            orphaned_at: None,
            reports: Vec::new(),
        }
    }

    /// Whether it has any of these flags.
    pub fn is(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    /// Only a primary with slots counts towards a majority.
    pub fn is_voter(&self) -> bool {
        self.is(Flags::PRIMARY) && !self.slots.is_empty()
    }

    /// How many primaries have lately said that they cannot reach it.
    pub fn failure_reports(&self) -> usize {
        self.reports.len()
    }

    /// The IP address for clients.
    pub fn ip(&self) -> &str {
        if self.client_ip.is_empty() { &self.address.ip } else { &self.client_ip }
    }
}

/// Its id and any name, for the server log.
impl fmt::Display for Node {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.name {
            "" => write!(out, "{}", self.id),
            name => write!(out, "{} ({name})", self.id),
        }
    }
}
