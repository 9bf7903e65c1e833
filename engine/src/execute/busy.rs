//! Sends BUSY to the connections whose batches are queued behind a long-running script.
//!
//! Invariant: a batch is refused only by an op that holds a shard for which each of its commands
//! is still waiting, so none of them has run. Its round keeps its ticket. When the batch's turn
//! comes, its commands do nothing and its replies go nowhere.

use crate::rounds::{Op, Work};
use crate::{Batch, Context, Mail, Round};
use ostraca_keyspace::client::CallerFlags;
use ostraca_order::ShardSet;
use ostraca_protocol::Reply;
use ostraca_runtime::lock;
use std::sync::atomic::Ordering::Relaxed;

/// Answers with `error` the commands that cannot start before this op ends.
pub fn refuse_waiting_batches(db: &Context<'_>, error: &str) {
    let held: ShardSet = db.held_shards().iter().map(|shard| shard.id).collect();
    let is_unanswered = |round: &Round| round.batches.iter().any(|batch| !batch.is_refused());
    if let Some(round) = db.round {
        refuse_in(db, round, held, db.position().1 as usize + 1, error);
    }
    for round in
        held.iter().flat_map(|shard_id| db.engine.sequencer.waiting(shard_id, is_unanswered))
    {
        refuse_in(db, &round, held, 0, error);
    }
}

/// Refuses the round's batches that wait for a shard in `held`. Ops before `first_waiting` may have
/// run, so their batches are left alone.
fn refuse_in(db: &Context<'_>, round: &Round, held: ShardSet, first_waiting: usize, error: &str) {
    let waits = |index: usize| match round.ops[index].work {
        Work::Answered | Work::Task(_) | Work::Hint => true,
        _ if index < first_waiting => false,
        // Such a command needs every shard, and does nothing until it has been to all.
        work if work.reports() => true,
        _ => round.barriers.held_for(index, round.ops[index].shard_id.into()).intersects(&held),
    };
    for batch in round.batches.iter().filter(|batch| batch.ops.clone().all(waits)) {
        // Two scripts may both find a batch that needs no shard.
        if !batch.is_refused.swap(true, Relaxed) {
            let replies = refusals(db, round, batch, error);
            db.engine.mail.send(round.worker, Mail::Refused(batch.client.reference, replies));
        }
    }
}

/// The replies to a refused batch: `error` for each command, but for those the planner answered.
fn refusals(db: &Context<'_>, round: &Round, batch: &Batch, error: &str) -> Vec<u8> {
    let planned = &lock(&round.shard_batches[round.planner_batch()].output).replies;
    let is_answered = |op: &&Op| matches!(op.work, Work::Answered);
    let mut answered = round.ops[..batch.ops.start].iter().filter(is_answered).count();
    let mut reply = Reply::default();
    for index in batch.ops.clone() {
        let (op, start) = (&round.ops[index], reply.mark());
        match op.work {
            Work::Answered => {
                let from = answered.checked_sub(1).map_or(0, |before| planned.ends[before]);
                reply.raw(&planned.reply.bytes()[from..planned.ends[answered]]);
                answered += 1;
            }
            Work::Command(command) | Work::Scatter(command, _) | Work::Exec(command, _) => {
                let is_exec = matches!(op.work, Work::Exec(..));
                let preface =
                    if is_exec { "EXECABORT Transaction discarded because of: " } else { "" };
                reply.error([preface, error].concat());
                db.stats.commands[command.id].rejected.add(1);
                db.stats.count_error(&reply.bytes()[start..]);
            }
            Work::SubOp(_) | Work::Task(_) | Work::Hint => {}
        }
        if op.caller.flags.contains(CallerFlags::SILENT) {
            reply.truncate(start);
        } else if batch.client.peer.is_memcached {
            round.recode_error(index, start, &mut reply);
        }
    }
    reply.into_bytes()
}
