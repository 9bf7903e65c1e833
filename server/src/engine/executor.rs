//! Runs the parts of rounds on one thread, whichever shards they belong to.
//!
//! The thread borrows any free shard, since waking its owner costs more than a few commands do.
//! Once it has worked for a while, it calls the owners of the lanes that it has not reached.

use super::Regime;
use super::keyspace::{Keyspace, Located, Workbench};
use super::lookahead::Lookahead;
use super::plan::{Batch, Output, Plan, Replies, Round, Step, Work};
use super::{Mail, Pushes, Shard, rationing, timing, vetting};
use crate::clock::Instant;
use crate::server::Server;
use crate::stats::Stats;
use crate::{lock, observe};
use ostraca_order::{Errands, Lane, Phase, Runner};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The most brief steps between two readings of the clock.
const TIMED_TOGETHER: usize = 32;
/// After this much work, waking another thread pays.
const HELP_AFTER: Duration = Duration::from_micros(60);
/// After this much, the worker's own connections come first.
const TIRED_AFTER: Duration = Duration::from_micros(500);
/// A part's first bytes of replies are not charged to any allowance, which spares most rounds the
/// atomic operations.
const UNCHARGED_BYTES: usize = 64 * 1024;

/// What a worker can still do while one of its steps takes very long.
pub trait Idle {
    /// Answers whatever its connections ask that needs no shard.
    fn serve_connections(&mut self);
}

pub struct Executor<'s> {
    server: &'s Server,
    worker: usize,
    bench: Workbench,
    errands: Errands<Plan>,
    ahead: Lookahead,
    /// The last spell of work was long, so the next probably is.
    was_busy: bool,
}

impl<'s> Executor<'s> {
    pub fn new(server: &'s Server, worker: usize) -> Self {
        let bench = Workbench::new(server);
        let (errands, ahead) = Default::default();
        Self { server, worker, bench, errands, ahead, was_busy: false }
    }

    /// Visits the lanes, this worker's own first, and empties the list.
    pub fn drive(&mut self, lanes: &mut Vec<Lane>, idle: &mut dyn Idle) {
        let own = lanes.contains(&self.worker).then_some(self.worker);
        let others = lanes.drain(..).filter(|lane| *lane != self.worker);
        others.chain(own).for_each(|lane| self.errands.add(lane));
        let started = Instant::now();
        let pace = Pace {
            server: self.server,
            worker: self.worker,
            stats: &self.server.workers[self.worker].stats,
            started,
            clock: started,
            help_after: if self.was_busy { Duration::ZERO } else { HELP_AFTER },
        };
        let mut spell = Spell { bench: &mut self.bench, ahead: &mut self.ahead, idle, pace };
        self.server.sequencer.drive(&mut self.errands, &mut spell);
        if spell.pace.clock > started {
            self.was_busy = spell.pace.clock - started > 3 * HELP_AFTER;
        }
    }
}

/// One stretch of executing, between two looks at the sockets.
struct Spell<'a> {
    bench: &'a mut Workbench,
    ahead: &'a mut Lookahead,
    idle: &'a mut dyn Idle,
    pace: Pace<'a>,
}

/// The part of a spell that keeps its time, and calls on other threads.
struct Pace<'a> {
    server: &'a Server,
    worker: usize,
    stats: &'a Stats,
    started: Instant,
    /// When the clock was last read.
    clock: Instant,
    help_after: Duration,
}

impl Runner<Plan> for Spell<'_> {
    fn run(&mut self, round: &Round, phase: Phase, shard: &mut Box<Shard>, others: &[Lane]) {
        let part = &round.parts[shard.lane];
        let (before, after) = part.steps.split_at(part.before);
        let steps = if phase == Phase::Before { before } else { after };
        self.run_steps(round, shard.lane, steps, std::slice::from_mut(shard), others);
    }

    fn run_gathered(&mut self, round: &Round, shards: &mut [Box<Shard>], others: &[Lane]) {
        self.pace.stats.counters.ostraca_rendezvous.add(1);
        let part = round.rendezvous_part();
        self.run_steps(round, part, &round.parts[part].steps, shards, others);
    }

    fn finished(&mut self, round: Arc<Round>) {
        timing::note_slow_scatters(self.pace.server, &self.bench.regime, &round);
        if !round.is_held() {
            self.pace.send(round.worker, Mail::Done(Arc::clone(&round), Pushes::default()));
        }
        self.pace.server.retirement.finish(self.pace.server, round);
    }

    fn is_tired(&mut self) -> bool {
        self.pace.clock > self.pace.started + TIRED_AFTER
    }

    fn hand_over(&mut self, lane: Lane) {
        self.pace.send(self.pace.server.sharding.owner(lane), Mail::Drain(lane));
    }
}

impl Spell<'_> {
    fn run_steps(
        &mut self,
        round: &Round,
        part: usize,
        steps: &[u32],
        shards: &mut [Box<Shard>],
        others: &[Lane],
    ) {
        self.bench.adopt_regime(&shards[0]);
        let was_recording = self.bench.regime.recording;
        if !steps.is_empty() {
            let Pace { server, stats, .. } = self.pace;
            stats.counters.ostraca_parts.add(1);
            shards.iter_mut().for_each(|shard| shard.steps += steps.len() as u64);
            let mut output = lock(&round.parts[part].output);
            let Output { replies, effects } = &mut *output;
            let mut db = Keyspace::new(server, stats, self.bench, effects, shards, round.time());
            db.idle = Some(&mut *self.idle);
            db.round = Some(round);
            self.pace.run_all(round, steps, self.ahead, &mut db, replies, others);
            if !effects.items.is_empty() {
                round.note_effects();
                effects.recount();
            }
        }
        if was_recording || self.bench.regime.recording {
            round.hold();
        }
    }
}

impl Pace<'_> {
    fn send(&self, worker: usize, mail: Mail) {
        self.stats.counters.ostraca_wakeups.add(self.server.send(worker, mail).into());
    }

    fn run_all<'a>(
        &mut self,
        round: &'a Round,
        steps: &[u32],
        ahead: &mut Lookahead,
        db: &mut Keyspace<'a>,
        replies: &mut Replies,
        others: &[Lane],
    ) {
        self.call_for_help(others);
        let mut untimed = 0;
        for (position, index) in steps.iter().enumerate() {
            let located = ahead.advance(position, round, steps, db.loan());
            let step = &round.steps[*index as usize];
            if step.is_brief & !db.regime().derived.times_each_command {
                match step.work {
                    Work::Hint => {}
                    // A step with a key cannot tell that it holds more shards than its own.
                    _ if step.key.is_some()
                        & !step.is_wide
                        & (db.loan().len() == 1 || !db.regime().derived.has_budget) =>
                    {
                        let batch = begin_command(round, *index, step, located, db);
                        run_command(round, batch, step, db, replies);
                        db.serve_waiters();
                    }
                    _ => _ = run_any(round, *index, located, db, replies),
                }
                if position + 1 - untimed < TIMED_TOGETHER {
                    continue;
                }
                self.account(db.regime(), round, &steps[untimed..=position]);
            } else {
                if untimed < position {
                    self.account(db.regime(), round, &steps[untimed..position]);
                }
                match run_any(round, *index, located, db, replies) {
                    true => self.account(db.regime(), round, &steps[position..=position]),
                    false => self.clock = Instant::now(),
                }
            }
            untimed = position + 1;
            self.call_for_help(others);
        }
        if untimed < steps.len() {
            self.account(db.regime(), round, &steps[untimed..]);
        }
    }

    /// Shares the time since the last reading of the clock evenly among the steps just run.
    fn account(&mut self, regime: &Regime, round: &Round, steps: &[u32]) {
        let before = std::mem::replace(&mut self.clock, Instant::now());
        let each = (self.clock - before).as_nanos() as u64 / steps.len() as u64;
        let record = |id: usize, calls| {
            self.stats.commands[id].record(calls, each, regime.config.latency_tracking)
        };
        // Most steps repeat the first command, and are counted together.
        let work = |step: &u32| &round.steps[*step as usize].work;
        let usual =
            if let Work::Command(command) = work(&steps[0]) { Some(*command) } else { None };
        let (usual_address, mut repeats) = (usual.map_or(std::ptr::null(), std::ptr::from_ref), 0);
        for work in steps.iter().map(work) {
            match *work {
                Work::Command(command) if std::ptr::eq(command, usual_address) => repeats += 1,
                Work::Command(command) | Work::Scatter(command, _) | Work::Exec(command, _) => {
                    record(command.id, 1)
                }
                Work::Piece(command) => self.stats.commands[command.id].nanoseconds.add(each),
                Work::Task(_) | Work::Hint | Work::Answered => {}
            }
        }
        usual.inspect(|command| record(command.id, repeats));
        timing::note(self.server, regime, round, steps, each);
    }

    #[inline]
    fn call_for_help(&mut self, others: &[Lane]) {
        if !others.is_empty() && self.clock - self.started >= self.help_after {
            self.help_after = Duration::MAX;
            for lane in others.iter().copied() {
                let owner = self.server.sharding.owner(lane);
                if owner != self.worker && self.server.sequencer.is_neglected(lane) {
                    self.send(owner, Mail::Drain(lane));
                }
            }
        }
    }
}

/// Runs a step of any kind over the shards that it should see. Returns whether it counts as a call.
#[inline(never)]
fn run_any<'a>(
    round: &'a Round,
    index: u32,
    located: &Located,
    db: &mut Keyspace<'a>,
    replies: &mut Replies,
) -> bool {
    let step = &round.steps[index as usize];
    if db.loan().len() > 1 && !step.is_wide && !step.wakes {
        let alone = Located { shard: 0, ..*located };
        return run_any(round, index, &alone, &mut db.narrowed(located.shard), replies);
    }
    db.is_rejected = false;
    match step.work {
        Work::Hint => return false,
        Work::Task(task) => {
            db.begin_step((round.ticket(), index), None, step.caller);
            db.prime(None, *located);
            round.tasks[task as usize].run(db);
        }
        _ => {
            let batch = begin_command(round, index, step, located, db);
            let mut run = |db: &mut Keyspace<'_>| {
                let start = replies.reply.mark();
                run_command(round, batch, step, db, replies);
                replies.reply.mark() - start
            };
            if db.regime().derived.is_watched {
                observe::watch(db, timing::call_of(round, step), run)
            } else {
                _ = run(db)
            }
        }
    }
    db.serve_waiters();
    if step.is_wide {
        rationing::settle(round, step, db);
    }
    !db.is_rejected && !timing::is_blocked(round, index)
}

#[inline(always)]
fn begin_command<'a>(
    round: &'a Round,
    index: u32,
    step: &Step,
    located: &Located,
    db: &mut Keyspace<'a>,
) -> &'a Batch {
    let batch = &round.batches[usize::from(step.batch)];
    db.begin_step((round.ticket(), index), Some(&batch.client), step.caller);
    db.prime(step.key.map(|key| key.of(&round.input)), *located);
    batch
}

#[inline(always)]
fn run_command(
    round: &Round,
    batch: &Batch,
    step: &Step,
    db: &mut Keyspace<'_>,
    replies: &mut Replies,
) {
    if batch.is_refused() {
        if let Work::Exec(_, exec) = step.work {
            round.execs[exec as usize].abandon(db);
        }
        return replies.ends.push(replies.reply.mark());
    }
    let reply = &mut replies.reply;
    let start = reply.begin(step.caller.protocol, batch.allowance.load(Relaxed).max(0) as usize);
    match step.work {
        _ if db.regime().derived.vets_steps && !vetting::admit(round, step, db, reply) => {}
        Work::Command(command) | Work::Scatter(command, _) | Work::Piece(command) => {
            db.invoke(command, round.args(&step.spans), reply);
        }
        Work::Exec(_, exec) => round.execs[exec as usize].run(round, db, reply),
        Work::Task(_) | Work::Hint | Work::Answered => unreachable!("not a command"),
    }
    if let Some(parked) = db.take_parked() {
        _ = batch.parked.set(parked);
    }
    if reply.is_full() {
        reply.truncate(start);
        batch.allowance.store(isize::MIN / 2, Relaxed);
    } else if reply.mark() > UNCHARGED_BYTES {
        batch.allowance.fetch_sub((reply.mark() - start) as isize, Relaxed);
    }
    replies.ends.push(reply.mark());
}
