//! The commands of Redis Cluster, answered as by a server that is not part of one. Clients ask in
//! order to find that out.

use crate::admin::prelude::*;
use ostraca_commands::{Arity, Flag};

pub(super) const GROUP: Group =
    Group { name: "cluster", categories: Categories::empty(), files: &[COMMANDS] };

pub(super) const COMMANDS: &[Command] = &[CLUSTER, ASKING, READONLY, READWRITE];

const SUMMARY: &str = "Answers that cluster support is disabled.";

const CLUSTER: Command = Command {
    name: "cluster",
    summary: SUMMARY,
    arity: AtLeast(2),
    subcommands: &[
        disabled("addslots", AtLeast(3), CHANGES),
        disabled("addslotsrange", AtLeast(4), CHANGES),
        disabled("bumpepoch", Exactly(2), CHANGES),
        disabled("count-failure-reports", Exactly(3), INSPECTS),
        disabled("countkeysinslot", Exactly(3), &[Stale]),
        disabled("delslots", AtLeast(3), CHANGES),
        disabled("delslotsrange", AtLeast(4), CHANGES),
        disabled("failover", AtLeast(2), CHANGES),
        disabled("flushslots", Exactly(2), CHANGES),
        disabled("forget", Exactly(3), CHANGES),
        disabled("getkeysinslot", Exactly(4), &[Stale]),
        disabled("help", Exactly(2), ASKS),
        disabled("info", Exactly(2), ASKS),
        disabled("keyslot", Exactly(3), ASKS),
        disabled("links", Exactly(2), ASKS),
        disabled("meet", AtLeast(4), CHANGES),
        disabled("migration", AtLeast(4), CHANGES),
        disabled("myid", Exactly(2), ASKS),
        disabled("myshardid", Exactly(2), ASKS),
        disabled("nodes", Exactly(2), ASKS),
        disabled("replicas", Exactly(3), INSPECTS),
        disabled("replicate", Exactly(3), CHANGES),
        disabled("reset", AtLeast(2), &[Admin, NoScript, Stale]),
        disabled("saveconfig", Exactly(2), CHANGES),
        disabled("set-config-epoch", Exactly(3), CHANGES),
        disabled("setslot", AtLeast(4), CHANGES),
        disabled("shards", Exactly(2), ASKS),
        disabled("slaves", Exactly(3), INSPECTS),
        disabled("slot-stats", AtLeast(4), ASKS),
        disabled("slots", Exactly(2), ASKS),
        disabled("syncslots", AtLeast(3), CHANGES),
    ],
    ..Command::DEFAULT
};

const ASKS: &[Flag] = &[Loading, Stale];
const INSPECTS: &[Flag] = &[Admin, Loading, Stale];
const CHANGES: &[Flag] = &[Admin, Stale, NoAsyncLoading];

/// Each is declared, so that ACL rules which name it or its category mean what they do in Redis.
const fn disabled(name: &'static str, arity: Arity, flags: &'static [Flag]) -> Command {
    Command {
        name,
        summary: SUMMARY,
        arity,
        flags,
        run: Run::Connection(refuse),
        ..Command::DEFAULT
    }
}

const ASKING: Command = Command {
    name: "asking",
    summary: SUMMARY,
    arity: Exactly(1),
    flags: &[Fast],
    categories: Categories::CONNECTION,
    run: Run::Connection(refuse),
    ..Command::DEFAULT
};

const READONLY: Command = Command {
    name: "readonly",
    summary: SUMMARY,
    arity: Exactly(1),
    flags: &[Loading, Stale, Fast],
    categories: Categories::CONNECTION,
    run: Run::Connection(refuse),
    ..Command::DEFAULT
};

const READWRITE: Command = Command {
    name: "readwrite",
    summary: SUMMARY,
    arity: Exactly(1),
    flags: &[Loading, Stale, Fast],
    categories: Categories::CONNECTION,
    run: Run::Connection(refuse),
    ..Command::DEFAULT
};

fn refuse(_: &Server, _: &mut Call, _: Args, _: &mut Reply) -> Outcome {
    Err("ERR This instance has cluster support disabled".into())
}
