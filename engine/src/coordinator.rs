//! The coordinator: turns a command into ops on the shards that hold its keys.
//!
//! A command is *local* (one op on one shard), *scattered* (a sub-op for each key or shard, whose
//! replies are merged) or *gathered* (one op that holds several shards, in the round's barrier).
//!
//! Invariant: an op holds the shard of every key that its command declares.

use crate::rounds::{Op, Plan, Scatter, Work};
use crate::{Engine, Host};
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
    let shards = shards_of(engine, host, command, plan.args(spans));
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
    keys.len() > stride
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
    let count = engine.shared.sharding.shards();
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
    plan.scatters.push(Scatter { merge, sub_ops, first_op, nanoseconds: 0.into(), spans });
    Work::Scatter(request.command, plan.scatters.len() as u32 - 1)
}

/// The shards that a command needs in order to run whole.
pub(crate) fn shards_of(
    engine: &Engine,
    host: &dyn Host,
    command: &Registered,
    args: Args<'_>,
) -> ShardSet {
    shards_in_scope(engine, command, args, || host.script_scope(command, args))
}

/// A replayed script gets every shard, since the commands before it may load or flush scripts.
pub(crate) fn shards_to_replay(engine: &Engine, command: &Registered, args: Args<'_>) -> ShardSet {
    shards_in_scope(engine, command, args, || ShardScope::Everything)
}

fn shards_in_scope(
    engine: &Engine,
    command: &Registered,
    args: Args<'_>,
    script_scope: impl FnOnce() -> ShardScope,
) -> ShardSet {
    let sharding = &engine.shared.sharding;
    let scope = match command.routing {
        Routing::Held(scope) => scope,
        Routing::Transaction(Verb::Reset) => ShardScope::Everything,
        Routing::EachKey(_) | Routing::Connection | Routing::Transaction(_) => ShardScope::Keys,
        Routing::EachShard(_) => ShardScope::Shards,
        Routing::Chosen(choose) => choose(args),
        Routing::Script => script_scope(),
    };
    let mut shards = match scope {
        ShardScope::Shards => return sharding.data(),
        ShardScope::Everything => return sharding.everything(),
        ShardScope::KeysAndControl => ShardSet::of(sharding.control()),
        ShardScope::Keys => ShardSet::default(),
    };
    command.for_each_key(args, |index, _| shards.insert(sharding.shard_of(&args[index])));
    shards
}
