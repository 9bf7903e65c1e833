//! Tells SLOWLOG and LATENCY which steps took long.
//!
//! Invariant: a command is reported once, whole. A scattered one has the sum of its pieces' times,
//! and a blocked one waits until it is served.

use super::Regime;
use super::plan::{Round, Step, Work};
use crate::commands::Flag;
use crate::observe::Call;
use crate::server::Server;
use std::sync::atomic::Ordering::Relaxed;

/// Brief pieces add up to a slow command only by their number, which shows in that of the steps.
const MANY_STEPS: usize = 2048;

/// Takes steps that ran one after another, in `each` nanoseconds on average.
#[inline]
pub(super) fn note(server: &Server, regime: &Regime, round: &Round, steps: &[u32], each: u64) {
    let may_add_up = || match steps {
        _ if round.scatters.is_empty() => false,
        [only] if regime.derived.times_each_command || !round.steps[*only as usize].is_brief => {
            true
        }
        _ => round.steps.len() >= MANY_STEPS,
    };
    if each >= regime.derived.slow_from || may_add_up() {
        steps.iter().for_each(|step| note_step(server, regime, round, *step, each));
    }
}

#[cold]
fn note_step(server: &Server, regime: &Regime, round: &Round, index: u32, nanoseconds: u64) {
    let step = &round.steps[index as usize];
    match step.work {
        Work::Scatter(..) | Work::Piece(_) => {
            let after = round.scatters.partition_point(|scatter| scatter.first_step <= index);
            round.scatters[after - 1].nanoseconds.fetch_add(nanoseconds, Relaxed);
        }
        Work::Command(_) | Work::Exec(..) => report(server, regime, round, step, nanoseconds),
        Work::Task(_) => server.observations.note_latency(&regime.config, "task", nanoseconds),
        Work::Hint | Work::Answered => {}
    }
}

/// Whether the step's command now waits on keys. It is counted and timed when it ends.
#[inline]
pub(super) fn is_blocked(round: &Round, index: u32) -> bool {
    let step = &round.steps[index as usize];
    let parked = || round.batches[usize::from(step.batch)].parked.get();
    matches!(step.work, Work::Command(command) if command.is(Flag::Blocking))
        && parked().is_some_and(|parked| parked.lanes.is_some())
}

/// Takes a round whose parts have all run.
#[inline]
pub(super) fn note_slow_scatters(server: &Server, regime: &Regime, round: &Round) {
    for scatter in &round.scatters {
        let first = &round.steps[scatter.first_step as usize];
        report(server, regime, round, first, scatter.nanoseconds.load(Relaxed));
    }
}

#[inline]
fn report(server: &Server, regime: &Regime, round: &Round, step: &Step, nanoseconds: u64) {
    if nanoseconds >= regime.derived.slow_from
        && let Call { command, whole: Some(args), .. } = call_of(round, step)
    {
        let client = &round.batches[usize::from(step.batch)].client;
        server.observations.note_slow(&regime.config, client, command, args, nanoseconds);
    }
}

pub(super) fn call_of<'r>(round: &'r Round, step: &Step) -> Call<'r> {
    let args = round.args(&step.spans);
    let (command, whole) = match step.work {
        Work::Command(command) | Work::Exec(command, _) => (command, Some(args)),
        Work::Scatter(command, index) => {
            (command, Some(round.args(&round.scatters[index as usize].spans)))
        }
        Work::Piece(command) => (command, None),
        Work::Task(_) | Work::Hint | Work::Answered => unreachable!("not a command"),
    };
    Call { command, args, whole, is_scripted: false }
}
