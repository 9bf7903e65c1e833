//! Who owns each slot, and who follows whom.
//!
//! Invariant: of two claims to a slot, the one with the higher config epoch wins on every node. Two
//! primaries that find they share an epoch part, so claims can always be ordered in the end.

use super::Cluster;
use crate::message::Header;
use crate::{Body, Flags, Kind, NodeId, SlotSet};

impl Cluster {
    /// Takes in the role, epoch and slots in a known node's heartbeat.
    pub(super) fn note_claims(&mut self, header: &Header) {
        let id = header.sender;
        // Two links join each pair of nodes, so a packet from before a promotion may come after it.
        // A candidate's has the election's epoch already, and claims its slots for the old primary.
        let node = &self.topology.nodes[&id];
        let is_from_candidate = header.primary.is_some()
            && header.config_epoch < node.config_epoch
            && !header.slots.intersection(&node.slots).is_empty();
        if header.current_epoch < node.config_epoch || is_from_candidate {
            return;
        }
        if let Some(primary) = header.primary {
            self.note_replica(id, primary, header);
        } else if header.flags.contains(Flags::PRIMARY) {
            self.note_primary(id, header.config_epoch, &header.slots);
            self.resolve_collision(id);
        }
        self.correct(header);
    }

    fn note_replica(&mut self, id: NodeId, primary: NodeId, header: &Header) {
        let node = &self.topology.nodes[&id];
        let known = self.topology.node(primary).map(|primary| primary.id);
        if known.is_none() || node.primary == known {
            return;
        }
        if node.is_voter() {
            // It may have been replaced, and its slots should not be without an owner meanwhile.
            self.on_update(primary, header.config_epoch, &header.slots);
        }
        self.topology.set_role(id, Some(primary));
        self.note_change();
    }

    /// Takes a third node's word for a primary's slots.
    pub(super) fn on_update(&mut self, owner: NodeId, config_epoch: u64, slots: &SlotSet) {
        if self.knows(owner) && config_epoch > self.topology.nodes[&owner].config_epoch {
            self.note_primary(owner, config_epoch, slots);
        }
    }

    fn note_primary(&mut self, id: NodeId, epoch: u64, claimed: &SlotSet) {
        let node = &mut self.topology.nodes[&id];
        if epoch > node.config_epoch || !node.is(Flags::PRIMARY) {
            node.config_epoch = node.config_epoch.max(epoch);
            if !node.is(Flags::PRIMARY) {
                self.topology.set_role(id, None);
            }
            self.topology.current_epoch = self.topology.current_epoch.max(epoch);
            self.note_change();
        }
        let owned = &self.topology.nodes[&id].slots;
        if owned == claimed {
            self.disowned = self.disowned.without(claimed);
            return;
        }
        let (dropped, mut won) = (owned.without(claimed), claimed.without(owned));
        self.disowned = self.disowned.without(&claimed.intersection(owned)).union(&dropped);
        if self.topology.myself().is(Flags::PRIMARY) {
            // Only the operator ends an import.
            won = won.without(&self.topology.importing.keys().copied().collect());
        }
        for rival in self.topology.nodes().filter(|it| it.config_epoch >= epoch && it.is_voter()) {
            let is_myself = rival.is(Flags::MYSELF);
            let held =
                if is_myself { rival.slots.clone() } else { rival.slots.without(&self.disowned) };
            won = won.without(&held);
        }
        if !won.is_empty() {
            self.hand_over(&won, id, claimed.len());
        }
    }

    /// Gives slots to another primary, which claims `claimed` in all.
    fn hand_over(&mut self, slots: &SlotSet, to: NodeId, claimed: usize) {
        let leader = self.topology.my_leader();
        let (lost, shard_id) = (leader.slots.intersection(slots), leader.shard_id);
        self.assign(slots, Some(to));
        if lost.is_empty() {
            return;
        }
        self.topology.migrating.retain(|slot, _| !lost.contains(*slot));
        let is_failover = self.topology.nodes[&to].shard_id == shard_id || lost.len() == claimed;
        if self.topology.my_leader().slots.is_empty()
            && (is_failover || self.settings.allows_replica_migration)
        {
            self.follow(to);
        } else if self.topology.myself().is(Flags::PRIMARY) {
            self.lost = self.lost.union(&lost);
        }
    }

    pub(super) fn assign(&mut self, slots: &SlotSet, owner: Option<NodeId>) {
        let replicas_are_usual =
            self.topology.nodes().any(|it| it.is_voter() && it.is(Flags::MIGRATE_TO));
        let node = owner.and_then(|id| self.topology.nodes.get_mut(&id));
        if let Some(node) = node.filter(|node| node.slots.is_empty() && replicas_are_usual) {
            node.flags |= Flags::MIGRATE_TO;
        }
        self.topology.assign(slots, owner);
        self.disowned = self.disowned.without(slots);
        self.note_change();
    }

    /// Makes this node a replica.
    pub(super) fn follow(&mut self, primary: NodeId) {
        log::info!("This node now follows node {}", self.topology.nodes[&primary]);
        self.topology.set_role(self.my_id(), Some(primary));
        self.topology.migrating.clear();
        self.topology.importing.clear();
        self.lost = SlotSet::default();
        self.end_failovers();
        // What it had of its last primary says nothing about this one.
        self.progress = Default::default();
        self.note_own_change();
    }

    /// A replica whose primary has become a replica follows that one's primary.
    pub(super) fn follow_promoted_sibling(&mut self) {
        let next = self.topology.my_primary().and_then(|primary| primary.primary);
        let next = next.and_then(|id| self.topology.node(id));
        if let Some(node) = next.filter(|node| node.is(Flags::PRIMARY)) {
            self.follow(node.id);
        }
    }

    /// Tells a node that claims slots under an old epoch who has them now.
    fn correct(&mut self, header: &Header) {
        let leader = self.topology.leader_of(&self.topology.nodes[&header.sender]);
        if leader.slots == header.slots && leader.config_epoch <= header.config_epoch {
            return;
        }
        let contested = header.slots.without(&self.disowned);
        let newer = self.topology.nodes().find(|node| {
            node.config_epoch > header.config_epoch
                && node.id != header.sender
                && !node.slots.intersection(&contested).is_empty()
        });
        if let Some(node) = newer {
            let slots = node.slots.without(&self.disowned);
            let body = Body::Update { owner: node.id, config_epoch: node.config_epoch, slots };
            self.send_to(header.sender, &self.message(Kind::Update, body));
        }
    }

    /// Of two primaries with one config epoch, the one with the lower id takes a new one.
    fn resolve_collision(&mut self, id: NodeId) {
        let (myself, other) = (self.topology.myself(), &self.topology.nodes[&id]);
        if myself.is(Flags::PRIMARY) && myself.config_epoch == other.config_epoch && myself.id < id
        {
            self.take_new_epoch();
        }
    }

    /// Takes a config epoch above all known ones, without an election.
    pub(super) fn take_new_epoch(&mut self) {
        self.topology.current_epoch += 1;
        self.topology.myself_mut().config_epoch = self.topology.current_epoch;
        log::info!("This node's config epoch is now {}", self.topology.current_epoch);
        self.note_own_change();
    }
}
