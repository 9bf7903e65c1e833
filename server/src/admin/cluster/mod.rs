//! The commands of Redis Cluster. A server that is in no cluster and emulates none refuses them all,
//! which is how clients find that out.

mod migration;
mod nodes;
mod slot_keys;
mod slots;
mod views;

pub use nodes::{debug_drop_packets, debug_kill_links};
pub use views::figures;

use crate::admin::prelude::*;
use crate::cluster::Member;
use ostraca_cluster::{Cluster, Refusal, SLOTS, Slot};
use ostraca_commands::Flag;
use ostraca_config::Config;
use ostraca_keyspace::client::CallerFlags;
use std::sync::Arc;

pub(super) const GROUP: Group = Group {
    name: "cluster",
    categories: Categories::empty(),
    files: &[&[CLUSTER, ASKING, READONLY, READWRITE, migration::TRIMSLOTS]],
};

const ASKS: &[Flag] = &[Loading, Stale];
const INSPECTS: &[Flag] = &[Admin, Loading, Stale];
const CHANGES: &[Flag] = &[Admin, Stale, NoAsyncLoading, EndsBatch];
/// A change that a stock primary may send to its replicas.
const REPLAYED: &[Flag] = &[Admin, Stale, NoAsyncLoading, EndsBatch, Replayed];

const CLUSTER: Command = Command {
    name: "cluster",
    summary: "Inspects and changes the cluster.",
    arity: AtLeast(2),
    subcommands: &[
        views::INFO,
        views::KEYSLOT,
        views::LINKS,
        views::MYID,
        views::MYSHARDID,
        views::NODES,
        views::REPLICAS,
        views::SLAVES,
        views::SHARDS,
        views::SLOTS,
        nodes::BUMPEPOCH,
        nodes::COUNT_FAILURE_REPORTS,
        nodes::FAILOVER,
        nodes::FORGET,
        nodes::MEET,
        nodes::REPLICATE,
        nodes::RESET,
        nodes::SAVECONFIG,
        nodes::SET_CONFIG_EPOCH,
        slots::ADDSLOTS,
        slots::ADDSLOTSRANGE,
        slots::DELSLOTS,
        slots::DELSLOTSRANGE,
        slots::FLUSHSLOTS,
        slots::SETSLOT,
        slot_keys::COUNTKEYSINSLOT,
        slot_keys::GETKEYSINSLOT,
        slot_keys::SLOT_STATS,
        migration::FLUSHSLOT,
        migration::MIGRATION,
        migration::SYNCSLOTS,
        Command { run: Run::Connection(help), ..HELP },
    ],
    ..Command::DEFAULT
};

fn help(server: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    speaks_cluster(db)?;
    let commands = &server.engine.commands;
    commands.write_help(commands.all()[db.command], reply);
    Ok(())
}

/// What INFO and HELLO call the server's mode.
pub fn mode(config: &Config) -> &'static str {
    if config.cluster_enabled || config.cluster_emulation { "cluster" } else { "standalone" }
}

fn speaks_cluster(db: &Call) -> Outcome {
    if mode(db.config()) == "cluster" {
        Ok(())
    } else {
        Err("ERR This instance has cluster support disabled".into())
    }
}

fn member<'s>(server: &'s Server, db: &Call) -> Result<&'s Arc<Member>, CommandError> {
    speaks_cluster(db)?;
    server.cluster.get().ok_or("ERR This instance only emulates a cluster".into())
}

fn refused(refusal: Refusal) -> CommandError {
    error!("ERR {refusal}")
}

/// Changes the cluster at the command's position, and answers OK once the change is saved.
fn change(
    server: &Server,
    db: &mut GlobalContext,
    reply: &mut Reply,
    change: impl FnOnce(&mut Cluster) -> Result<(), Refusal>,
) -> Outcome {
    let member = member(server, db)?;
    change(&mut member.lock()).map_err(refused)?;
    member.apply(db);
    member.answer_once_saved(db, "OK".into(), reply);
    Ok(())
}

fn slot(text: &[u8]) -> Result<Slot, CommandError> {
    Ok(integer_or(text, 0..=SLOTS as i64 - 1, "ERR Invalid or out of range slot")? as Slot)
}

fn has_keys(db: &Keyspace) -> bool {
    db.tables().any(|table| !table.is_empty())
}

const ASKING: Command = Command {
    name: "asking",
    summary: "Lets the next command or transaction use a slot that this node is importing.",
    arity: Exactly(1),
    flags: &[Fast, Session],
    categories: Categories::CONNECTION,
    run: Run::Connection(asking),
    ..Command::DEFAULT
};

fn asking(_: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    speaks_cluster(db)?;
    if !db.is_nested() {
        db.client().session().flags |= CallerFlags::ASKING;
    }
    reply.ok();
    Ok(())
}

const READONLY: Command = Command {
    name: "readonly",
    summary: "Lets this connection read from a replica in a cluster.",
    arity: Exactly(1),
    flags: &[Loading, Stale, Fast, Session],
    categories: Categories::CONNECTION,
    run: Run::Connection(|_, db, _, reply| read_replica(db, true, reply)),
    ..Command::DEFAULT
};

const READWRITE: Command = Command {
    name: "readwrite",
    summary: "Undoes READONLY.",
    run: Run::Connection(|_, db, _, reply| read_replica(db, false, reply)),
    ..READONLY
};

fn read_replica(db: &mut Call, is_on: bool, reply: &mut Reply) -> Outcome {
    speaks_cluster(db)?;
    db.caller.reads_replica = is_on;
    if !db.caller.flags.contains(CallerFlags::SCRIPT) {
        db.client().session().reads_replica = is_on;
    }
    reply.ok();
    Ok(())
}
