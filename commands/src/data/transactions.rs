//! MULTI and its companions. The planner does most of their work.

use crate::prelude::*;
use crate::{DataHandler, Declaration, Handler, Routing, ShardScope, Table, Unset, Verb};

type Command = Declaration<DataHandler, Option<Verb>>;

impl Unset for Option<Verb> {
    const UNSET: Self = None;
}

pub(super) fn add_to(table: &mut Table) {
    table.add(&GROUP, |command| {
        let routing = command.routing.map_or(Routing::Held(ShardScope::Keys), Routing::Transaction);
        (routing, Handler::Data(command.run))
    });
}

const GROUP: Group<Command> =
    Group { name: "transactions", categories: Categories::TRANSACTION, files: &[COMMANDS] };

const COMMANDS: &[Command] = &[MULTI, EXEC, DISCARD, UNWATCH, WATCH];

const MULTI: Command = Command {
    name: "multi",
    summary: "Starts queueing commands, for EXEC to run as one.",
    arity: Exactly(1),
    flags: &[NoScript, Loading, Stale, Fast, AllowBusy, NeverQueued],
    routing: Some(Verb::Multi),
    run: acknowledge,
    ..Command::DEFAULT
};

const EXEC: Command = Command {
    name: "exec",
    summary: "Runs the queued commands, unless a watched key has changed.",
    arity: Exactly(1),
    flags: &[NoScript, Loading, Stale, SkipSlowlog, NeverQueued],
    routing: Some(Verb::Exec),
    run: |_, _, _| Err("ERR EXEC without MULTI".into()),
    ..Command::DEFAULT
};

const DISCARD: Command = Command {
    name: "discard",
    summary: "Drops the queued commands and the watches.",
    arity: Exactly(1),
    flags: &[NoScript, Loading, Stale, Fast, AllowBusy, NeverQueued],
    routing: Some(Verb::Discard),
    run: acknowledge,
    ..Command::DEFAULT
};

const UNWATCH: Command = Command {
    name: "unwatch",
    summary: "Drops the watches.",
    arity: Exactly(1),
    flags: &[NoScript, Loading, Stale, Fast, AllowBusy],
    routing: Some(Verb::Unwatch),
    run: acknowledge,
    ..Command::DEFAULT
};

fn acknowledge(_: &mut Keyspace, _: Args, reply: &mut Reply) -> Outcome {
    reply.ok();
    Ok(())
}

const WATCH: Command = Command {
    name: "watch",
    syntax: "key [key ...]",
    summary: "Makes the next EXEC fail if one of these keys changes.",
    arity: AtLeast(2),
    flags: &[NoScript, Loading, Stale, Fast, AllowBusy, NeverQueued],
    keys: &[Keys::from(1, Access::INSPECTS)],
    routing: Some(Verb::Watch),
    run: watch,
    ..Command::DEFAULT
};

fn watch(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    for key in args.from(1).iter() {
        db.watch(key);
    }
    reply.ok();
    Ok(())
}
