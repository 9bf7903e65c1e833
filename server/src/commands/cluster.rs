//! The commands of Redis Cluster, answered as by a server that is not part of one. Clients ask in
//! order to find that out.

use super::prelude::*;

pub(super) const GROUP: Group =
    Group { name: "cluster", categories: Categories::empty(), files: &[COMMANDS] };

pub(super) const COMMANDS: &[Command] = &[CLUSTER, ASKING, READONLY, READWRITE];

const CLUSTER: Command = Command {
    name: "cluster",
    summary: "Answers that cluster support is disabled.",
    arity: AtLeast(2),
    syntax: "subcommand [arg ...]",
    reach: Reach::Connection,
    run: refuse,
    ..Command::DEFAULT
};

const ASKING: Command = Command {
    name: "asking",
    summary: "Answers that cluster support is disabled.",
    arity: Exactly(1),
    flags: &[Fast],
    categories: Categories::CONNECTION,
    reach: Reach::Connection,
    run: refuse,
    ..Command::DEFAULT
};

const READONLY: Command = Command {
    name: "readonly",
    summary: "Answers that cluster support is disabled.",
    arity: Exactly(1),
    flags: &[Loading, Stale, Fast],
    categories: Categories::CONNECTION,
    reach: Reach::Connection,
    run: refuse,
    ..Command::DEFAULT
};

const READWRITE: Command = Command {
    name: "readwrite",
    summary: "Answers that cluster support is disabled.",
    arity: Exactly(1),
    flags: &[Loading, Stale, Fast],
    categories: Categories::CONNECTION,
    reach: Reach::Connection,
    run: refuse,
    ..Command::DEFAULT
};

fn refuse(_: &mut Keyspace, _: Args, _: &mut Reply) -> Outcome {
    Err("ERR This instance has cluster support disabled".into())
}
