//! The subcommands that change who owns a slot.

use super::{CHANGES, REPLAYED, change, has_keys, member, slot};
use crate::admin::prelude::*;
use ostraca_cluster::{SetSlot, SlotSet};

/// Reads slots, each alone if `width` is 1, or as the two ends of a range if it is 2.
pub fn slot_set(words: Args, width: usize) -> Result<SlotSet, CommandError> {
    if !words.len().is_multiple_of(width) {
        return Err(CommandError::Arity);
    }
    let mut slots = SlotSet::default();
    for at in (0..words.len()).step_by(width) {
        let (first, last) = (slot(&words[at])?, slot(&words[at + width - 1])?);
        if first > last {
            return Err(error!(
                "ERR start slot number {first} is greater than end slot number {last}"
            ));
        }
        for slot in first..=last {
            if !slots.insert(slot) {
                return Err(error!("ERR Slot {slot} specified multiple times"));
            }
        }
    }
    Ok(slots)
}

pub const ADDSLOTS: Command = Command {
    name: "addslots",
    syntax: "slot [slot ...]",
    summary: "Gives this node slots that have no owner.",
    arity: AtLeast(3),
    flags: CHANGES,
    run: Run::Global(add::<1>),
    ..Command::DEFAULT
};

pub const ADDSLOTSRANGE: Command = Command {
    name: "addslotsrange",
    syntax: "start-slot end-slot [start-slot end-slot ...]",
    summary: "Gives this node ranges of slots that have no owner.",
    arity: AtLeast(4),
    run: Run::Global(add::<2>),
    ..ADDSLOTS
};

fn add<const WIDTH: usize>(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    member(server, db)?;
    let slots = slot_set(args.from(2), WIDTH)?;
    change(server, db, reply, |cluster| cluster.add_slots(&slots))
}

pub const DELSLOTS: Command = Command {
    name: "delslots",
    summary: "Has this node forget who owns some slots.",
    run: Run::Global(delete::<1>),
    ..ADDSLOTS
};

pub const DELSLOTSRANGE: Command = Command {
    name: "delslotsrange",
    summary: "Has this node forget who owns some ranges of slots.",
    run: Run::Global(delete::<2>),
    ..ADDSLOTSRANGE
};

fn delete<const WIDTH: usize>(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    member(server, db)?;
    let slots = slot_set(args.from(2), WIDTH)?;
    change(server, db, reply, |cluster| cluster.delete_slots(&slots))
}

pub const FLUSHSLOTS: Command = Command {
    name: "flushslots",
    syntax: "",
    summary: "Gives up all slots of this node, which must have no keys.",
    arity: Exactly(2),
    run: Run::Global(flush_slots),
    ..ADDSLOTS
};

fn flush_slots(server: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    member(server, db)?;
    if has_keys(db) {
        return Err("ERR DB must be empty to perform CLUSTER FLUSHSLOTS.".into());
    }
    change(server, db, reply, |it| it.delete_slots(&it.topology().myself().slots.clone()))
}

pub const SETSLOT: Command = Command {
    name: "setslot",
    syntax: "slot <IMPORTING node-id | MIGRATING node-id | NODE node-id | STABLE>",
    summary: "Begins, ends or abandons the move of a slot.",
    arity: AtLeast(4),
    flags: REPLAYED,
    run: Run::Global(set_slot),
    ..Command::DEFAULT
};

fn set_slot(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    if db.is_replay() && server.cluster.get().is_none() {
        return Ok(());
    }
    let (member, slot) = (member(server, db)?, slot(&args[2])?);
    // Valkey's tools add how long to wait for the replicas, which are not told here.
    let has_timeout = args.len() >= 6 && is(&args[args.len() - 2], "timeout");
    let how = match (&*Word::new(&args[3]), args.len() - 2 * usize::from(has_timeout)) {
        (b"migrating", 5) => SetSlot::Migrating(&args[4]),
        (b"importing", 5) => SetSlot::Importing(&args[4]),
        (b"node", 5) => SetSlot::Node(&args[4]),
        (b"stable", 4) => SetSlot::Stable,
        _ => {
            return Err(
                "ERR Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP"
                    .into(),
            );
        }
    };
    if db.is_replay() {
        member.lock().replay_set_slot(slot, how);
        return Ok(());
    }
    let has_keys = db.tables().any(|table| table.group_len(slot) > 0);
    change(server, db, reply, |cluster| cluster.set_slot(slot, how, has_keys))
}
