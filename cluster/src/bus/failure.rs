//! Failure detection, and whether the cluster is up.
//!
//! ```text
//! healthy ── silent for the node timeout ──▶ PFAIL ── most primaries agree ──▶ FAIL, told to all
//! ```
//!
//! Invariant: a primary that reaches no majority of the primaries is down, and takes no writes.

use super::Cluster;
use crate::{Body, Flags, Kind, Node, NodeId};

impl Cluster {
    pub(super) fn suspect_silent_nodes(&mut self) {
        let (now, timeout) = (self.now.monotonic, self.settings.node_timeout);
        // A pong may be queued behind much other traffic, which shows life just as well.
        let is_silent = |node: &Node| match node.ping_sent {
            Some(sent) => now - sent.max(node.heard.unwrap_or(sent)) > timeout,
            None => node.is(Flags::NOADDR) && now - node.heard.unwrap_or(node.failed_at) > timeout,
        };
        let mut suspected = Vec::new();
        self.has_suspects = false;
        for node in self.topology.nodes.values_mut() {
            node.reports.retain(|(_, at)| now - at <= 2 * timeout);
            if !node.is(Flags::FAILING | Flags::MYSELF | Flags::HANDSHAKE) && is_silent(node) {
                log::debug!("Node {node} does not answer");
                node.flags |= Flags::PFAIL;
                suspected.push(node.id);
            }
            self.has_suspects |= node.is(Flags::PFAIL);
        }
        for id in &suspected {
            self.fail_if_agreed(*id);
        }
        // The other primaries are told at once, so that they need not wait for the next ping.
        let is_urgent = |id: &NodeId| {
            let node = &self.topology.nodes[id];
            node.is_voter() && node.is(Flags::PFAIL)
        };
        if self.topology.myself().is_voter() && suspected.iter().any(is_urgent) {
            self.announce(Node::is_voter);
        }
    }

    pub(super) fn fail_if_agreed(&mut self, id: NodeId) {
        let node = &self.topology.nodes[&id];
        let agreeing = node.reports.len() + usize::from(self.topology.myself().is_voter());
        if node.is(Flags::PFAIL) && agreeing >= self.topology.health().quorum() {
            self.on_fail(id);
            self.broadcast(&self.message(Kind::Fail, Body::Failed(id)), |_| true);
        }
    }

    pub(super) fn on_fail(&mut self, id: NodeId) {
        let node = self.topology.nodes.get_mut(&id);
        if let Some(node) = node.filter(|it| !it.is(Flags::FAIL | Flags::MYSELF | Flags::HANDSHAKE))
        {
            log::warn!("Node {node} has failed, as most primaries agree");
            node.flags = (node.flags - Flags::PFAIL) | Flags::FAIL;
            node.failed_at = self.now.monotonic;
            self.note_change();
        }
    }

    pub(super) fn on_pong(&mut self, id: NodeId) {
        let node = &mut self.topology.nodes[&id];
        node.pong_received = Some(self.now.monotonic);
        node.ping_sent = None;
        node.flags -= Flags::PFAIL;
        // A primary with slots stays failed for a while, so that an election under way can end.
        let has_waited = self.now.monotonic - node.failed_at > 2 * self.settings.node_timeout;
        if node.is(Flags::FAIL) && (has_waited || !node.is_voter()) {
            log::info!("Node {node} answers again");
            node.flags -= Flags::FAIL;
            self.note_change();
        }
    }

    pub(super) fn update_state(&mut self) {
        let health = self.topology.health();
        let has_majority = health.reachable >= health.quorum();
        let is_cut_off = !has_majority && health.slots_pfail + health.slots_fail > 0;
        if is_cut_off {
            self.down_until = self.now.monotonic + self.settings.node_timeout.clamp(500, 5000);
        }
        let must_wait = self.topology.myself().is(Flags::PRIMARY)
            && !self.is_up
            && self.now.monotonic < self.down_until;
        let is_up = has_majority
            && !must_wait
            && (health.is_covered() || !self.settings.requires_full_coverage);
        if is_up != self.is_up {
            log::warn!("The cluster is {}", if is_up { "up" } else { "down" });
            self.is_up = is_up;
            self.version += 1;
        }
    }
}
