//! Commands that are answered after their round: blocking commands and deferred replies.
//!
//! Invariant: a blocked command is answered exactly once, by an op that holds all its shards: the
//! one that made a key ready, or a timeout, which takes a ticket like any command. To serve a
//! waiter is to run its command again.

use super::coalescing;
use crate::checks::cluster::{self, Router};
use crate::rounds::{Op, Work};
use crate::{Action, Blocked, Context, MemcachedRequest, access, shards_of};
use ostraca_commands::{Flag, Registered};
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::{Effect, Origin, Suspension, Wait, Waiter};
use ostraca_protocol::{Reply, memcached};
use ostraca_runtime::Instant;
use ostraca_storage::Entry;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub enum Unblock {
    Timeout,
    Error(&'static str),
}

/// Registers the running command as a waiter on its keys, and returns what its worker must know.
/// `planned_at` is the monotonic time of its round, from which the timeout counts.
pub(super) fn suspend(
    db: &mut Context<'_>,
    command: &Registered,
    suspension: Suspension,
    planned_at: i64,
) -> Blocked {
    let is_silent = db.caller.flags.contains(CallerFlags::SILENT);
    let Suspension::Blocked(Wait { request, keys, kind, wakes_on_removal, deadline }) = suspension
    else {
        return Blocked { shard_ids: None, deadline: None, is_silent, ends_at_input: false };
    };
    let shards = shards_of(db.engine, db.host, command, request.args());
    let waiter = Arc::new(Waiter {
        position: db.position(),
        client: Arc::clone(db.client()),
        caller: db.caller,
        command: command.id,
        request,
        keys,
        kind,
        wakes_on_removal,
        shards,
    });
    waiter.client.activity.blocked.set(1);
    for key in waiter.keys.args().iter() {
        let shard = db.locate(key).shard;
        db.shard_mut(shard).waiters.add(key, &waiter);
    }
    let deadline =
        deadline.map(|deadline| planned_at.saturating_add(deadline.saturating_sub(db.now())));
    Blocked {
        shard_ids: Some(shards),
        deadline,
        is_silent,
        ends_at_input: command.is(Flag::Coalesces),
    }
}

/// Delays the reply to a command such as CLIENT PAUSE or ACL SETUSER until every command that was
/// planned under the old state has run. To every client, the change then takes effect just before
/// that reply.
pub fn answer_once_in_force(
    db: &mut Context<'_>,
    reply: &mut Reply,
    write: impl FnOnce(&mut Reply),
) {
    let start = reply.mark();
    write(reply);
    let Some(client) = db.defer() else { return };
    let answer = Arc::new(reply.write_with(|bytes| bytes.split_off(start)));
    // A worker gives a task its ticket only after the round that it was planning.
    for (shard, answer) in std::iter::repeat_n(answer, db.engine.mail.workers()).enumerate() {
        db.engine.run_on(shard, move |db| {
            let Some(reply) = Arc::into_inner(answer) else { return };
            // This task's ticket is later than all of theirs, and effects commit in ticket order.
            db.engine.run_on(shard, move |db| db.emit(|_| Effect::Answer { client, reply }));
        });
    }
}

/// Whether this connection may have made a write that the AOF and the replicas do not have yet.
pub fn has_uncommitted_writes(db: &Context<'_>) -> bool {
    let may_write = |op: &Op| match op.work {
        Work::Command(command) | Work::Scatter(command, _) => {
            command.is(Flag::Write) || command.is(Flag::MayReplicate)
        }
        work => matches!(work, Work::Exec(..)),
    };
    // Earlier ops of its batch may not even have run, if they are on other shards.
    let is_behind_write = db.round.is_some_and(|round| {
        let index = db.position().1 as usize;
        let is_own = |op: &&Op| op.batch == round.ops[index].batch;
        round.ops[..index].iter().rev().take_while(is_own).any(may_write)
    });
    is_behind_write || db.client().activity.last_write.get() > db.engine.committed()
}

/// Ends a connection's wait, if it is blocked on the held shards, or in WAIT or WAITAOF.
pub fn unblock(db: &mut Context<'_>, client: u64, how: Unblock) -> bool {
    let error = if let Unblock::Error(text) = how { Some(text) } else { None };
    unblock_if(db, client, how, |_| true) || db.host.unblock(client, error)
}

/// Redirects the blocked commands whose slots this node no longer serves. Every shard must be held.
pub fn redirect_blocked(db: &mut Context<'_>) {
    for client in db.engine.clients.sorted().iter().filter(|it| it.activity.blocked.get() > 0) {
        let waiter = db.shards().find_map(|shard| shard.waiters.of_client(client.reference.id));
        let Some(waiter) = waiter else { continue };
        let request = (db.engine.commands.all()[waiter.command], waiter.request.args());
        let router = Router::new(db.state(), db.host, waiter.caller);
        if router.is_some_and(|router| router.check(std::iter::once(request)).is_err()) {
            retry(db, &waiter, Origin::Retry);
        }
    }
}

/// Times out a blocked command, unless it was served meanwhile. `ticket` tells it from a later one
/// of the same connection.
pub fn time_out(db: &mut Context<'_>, client: u64, ticket: u64) {
    unblock_if(db, client, Unblock::Timeout, |waiter| waiter.position.0 == ticket);
}

fn unblock_if(
    db: &mut Context<'_>,
    client: u64,
    how: Unblock,
    is_meant: impl Fn(&Waiter) -> bool,
) -> bool {
    let waiter = db.shards().find_map(|shard| shard.waiters.of_client(client));
    let Some(waiter) = waiter.filter(|waiter| is_meant(waiter)) else { return false };
    if let Some(trace) = db.engine.trace.get() {
        trace.unblocked(db.position(), client);
    }
    let command = db.engine.commands.all()[waiter.command];
    let mut reply = Reply::new(waiter.caller.protocol);
    match how {
        Unblock::Timeout if command.is(Flag::AnswersTimeout) || command.is(Flag::Coalesces) => {
            retry(db, &waiter, Origin::Nested);
            return true;
        }
        Unblock::Timeout => reply.null_array(),
        Unblock::Error(text) => db.fail(command, text.into(), 0, &mut reply),
    }
    db.stats.commands[command.id].record(1, 0, db.config().latency_tracking);
    release(db, &waiter, reply);
    true
}

#[inline]
pub(crate) fn serve_waiters(db: &mut Context<'_>) {
    while let Some((number, key)) = db.next_ready_key() {
        serve_key(db, number, &key);
    }
}

#[inline(never)]
fn serve_key(db: &mut Context<'_>, number: u32, key: &[u8]) {
    let (shard, mut from) = (db.locate(key).shard, (0, 0));
    loop {
        let kind = db.stored(number, key).filter(|entry| db.is_live(*entry)).map(Entry::kind);
        let Some(waiter) = db.held_shards()[shard].waiters.next(number, key, kind, from) else {
            return;
        };
        if !db.holds(waiter.shards) {
            // Only a removal gets here, since a command that can add to a key holds its linked
            // shards. A task with every shard serves the waiter instead.
            let key = key.to_vec();
            return db
                .engine
                .run(db.engine.sharding().data(), move |db| db.mark_ready(number, &key));
        }
        from = (waiter.position.0, waiter.position.1 + 1);
        retry(db, &waiter, Origin::Retry);
    }
}

fn retry(outer: &mut Context<'_>, waiter: &Waiter, origin: Origin) {
    let (position, shards) = (outer.position(), outer.held_shards().len());
    let db = &mut outer.subcontext(0..shards);
    db.begin_op(position, &waiter.client, waiter.caller);
    db.origin = origin;
    let mut reply = Reply::new(waiter.caller.protocol);
    let (command, args, started) = (command_of(db, waiter), waiter.request.args(), Instant::now());
    if let Err(denied) = access::check(db.engine, db, command, args, ostraca_acl::Context::TopLevel)
    {
        db.reject(command, denied.error(), &mut reply);
        return release(db, waiter, reply);
    }
    if let Err(redirect) = cluster::admit_request(db, command, args) {
        db.reject(command, redirect, &mut reply);
        return release(db, waiter, reply);
    }
    if command.is(Flag::Coalesces) && coalescing::keeps_waiting(db, &args[1]) {
        return;
    }
    db.invoke(command, args, &mut reply);
    if db.take_suspension().is_none() {
        db.count_call(command, args, started);
        db.count_reply(command, args, reply.size());
        release(db, waiter, reply);
    }
}

/// A memcached command has the id of the Redis command that it stands for, but its own handler.
fn command_of(db: &Context<'_>, waiter: &Waiter) -> &'static Registered {
    if waiter.client.peer.is_memcached
        && let request = MemcachedRequest::Whole(waiter.request.args())
        && let Action::Run(command) = db.host.translate(request).action
    {
        return command;
    }
    db.engine.commands.all()[waiter.command]
}

fn release(db: &mut Context<'_>, waiter: &Waiter, mut reply: Reply) {
    if waiter.client.peer.is_memcached {
        memcached::recode_error(waiter.request.args(), 0, &mut reply);
    }
    for key in waiter.keys.args().iter() {
        let shard = db.locate(key).shard;
        db.shard_mut(shard).waiters.remove(key, waiter);
    }
    waiter.client.activity.blocked.set(0);
    let (client, reply) = (waiter.client.reference, reply.into_bytes());
    db.emit(|_| Effect::Answer { client, reply });
}
