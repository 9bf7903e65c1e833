//! The coordinator: turns a command into ops on the shards that hold its keys.
//!
//! A command is *local* (one op on one shard), *scattered* (a sub-op for each key or shard, whose
//! replies are merged) or *gathered* (one op that holds several shards, in a barrier).
//!
//! Invariant: an op holds the shard of every key that its command declares.

use crate::gate::{Link, LinkHold};
use crate::rounds::{Guess, Op, Plan, Scatter, Work};
use crate::{Context, Engine, Host};
use ostraca_commands::{Flag, Merge, Registered, Routing, ShardScope, Verb};
use ostraca_keyspace::client::Caller;
use ostraca_order::{ShardId, ShardSet};
use ostraca_protocol::{Args, Span};
use std::ops::Range;

/// The most keys of one command that are prefetched.
const MAX_HINTS: usize = 16;
/// A fast command with at most this many arguments is timed in a group, not alone.
const BRIEF_ARGUMENTS: usize = 8;

/// A request on its way into a plan.
pub(crate) struct Request {
    pub command: &'static Registered,
    pub spans: Range<u32>,
    pub caller: Caller,
}

#[inline(always)]
pub(crate) fn whole_op(plan: &Plan, request: Request, key: Option<Span>, shard_id: ShardId) -> Op {
    let Request { command, spans, caller } = request;
    let is_brief = command.is_brief && spans.len() <= BRIEF_ARGUMENTS;
    Op {
        spans,
        key,
        wakes: command.wakes,
        is_brief,
        visits_member: command.visits_member,
        ..plan.op(Work::Command(command), shard_id, caller)
    }
}

/// Adds the ops that run a request.
#[inline(always)]
pub(crate) fn route(plan: &mut Plan, engine: &Engine, host: &dyn Host, request: Request) {
    if !request.command.has_one_leading_key {
        return route_other(plan, engine, host, request);
    }
    let key = plan.spans[request.spans.start as usize + 1];
    let op = keyed_op(plan, request, key, engine.shared.sharding.shard_of(key.of(&plan.input)));
    plan.add_op(op);
}

/// The op for a request whose only key is `key`.
#[inline(always)]
pub(crate) fn keyed_op(plan: &Plan, request: Request, key: Span, shard_id: ShardId) -> Op {
    let is_ordinary = request.command.is_ordinary;
    let op = whole_op(plan, request, Some(key), shard_id);
    Op { is_plain: op.is_brief & is_ordinary, ..op }
}

#[inline(never)]
fn route_other(plan: &mut Plan, engine: &Engine, host: &dyn Host, request: Request) {
    let Request { command, ref spans, caller } = request;
    match command.routing {
        Routing::EachShard(merge) => return scatter_to_shards(plan, engine, &request, merge),
        Routing::EachKey(merge) if is_worth_scattering(plan, engine, &request) => {
            return scatter_by_key(plan, engine, &request, merge);
        }
        _ => {}
    }
    let scope = scope_to_plan(plan, engine, host, command, spans);
    let args = plan.args(spans);
    let shards = match scope {
        ShardScope::Cursor { shard, keys } => {
            engine.shared.shard_sizes.shards_for(shard, caller.db, keys)
        }
        scope => shards_to_plan(engine, command, args, scope),
    };
    add_whole(plan, engine, request, shards);
}

/// Adds the op of a script or function, on a guess of its shards if `may_guess`. Returns whether it
/// is likely to be offloaded.
pub(crate) fn route_script(
    plan: &mut Plan,
    engine: &Engine,
    host: &dyn Host,
    request: Request,
    may_guess: bool,
) -> bool {
    let (command, args, committed) =
        (request.command, plan.args(&request.spans), engine.committed());
    let script = host.script_plan(command, args);
    let guess = script.guess.filter(|_| may_guess);
    let scope = guess.unwrap_or(script.scope);
    let shards = shards_to_plan(engine, command, args, scope);
    note_lookup(plan, scope, committed);
    add_whole(plan, engine, request, shards);
    if guess.is_some() {
        plan.guesses.push(Guess { op: plan.ops.len() - 1, shards, input: 0..0, requests: 0..0 });
    }
    script.is_slow
}

/// Adds one op that holds `shards`, after hints for its further keys.
#[inline]
fn add_whole(plan: &mut Plan, engine: &Engine, request: Request, shards: ShardSet) {
    let Request { command, ref spans, caller } = request;
    let mut keys = [Span::default(); MAX_HINTS];
    let mut count = 0;
    command.for_each_key(plan.args(spans), |index, _| {
        if count < MAX_HINTS {
            keys[count] = plan.spans[spans.start as usize + index];
            count += 1;
        }
    });
    let key = keys[..count].first().copied();
    let lowest = || shards.iter().next().unwrap_or(plan.worker);
    let shard_id =
        key.map_or_else(lowest, |key| engine.shared.sharding.shard_of(key.of(&plan.input)));
    for key in keys[..count].iter().skip(1) {
        hint(plan, engine, *key, caller);
    }
    plan.add_op_over(shards, whole_op(plan, request, key, shard_id));
}

pub(crate) fn hint(plan: &mut Plan, engine: &Engine, key: Span, caller: Caller) {
    let shard_id = engine.shared.sharding.shard_of(key.of(&plan.input));
    plan.add_op(Op { key: Some(key), ..plan.op(Work::Hint, shard_id, caller) });
}

/// A malformed request is not scattered, so that it gets one error. Nor is a write to a single
/// shard, so that it reaches the AOF as it came.
fn is_worth_scattering(plan: &Plan, engine: &Engine, request: &Request) -> bool {
    let (keys, stride) = (plan.args(&request.spans).from(1), request.command.key_stride());
    let mut shards = keys.iter().step_by(stride).map(|key| engine.shared.sharding.shard_of(key));
    // In a cluster the keys share a slot, and one op must see which of them have migrated.
    !engine.is_clustered
        && keys.len() > stride
        && keys.len().is_multiple_of(stride)
        && (!request.command.is(Flag::Write)
            || shards.next().is_some_and(|first| shards.any(|shard_id| shard_id != first)))
}

/// Each sub-op is the same command with one key, and that key's arguments.
fn scatter_by_key(plan: &mut Plan, engine: &Engine, request: &Request, merge: Merge) {
    let (name, stride) = (request.spans.start as usize, request.command.key_stride());
    let sub_ops = (request.spans.len() - 1) / stride;
    for sub_op in 0..sub_ops {
        let (first, start) = (name + 1 + sub_op * stride, plan.spans.len() as u32);
        let key = plan.spans[first];
        plan.spans.push(plan.spans[name]);
        for index in first..first + stride {
            plan.spans.push(plan.spans[index]);
        }
        let work = sub_op_of(plan, request, merge, sub_op, sub_ops);
        let shard_id = engine.shared.sharding.shard_of(key.of(&plan.input));
        plan.add_op(Op {
            spans: start..plan.spans.len() as u32,
            key: Some(key),
            ..plan.op(work, shard_id, request.caller)
        });
    }
}

fn scatter_to_shards(plan: &mut Plan, engine: &Engine, request: &Request, merge: Merge) {
    // A report covers the control shard too, whose id follows the others.
    let count = engine.shared.sharding.shards() + usize::from(merge == Merge::Last);
    for shard_id in 0..count {
        let work = sub_op_of(plan, request, merge, shard_id, count);
        plan.add_op(Op {
            spans: request.spans.clone(),
            is_brief: request.command.is_brief,
            ..plan.op(work, shard_id, request.caller)
        });
    }
}

#[inline]
fn sub_op_of(
    plan: &mut Plan,
    request: &Request,
    merge: Merge,
    sub_op: usize,
    sub_ops: usize,
) -> Work {
    if sub_op > 0 {
        return Work::SubOp(request.command);
    }
    let (first_op, spans) = (plan.ops.len() as u32, request.spans.clone());
    let parts = Default::default();
    plan.scatters.push(Scatter { merge, sub_ops, first_op, nanoseconds: 0.into(), spans, parts });
    Work::Scatter(request.command, plan.scatters.len() as u32 - 1)
}

/// Links the keys of a blocking command, if serving it may take more than the shard of the key that
/// became ready. One that moves an element may do so through whoever waits for its destination.
pub(crate) fn link_keys(engine: &Engine, command: &Registered, args: Args<'_>) -> Option<LinkHold> {
    let sharding = engine.sharding();
    let (mut shards, mut keys) = (ShardSet::default(), 0);
    command.for_each_key(args, |index, _| {
        shards.insert(sharding.shard_of(&args[index]));
        keys += 1;
    });
    let may_wake_another = command.wakes && keys > 1 && sharding.shards() > 1;
    (shards.len() > 1 || may_wake_another).then(|| {
        let mut link = Link::default();
        command
            .for_each_key(args, |index, _| link.add(&args[index], sharding.shard_of(&args[index])));
        engine.sequencer.with_gate(|gate| gate.links.hold(link))
    })
}

/// The shards that a command needs in order to run whole.
pub(crate) fn shards_of(
    engine: &Engine,
    host: &dyn Host,
    command: &Registered,
    args: Args<'_>,
) -> ShardSet {
    shards_in_scope(
        engine,
        command,
        args,
        scope_of(command, args, || host.script_plan(command, args).scope),
    )
}

impl Context<'_> {
    /// The shards that a command needs in order to run whole.
    pub fn shards_for(&self, command: &Registered, args: Args<'_>) -> ShardSet {
        shards_of(self.engine, self.host, command, args)
    }
}

/// The shards that a command of a transaction needs. Those of a script follow from its text, and one
/// that is not cached yet gets them all, so nothing earlier in the transaction can change them.
pub(crate) fn shards_to_queue(
    plan: &mut Plan,
    engine: &Engine,
    host: &dyn Host,
    command: &Registered,
    spans: &Range<u32>,
) -> ShardSet {
    let scope = scope_to_plan(plan, engine, host, command, spans);
    shards_to_plan(engine, command, plan.args(spans), scope)
}

fn scope_to_plan(
    plan: &mut Plan,
    engine: &Engine,
    host: &dyn Host,
    command: &Registered,
    spans: &Range<u32>,
) -> ShardScope {
    let (args, mut committed) = (plan.args(spans), 0);
    let scope = scope_of(command, args, || {
        committed = engine.committed();
        host.script_plan(command, args).scope
    });
    note_lookup(plan, scope, committed);
    scope
}

/// Notes when a function was looked up, since the gate must check that it is still the same.
fn note_lookup(plan: &mut Plan, scope: ShardScope, committed: u64) {
    if matches!(scope, ShardScope::Function | ShardScope::FunctionAndControl) {
        plan.functions.looked_up_at.get_or_insert(committed);
    }
}

/// Also counts the command, if it stops every shard.
fn shards_to_plan(
    engine: &Engine,
    command: &Registered,
    args: Args<'_>,
    scope: ShardScope,
) -> ShardSet {
    if matches!(scope, ShardScope::Shards | ShardScope::Everything | ShardScope::Cursor { .. }) {
        engine.observations.note_all_shards("cmd", command.full_name.as_bytes());
    }
    shards_in_scope(engine, command, args, scope)
}

/// A replayed script gets every shard, since the commands before it may load or flush scripts.
pub(crate) fn shards_to_replay(engine: &Engine, command: &Registered, args: Args<'_>) -> ShardSet {
    shards_in_scope(engine, command, args, scope_of(command, args, || ShardScope::Everything))
}

fn scope_of(
    command: &Registered,
    args: Args<'_>,
    script_scope: impl FnOnce() -> ShardScope,
) -> ShardScope {
    match command.routing {
        Routing::Held(scope) => scope,
        Routing::Transaction(Verb::Reset) | Routing::EachShard(Merge::Last) => {
            ShardScope::Everything
        }
        Routing::EachKey(_) | Routing::Connection | Routing::Transaction(_) => ShardScope::Keys,
        Routing::EachShard(_) => ShardScope::Shards,
        Routing::Chosen(choose) => choose(args),
        Routing::Script => script_scope(),
    }
}

fn shards_in_scope(
    engine: &Engine,
    command: &Registered,
    args: Args<'_>,
    scope: ShardScope,
) -> ShardSet {
    let sharding = &engine.shared.sharding;
    let mut shards = match scope {
        ShardScope::Shards | ShardScope::Cursor { .. } => return sharding.data(),
        ShardScope::Everything => return sharding.everything(),
        ShardScope::KeysAndControl | ShardScope::FunctionAndControl => {
            ShardSet::of(sharding.control())
        }
        ShardScope::Keys | ShardScope::Function => ShardSet::default(),
    };
    command.for_each_key(args, |index, _| shards.insert(sharding.shard_of(&args[index])));
    shards
}
