//! Replica migration: a spare replica moves to a primary that has lost all of its own.
//!
//! No vote is needed. Only the replica with the lowest id, among those of the best covered primaries,
//! moves, so nodes that see the same cluster choose the same one.

use super::Cluster;
use crate::{Flags, NodeId};
use std::collections::HashMap;

/// After a failover, the old primary's replicas need a moment to find the new one.
const ORPHAN_DELAY: i64 = 5000;

impl Cluster {
    pub(super) fn migrate_to_orphan(&mut self) {
        if self.topology.my_primary().is_none() || !self.settings.allows_replica_migration {
            return;
        }
        let mut replicas = HashMap::<NodeId, Vec<NodeId>>::new();
        for node in self.topology.nodes().filter(|node| !node.is(Flags::FAILING)) {
            if let Some(primary) = node.primary {
                replicas.entry(primary).or_default().push(node.id);
            }
        }
        let (now, mut target) = (self.now.monotonic, None);
        for node in self.topology.nodes.values_mut() {
            let is_orphan = node.is_voter()
                && node.is(Flags::MIGRATE_TO)
                && !node.is(Flags::FAIL)
                && !replicas.contains_key(&node.id);
            node.orphaned_at = is_orphan.then(|| node.orphaned_at.unwrap_or(now));
            if node.orphaned_at.is_some_and(|at| now - at > ORPHAN_DELAY) {
                target = target.max(Some(node.id));
            }
        }
        replicas.retain(|id, _| self.topology.node(*id).is_some_and(|it| !it.is(Flags::FAIL)));
        let most = replicas.values().map(Vec::len).max().unwrap_or(0);
        let spare = replicas.values().filter(|ids| ids.len() == most).flatten().min();
        if let Some(target) = target
            && self.is_up
            && most > self.settings.migration_barrier.max(1)
            && spare == Some(&self.my_id())
        {
            self.follow(target);
        }
    }
}
