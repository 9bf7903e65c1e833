//! Pushing and popping at the ends of a list.

use crate::data::collections::optional_count;
use crate::data::collections::pops::{Poppable, await_many, await_one, pop_many};
use crate::prelude::*;
use ostraca_keyspace::Edit;
use ostraca_storage::collections::{End, List};

pub(super) const COMMANDS: &[Command] =
    &[LPUSH, RPUSH, LPUSHX, RPUSHX, LPOP, RPOP, LMPOP, BLMPOP, BLPOP, BRPOP];

const LPUSH: Command = Command {
    name: "lpush",
    syntax: "key element [element ...]",
    summary: "Adds elements to the front of a list.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::INSERTS)],
    run: |db, args, reply| push(db, args, reply, End::Front),
    ..Command::DEFAULT
};

const RPUSH: Command = Command {
    name: "rpush",
    syntax: "key element [element ...]",
    summary: "Adds elements to the back of a list.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::INSERTS)],
    run: |db, args, reply| push(db, args, reply, End::Back),
    ..Command::DEFAULT
};

#[inline]
fn push(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, end: End) -> Outcome {
    reply.count(push_all(&mut db.edit_or_create(&args[1])?, end, args.from(2)));
    Ok(())
}

const LPUSHX: Command = Command {
    name: "lpushx",
    syntax: "key element [element ...]",
    summary: "Adds elements to the front of a list that exists.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::INSERTS)],
    run: |db, args, reply| push_if_exists(db, args, reply, End::Front),
    ..Command::DEFAULT
};

const RPUSHX: Command = Command {
    name: "rpushx",
    syntax: "key element [element ...]",
    summary: "Adds elements to the back of a list that exists.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::INSERTS)],
    run: |db, args, reply| push_if_exists(db, args, reply, End::Back),
    ..Command::DEFAULT
};

fn push_if_exists(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, end: End) -> Outcome {
    reply.count(db.edit(&args[1])?.map_or(0, |mut list| push_all(&mut list, end, args.from(2))));
    Ok(())
}

/// Returns the new length.
#[inline]
fn push_all(list: &mut Edit<'_, '_, List>, end: End, items: Args<'_>) -> usize {
    let limits = list.limits();
    if items.len() > 1 {
        list.reserve(items.len(), items.iter().map(<[u8]>::len).sum(), &limits);
    }
    for item in items.iter() {
        list.push(end, item, &limits);
    }
    list.changed_by(items.len(), push_event(end));
    list.len()
}

pub(super) fn push_event(end: End) -> Event {
    Event::list(if end == End::Front { "lpush" } else { "rpush" })
}

impl Poppable for List {
    const ENDS: [&'static str; 2] = ["left", "right"];
    const WIDTH: usize = 1;

    fn pop_event(end: End) -> Event {
        Event::list(if end == End::Front { "lpop" } else { "rpop" })
    }

    #[inline]
    fn pop_into(
        list: &mut Edit<'_, '_, Self>,
        end: End,
        count: Option<usize>,
        reply: &mut Reply,
    ) -> usize {
        if let Some(count) = count {
            reply.array(count.min(list.len()));
        }
        let limits = list.limits();
        list.pop(end, count.unwrap_or(1), &limits, |item| reply.bulk(item))
    }
}

const LPOP: Command = Command {
    name: "lpop",
    syntax: "key [count]",
    summary: "Takes elements from the front of a list.",
    arity: AtLeast(2),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_DELETES)],
    run: |db, args, reply| pop(db, args, reply, End::Front),
    ..Command::DEFAULT
};

const RPOP: Command = Command {
    name: "rpop",
    syntax: "key [count]",
    summary: "Takes elements from the back of a list.",
    arity: AtLeast(2),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_DELETES)],
    run: |db, args, reply| pop(db, args, reply, End::Back),
    ..Command::DEFAULT
};

#[inline]
fn pop(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, end: End) -> Outcome {
    let count = optional_count(args, CommandError::Arity)?;
    match (db.edit::<List>(&args[1])?, count) {
        (None, None) => reply.null(),
        (None, Some(_)) => reply.null_array(),
        (Some(_), Some(0)) => reply.array(0),
        (Some(mut list), _) => {
            let popped = List::pop_into(&mut list, end, count, reply);
            list.changed_by(popped, List::pop_event(end));
        }
    }
    Ok(())
}

const LMPOP: Command = Command {
    name: "lmpop",
    syntax: "numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
    summary: "Takes elements from the first of several lists that has any.",
    arity: AtLeast(4),
    flags: &[Write],
    keys: &[Keys::counted(1, Access::READS_AND_DELETES)],
    run: pop_many::<List>,
    ..Command::DEFAULT
};

const BLMPOP: Command = Command {
    name: "blmpop",
    syntax: "timeout numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
    summary: "Takes elements from the first of several lists that has any, or waits for one.",
    arity: AtLeast(5),
    flags: &[Write, Blocking],
    keys: &[Keys::counted(2, Access::READS_AND_DELETES)],
    run: await_many::<List>,
    ..Command::DEFAULT
};

const BLPOP: Command = Command {
    name: "blpop",
    syntax: "key [key ...] timeout",
    summary: "Takes the front element of the first list that has one, or waits for one.",
    arity: AtLeast(3),
    flags: &[Write, Blocking],
    keys: &[Keys::range(1, -2, 1, Access::READS_AND_DELETES)],
    run: |db, args, reply| await_one::<List>(db, args, End::Front, reply),
    ..Command::DEFAULT
};

const BRPOP: Command = Command {
    name: "brpop",
    syntax: "key [key ...] timeout",
    summary: "Takes the back element of the first list that has one, or waits for one.",
    arity: AtLeast(3),
    flags: &[Write, Blocking],
    keys: &[Keys::range(1, -2, 1, Access::READS_AND_DELETES)],
    run: |db, args, reply| await_one::<List>(db, args, End::Back, reply),
    ..Command::DEFAULT
};
