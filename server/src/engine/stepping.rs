//! Runs steps against the shards on loan, and leaves each one's reply.
//!
//! Invariant: [`run_plain`] and [`run_brief`] do just what [`run_any`] would. They only leave out
//! what cannot apply to the steps that they take.

use super::keyspace::{Keyspace, Located};
use super::lookahead::Lookahead;
use super::plan::{Batch, Replies, Round, Step, Work};
use super::{rationing, timing, vetting};
use crate::observe;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// A part's first bytes of replies are not charged to any allowance, which spares most rounds the
/// atomic operations.
const UNCHARGED_BYTES: usize = 64 * 1024;

/// Runs the steps at these positions up to the first that is not plain, and returns its position.
/// They must hold one shard, under a regime that neither watches commands nor announces changes.
#[inline(never)]
pub(super) fn run_plain<'a>(
    round: &'a Round,
    steps: &[u32],
    positions: Range<usize>,
    ahead: &mut Lookahead,
    db: &mut Keyspace<'a>,
    replies: &mut Replies,
) -> usize {
    let is_vetted = db.regime().derived.vets_steps;
    for (position, &index) in steps[..positions.end].iter().enumerate().skip(positions.start) {
        let step = &round.steps[index as usize];
        if !step.is_plain {
            return position;
        }
        let located = ahead.advance(position, round, steps, db.loan());
        let batch = begin_command(round, index, step, located, db);
        run_command::<true>(round, batch, step, is_vetted, db, replies);
        db.serve_waiters();
    }
    positions.end
}

/// Runs a brief step, under a regime that does not watch commands.
#[inline(always)]
pub(super) fn run_brief<'a>(
    round: &'a Round,
    index: u32,
    step: &Step,
    located: &Located,
    db: &mut Keyspace<'a>,
    replies: &mut Replies,
) {
    match step.work {
        Work::Hint => {}
        // A step with a key cannot tell that it holds more shards than its own.
        _ if step.key.is_some()
            & !step.is_wide
            & (db.loan().len() == 1 || !db.regime().derived.has_budget) =>
        {
            let batch = begin_command(round, index, step, located, db);
            run_command::<false>(round, batch, step, db.regime().derived.vets_steps, db, replies);
            db.serve_waiters();
        }
        _ => _ = run_any(round, index, located, db, replies),
    }
}

/// Runs a step of any kind over the shards that it should see. Returns whether it counts as a call.
#[inline(never)]
pub(super) fn run_any<'a>(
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
                run_command::<false>(
                    round,
                    batch,
                    step,
                    db.regime().derived.vets_steps,
                    db,
                    replies,
                );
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
fn run_command<const IS_PLAIN: bool>(
    round: &Round,
    batch: &Batch,
    step: &Step,
    is_vetted: bool,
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
        _ if is_vetted && !vetting::admit(round, step, db, reply) => {}
        Work::Command(command) | Work::Scatter(command, _) | Work::Piece(command) => {
            db.invoke_as::<IS_PLAIN>(command, || round.args(&step.spans), reply);
        }
        Work::Exec(_, exec) => round.execs[exec as usize].run(round, db, reply),
        Work::Task(_) | Work::Hint | Work::Answered => unreachable!("not a command"),
    }
    if !IS_PLAIN && let Some(parked) = db.take_parked() {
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
