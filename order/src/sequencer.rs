//! Tickets, the shards' queues and the barriers.
//!
//! Invariant: a shard with queued work always has a thread that will come back to it. That is the
//! thread that holds it, or the last to arrive at the barrier that holds it, or a thread that has
//! it in its [`RunList`], or the owner to which a runner handed it over. A holder puts a shard back
//! under the lock of its queue, so it cannot miss a batch whose sender found the shard taken.
//!
//! Lock order: the ticket lock, then one queue at a time.

use crate::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering};
use crate::sync::{Mutex, lock};
use crate::{ShardId, ShardSet};
use crossbeam_utils::CachePadded;
use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

/// What the sequencer must know of a round's contents.
pub trait Plan {
    type Shard;

    /// Every shard that has a batch in the round. Never empty when the round is submitted.
    fn shard_ids(&self) -> ShardSet;

    /// The barrier at which a shard stops next. Barriers are numbered, and every shard must meet
    /// its own in ascending order, or they would deadlock.
    fn next_barrier(&self, shard_id: ShardId, phase: Phase) -> Option<usize>;

    fn barrier_shards(&self, barrier: usize) -> ShardSet;

    /// Whether a shard of a barrier has ops or barriers after it.
    fn resumes(&self, shard_id: ShardId, barrier: usize) -> bool;
}

/// Which part of a shard batch runs. Each part ends at the shard's next barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Start,
    /// What follows the barrier of this number.
    After(usize),
}

/// A shard that waits at a barrier.
struct Arrival<S> {
    barrier: usize,
    shard_id: ShardId,
    shard: Box<S>,
}

/// A plan, with its position in the order and its progress.
pub struct Round<P: Plan> {
    pub plan: P,
    ticket: AtomicU64,
    time: AtomicI64,
    unfinished: AtomicUsize,
    arrived: Mutex<Vec<Arrival<P::Shard>>>,
}

impl<P: Plan> Round<P> {
    pub fn new(plan: P) -> Self {
        Self {
            plan,
            ticket: AtomicU64::new(0),
            time: AtomicI64::new(0),
            unfinished: AtomicUsize::new(0),
            arrived: Mutex::new(Vec::new()),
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

/// The thread that executes shard batches.
pub trait Runner<P: Plan> {
    /// Runs one shard's batch. `others` are the shards still in this thread's run list.
    fn run(
        &mut self,
        round: &Round<P>,
        phase: Phase,
        shard: &mut Box<P::Shard>,
        others: &[ShardId],
    );

    /// Runs a barrier over its shards, which are in order of id.
    fn run_barrier(
        &mut self,
        round: &Round<P>,
        barrier: usize,
        shards: &mut [Box<P::Shard>],
        others: &[ShardId],
    );

    /// Called once for each round, on the thread that finished its last shard batch.
    fn finished(&mut self, round: Arc<Round<P>>);
    /// Whether [`Self::finished`] has so much to do for this round that no shard should wait for it.
    fn finishes_slowly(&self, round: &Round<P>) -> bool;

    /// Whether the thread should go back to its other duties.
    fn should_yield(&mut self) -> bool;

    /// Must make some thread add the shard to its [`RunList`].
    fn hand_over(&mut self, shard_id: ShardId);
}

/// The shards that one thread has yet to visit, the last added first.
pub struct RunList<P: Plan> {
    shards: Vec<ShardId>,
    held_shards: Vec<Box<P::Shard>>,
}

impl<P: Plan> Default for RunList<P> {
    fn default() -> Self {
        Self { shards: Vec::new(), held_shards: Vec::new() }
    }
}

impl<P: Plan> RunList<P> {
    pub fn add(&mut self, shard_id: ShardId) {
        self.shards.push(shard_id);
    }

    pub fn is_empty(&self) -> bool {
        self.shards.is_empty()
    }
}

type ShardBatch<P> = (Arc<Round<P>>, Phase);

struct ShardQueue<P: Plan> {
    shard_batches: VecDeque<ShardBatch<P>>,
    /// `None` while a thread or a barrier holds the shard.
    shard: Option<Box<P::Shard>>,
}

struct Counter<G> {
    next_ticket: u64,
    gate: G,
}

/// The queues of all shards. `G` is state that only the holder of the ticket lock may consult.
pub struct Sequencer<P: Plan, G> {
    counter: CachePadded<Mutex<Counter<G>>>,
    queues: Box<[CachePadded<Mutex<ShardQueue<P>>>]>,
}

impl<P: Plan, G> Sequencer<P, G> {
    pub fn new(shards: impl IntoIterator<Item = P::Shard>, gate: G) -> Self {
        let queue =
            |shard| ShardQueue { shard_batches: VecDeque::new(), shard: Some(Box::new(shard)) };
        Self {
            counter: Mutex::new(Counter { next_ticket: 0, gate }).into(),
            queues: shards.into_iter().map(|shard| Mutex::new(queue(shard)).into()).collect(),
        }
    }

    /// Gives the round its ticket and queues its shard batches, unless `admit` finds its plan
    /// stale. `admit` runs under the ticket lock, gets the ticket and returns the round's time. The
    /// caller must then visit the round's shards.
    pub fn submit<Stale>(
        &self,
        round: &Arc<Round<P>>,
        admit: impl FnOnce(&mut G, u64) -> Result<i64, Stale>,
    ) -> Result<(), Stale> {
        let shards = round.shard_ids();
        round.unfinished.store(shards.len(), Ordering::Relaxed);
        let mut counter = lock(&self.counter);
        let ticket = counter.next_ticket;
        round.time.store(admit(&mut counter.gate, ticket)?, Ordering::Relaxed);
        round.ticket.store(ticket, Ordering::Relaxed);
        counter.next_ticket += 1;
        for shard_id in shards.iter() {
            lock(&self.queues[shard_id]).shard_batches.push_back((Arc::clone(round), Phase::Start));
        }
        Ok(())
    }

    /// Consults or changes the gate between two tickets.
    pub fn with_gate<T>(&self, visit: impl FnOnce(&mut G) -> T) -> T {
        visit(&mut lock(&self.counter).gate)
    }

    /// Whether the shard has queued work and no thread holds it. The answer may be stale at once.
    pub fn is_neglected(&self, shard_id: ShardId) -> bool {
        let queue = lock(&self.queues[shard_id]);
        queue.shard.is_some() && !queue.shard_batches.is_empty()
    }

    /// The rounds in a shard's queue that are `wanted`.
    pub fn waiting(
        &self,
        shard_id: ShardId,
        wanted: impl Fn(&Round<P>) -> bool,
    ) -> Vec<Arc<Round<P>>> {
        let queue = lock(&self.queues[shard_id]);
        queue
            .shard_batches
            .iter()
            .map(|(round, _)| round)
            .filter(|round| wanted(round))
            .cloned()
            .collect()
    }

    /// Runs the queued batches of each shard in `run_list`. A shard that another thread holds is
    /// skipped, since that thread will run them.
    pub fn drive(&self, run_list: &mut RunList<P>, runner: &mut impl Runner<P>) {
        while let Some(shard_id) = run_list.shards.pop() {
            let mut held = None;
            while let Some((shard_batch, shard)) = self.next_batch(shard_id, held, runner) {
                held = self.run_batch(shard_id, shard_batch, shard, run_list, runner);
                if held.is_none() {
                    break;
                }
            }
        }
    }

    /// Takes the shard and its next batch. If there is none, or the runner must yield, puts the
    /// shard back in its queue.
    fn next_batch(
        &self,
        shard_id: ShardId,
        held: Option<Box<P::Shard>>,
        runner: &mut impl Runner<P>,
    ) -> Option<(ShardBatch<P>, Box<P::Shard>)> {
        let should_yield = runner.should_yield();
        let mut queue = lock(&self.queues[shard_id]);
        let shard = held.or_else(|| queue.shard.take())?;
        if !should_yield && let Some(shard_batch) = queue.shard_batches.pop_front() {
            return Some((shard_batch, shard));
        }
        queue.shard = Some(shard);
        let has_work = !queue.shard_batches.is_empty();
        drop(queue);
        if has_work {
            runner.hand_over(shard_id);
        }
        None
    }

    /// Returns the shard, unless it went to a barrier or back to its queue.
    fn run_batch(
        &self,
        shard_id: ShardId,
        (round, phase): ShardBatch<P>,
        mut shard: Box<P::Shard>,
        run_list: &mut RunList<P>,
        runner: &mut impl Runner<P>,
    ) -> Option<Box<P::Shard>> {
        runner.run(&round, phase, &mut shard, &run_list.shards);
        let Some(barrier) = round.next_barrier(shard_id, phase) else {
            if !is_finished_by(&round, 1) {
                return Some(shard);
            }
            if !runner.finishes_slowly(&round) {
                runner.finished(round);
                return Some(shard);
            }
            // Other threads may run the shard meanwhile. This one comes back for what they leave.
            lock(&self.queues[shard_id]).shard = Some(shard);
            if !run_list.shards.contains(&shard_id) {
                run_list.shards.push(shard_id);
            }
            runner.finished(round);
            return None;
        };

        let barrier_shards = round.barrier_shards(barrier);
        let mut arrived = lock(&round.arrived);
        arrived.push(Arrival { barrier, shard_id, shard });
        if arrived.iter().filter(|it| it.barrier == barrier).count() < barrier_shards.len() {
            return None;
        }
        arrived.sort_unstable_by_key(|it| it.shard_id);
        let gathered = arrived.extract_if(.., |it| it.barrier == barrier);
        run_list.held_shards.extend(gathered.map(|it| it.shard));
        drop(arrived);
        runner.run_barrier(&round, barrier, &mut run_list.held_shards, &run_list.shards);

        let mut finished_batches = 0;
        for (shard_id, shard) in barrier_shards.iter().zip(run_list.held_shards.drain(..)) {
            let mut queue = lock(&self.queues[shard_id]);
            queue.shard = Some(shard);
            if round.resumes(shard_id, barrier) {
                queue.shard_batches.push_front((Arc::clone(&round), Phase::After(barrier)));
            } else {
                finished_batches += 1;
            }
            if !queue.shard_batches.is_empty() && !run_list.shards.contains(&shard_id) {
                run_list.shards.push(shard_id);
            }
        }
        if finished_batches > 0 && is_finished_by(&round, finished_batches) {
            runner.finished(round);
        }
        None
    }
}

/// Counts shard batches as run, and returns whether they were the round's last.
fn is_finished_by<P: Plan>(round: &Round<P>, shard_batches: usize) -> bool {
    round.unfinished.fetch_sub(shard_batches, Ordering::AcqRel) == shard_batches
}
