//! Tells SLOWLOG and LATENCY which ops took long.
//!
//! Invariant: a command is reported at most once. A scattered command has the sum of its sub-ops'
//! times, and a blocked command is reported when it is served.

use crate::observe::Observed;
use crate::rounds::{Op, Work};
use crate::{Engine, Round};
use ostraca_commands::Flag;
use ostraca_keyspace::RuntimeState;
use ostraca_keyspace::stats::Stats;
use std::sync::atomic::Ordering::Relaxed;

/// In a round with fewer ops than this, brief sub-ops cannot add up to a slow command.
const MANY_OPS: usize = 2048;

/// Reports the slow ones among `ops`, which ran back to back in `each` nanoseconds on average.
#[inline]
pub(crate) fn note(engine: &Engine, state: &RuntimeState, round: &Round, ops: &[u32], each: u64) {
    let may_add_up = || match ops {
        _ if round.scatters.is_empty() => false,
        [only] if state.fast.times_each_command || !round.ops[*only as usize].is_brief => true,
        _ => round.ops.len() >= MANY_OPS,
    };
    if each >= state.fast.slow_from || may_add_up() {
        for op in ops.iter() {
            note_op(engine, state, round, *op, each);
        }
    }
}

#[cold]
fn note_op(engine: &Engine, state: &RuntimeState, round: &Round, index: u32, nanoseconds: u64) {
    let op = &round.ops[index as usize];
    match op.work {
        Work::Scatter(..) | Work::SubOp(_) => {
            let after = round.scatters.partition_point(|scatter| scatter.first_op <= index);
            round.scatters[after - 1].nanoseconds.fetch_add(nanoseconds, Relaxed);
        }
        Work::Command(_) | Work::Exec(..) => report(engine, state, round, op, nanoseconds),
        Work::Task(task) => {
            engine.observations.note_latency(state, round.tasks[task as usize].name, nanoseconds)
        }
        Work::Hint | Work::Answered => {}
    }
}

/// Whether the op's command now waits on keys. It is counted and timed when it ends.
#[inline]
pub(crate) fn is_blocked(round: &Round, index: u32) -> bool {
    let op = &round.ops[index as usize];
    let batch = || &round.batches[usize::from(op.batch)];
    matches!(op.work, Work::Command(it) if it.is(Flag::Blocking) || batch().may_hold(index))
        && batch().blocked.get().is_some_and(|blocked| blocked.shard_ids.is_some())
}

/// Reports the slow scattered commands of a round whose shard batches have all run. Those like INFO
/// are only counted now, so that they never count themselves.
#[inline]
pub(crate) fn note_scatters(engine: &Engine, stats: &Stats, state: &RuntimeState, round: &Round) {
    for scatter in &round.scatters {
        let first = &round.ops[scatter.first_op as usize];
        let nanoseconds = scatter.nanoseconds.load(Relaxed);
        if let Work::Scatter(command, _) = first.work
            && first.work.reports()
        {
            stats.commands[command.id].record(1, nanoseconds, state.config.latency_tracking);
        }
        report(engine, state, round, first, nanoseconds);
    }
}

#[inline]
fn report(engine: &Engine, state: &RuntimeState, round: &Round, op: &Op, nanoseconds: u64) {
    if nanoseconds >= state.fast.slow_from
        && let Observed { command, whole: Some(args), .. } = observed(round, op)
    {
        let client = &round.batches[usize::from(op.batch)].client;
        engine.observations.note_slow(state, client, command, args, nanoseconds);
    }
}

pub(crate) fn observed<'r>(round: &'r Round, op: &Op) -> Observed<'r> {
    let args = round.args(&op.spans);
    let (command, whole) = match op.work {
        Work::Command(command) | Work::Exec(command, _) => (command, Some(args)),
        Work::Scatter(command, index) => {
            (command, Some(round.args(&round.scatters[index as usize].spans)))
        }
        Work::SubOp(command) => (command, None),
        Work::Task(_) | Work::Hint | Work::Answered => unreachable!("not a command"),
    };
    Observed { command, args, whole, is_scripted: false }
}
