//! Runs the parts of rounds on one thread, whichever shards they belong to.
//!
//! The thread borrows any free shard, since waking its owner costs more than a few commands do.
//! Once it has worked for a while, it calls the owners of the lanes that it has not reached.

use super::Regime;
use super::keyspace::{Keyspace, Workbench};
use super::lookahead::Lookahead;
use super::plan::{Output, Plan, Replies, Round, Work};
use super::stepping::{run_any, run_brief, run_plain};
use super::{Mail, Pushes, Shard, timing};
use crate::clock::Instant;
use crate::lock;
use crate::server::Server;
use crate::stats::Stats;
use ostraca_order::{Errands, Lane, LaneSet, Phase, Runner};
use std::sync::Arc;
use std::time::Duration;

/// The most brief steps between two readings of the clock.
const TIMED_TOGETHER: usize = 32;
/// After this much work, waking another thread pays.
const HELP_AFTER: Duration = Duration::from_micros(60);
/// After this much, the worker's own connections come first.
const TIRED_AFTER: Duration = Duration::from_micros(500);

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

    /// Visits the lanes, this worker's own first. They are a set because one visit may ask for two
    /// more, so that repeats would multiply.
    pub fn drive(&mut self, lanes: LaneSet, idle: &mut dyn Idle) {
        let own = lanes.contains(self.worker).then_some(self.worker);
        let others = lanes.iter().filter(|lane| *lane != self.worker);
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
        let (mut position, mut untimed) = (0, 0);
        while let Some(&index) = steps.get(position) {
            let (step, derived) = (&round.steps[index as usize], &db.regime().derived);
            if step.is_brief & !derived.times_each_command {
                if step.is_plain & !derived.announces_changes && db.loan().len() == 1 {
                    let end = steps.len().min(untimed + TIMED_TOGETHER);
                    position = run_plain(round, steps, position..end, ahead, db, replies);
                } else {
                    let located = ahead.advance(position, round, steps, db.loan());
                    run_brief(round, index, step, located, db, replies);
                    position += 1;
                }
                if position - untimed < TIMED_TOGETHER {
                    continue;
                }
                self.account(db.regime(), round, &steps[untimed..position]);
            } else {
                if untimed < position {
                    self.account(db.regime(), round, &steps[untimed..position]);
                }
                let located = ahead.advance(position, round, steps, db.loan());
                match run_any(round, index, located, db, replies) {
                    true => self.account(db.regime(), round, &steps[position..=position]),
                    false => self.clock = Instant::now(),
                }
                position += 1;
            }
            untimed = position;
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
