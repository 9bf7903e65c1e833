//! Tickets, queues, borrowing and the rendezvous.
//!
//! Invariant: a lane with work always has a thread that must come back to it. That is whoever holds
//! its shard, or the last to arrive at the rendezvous that holds it, or a thread that has the lane
//! among its [`Errands`], or the owner to which a runner handed it over. A holder returns a shard
//! under the lock of its queue, so it cannot miss a part that a sender failed to claim.

use crate::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering};
use crate::sync::{Mutex, lock};
use crate::{Lane, LaneSet};
use crossbeam_utils::CachePadded;
use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

/// What the sequencer must know of a round's contents.
pub trait Plan {
    type Shard;

    /// Every lane with a part in the round. Never empty.
    fn lanes(&self) -> LaneSet;

    /// The lanes that lend their shards to the round's rendezvous, if it has one.
    fn gathered(&self) -> LaneSet;

    /// Whether a gathered lane has more to do after the rendezvous.
    fn resumes(&self, lane: Lane) -> bool;
}

/// The side of the rendezvous on which a part runs. Without one, all is `Before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Before,
    After,
}

/// A plan, with its place in the order and its progress.
pub struct Round<P: Plan> {
    pub plan: P,
    ticket: AtomicU64,
    time: AtomicI64,
    unfinished: AtomicUsize,
    lent: Mutex<Vec<(Lane, Box<P::Shard>)>>,
}

impl<P: Plan> Round<P> {
    pub fn new(plan: P) -> Self {
        Self {
            plan,
            ticket: AtomicU64::new(0),
            time: AtomicI64::new(0),
            unfinished: AtomicUsize::new(0),
            lent: Mutex::new(Vec::new()),
        }
    }

    /// Tickets count from 0 without gaps.
    pub fn ticket(&self) -> u64 {
        self.ticket.load(Ordering::Relaxed)
    }

    /// The one time that every shard sees.
    pub fn time(&self) -> i64 {
        self.time.load(Ordering::Relaxed)
    }
}

impl<P: Plan> Deref for Round<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.plan
    }
}

/// The thread that executes parts.
pub trait Runner<P: Plan> {
    /// Runs one lane's part. `others` are the lanes that wait for this thread meanwhile.
    fn run(&mut self, round: &Round<P>, phase: Phase, shard: &mut Box<P::Shard>, others: &[Lane]);

    /// Runs the rendezvous over the lent shards, which are in lane order.
    fn run_gathered(&mut self, round: &Round<P>, shards: &mut [Box<P::Shard>], others: &[Lane]);

    /// Called once for each round, on the thread that finished its last part.
    fn finished(&mut self, round: Arc<Round<P>>);

    /// Whether the thread should go back to its other duties.
    fn is_tired(&mut self) -> bool;

    /// Must see to it that some thread takes the lane among its errands.
    fn hand_over(&mut self, lane: Lane);
}

/// The lanes that one thread has yet to visit, the last added first.
pub struct Errands<P: Plan> {
    lanes: Vec<Lane>,
    loan: Vec<Box<P::Shard>>,
}

impl<P: Plan> Default for Errands<P> {
    fn default() -> Self {
        Self { lanes: Vec::new(), loan: Vec::new() }
    }
}

impl<P: Plan> Errands<P> {
    pub fn add(&mut self, lane: Lane) {
        self.lanes.push(lane);
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }
}

type Part<P> = (Arc<Round<P>>, Phase);

struct Queue<P: Plan> {
    parts: VecDeque<Part<P>>,
    /// Absent while a thread or a rendezvous holds it.
    shard: Option<Box<P::Shard>>,
}

struct Counter<G> {
    next_ticket: u64,
    gate: G,
}

/// The queues of all lanes. `G` is state that only the holder of the ticket lock may consult.
pub struct Sequencer<P: Plan, G> {
    counter: CachePadded<Mutex<Counter<G>>>,
    queues: Box<[CachePadded<Mutex<Queue<P>>>]>,
}

impl<P: Plan, G> Sequencer<P, G> {
    pub fn new(shards: impl IntoIterator<Item = P::Shard>, gate: G) -> Self {
        let queue = |shard| Queue { parts: VecDeque::new(), shard: Some(Box::new(shard)) };
        Self {
            counter: Mutex::new(Counter { next_ticket: 0, gate }).into(),
            queues: shards.into_iter().map(|shard| Mutex::new(queue(shard)).into()).collect(),
        }
    }

    /// Gives the round its ticket and queues its parts, unless `admit` finds its plan stale.
    /// `admit` runs under the ticket lock, and returns the round's time. The caller must then visit
    /// the round's lanes.
    pub fn submit<Stale>(
        &self,
        round: &Arc<Round<P>>,
        admit: impl FnOnce(&mut G) -> Result<i64, Stale>,
    ) -> Result<(), Stale> {
        let lanes = round.lanes();
        round.unfinished.store(lanes.len(), Ordering::Relaxed);
        let mut counter = lock(&self.counter);
        round.time.store(admit(&mut counter.gate)?, Ordering::Relaxed);
        round.ticket.store(counter.next_ticket, Ordering::Relaxed);
        counter.next_ticket += 1;
        for lane in lanes.iter() {
            lock(&self.queues[lane]).parts.push_back((Arc::clone(round), Phase::Before));
        }
        Ok(())
    }

    /// Consults or changes the gate between two tickets.
    pub fn with_gate<T>(&self, visit: impl FnOnce(&mut G) -> T) -> T {
        visit(&mut lock(&self.counter).gate)
    }

    /// Whether the lane has work and nobody holds its shard. Only a hint.
    pub fn is_neglected(&self, lane: Lane) -> bool {
        let queue = lock(&self.queues[lane]);
        queue.shard.is_some() && !queue.parts.is_empty()
    }

    /// The rounds in a lane's queue that are `wanted`.
    pub fn waiting(&self, lane: Lane, wanted: impl Fn(&Round<P>) -> bool) -> Vec<Arc<Round<P>>> {
        let queue = lock(&self.queues[lane]);
        queue.parts.iter().map(|(round, _)| round).filter(|round| wanted(round)).cloned().collect()
    }

    /// Drains every lane among the errands whose shard is free. Never waits.
    pub fn drive(&self, errands: &mut Errands<P>, runner: &mut impl Runner<P>) {
        while let Some(lane) = errands.lanes.pop() {
            let mut held = None;
            while let Some((part, shard)) = self.next_part(lane, held, runner) {
                held = self.run_part(lane, part, shard, errands, runner);
                if held.is_none() {
                    break;
                }
            }
        }
    }

    /// Takes the lane's next part with its shard, or else leaves the shard in the lane.
    fn next_part(
        &self,
        lane: Lane,
        held: Option<Box<P::Shard>>,
        runner: &mut impl Runner<P>,
    ) -> Option<(Part<P>, Box<P::Shard>)> {
        let is_tired = runner.is_tired();
        let mut queue = lock(&self.queues[lane]);
        let shard = held.or_else(|| queue.shard.take())?;
        if !is_tired && let Some(part) = queue.parts.pop_front() {
            return Some((part, shard));
        }
        queue.shard = Some(shard);
        let has_work = !queue.parts.is_empty();
        drop(queue);
        if has_work {
            runner.hand_over(lane);
        }
        None
    }

    /// Returns the shard, unless it went to a rendezvous.
    fn run_part(
        &self,
        lane: Lane,
        (round, phase): Part<P>,
        mut shard: Box<P::Shard>,
        errands: &mut Errands<P>,
        runner: &mut impl Runner<P>,
    ) -> Option<Box<P::Shard>> {
        runner.run(&round, phase, &mut shard, &errands.lanes);
        let gathered = round.gathered();
        if phase == Phase::After || !gathered.contains(lane) {
            finish(round, 1, runner);
            return Some(shard);
        }

        let mut lent = lock(&round.lent);
        lent.push((lane, shard));
        if lent.len() < gathered.len() {
            return None;
        }
        lent.sort_unstable_by_key(|(lane, _)| *lane);
        errands.loan.extend(lent.drain(..).map(|(_, shard)| shard));
        drop(lent);
        runner.run_gathered(&round, &mut errands.loan, &errands.lanes);

        let mut finished_parts = 0;
        for (lane, shard) in gathered.iter().zip(errands.loan.drain(..)) {
            let mut queue = lock(&self.queues[lane]);
            queue.shard = Some(shard);
            if round.resumes(lane) {
                queue.parts.push_front((Arc::clone(&round), Phase::After));
            } else {
                finished_parts += 1;
            }
            if !queue.parts.is_empty() {
                errands.lanes.push(lane);
            }
        }
        if finished_parts > 0 {
            finish(round, finished_parts, runner);
        }
        None
    }
}

fn finish<P: Plan>(round: Arc<Round<P>>, parts: usize, runner: &mut impl Runner<P>) {
    if round.unfinished.fetch_sub(parts, Ordering::AcqRel) == parts {
        runner.finished(round);
    }
}
