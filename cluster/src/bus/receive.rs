//! What a packet changes: who its sender is, and what it says of itself.
//!
//! Invariant: a sender that is not known gets a pong and changes nothing, unless it says MEET.

use super::{Action, Cluster, LinkId};
use crate::message::{Header, Heartbeat};
use crate::{Address, BadPacket, Body, Flags, Kind, Message, Node, NodeId};

impl Cluster {
    /// Whether this is another node, whose handshake is over.
    pub fn knows(&self, id: NodeId) -> bool {
        self.topology.node(id).is_some_and(|node| !node.is(Flags::HANDSHAKE | Flags::MYSELF))
    }

    /// Takes one whole packet. After an error the caller must close the link.
    pub fn receive(&mut self, link: LinkId, packet: &[u8]) -> Result<(), BadPacket> {
        let Some(Message { kind, header, body }) = Message::decode(packet)? else { return Ok(()) };
        self.received.packets[kind as usize] += 1;
        self.received.bytes += packet.len() as u64;
        let Some(state) = self.links.get_mut(&link).filter(|_| self.drops != Some(kind)) else {
            return Ok(());
        };
        state.heard = self.now.monotonic;
        let (version, sender) = (self.version, header.sender);
        match (state.node, state.ends) {
            (Some(expected), None) if !self.check_identity(link, expected, &header) => {
                return Ok(());
            }
            (Some(expected), Some(_)) if expected != sender => {
                return Err(BadPacket("its sender is not the one of the packets before it"));
            }
            _ => {}
        }
        let is_known = self.knows(sender);
        if is_known {
            self.identify(link, sender);
            self.note_header(&header);
        }
        match body {
            Body::Heartbeat(heartbeat) => self.on_heartbeat(link, kind, &header, heartbeat),
            _ if !is_known => {}
            Body::Failed(id) => self.on_fail(id),
            Body::Publication(publication) => self.actions.push(Action::Deliver(publication)),
            Body::Update { owner, config_epoch, slots } => {
                self.on_update(owner, config_epoch, &slots)
            }
            Body::Empty => match kind {
                Kind::VoteRequest => self.on_vote_request(&header),
                Kind::Vote => self.on_vote(&header),
                Kind::PauseRequest => self.on_pause_request(sender),
                _ => {}
            },
        }
        if self.manual_failover.is_some() {
            self.run_election();
        }
        if self.version != version {
            self.update_state();
        }
        Ok(())
    }

    /// Checks who has answered on an outbound link. Returns false if the link has been closed.
    fn check_identity(&mut self, link: LinkId, expected: NodeId, header: &Header) -> bool {
        let sender = header.sender;
        if sender == expected {
            return true;
        }
        let node = &mut self.topology.nodes[&expected];
        if !node.is(Flags::HANDSHAKE) {
            log::warn!("Node {node} is no longer at its address, where {sender} answers");
            node.flags |= Flags::NOADDR;
            node.address = Address::default();
            self.close(link);
            self.note_change();
            return false;
        }
        let address = node.address.clone();
        if self.topology.node(sender).is_some() {
            self.remove_node(expected);
            if self.knows(sender) && !self.topology.nodes[&sender].is_connected {
                self.move_node(sender, address);
            }
            return false;
        }
        let node = self.topology.nodes.swap_remove(&expected).expect("it was just read");
        log::info!("Node {sender} at {}:{} has joined", address.ip, address.bus_port);
        let flags = header.flags & Flags::ROLE;
        self.topology.add(Node { id: sender, shard_id: sender, flags, ..node });
        self.links[&link].node = Some(sender);
        self.note_change();
        true
    }

    pub(super) fn move_node(&mut self, id: NodeId, address: Address) {
        let node = &mut self.topology.nodes[&id];
        if node.address == address {
            return;
        }
        let is_elsewhere =
            (&node.address.ip, node.address.bus_port) != (&address.ip, address.bus_port);
        log::info!("Node {node} is now at {}:{}", address.ip, address.bus_port);
        node.address = address;
        node.flags -= Flags::NOADDR;
        if is_elsewhere {
            self.close_outbound(id);
        }
        self.note_change();
    }

    fn note_header(&mut self, header: &Header) {
        let node = &mut self.topology.nodes[&header.sender];
        node.heard = Some(self.now.monotonic);
        node.offset = header.offset;
        node.is_valkey = header.is_valkey;
        if header.takes_extensions {
            node.flags |= Flags::EXTENSIONS;
        }
        if header.current_epoch > self.topology.current_epoch {
            self.topology.current_epoch = header.current_epoch;
            self.is_unsaved = true;
        }
        if header.is_paused {
            self.on_primary_paused(header);
        }
    }

    fn on_heartbeat(&mut self, link: LinkId, kind: Kind, header: &Header, heartbeat: Heartbeat) {
        let (sender, is_known) = (header.sender, self.knows(header.sender));
        if let Some((peer, local)) = self.links[&link].ends {
            let myself = &mut self.topology.myself_mut().address;
            let is_told = myself.ip.is_empty() || kind == Kind::Meet;
            if is_told && self.settings.address.ip.is_empty() && myself.ip != local.to_string() {
                myself.ip = local.to_string();
                self.note_change();
            }
            let mut address = self.address_of(&header.address);
            if address.ip.is_empty() {
                address.ip = peer.to_string();
            }
            if is_known {
                self.move_node(sender, address);
            } else if kind == Kind::Meet && sender != self.my_id() {
                self.begin_handshake(address, Flags::empty());
                self.learn_nodes(&heartbeat.gossip);
            }
        } else if kind == Kind::Pong && is_known {
            self.on_pong(sender);
        }
        if is_known {
            self.note_claims(header);
            self.note_gossip(sender, &heartbeat.gossip);
            self.note_names(header, heartbeat);
        }
        if kind != Kind::Pong && self.links.contains_key(&link) {
            let pong = self.heartbeat(Kind::Pong, sender, header.takes_extensions);
            self.send(link, &pong);
        }
    }

    fn note_names(&mut self, header: &Header, heartbeat: Heartbeat) {
        let Heartbeat { hostname, name, client_ip, shard_id, forgotten, .. } = heartbeat;
        let node = &mut self.topology.nodes[&header.sender];
        let flags = (node.flags - Flags::NOFAILOVER) | (header.flags & Flags::NOFAILOVER);
        // A replica's shard is its primary's, whatever it has heard so far.
        let shard_id = shard_id.filter(|_| node.primary.is_none()).unwrap_or(node.shard_id);
        if (&hostname, &name, &client_ip, flags, shard_id)
            != (&node.hostname, &node.name, &node.client_ip, node.flags, node.shard_id)
        {
            node.hostname = hostname;
            node.name = name;
            node.client_ip = client_ip;
            node.flags = flags;
            node.shard_id = shard_id;
            self.topology.share_shard_id(header.sender);
            self.note_change();
        }
        for (id, seconds) in forgotten {
            if self.knows(id) && Some(id) != self.topology.myself().primary {
                self.ban(id, seconds);
            }
        }
    }
}
