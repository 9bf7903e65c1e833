//! The connections of the bus. Each node opens one to every other, pings over it, and gets its pongs
//! there. So two nodes share two links.
//!
//! Invariant: a link names a node exactly when that node names the link.

use super::{Action, Cluster};
use crate::{Flags, Kind, Message, Node, NodeId};
use std::net::IpAddr;
use std::sync::Arc;

/// Never reused.
pub type LinkId = u64;

/// The links that may be open besides two for each known node.
const SPARE_LINKS: usize = 1024;

pub struct Link {
    /// An inbound link has none until a known node has spoken on it.
    pub node: Option<NodeId>,
    /// Monotonic milliseconds.
    pub created: i64,
    /// The far end and this end of an inbound link.
    pub ends: Option<(IpAddr, IpAddr)>,
    pub(super) heard: i64,
}

impl Cluster {
    pub fn links(&self) -> impl Iterator<Item = (LinkId, &Link)> {
        self.links.iter().map(|(id, link)| (*id, link))
    }

    pub fn link(&self, id: LinkId) -> Option<&Link> {
        self.links.get(&id)
    }

    /// Takes an inbound connection. With too many open, the oldest of an unknown sender makes way.
    pub fn accept(&mut self, peer: IpAddr, local: IpAddr) -> LinkId {
        if self.links.len() >= 2 * self.topology.nodes.len() + SPARE_LINKS {
            let unknown = self.links().filter(|(_, link)| link.node.is_none());
            if let Some(oldest) = unknown.map(|(id, _)| id).min() {
                self.close(oldest);
            }
        }
        self.add_link(None, Some((peer.to_canonical(), local.to_canonical())))
    }

    fn add_link(&mut self, node: Option<NodeId>, ends: Option<(IpAddr, IpAddr)>) -> LinkId {
        self.last_link += 1;
        let now = self.now.monotonic;
        self.links.insert(self.last_link, Link { node, created: now, ends, heard: now });
        self.last_link
    }

    /// An [`Action::Connect`] has succeeded.
    pub fn connected(&mut self, link: LinkId) {
        let Some(id) = self.links.get(&link).and_then(|link| link.node) else { return };
        let node = &mut self.topology.nodes[&id];
        node.is_connected = true;
        let kind = if node.is(Flags::MEET) { Kind::Meet } else { Kind::Ping };
        self.send_heartbeat(kind, id);
    }

    /// A link has failed, or could not be opened.
    pub fn closed(&mut self, link: LinkId) {
        let Some(id) = self.links.swap_remove(&link).and_then(|link| link.node) else { return };
        let node = &mut self.topology.nodes[&id];
        node.inbound.take_if(|inbound| *inbound == link);
        if node.outbound.take_if(|outbound| *outbound == link).is_some() {
            node.is_connected = false;
        }
    }

    pub fn close(&mut self, link: LinkId) {
        self.closed(link);
        self.actions.push(Action::Close(link));
    }

    pub(super) fn close_outbound(&mut self, id: NodeId) {
        if let Some(link) = self.topology.nodes[&id].outbound {
            self.close(link);
        }
    }

    /// Notes that an inbound link is this node's. Any earlier one is dead, since it has reconnected.
    pub(super) fn identify(&mut self, link: LinkId, id: NodeId) {
        if self.links[&link].node.is_none() {
            self.links[&link].node = Some(id);
            if let Some(earlier) = self.topology.nodes[&id].inbound.replace(link) {
                self.close(earlier);
            }
        }
    }

    /// Gives up on stale handshakes, and opens the links that are missing or have gone quiet.
    pub(super) fn keep_links(&mut self) {
        let (now, timeout) = (self.now.monotonic, self.settings.node_timeout);
        for index in (1..self.topology.nodes.len()).rev() {
            let node = &self.topology.nodes[index];
            let id = node.id;
            if node.is(Flags::HANDSHAKE) && now - node.created > timeout.max(1000) {
                self.remove_node(id);
            } else if let Some(link) = node.outbound {
                // The fault may be the connection's, so a new one is tried before the node is blamed.
                let is_overdue = |at: i64| now - at > timeout / 2;
                if node.ping_sent.is_some_and(is_overdue)
                    && node.heard.is_none_or(is_overdue)
                    && now - self.links[&link].created > timeout
                {
                    self.close(link);
                }
            } else if !node.is(Flags::NOADDR) {
                let (host, port) = (node.address.ip.clone(), node.address.bus_port);
                let link = self.add_link(Some(id), None);
                let node = &mut self.topology.nodes[index];
                node.outbound = Some(link);
                // A node that cannot be dialled must time out like one that does not answer.
                node.ping_sent.get_or_insert(now);
                self.actions.push(Action::Connect { link, host, port });
            }
        }
    }

    /// Closes the inbound links on which no known node has spoken for long.
    pub(super) fn close_idle_links(&mut self) {
        let patience = 2 * self.settings.node_timeout.max(1000);
        let is_idle = |link: &Link| link.node.is_none() && self.since(link.heard) > patience;
        let idle: Vec<_> = self.links().filter(|(_, link)| is_idle(link)).map(|it| it.0).collect();
        for link in idle {
            self.close(link);
        }
    }

    /// Forgets a node, and all that refers to it.
    pub(super) fn remove_node(&mut self, id: NodeId) {
        let Node { outbound, inbound, .. } = self.topology.nodes[&id];
        for link in [outbound, inbound].into_iter().flatten() {
            self.close(link);
        }
        let removed = self.topology.nodes.swap_remove(&id).expect("it was just read");
        if removed.is(Flags::HANDSHAKE) {
            return;
        }
        self.topology.migrating.retain(|_, target| *target != id);
        self.topology.importing.retain(|_, source| *source != id);
        for node in self.topology.nodes.values_mut() {
            node.reports.retain(|(reporter, _)| *reporter != id);
            node.primary.take_if(|primary| *primary == id);
        }
        self.note_change();
    }

    pub(super) fn send(&mut self, link: LinkId, message: &Message) {
        self.send_packet(link, message.kind, Arc::new(message.encode()));
    }

    /// Sends nothing if there is no link to the node.
    pub(super) fn send_to(&mut self, id: NodeId, message: &Message) {
        let node = self.topology.node(id).filter(|node| node.is_connected);
        if let Some(link) = node.and_then(|node| node.outbound) {
            self.send(link, message);
        }
    }

    pub(super) fn broadcast(&mut self, message: &Message, is_wanted: impl Fn(&Node) -> bool) {
        let nodes = self.topology.nodes().filter(|it| it.is_connected && !it.is(Flags::HANDSHAKE));
        let links: Vec<_> = nodes.filter(|it| is_wanted(it)).filter_map(|it| it.outbound).collect();
        if !links.is_empty() {
            let packet = Arc::new(message.encode());
            for link in links {
                self.send_packet(link, message.kind, Arc::clone(&packet));
            }
        }
    }

    fn send_packet(&mut self, link: LinkId, kind: Kind, packet: Arc<Vec<u8>>) {
        self.sent.packets[kind as usize] += 1;
        self.sent.bytes += packet.len() as u64;
        self.actions.push(Action::Send(link, packet));
    }
}
