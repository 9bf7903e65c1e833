//! MULTI and its companions. The planner does their work (see `engine::transaction`).

use super::Verb;
use super::prelude::*;

pub(super) const GROUP: Group =
    Group { name: "transactions", categories: Categories::TRANSACTION, files: &[COMMANDS] };

pub(super) const COMMANDS: &[Command] = &[MULTI, EXEC, DISCARD, UNWATCH, WATCH];

const MULTI: Command = Command {
    name: "multi",
    summary: "Starts queueing commands, for EXEC to run as one.",
    arity: Exactly(1),
    flags: &[NoScript, Loading, Stale, Fast, AllowBusy, NeverQueued],
    reach: Reach::Transaction(Verb::Multi),
    run: acknowledge,
    ..Command::DEFAULT
};

const EXEC: Command = Command {
    name: "exec",
    summary: "Runs the queued commands, unless a watched key has changed.",
    arity: Exactly(1),
    flags: &[NoScript, Loading, Stale, SkipSlowlog, NeverQueued],
    reach: Reach::Transaction(Verb::Exec),
    run: |_, _, _| Err("ERR EXEC without MULTI".into()),
    ..Command::DEFAULT
};

const DISCARD: Command = Command {
    name: "discard",
    summary: "Drops the queued commands and the watches.",
    arity: Exactly(1),
    flags: &[NoScript, Loading, Stale, Fast, AllowBusy, NeverQueued],
    reach: Reach::Transaction(Verb::Discard),
    run: acknowledge,
    ..Command::DEFAULT
};

const UNWATCH: Command = Command {
    name: "unwatch",
    summary: "Drops the watches.",
    arity: Exactly(1),
    flags: &[NoScript, Loading, Stale, Fast, AllowBusy],
    reach: Reach::Transaction(Verb::Unwatch),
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
    reach: Reach::Transaction(Verb::Watch),
    run: watch,
    ..Command::DEFAULT
};

fn watch(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    args.from(1).iter().for_each(|key| db.watch(key));
    reply.ok();
    Ok(())
}
