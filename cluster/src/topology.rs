//! The cluster as one node sees it: all that `nodes.conf` keeps.
//!
//! Invariant: no slot has two owners, and the node itself is the first of the nodes.

use crate::{Address, Flags, Node, NodeId, SLOTS, Slot, SlotSet};
use indexmap::IndexMap;
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Topology {
    pub(crate) nodes: IndexMap<NodeId, Node>,
    pub current_epoch: u64,
    pub(crate) last_vote_epoch: u64,
    /// The slots that are leaving this node's shard, and where to.
    pub migrating: BTreeMap<Slot, NodeId>,
    /// The slots that are coming to it, and where from.
    pub importing: BTreeMap<Slot, NodeId>,
}

/// The figures of CLUSTER INFO.
#[derive(Default)]
pub struct Health {
    pub slots_assigned: usize,
    pub slots_pfail: usize,
    pub slots_fail: usize,
    /// The primaries that have slots.
    pub size: usize,
    /// Those of them that this node has heard from, and does not suspect.
    pub reachable: usize,
}

impl Health {
    pub fn is_covered(&self) -> bool {
        self.slots_assigned == SLOTS && self.slots_fail == 0
    }

    pub fn quorum(&self) -> usize {
        self.size / 2 + 1
    }
}

impl Topology {
    /// A cluster of only this node.
    pub fn of(mut myself: Node) -> Self {
        myself.flags |= Flags::MYSELF;
        Self {
            nodes: IndexMap::from([(myself.id, myself)]),
            current_epoch: 0,
            last_vote_epoch: 0,
            migrating: BTreeMap::new(),
            importing: BTreeMap::new(),
        }
    }

    /// A new primary without slots.
    pub fn fresh(random: &mut fastrand::Rng) -> Self {
        let myself = Node::new(NodeId::random(random), Flags::PRIMARY, Address::default());
        Self::of(Node { shard_id: NodeId::random(random), ..myself })
    }

    /// The node's slots must have no owner yet. One that is known already is left as it is.
    pub fn add(&mut self, node: Node) {
        self.nodes.entry(node.id).or_insert(node);
    }

    pub fn myself(&self) -> &Node {
        &self.nodes[0]
    }

    pub(crate) fn myself_mut(&mut self) -> &mut Node {
        &mut self.nodes[0]
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    /// A node's place in [`Self::nodes`].
    pub fn index_of(&self, id: NodeId) -> Option<usize> {
        self.nodes.get_index_of(&id)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> + Clone {
        self.nodes.values()
    }

    /// The primary that this node follows, if it is a replica.
    pub fn my_primary(&self) -> Option<&Node> {
        self.node(self.myself().primary?)
    }

    /// The node whose slots and config epoch stand for this one's: its primary, or else itself.
    pub fn leader_of<'a>(&'a self, node: &'a Node) -> &'a Node {
        node.primary.and_then(|id| self.node(id)).unwrap_or(node)
    }

    pub fn my_leader(&self) -> &Node {
        self.leader_of(self.myself())
    }

    pub fn replicas_of(&self, primary: NodeId) -> impl Iterator<Item = &Node> + Clone {
        self.nodes().filter(move |node| node.primary == Some(primary))
    }

    pub fn owner(&self, slot: Slot) -> Option<&Node> {
        self.nodes().find(|node| node.slots.contains(slot))
    }

    /// Takes the slots from whoever has them, and gives them to `owner`.
    pub(crate) fn assign(&mut self, slots: &SlotSet, owner: Option<NodeId>) {
        for node in self.nodes.values_mut() {
            if Some(node.id) == owner {
                node.slots = node.slots.union(slots);
            } else if !node.slots.intersection(slots).is_empty() {
                node.slots = node.slots.without(slots);
            }
        }
    }

    /// Makes a node a primary, or a replica of `primary`, which takes its slots away.
    pub(crate) fn set_role(&mut self, id: NodeId, primary: Option<NodeId>) {
        let node = &mut self.nodes[&id];
        let was_replica = node.primary.is_some();
        let former = std::mem::replace(&mut node.primary, primary);
        node.flags -= Flags::ROLE | Flags::MIGRATE_TO;
        if primary.is_some() {
            node.flags |= Flags::REPLICA;
            node.slots = SlotSet::default();
        } else {
            node.flags |= Flags::PRIMARY;
            node.flags.set(Flags::MIGRATE_TO, was_replica);
        }
        // A primary whose last replica has left on purpose is not an orphan.
        for primary in [former, primary].into_iter().flatten() {
            let has_replicas = self.replicas_of(primary).next().is_some();
            if let Some(primary) = self.nodes.get_mut(&primary) {
                primary.flags.set(Flags::MIGRATE_TO, has_replicas);
            }
        }
        self.share_shard_id(primary.unwrap_or(id));
    }

    /// Puts a primary's replicas in its shard.
    pub(crate) fn share_shard_id(&mut self, primary: NodeId) {
        let Some(shard_id) = self.node(primary).map(|node| node.shard_id) else { return };
        for node in self.nodes.values_mut().filter(|node| node.primary == Some(primary)) {
            node.shard_id = shard_id;
        }
    }

    pub fn health(&self) -> Health {
        let mut health = Health::default();
        for node in self.nodes().filter(|node| !node.slots.is_empty()) {
            health.slots_assigned += node.slots.len();
            health.size += 1;
            if node.is(Flags::FAIL) {
                health.slots_fail += node.slots.len();
            } else if node.is(Flags::PFAIL) {
                health.slots_pfail += node.slots.len();
            } else if node.heard.is_some() || node.is(Flags::MYSELF) {
                health.reachable += 1;
            }
        }
        health
    }
}
