//! Runs one op against the held shards, and leaves its reply.
//!
//! There is one interpreter, [`run_command`]. It is compiled a second time for plain ops, without
//! the branches that cannot apply to them.

use super::prefetch::Prefetcher;
use super::{blocking, coalescing, timing};
use crate::offload;
use crate::rounds::{Op, Replies, Work};
use crate::{Batch, Context, Round, checks, client_eviction, observe, transaction};
use ostraca_commands::{Flag, Handler, Registered};
use ostraca_keyspace::{CommandError, Event, Located, eviction};
use ostraca_protocol::{Args, Reply, memcached};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// The first reply bytes of a shard batch are not charged to any output budget, which spares most
/// rounds the atomic operations.
const UNCHARGED_BYTES: usize = 64 * 1024;

/// Runs the ops in `range` up to the first that is not plain, and returns that one's index in
/// `ops`. The caller must hold exactly one shard, with MONITOR, HOTKEYS, keyspace events and
/// tracking off.
#[inline(never)]
pub(super) fn run_plain_ops<'a>(
    round: &'a Round,
    ops: &[u32],
    range: Range<usize>,
    prefetcher: &mut Prefetcher,
    db: &mut Context<'a>,
    replies: &mut Replies,
) -> usize {
    let fast = &db.state().fast;
    let rechecks = fast.rechecks_ops | (round.routed_by < fast.routes_version);
    for (at, &index) in ops[..range.end].iter().enumerate().skip(range.start) {
        let op = &round.ops[index as usize];
        if !op.is_plain {
            return at;
        }
        let located = prefetcher.advance(at, round, ops, db.held_shards());
        let batch = begin_command(round, index, op, located, db);
        run_command::<true>(round, batch, op, rechecks, db, replies);
        blocking::serve_waiters(db);
    }
    range.end
}

/// Runs an op of any kind, showing it only the shards that it needs. Returns whether it counts as a
/// call in INFO commandstats.
#[inline(never)]
pub(super) fn run_op<'a>(
    round: &'a Round,
    index: u32,
    located: &Located,
    db: &mut Context<'a>,
    replies: &mut Replies,
) -> bool {
    let op = &round.ops[index as usize];
    if matches!(op.work, Work::Hint) {
        return false;
    }
    if db.held_shards().len() > 1 && !op.is_multi_shard && !op.wakes {
        let alone = Located { shard: 0, ..*located };
        return run_op(
            round,
            index,
            &alone,
            &mut db.subcontext(located.shard..located.shard + 1),
            replies,
        );
    }
    if round.is_withdrawn(index) {
        replies.ends.push(replies.reply.mark());
        return false;
    }
    let mut is_admitted = true;
    if let Work::Task(task) = op.work {
        let client = &db.engine.internal_client;
        db.begin_op((round.ticket(), index), client, op.caller);
        db.prime(None, *located);
        round.tasks[task as usize].run(db);
    } else {
        let (batch, start) = (begin_command(round, index, op, located, db), replies.reply.size());
        if db.state().fast.is_observed && db.is_guessed() {
            // MONITOR must not show a run that is undone.
            db.withdraw();
            replies.ends.push(replies.reply.mark());
            return false;
        }
        let watch = db
            .state()
            .fast
            .is_observed
            .then(|| observe::begin_observing(db, &timing::observed(round, op)));
        let rechecks = db.state().fast.rechecks_ops | (db.state().fast.routes_version > 0);
        is_admitted = run_command::<false>(round, batch, op, rechecks, db, replies);
        if let Some(started) = watch {
            observe::end_observing(
                db,
                &timing::observed(round, op),
                started,
                replies.reply.size() - start,
            );
        }
    }
    blocking::serve_waiters(db);
    if op.is_multi_shard
        && db.state().tracking
        && let Work::Command(command) = op.work
        && command.may_grow
        && !command.is(Flag::ReadOnly)
    {
        // Evict now, because a following read will not. A client that caches an evicted key then
        // gets the invalidation before its next reply.
        eviction::make_room(db, checks::execute::demand(round, op, command));
        blocking::serve_waiters(db);
    }
    if db.state().tracking {
        let clients = &db.engine.clients;
        db.update_tracked(|id| clients.contains(id));
    }
    is_admitted && !timing::is_blocked(round, index) && !round.is_withdrawn(index)
}

#[inline(always)]
fn begin_command<'a>(
    round: &'a Round,
    index: u32,
    op: &Op,
    located: &Located,
    db: &mut Context<'a>,
) -> &'a Batch {
    let batch = &round.batches[usize::from(op.batch)];
    db.begin_op((round.ticket(), index), &batch.client, op.caller);
    db.prime(op.key.map(|key| key.of(&round.input)), *located);
    batch
}

/// Returns false if the command is not to be counted as a call, such as one that was refused.
#[inline(always)]
fn run_command<const IS_PLAIN: bool>(
    round: &Round,
    batch: &Batch,
    op: &Op,
    rechecks: bool,
    db: &mut Context<'_>,
    replies: &mut Replies,
) -> bool {
    let (Work::Command(command)
    | Work::Scatter(command, _)
    | Work::SubOp(command)
    | Work::Exec(command, _)) = op.work
    else {
        unreachable!("not a command")
    };
    let is_sub_op = !IS_PLAIN && matches!(op.work, Work::Scatter(..) | Work::SubOp(_));
    let (reply, args) = (&mut replies.reply, || round.args(&op.spans));
    let size = reply.size();
    let start = reply.begin(op.caller.protocol, batch.output_budget.load(Relaxed).max(0) as usize);
    let (mut is_admitted, mut count) = (true, None);
    if batch.is_refused() {
        abandon(round, op, db);
    } else if rechecks && let Err(error) = checks::execute::admit(round, op, command, db) {
        refuse(round, op, command, error, db, reply);
        is_admitted = false;
    } else if !IS_PLAIN && command.is(Flag::Coalesces) && coalescing::hold(db, batch, args()) {
        // It runs when its wait ends.
    } else if !IS_PLAIN && let Work::Exec(_, exec) = op.work {
        transaction::run(&round.execs[exec as usize], round, db, reply);
    } else if !IS_PLAIN && command.is(Flag::Offloads) {
        is_admitted = offload::write::run(round, batch, command, args(), db, reply);
    } else if is_sub_op && let Handler::Scatter(_, run) = command.handler {
        count =
            db.invoke_with::<false, _>(command, args, reply, |db, reply| run(db, args(), reply));
    } else {
        db.invoke_with::<IS_PLAIN, _>(command, args, reply, |db, reply| {
            db.run_handler(command, args(), reply)
        });
    }

    if !IS_PLAIN && let Some(suspension) = db.take_suspension() {
        _ = batch.blocked.set(Box::new(blocking::suspend(
            db,
            command,
            *suspension,
            round.planned_at,
        )));
    }
    if reply.is_full() {
        discard_replies(round, batch, op, db.position().1, start, replies);

        batch.output_budget.store(isize::MIN / 2, Relaxed);
    } else if reply.size() > UNCHARGED_BYTES {
        charge(db, batch, reply.size() - size);
    }
    replies.ends.push(replies.reply.mark());
    if is_sub_op {
        replies.counts.push(count);
    }
    is_admitted
}

/// Drops the reply that began at `start`, and the batch's earlier ones in this shard batch. Its
/// connection will be closed, and many such batches in a round must not add up.
#[cold]
fn discard_replies(
    round: &Round,
    batch: &Batch,
    op: &Op,
    index: u32,
    start: usize,
    replies: &mut Replies,
) {
    if replies.discarded.replace(op.batch) == Some(op.batch) {
        return replies.reply.truncate(start);
    }
    let has_reply = |it: &&Op| {
        it.shard_batch == op.shard_batch && !matches!(it.work, Work::Hint | Work::Task(_))
    };
    let kept = replies.ends.len()
        - round.ops[batch.ops.start..index as usize].iter().filter(has_reply).count();
    let mark = kept.checked_sub(1).map_or(0, |last| replies.ends[last]);
    replies.ends[kept..].fill(mark);
    replies.reply.truncate(mark);
}

/// Takes a reply's bytes off its connection's limit, and off the limit for all connections.
#[inline(never)]
fn charge(db: &Context<'_>, batch: &Batch, bytes: usize) {
    batch.output_budget.fetch_sub(bytes as isize, Relaxed);
    if client_eviction::limit_for(db.config(), db.caller.flags).is_some() {
        let activity = &batch.client.activity;
        activity.built_bytes.fetch_add(bytes as u64, Relaxed);
        client_eviction::note_growth(db.engine, &db.stats.counters, bytes);
        if activity.is_evicted.get() > 0 {
            batch.output_budget.store(isize::MIN / 2, Relaxed);
        }
    }
}

/// A transaction that does not run still ends its watches.
#[cold]
fn abandon(round: &Round, op: &Op, db: &mut Context<'_>) {
    if let Work::Exec(_, exec) = op.work {
        transaction::abandon(&round.execs[exec as usize], db);
    }
}

#[cold]
fn refuse(
    round: &Round,
    op: &Op,
    command: &Registered,
    error: CommandError,
    db: &mut Context<'_>,
    reply: &mut Reply,
) {
    abandon(round, op, db);
    if db.is_out_of_memory && db.client().peer.is_memcached {
        remove_outdated_item(round.args(&op.spans), db);
    }
    match op.work {
        Work::Exec(..) => db.reject(command, transaction::aborted(error), reply),
        // The first sub-op has counted the refusal.
        Work::SubOp(_) => reply.error(error.text(&command.full_name)),
        _ => db.reject(command, error, reply),
    }
}

/// memcached's clients ignore a failed `set`, so the item that it was to replace must not be served.
fn remove_outdated_item(args: Args<'_>, db: &mut Context<'_>) {
    if memcached::replaces_item(args) {
        let mut key = db.lookup_write(&args[1]);
        if key.has_string().is_ok() && key.remove(Event::DEL) {
            key.propagate([b"DEL", &args[1]]);
        }
        db.end_command(|| args);
    }
}
