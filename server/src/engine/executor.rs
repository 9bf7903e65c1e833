//! Runs the parts of rounds on one thread, whichever shards they belong to.
//!
//! Steps go in windows: hash the keys and prefetch their buckets, prefetch their entries, then run.
//! So the cache misses of a window overlap instead of following each other.
//!
//! The thread borrows any free shard, since waking its owner costs more than a few commands do.
//! Once it has worked for a while, it calls the owners of the lanes that it has not reached.

use super::keyspace::{Keyspace, Located, Workbench};
use super::plan::{Batch, Output, Plan, Replies, Round, Step, Work};
use super::{Mail, Pushes, Shard, rationing, timing};
use crate::commands::Registered;
use crate::server::Server;
use crate::stats::Stats;
use crate::{lock, observe};
use ostraca_order::{Errands, Lane, Phase, Runner};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const WINDOW: usize = 32;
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
    /// The last spell of work was long, so the next probably is.
    was_busy: bool,
}

impl<'s> Executor<'s> {
    pub fn new(server: &'s Server, worker: usize) -> Self {
        let bench = Workbench::new(server);
        Self { server, worker, bench, errands: Errands::default(), was_busy: false }
    }

    /// Visits the lanes, this worker's own first, and empties the list.
    pub fn drive(&mut self, lanes: &mut Vec<Lane>, idle: &mut dyn Idle) {
        let own = lanes.contains(&self.worker).then_some(self.worker);
        let others = lanes.drain(..).filter(|lane| *lane != self.worker);
        others.chain(own).for_each(|lane| self.errands.add(lane));
        let started = Instant::now();
        let mut spell = Spell {
            server: self.server,
            worker: self.worker,
            stats: &self.server.workers[self.worker].stats,
            bench: &mut self.bench,
            idle,
            started,
            clock: started,
            help_after: if self.was_busy { Duration::ZERO } else { HELP_AFTER },
        };
        self.server.sequencer.drive(&mut self.errands, &mut spell);
        if spell.clock > started {
            self.was_busy = spell.clock - started > 3 * HELP_AFTER;
        }
    }
}

/// One stretch of executing, between two looks at the sockets.
struct Spell<'a> {
    server: &'a Server,
    worker: usize,
    stats: &'a Stats,
    bench: &'a mut Workbench,
    idle: &'a mut dyn Idle,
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
        self.stats.counters.ostraca_rendezvous.add(1);
        let part = round.rendezvous_part();
        self.run_steps(round, part, &round.parts[part].steps, shards, others);
    }

    fn finished(&mut self, round: Arc<Round>) {
        timing::note_slow_scatters(self.server, &self.bench.regime, &round);
        if !round.is_held() {
            self.send(round.worker, Mail::Done(Arc::clone(&round), Pushes::default()));
        }
        self.server.retirement.finish(self.server, round);
    }

    fn is_tired(&mut self) -> bool {
        self.clock > self.started + TIRED_AFTER
    }

    fn hand_over(&mut self, lane: Lane) {
        self.send(self.server.sharding.owner(lane), Mail::Drain(lane));
    }
}

impl Spell<'_> {
    fn send(&self, worker: usize, mail: Mail) {
        self.stats.counters.ostraca_wakeups.add(self.server.send(worker, mail).into());
    }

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
            self.stats.counters.ostraca_parts.add(1);
            shards.iter_mut().for_each(|shard| shard.steps += steps.len() as u64);
            let output = &mut *lock(&round.parts[part].output);
            for window in steps.chunks(WINDOW) {
                self.run_window(round, window, shards, output, others);
            }
            if !output.effects.items.is_empty() {
                round.note_effects();
            }
        }
        if was_recording || self.bench.regime.recording {
            round.hold();
        }
    }

    fn run_window(
        &mut self,
        round: &Round,
        window: &[u32],
        shards: &mut [Box<Shard>],
        output: &mut Output,
        others: &[Lane],
    ) {
        self.call_for_help(others);
        let keys = prefetch(round, window, shards);
        let mut untimed = 0;
        for (position, (index, &located)) in window.iter().zip(&keys).enumerate() {
            let step = &round.steps[*index as usize];
            if matches!(step.work, Work::Hint) {
                continue;
            }
            let is_timed_alone = !step.is_brief || self.bench.regime.derived.times_each_command;
            if is_timed_alone && untimed < position {
                self.account(round, &window[untimed..position]);
            }
            let (loan, shard) = match step.is_wide || step.wakes {
                true => (&mut *shards, located.shard),
                false => (&mut shards[located.shard..=located.shard], 0),
            };
            let Output { replies, effects } = output;
            let place = (round.ticket(), *index);
            let mut db =
                Keyspace::new(self.server, self.stats, self.bench, effects, loan, round.time());
            db.idle = Some(self.idle);
            db.round = Some(round);
            if let Some(key) = step.key {
                db.prime(key.of(&round.input), Located { shard, ..located });
            }
            if let Work::Task(task) = step.work {
                db.begin_step(place, None, step.caller);
                round.tasks[task as usize].run(&mut db);
            } else {
                let batch = &round.batches[usize::from(step.batch)];
                db.begin_step(place, Some(&batch.client), step.caller);
                if is_timed_alone && db.regime().derived.is_watched {
                    observe::watch(&mut db, timing::call_of(round, step), |db| {
                        let start = replies.reply.mark();
                        run_command(round, batch, step, db, replies);
                        replies.reply.mark() - start
                    });
                } else {
                    run_command(round, batch, step, &mut db, replies);
                }
            }
            db.serve_waiters();
            if step.is_wide {
                rationing::settle(round, step, &mut db);
            }
            if is_timed_alone {
                match db.is_rejected || timing::is_blocked(round, *index) {
                    true => self.clock = Instant::now(),
                    false => self.account(round, &window[position..=position]),
                }
                untimed = position + 1;
                self.call_for_help(others);
            }
        }
        if untimed < window.len() {
            self.account(round, &window[untimed..]);
        }
    }

    /// Shares the time since the last reading of the clock evenly among the steps just run.
    fn account(&mut self, round: &Round, steps: &[u32]) {
        let before = std::mem::replace(&mut self.clock, Instant::now());
        let each = (self.clock - before).as_nanos() as u64 / steps.len() as u64;
        let keeps_histogram = self.bench.regime.config.latency_tracking;
        let record =
            |command: &Registered| self.stats.commands[command.id].record(1, each, keeps_histogram);
        for step in steps {
            match round.steps[*step as usize].work {
                Work::Command(command) | Work::Scatter(command, _) | Work::Exec(command, _) => {
                    record(command)
                }
                Work::Piece(command) => self.stats.commands[command.id].nanoseconds.add(each),
                Work::Task(_) | Work::Hint | Work::Answered => {}
            }
        }
        timing::note(self.server, &self.bench.regime, round, steps, each);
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

/// Returns where each step's key is.
#[inline(never)]
fn prefetch(round: &Round, window: &[u32], shards: &[Box<Shard>]) -> [Located; WINDOW] {
    let mut keys = [Located::default(); WINDOW];
    let mut tables = [None; WINDOW];
    for ((index, key), table) in window.iter().zip(&mut keys).zip(&mut tables) {
        let step = &round.steps[*index as usize];
        if shards.len() > 1 {
            key.shard = shards.partition_point(|shard| shard.lane < step.lane.into());
        }
        if let Some(name) = step.key {
            key.hash = ostraca_storage::hash(name.of(&round.input));
            *table = shards[key.shard].table(step.caller.db);
            table.inspect(|table| table.prefetch_bucket(key.hash));
        }
    }
    for (key, table) in keys.iter_mut().zip(&tables[..window.len()]) {
        key.guess = table.and_then(|table| table.prefetch_entry(key.hash));
    }
    keys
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
        _ if db.regime().derived.has_budget && !rationing::admit(round, step, db, reply) => {}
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
