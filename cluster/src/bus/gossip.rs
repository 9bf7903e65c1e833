//! Heartbeats, and the gossip in them, by which nodes learn of each other.
//!
//! A heartbeat tells of a tenth of the nodes, and of every suspected one. Another node's recent pong
//! counts as this node's own, so a healthy cluster sends far fewer pings than it has pairs.

use super::{Cluster, MAX_NODES};
use crate::message::{Gossip, Heartbeat};
use crate::{Address, Body, Flags, Kind, Message, Node, NodeId};

/// How long gossip may not bring back a node that was forgotten.
pub(super) const BAN_SECONDS: u64 = 60;
/// Another node may ask for a longer ban, but not for one without end.
const MAX_BAN_SECONDS: u64 = 24 * 3600;
const MAX_HANDSHAKES: usize = 1024;

impl Cluster {
    pub(super) fn begin_handshake(&mut self, address: Address, flags: Flags) {
        let begun = || self.topology.nodes().filter(|node| node.is(Flags::HANDSHAKE));
        let is_same = |node: &Node| {
            node.address.ip == address.ip && node.address.bus_port == address.bus_port
        };
        if begun().count() < MAX_HANDSHAKES && !begun().any(is_same) {
            let id = NodeId::random(&mut self.random);
            self.add_node(Node::new(id, flags | Flags::HANDSHAKE, address));
        }
    }

    fn add_node(&mut self, node: Node) {
        if self.topology.nodes.len() < MAX_NODES {
            self.topology.add(Node { created: self.now.monotonic, ..node });
        }
    }

    /// Forgets a node, and has the others forget it too.
    pub(super) fn ban(&mut self, id: NodeId, seconds: u64) {
        if self.banned.len() < MAX_NODES {
            self.banned.insert(id, self.now.monotonic + 1000 * seconds.min(MAX_BAN_SECONDS) as i64);
        }
        self.remove_node(id);
    }

    pub(super) fn send_pings(&mut self) {
        let is_idle = |node: &Node| node.is_connected && node.ping_sent.is_none();
        // Once a second, the least recently heard of a few nodes is pinged ahead of its time.
        if self.ticks.is_multiple_of(10) {
            let nodes = &self.topology.nodes;
            let sample = (0..5).map(|_| &nodes[self.random.usize(..nodes.len())]);
            let oldest = sample.filter(|node| is_idle(node)).min_by_key(|node| node.pong_received);
            if let Some(id) = oldest.map(|node| node.id) {
                self.send_heartbeat(Kind::Ping, id);
            }
        }
        let is_stale = |at: i64| self.since(at) > self.settings.node_timeout / 2;
        let is_due = |node: &&Node| is_idle(node) && node.pong_received.is_none_or(is_stale);
        let due: Vec<_> = self.topology.nodes().filter(is_due).map(|node| node.id).collect();
        let successor = self.handover.as_ref().map(|handover| handover.replica);
        for id in due.into_iter().chain(successor) {
            self.send_heartbeat(Kind::Ping, id);
        }
    }

    /// Tells these nodes what this one now is.
    pub(super) fn announce(&mut self, is_wanted: impl Fn(&Node) -> bool) {
        let nodes = self.topology.nodes().filter(|it| it.is_connected && !it.is(Flags::HANDSHAKE));
        for id in nodes.filter(|node| is_wanted(node)).map(|node| node.id).collect::<Vec<_>>() {
            self.send_heartbeat(Kind::Pong, id);
        }
    }

    pub(super) fn send_heartbeat(&mut self, kind: Kind, id: NodeId) {
        let Some(node) = self.topology.nodes.get_mut(&id) else { return };
        if kind != Kind::Pong {
            node.ping_sent.get_or_insert(self.now.monotonic);
        }
        let takes_extensions = node.is(Flags::EXTENSIONS);
        let message = self.heartbeat(kind, id, takes_extensions);
        self.send_to(id, &message);
    }

    pub(super) fn heartbeat(&mut self, kind: Kind, to: NodeId, takes_extensions: bool) -> Message {
        let nodes = &self.topology.nodes;
        let is_news = |node: &&Node| {
            node.id != to
                && !node.is(Flags::MYSELF | Flags::HANDSHAKE | Flags::NOADDR)
                && (node.outbound.is_some() || !node.slots.is_empty() || node.is(Flags::PFAIL))
        };
        // A run from a random start picks each node equally often, and none twice.
        let start = self.random.usize(..nodes.len());
        let others = nodes[start..].values().chain(nodes[..start].values()).filter(is_news);
        let healthy = others.clone().filter(|node| !node.is(Flags::PFAIL));
        let suspected = others.filter(|node| node.is(Flags::PFAIL));
        let suspected = suspected.take(if self.has_suspects { usize::MAX } else { 0 });
        let seconds = |at| (self.now.wall_or_zero(at) / 1000) as u32;
        let describe = |node: &Node| Gossip {
            id: node.id,
            ping_sent: seconds(node.ping_sent),
            pong_received: seconds(node.pong_received),
            address: self.to_wire(&node.address),
            flags: node.flags - Flags::EXTENSIONS,
        };
        let gossip = healthy.take((nodes.len() / 10).max(3)).chain(suspected).map(describe);
        let mut heartbeat = Heartbeat { gossip: gossip.collect(), ..Heartbeat::default() };
        if takes_extensions {
            let myself = self.topology.myself();
            heartbeat.hostname.clone_from(&myself.hostname);
            heartbeat.name.clone_from(&myself.name);
            heartbeat.shard_id = Some(myself.shard_id);
            let left = |until: i64| (until - self.now.monotonic).max(0) as u64 / 1000;
            let bans = self.banned.iter().map(|(id, until)| (*id, left(*until)));
            heartbeat.forgotten = bans.filter(|(_, seconds)| *seconds > 0).collect();
        }
        self.message(kind, Body::Heartbeat(heartbeat))
    }

    /// Adds the nodes that are new.
    pub(super) fn learn_nodes(&mut self, gossip: &[Gossip]) {
        for Gossip { id, address, flags, .. } in gossip {
            let has_address =
                !flags.intersects(Flags::NOADDR | Flags::HANDSHAKE) && !address.ip.is_empty();
            if has_address && self.topology.node(*id).is_none() && !self.banned.contains_key(id) {
                self.add_node(Node::new(*id, *flags & Flags::ROLE, self.address_of(address)));
                self.note_change();
            }
        }
    }

    pub(super) fn note_gossip(&mut self, sender: NodeId, gossip: &[Gossip]) {
        let is_from_voter = self.topology.nodes[&sender].is_voter();
        for entry in gossip {
            let Some(node) = self.topology.nodes.get_mut(&entry.id) else {
                self.learn_nodes(std::slice::from_ref(entry));
                continue;
            };
            if node.is(Flags::MYSELF | Flags::HANDSHAKE) {
                continue;
            }
            node.reports.retain(|(reporter, _)| *reporter != sender);
            if entry.flags.intersects(Flags::FAILING) {
                if is_from_voter {
                    node.reports.push((sender, self.now.monotonic));
                    self.fail_if_agreed(entry.id);
                }
            } else if node.is(Flags::FAILING | Flags::NOADDR) {
                // The sender reaches it, so it may have moved.
                if !node.is_connected
                    && !entry.flags.contains(Flags::NOADDR)
                    && !entry.address.ip.is_empty()
                {
                    self.move_node(entry.id, self.address_of(&entry.address));
                }
            } else if node.ping_sent.is_none() && node.reports.is_empty() && entry.ping_sent == 0 {
                // A pong from the future means that the clocks differ, and proves nothing.
                let age = self.now.wall - 1000 * i64::from(entry.pong_received);
                if age >= 0 {
                    node.pong_received = node.pong_received.max(Some(self.now.monotonic - age));
                }
            }
        }
    }
}
