//! Runs the shard batches of rounds on one thread, whichever shards they belong to.
//!
//! A thread runs any shard that is free, since waking the shard's owner costs more than a few
//! commands do. After [`HELP_AFTER`] it wakes the owners of the shards that it has not reached.
//!
//! Invariant: once [`YIELD_AFTER`] has passed, the thread starts no further shard batch. It hands
//! the rest to their owners and returns to its sockets.

use super::ops::{run_op, run_plain_ops};
use super::prefetch::Prefetcher;
use super::timing;
use crate::rounds::{Output, Plan, Replies, Work};
use crate::{Context, Engine, Host, Idle, Mail, Pushes, Round};
use ostraca_keyspace::stats::Stats;
use ostraca_keyspace::{Call, Keyspace, RuntimeState, Scratch, Shard, eviction, packing};
use ostraca_order::{Phase, RunList, Runner, ShardId, ShardSet};
use ostraca_runtime::{Instant, lock};
use std::sync::Arc;
use std::time::Duration;

/// The most brief ops between two readings of the clock.
const TIMED_TOGETHER: usize = 32;
/// After this much work, waking another worker costs less than it saves.
const HELP_AFTER: Duration = Duration::from_micros(60);
/// After this much work, the worker returns to its own connections.
const YIELD_AFTER: Duration = Duration::from_micros(500);

pub struct Executor<'s> {
    engine: &'s Engine,
    host: &'s dyn Host,
    worker: usize,
    scratch: Scratch,
    run_list: RunList<Plan>,
    prefetcher: Prefetcher,
    /// The last run was long, so the next one wakes other workers at once.
    was_busy: bool,
}

impl<'s> Executor<'s> {
    pub fn new(engine: &'s Engine, host: &'s dyn Host, worker: usize) -> Self {
        let scratch = Scratch::new(engine.state());
        Self {
            engine,
            host,
            worker,
            scratch,
            run_list: RunList::default(),
            prefetcher: Prefetcher::default(),
            was_busy: false,
        }
    }

    /// Runs the queued work of these shards, this worker's own first. Taking a set drops repeats,
    /// which would otherwise multiply, since one visit may ask for two more.
    pub fn drive(&mut self, shards: ShardSet, idle: &mut dyn Idle) {
        let own = shards.contains(self.worker).then_some(self.worker);
        let others = shards.iter().filter(|shard_id| *shard_id != self.worker);
        for shard_id in others.chain(own) {
            self.run_list.add(shard_id);
        }
        let started = Instant::now();
        let slice = TimeSlice {
            engine: self.engine,
            worker: self.worker,
            stats: &self.engine.shared.stats[self.worker],
            started,
            clock: started,
            help_after: if self.was_busy { Duration::ZERO } else { HELP_AFTER },
        };
        let mut run = ExecutorRun {
            host: self.host,
            scratch: &mut self.scratch,
            prefetcher: &mut self.prefetcher,
            idle,
            slice,
        };
        self.engine.sequencer.drive(&mut self.run_list, &mut run);
        if run.slice.clock > started {
            self.was_busy = run.slice.clock - started > 3 * HELP_AFTER;
        }
    }
}

/// One run of the executor, between two polls of the sockets.
struct ExecutorRun<'a> {
    host: &'a dyn Host,
    scratch: &'a mut Scratch,
    prefetcher: &'a mut Prefetcher,
    idle: &'a mut dyn Idle,
    slice: TimeSlice<'a>,
}

/// The time budget of one executor run. It times commands, wakes other workers after
/// [`HELP_AFTER`], and ends the run after [`YIELD_AFTER`].
struct TimeSlice<'a> {
    engine: &'a Engine,
    worker: usize,
    stats: &'a Stats,
    started: Instant,
    /// When the clock was last read.
    clock: Instant,
    help_after: Duration,
}

impl Runner<Plan> for ExecutorRun<'_> {
    fn run(&mut self, round: &Round, phase: Phase, shard: &mut Box<Shard>, others: &[ShardId]) {
        let ops = round.ops_of(shard.id, phase);
        self.run_ops(round, shard.id, ops, std::slice::from_mut(shard), others);
    }

    fn run_barrier(
        &mut self,
        round: &Round,
        barrier: usize,
        shards: &mut [Box<Shard>],
        others: &[ShardId],
    ) {
        self.slice.stats.counters.ostraca_rendezvous.add(1);
        let shard_batch = round.barriers.get(barrier).shard_batch;
        self.run_ops(round, shard_batch, round.barriers.ops_of(barrier), shards, others);
        // The barrier's shards are now this thread's to run, and their owners may be asleep.
        let slice = &mut self.slice;
        slice.help_after = slice.help_after.min(slice.clock - slice.started + HELP_AFTER);
    }

    fn finished(&mut self, round: Arc<Round>) {
        timing::note_scatters(self.slice.engine, self.slice.stats, &self.scratch.state, &round);
        if !round.awaits_commit() {
            self.slice.send(round.worker, Mail::Done(Arc::clone(&round), Pushes::default()));
        }
        let (engine, feeds) = (self.slice.engine, self.scratch.state.role.feeds);
        engine.commit.finish(&engine.mail, self.host, round, feeds);
    }

    fn finishes_slowly(&self, round: &Round) -> bool {
        round.has_effects()
    }

    fn should_yield(&mut self) -> bool {
        self.slice.clock > self.slice.started + YIELD_AFTER
    }

    fn hand_over(&mut self, shard_id: ShardId) {
        self.slice.send(self.slice.engine.shared.sharding.owner(shard_id), Mail::Drain(shard_id));
    }
}

impl ExecutorRun<'_> {
    fn run_ops(
        &mut self,
        round: &Round,
        shard_batch: usize,
        ops: &[u32],
        shards: &mut [Box<Shard>],
        others: &[ShardId],
    ) {
        self.scratch.adopt_state(&shards[0].state);
        let had_aof = self.scratch.state.aof_enabled;
        if !ops.is_empty() {
            let TimeSlice { engine, stats, .. } = self.slice;
            stats.counters.ostraca_parts.add(1);
            let started = self.slice.clock;
            let mut output = lock(&round.shard_batches[shard_batch].output);
            let Output { replies, effects } = &mut *output;
            let call =
                Call::new(stats, self.scratch, effects, &engine.internal_client, round.time());
            let mut db =
                Context::new(Keyspace::new(call, &engine.shared, shards), engine, self.host);
            db.idle = Some(&mut *self.idle);
            db.round = Some(round);
            db.large_request = round.input.large_request();
            self.slice.run_all(round, ops, self.prefetcher, &mut db, replies, others);
            if db.state().fast.has_budget {
                eviction::note_candidates(&db);
            }
            if db.state().fast.packs {
                packing::note_shards(&db);
            }
            drop(db);
            for shard in shards.iter_mut() {
                shard.ops += ops.len() as u64;
                shard.busy_nanoseconds += self.slice.clock.nanoseconds_since(started);
            }
            if !effects.items.is_empty() {
                round.note_effects();
                effects.recount();
            }
        }
        if had_aof || self.scratch.state.aof_enabled {
            round.hold_replies();
        }
        crate::recorder::ran(round, shards);
    }
}

impl TimeSlice<'_> {
    fn send(&self, worker: usize, mail: Mail) {
        self.stats.counters.ostraca_wakeups.add(self.engine.mail.send(worker, mail).into());
    }

    fn run_all<'a>(
        &mut self,
        round: &'a Round,
        ops: &[u32],
        prefetcher: &mut Prefetcher,
        db: &mut Context<'a>,
        replies: &mut Replies,
        others: &[ShardId],
    ) {
        self.wake_owners(others);
        let (mut at, mut untimed) = (0, 0);
        while let Some(&index) = ops.get(at) {
            let (op, fast) = (&round.ops[index as usize], &db.state().fast);
            if op.is_brief & !fast.times_each_command {
                if op.is_plain & !fast.notifies_changes && db.held_shards().len() == 1 {
                    let end = ops.len().min(untimed + TIMED_TOGETHER);
                    at = run_plain_ops(round, ops, at..end, prefetcher, db, replies);
                } else {
                    let located = prefetcher.advance(at, round, ops, db.held_shards());
                    run_op(round, index, located, db, replies);
                    at += 1;
                }
                if at - untimed < TIMED_TOGETHER {
                    continue;
                }
                self.account(db.state(), round, &ops[untimed..at]);
            } else {
                if untimed < at {
                    self.account(db.state(), round, &ops[untimed..at]);
                }
                let located = prefetcher.advance(at, round, ops, db.held_shards());
                if run_op(round, index, located, db, replies) {
                    self.account(db.state(), round, &ops[at..=at])
                } else {
                    self.clock = Instant::now()
                }
                at += 1;
            }
            untimed = at;
            self.wake_owners(others);
        }
        if untimed < ops.len() {
            self.account(db.state(), round, &ops[untimed..]);
        }
    }

    /// Shares the time since the last reading of the clock evenly among the ops just run.
    fn account(&mut self, state: &RuntimeState, round: &Round, ops: &[u32]) {
        let before = std::mem::replace(&mut self.clock, Instant::now());
        let each = self.clock.nanoseconds_since(before) / ops.len() as u64;
        let record = |id: usize, calls| {
            self.stats.commands[id].record(calls, each, state.config.latency_tracking)
        };
        // Most ops repeat the first command, and are counted together.
        let work = |op: &u32| &round.ops[*op as usize].work;
        let usual = if let Work::Command(command) = work(&ops[0]) { Some(*command) } else { None };
        let (usual_address, mut repeats) = (usual.map_or(std::ptr::null(), std::ptr::from_ref), 0);
        for work in ops.iter().map(work) {
            match *work {
                Work::Command(command) if std::ptr::eq(command, usual_address) => repeats += 1,
                _ if work.reports() => {}
                Work::Command(command) | Work::Scatter(command, _) | Work::Exec(command, _) => {
                    record(command.id, 1)
                }
                Work::SubOp(command) => self.stats.commands[command.id].nanoseconds.add(each),
                Work::Task(_) | Work::Hint | Work::Answered => {}
            }
        }
        if let Some(command) = usual {
            record(command.id, repeats);
        }
        timing::note(self.engine, state, round, ops, each);
    }

    #[inline]
    fn wake_owners(&mut self, others: &[ShardId]) {
        if !others.is_empty() && self.clock - self.started >= self.help_after {
            self.help_after = Duration::MAX;
            for shard_id in others.iter().copied() {
                let owner = self.engine.shared.sharding.owner(shard_id);
                if owner != self.worker && self.engine.sequencer.is_neglected(shard_id) {
                    self.send(owner, Mail::Drain(shard_id));
                }
            }
        }
    }
}
