//! Moving an element from one list to another.
//!
//! Invariant: both keys are checked before either changes, so an error loses nothing.

use super::ends::push_event;
use crate::data::collections::pops::{Poppable, deadline, wait};
use crate::prelude::*;
use ostraca_storage::Kind;
use ostraca_storage::collections::{End, List};

pub(super) const COMMANDS: &[Command] = &[LMOVE, RPOPLPUSH, BLMOVE, BRPOPLPUSH];

const BACK_TO_FRONT: (End, End) = (End::Back, End::Front);

const LMOVE: Command = Command {
    name: "lmove",
    syntax: "source destination <LEFT | RIGHT> <LEFT | RIGHT>",
    summary: "Moves an element from an end of one list to an end of another.",
    arity: Exactly(5),
    flags: &[Write, DenyOom],
    keys: &[Keys::at(1, Access::READS_AND_DELETES), Keys::at(2, Access::INSERTS)],
    run: lmove,
    ..Command::DEFAULT
};

fn lmove(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply.bulk_or_null(transfer(db, args, ends(args)?)?);
    Ok(())
}

const RPOPLPUSH: Command = Command {
    name: "rpoplpush",
    syntax: "source destination",
    summary: "Moves the back element of one list to the front of another.",
    arity: Exactly(3),
    flags: &[Write, DenyOom],
    keys: &[Keys::at(1, Access::READS_AND_DELETES), Keys::at(2, Access::INSERTS)],
    run: rpoplpush,
    ..Command::DEFAULT
};

fn rpoplpush(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply.bulk_or_null(transfer(db, args, BACK_TO_FRONT)?);
    Ok(())
}

const BLMOVE: Command = Command {
    name: "blmove",
    syntax: "source destination <LEFT | RIGHT> <LEFT | RIGHT> timeout",
    summary: "Moves an element from one list to another, or waits for one.",
    arity: Exactly(6),
    flags: &[Write, DenyOom, Blocking],
    keys: &[Keys::at(1, Access::READS_AND_DELETES), Keys::at(2, Access::INSERTS)],
    run: blmove,
    ..Command::DEFAULT
};

fn blmove(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    transfer_or_wait(db, args, reply, ends(args)?, b"LMOVE")
}

const BRPOPLPUSH: Command = Command {
    name: "brpoplpush",
    syntax: "source destination timeout",
    summary: "Moves the back element of one list to the front of another, or waits for one.",
    arity: Exactly(4),
    flags: &[Write, DenyOom, Blocking],
    keys: &[Keys::at(1, Access::READS_AND_DELETES), Keys::at(2, Access::INSERTS)],
    run: |db, args, reply| transfer_or_wait(db, args, reply, BACK_TO_FRONT, b"RPOPLPUSH"),
    ..Command::DEFAULT
};

fn transfer_or_wait(
    db: &mut Keyspace<'_>,
    args: Args<'_>,
    reply: &mut Reply,
    ends: (End, End),
    logged_as: &[u8],
) -> Outcome {
    let last = args.len() - 1;
    let deadline = deadline(db, &args[last])?;
    if let Some(item) = transfer(db, args, ends)? {
        reply.bulk(item);
        db.propagate((0..last).map(|index| if index == 0 { logged_as } else { &args[index] }));
    } else if !wait(db, args, args.slice(1..2), Kind::List, deadline) {
        reply.null();
    }
    Ok(())
}

fn ends(args: Args<'_>) -> Result<(End, End), CommandError> {
    Ok((List::end(&args[3])?, List::end(&args[4])?))
}

/// Returns the element, if the source had one. As in Redis, the push is signalled before the pop.
fn transfer(
    db: &mut Keyspace<'_>,
    args: Args<'_>,
    (from, to): (End, End),
) -> Result<Option<Vec<u8>>, CommandError> {
    let (source, destination, limits) = (&args[1], &args[2], db.limits());
    let item = db.edit::<List>(source)?.and_then(|list| list.peek(from).map(<[u8]>::to_vec));
    let Some(item) = item else { return Ok(None) };
    let mut list = db.edit_or_create::<List>(destination)?;
    if source == destination {
        list.pop(from, 1, &limits, |_| {});
    }
    list.push(to, &item, &limits);
    // The move counts as one change.
    list.changed_by(0, push_event(to));
    if source != destination {
        drop(list);
        list = db.edit_or_create(source)?;
        list.pop(from, 1, &limits, |_| {});
    }
    list.changed(List::pop_event(from));
    Ok(Some(item))
}
