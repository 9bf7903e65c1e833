//! Atomic slot migration. ostraca neither starts nor takes one, but as a replica it follows a stock
//! primary through one: the keys arrive as plain writes, and leave by TRIMSLOTS or CLUSTER FLUSHSLOT.

use super::slots::slot_set;
use super::{CHANGES, REPLAYED, member, slot};
use crate::admin::prelude::*;
use crate::cluster::remove_keys;
use ostraca_cluster::SlotSet;
use ostraca_keyspace::slot_of;
use ostraca_protocol::Names;

pub const MIGRATION: Command = Command {
    name: "migration",
    syntax: "subcommand [arg ...]",
    summary: "Answers that atomic slot migration is not supported.",
    arity: AtLeast(4),
    flags: CHANGES,
    run: Run::Connection(refuse),
    ..Command::DEFAULT
};

pub const SYNCSLOTS: Command = Command {
    name: "syncslots",
    arity: AtLeast(3),
    flags: REPLAYED,
    // A primary tells its replicas how a migration stands, so that they could carry it on.
    run: Run::Keys(
        |server, db, args, reply| {
            if db.is_replay() { Ok(()) } else { refuse(server, db, args, reply) }
        },
    ),
    ..MIGRATION
};

fn refuse(server: &Server, db: &mut Call, _: Args, _: &mut Reply) -> Outcome {
    member(server, db)?;
    Err("ERR ostraca does not support atomic slot migration. Use redis-cli --cluster reshard"
        .into())
}

pub const TRIMSLOTS: Command = Command {
    name: "trimslots",
    syntax: "RANGES numranges start-slot end-slot [start-slot end-slot ...]",
    summary: "Removes the keys of slots that this node does not serve.",
    arity: AtLeast(5),
    flags: &[Write],
    categories: Categories::KEYSPACE.union(Categories::DANGEROUS),
    run: Run::Shards(trim_slots),
    ..Command::DEFAULT
};

fn trim_slots(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    if !db.is_replay() {
        member(server, db)?;
    }
    if !is(&args[1], "ranges") {
        return Err("ERR missing ranges argument".into());
    }
    if integer(&args[2])?.checked_mul(2) != Some(args.len() as i64 - 3) {
        return Err("ERR invalid number of ranges".into());
    }
    let slots = slot_set(args.from(3), 2)?;
    let routes = db.state().routes.as_deref().filter(|_| !db.is_replay());
    if let Some(slot) = slots.iter().find(|slot| routes.is_some_and(|it| it.is_in_shard(*slot))) {
        return Err(error!("ERR the slot {slot} is served by this node"));
    }
    remove_slots(db, &slots);
    reply.ok();
    Ok(())
}

pub const FLUSHSLOT: Command = Command {
    name: "flushslot",
    syntax: "slot [ASYNC | SYNC]",
    summary: "Removes the keys of a slot, as in Valkey.",
    arity: AtLeast(3),
    flags: &[Write, Admin],
    categories: Categories::KEYSPACE,
    run: Run::Shards(flush_slot),
    ..Command::DEFAULT
};

fn flush_slot(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    if !db.is_replay() {
        member(server, db)?;
    }
    if args.len() > 4 || args.get(3).is_some_and(|word| !is(word, "sync") && !is(word, "async")) {
        return Err(CommandError::Syntax);
    }
    remove_slots(db, &SlotSet::from_iter([slot(&args[2])?]));
    reply.ok();
    Ok(())
}

fn remove_slots(db: &mut Keyspace, slots: &SlotSet) {
    if db.config().cluster_enabled {
        for slot in slots.iter() {
            remove_keys(db, slot, usize::MAX);
        }
        return;
    }
    // A standalone server may follow a cluster node, or load its AOF, and has no index of slots.
    let keys = db.tables().flat_map(|table| table.iter()).map(|entry| entry.key());
    for key in keys.filter(|key| slots.contains(slot_of(key))).collect::<Names>().iter() {
        if db.lookup_write(key).remove(Event::NONE) {
            db.propagate([b"DEL", key]);
        }
    }
}
