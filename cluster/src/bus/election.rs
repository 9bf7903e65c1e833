//! How a replica replaces its primary: by election after a failure, or on request.
//!
//! ```text
//! replica                                   its primary          every primary with slots
//!    │ ── pause request (manual only) ─────────▶ │ stops writes
//!    │ ◀──────────── paused, at this offset ──── │
//!    │ catches up, or waits by its rank
//!    │ ── vote request, in a new epoch ─────────────────────────────────▶ │ saves its vote
//!    │ ◀───────────────────────────────────────────────────────── vote ── │
//!    │ with a majority, takes the slots under that epoch
//! ```
//!
//! Invariant: a primary votes once in an epoch, so an epoch has at most one winner.

use super::{Cluster, Progress};
use crate::message::Header;
use crate::{Body, Flags, Kind, NodeId};
use std::collections::BTreeSet;

const MANUAL_TIMEOUT: i64 = 5000;
/// The primary stays paused well past the replica's deadline, so that news of a win can reach it.
const PAUSE: i64 = 2 * MANUAL_TIMEOUT;
/// Time for FAIL to reach the voters, and for siblings to tell each other their offsets.
const SPREAD: i64 = 500;
/// A replica waits this long for each sibling that has more of the stream.
const RANK_DELAY: i64 = 1000;

pub(crate) struct Election {
    starts: i64,
    rank: usize,
    /// Set once the votes have been asked for.
    pub epoch: Option<u64>,
    votes: BTreeSet<NodeId>,
}

/// CLUSTER FAILOVER, on the replica.
pub(super) struct ManualFailover {
    deadline: i64,
    is_forced: bool,
    /// The offset to reach before asking for votes, once the primary has told it.
    target: Option<u64>,
}

/// CLUSTER FAILOVER, on the primary.
pub(super) struct Handover {
    pub replica: NodeId,
    number: u64,
    deadline: i64,
    /// Set once the last write is in the stream.
    pub offset: Option<u64>,
}

impl Cluster {
    pub(super) fn end_failovers(&mut self) {
        self.election = None;
        self.manual_failover = None;
        self.handover = None;
        self.version += 1;
    }

    pub(super) fn begin_manual_failover(&mut self, primary: NodeId, is_forced: bool) {
        let deadline = self.now.monotonic + MANUAL_TIMEOUT;
        self.election = None;
        self.manual_failover = Some(ManualFailover { deadline, is_forced, target: None });
        if !is_forced {
            self.send_to(primary, &self.message(Kind::PauseRequest, Body::Empty));
        }
        self.run_election();
    }

    pub(super) fn on_pause_request(&mut self, replica: NodeId) {
        let (myself, node) = (self.topology.myself(), &self.topology.nodes[&replica]);
        if myself.is(Flags::PRIMARY) && node.primary == Some(myself.id) {
            log::info!("Pausing writes, since node {node} asks to take over");
            self.version += 1;
            let (number, deadline) = (self.version, self.now.monotonic + PAUSE);
            self.handover = Some(Handover { replica, number, deadline, offset: None });
        }
    }

    /// While writes must be paused, a number to give to [`Self::paused`] once they are.
    pub fn pause(&self) -> Option<u64> {
        self.handover.as_ref().map(|handover| handover.number)
    }

    /// Every write from before that pause is in the stream, which ends at `offset`.
    pub fn paused(&mut self, number: u64, offset: u64) {
        if let Some(handover) = self.handover.as_mut().filter(|it| it.number == number) {
            handover.offset = Some(offset);
            let replica = handover.replica;
            self.send_heartbeat(Kind::Ping, replica);
        }
    }

    pub(super) fn on_primary_paused(&mut self, header: &Header) {
        if self.topology.myself().primary == Some(header.sender)
            && let Some(failover) = &mut self.manual_failover
        {
            failover.target.get_or_insert(header.offset);
        }
    }

    pub(super) fn expire_manual_failover(&mut self) {
        let deadlines = [
            self.manual_failover.as_ref().map(|failover| failover.deadline),
            self.handover.as_ref().map(|handover| handover.deadline),
        ];
        if deadlines.into_iter().flatten().any(|deadline| deadline < self.now.monotonic) {
            log::warn!("The manual failover has timed out");
            self.end_failovers();
        }
    }

    /// Whether this node should now try to replace its primary, and if so whether on request.
    fn candidacy(&self) -> Option<bool> {
        let primary = self.topology.my_primary().filter(|primary| !primary.slots.is_empty())?;
        let Progress { offset, is_linked, .. } = self.progress;
        let is_ready = |failover: &ManualFailover| {
            failover.is_forced || is_linked && failover.target.is_some_and(|it| offset >= it)
        };
        if self.manual_failover.as_ref().is_some_and(is_ready) {
            return Some(true);
        }
        // The primary was silent for a node timeout before anyone could call it failed.
        let age = self.progress.heard.map(|at| self.since(at) - self.settings.node_timeout);
        let is_fresh =
            self.settings.max_data_age.is_none_or(|most| age.is_some_and(|it| it <= most));
        (primary.is(Flags::FAIL) && is_fresh && !self.settings.never_fails_over).then_some(false)
    }

    /// How many replicas that could stand have more of the primary's stream.
    fn rank(&self) -> usize {
        let siblings = self.topology.replicas_of(self.topology.my_leader().id);
        let rivals = siblings.filter(|it| !it.is(Flags::MYSELF | Flags::NOFAILOVER | Flags::FAIL));
        rivals.filter(|node| node.offset > self.progress.offset).count()
    }

    pub(super) fn run_election(&mut self) {
        let Some(is_manual) = self.candidacy() else { return };
        let (now, rank) = (self.now.monotonic, if is_manual { 0 } else { self.rank() });
        let timeout = (2 * self.settings.node_timeout).max(2000);
        let earlier = self.election.take().filter(|election| now - election.starts <= 2 * timeout);
        let mut election = earlier.unwrap_or_else(|| {
            let delay = if is_manual { 0 } else { self.prepare_voters() };
            let primary = self.topology.myself().primary;
            self.announce(|node| node.primary == primary);
            Election { starts: now + delay, rank: 0, epoch: None, votes: BTreeSet::new() }
        });
        if election.epoch.is_none() && rank > election.rank {
            election.starts += (rank - election.rank) as i64 * RANK_DELAY;
            election.rank = rank;
        }
        if (0..=timeout).contains(&(now - election.starts)) {
            match election.epoch {
                None => election.epoch = Some(self.request_votes()),
                Some(epoch) if election.votes.len() >= self.topology.health().quorum() => {
                    log::warn!("This node has won the election of epoch {epoch}");
                    self.topology.myself_mut().config_epoch = epoch;
                    return self.replace_primary();
                }
                Some(_) => {}
            }
        }
        self.election = Some(election);
    }

    /// Returns how long to wait before asking for votes. The random part keeps candidates apart.
    fn prepare_voters(&mut self) -> i64 {
        let primary = self.topology.my_leader();
        let is_alone = self.topology.replicas_of(primary.id).count() == 1;
        if is_alone && self.since(primary.failed_at) < SPREAD && primary.heard.is_some() {
            // On each link this comes ahead of the request, so there is nothing else to wait for.
            self.broadcast(&self.message(Kind::Fail, Body::Failed(primary.id)), |_| true);
            return self.random.i64(0..SPREAD);
        }
        SPREAD + self.random.i64(0..SPREAD)
    }

    fn request_votes(&mut self) -> u64 {
        self.topology.current_epoch += 1;
        self.is_unsaved = true;
        log::info!("Asking for votes in epoch {}", self.topology.current_epoch);
        self.broadcast(&self.message(Kind::VoteRequest, Body::Empty), |_| true);
        self.topology.current_epoch
    }

    pub(super) fn on_vote_request(&mut self, request: &Header) {
        let Some(primary) = request.primary.filter(|_| self.topology.myself().is_voter()) else {
            return;
        };
        if let Some(reason) = self.objection(request, primary) {
            return log::info!("No vote for node {}, since {reason}", request.sender);
        }
        self.topology.last_vote_epoch = request.current_epoch;
        self.topology.nodes[&primary].voted_at = Some(self.now.monotonic);
        self.is_unsaved = true;
        log::info!("Voting for node {} in epoch {}", request.sender, request.current_epoch);
        self.send_to(request.sender, &self.message(Kind::Vote, Body::Empty));
    }

    fn objection(&self, request: &Header, primary: NodeId) -> Option<&'static str> {
        let Some(primary) = self.topology.node(primary) else {
            return Some("its primary is unknown");
        };
        let is_recent = |at: i64| self.since(at) < 2 * self.settings.node_timeout;
        let claimed = request.slots.without(&self.disowned);
        let mut newer = self.topology.nodes().filter(|it| it.config_epoch > request.config_epoch);
        if request.current_epoch < self.topology.current_epoch {
            Some("its epoch is over")
        } else if request.current_epoch <= self.topology.last_vote_epoch {
            Some("this node has voted in that epoch")
        } else if !request.is_forced && !primary.is(Flags::FAIL) {
            Some("its primary is up")
        } else if !request.is_forced && primary.voted_at.is_some_and(is_recent) {
            Some("this node has just voted to replace that primary")
        } else if newer.any(|node| !node.slots.intersection(&claimed).is_empty()) {
            Some("some of its slots have a newer owner")
        } else {
            None
        }
    }

    pub(super) fn on_vote(&mut self, vote: &Header) {
        if self.topology.nodes[&vote.sender].is_voter()
            && let Some(election) = &mut self.election
            && election.epoch == Some(vote.current_epoch)
        {
            election.votes.insert(vote.sender);
            self.run_election();
        }
    }

    /// Takes the primary's slots. This node's config epoch must already be the higher.
    pub(super) fn replace_primary(&mut self) {
        let (id, slots) = (self.my_id(), self.topology.my_leader().slots.without(&self.disowned));
        self.topology.set_role(id, None);
        self.assign(&slots, Some(id));
        self.end_failovers();
        self.note_own_change();
        self.update_state();
    }
}
