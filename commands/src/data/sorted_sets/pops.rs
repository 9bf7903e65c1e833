//! Taking the lowest or highest members of a sorted set.

use super::write_entry;
use crate::data::collections::optional_count;
use crate::data::collections::pops::{Poppable, await_many, await_one, pop_many};
use crate::prelude::*;
use ostraca_keyspace::Edit;
use ostraca_storage::collections::{End, SortedSet};

pub(super) const COMMANDS: &[Command] = &[ZPOPMIN, ZPOPMAX, ZMPOP, BZMPOP, BZPOPMIN, BZPOPMAX];

impl Poppable for SortedSet {
    const ENDS: [&'static str; 2] = ["min", "max"];
    const WIDTH: usize = 2;

    fn pop_event(end: End) -> Event {
        Event::sorted_set(if end == End::Front { "zpopmin" } else { "zpopmax" })
    }

    fn pop_into(
        set: &mut Edit<'_, '_, Self>,
        end: End,
        count: Option<usize>,
        reply: &mut Reply,
    ) -> usize {
        if let Some(count) = count {
            reply.array(count.min(set.len()));
        }
        set.pop(end, count.unwrap_or(1), |member, score| {
            if count.is_some() {
                reply.array(2);
            }
            write_entry(reply, (member, score), true);
        })
    }
}

const ZPOPMIN: Command = Command {
    name: "zpopmin",
    syntax: "key [count]",
    summary: "Takes the members with the lowest scores.",
    arity: AtLeast(2),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_DELETES)],
    run: |db, args, reply| pop(db, args, reply, End::Front),
    ..Command::DEFAULT
};

const ZPOPMAX: Command = Command {
    name: "zpopmax",
    syntax: "key [count]",
    summary: "Takes the members with the highest scores.",
    arity: AtLeast(2),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_DELETES)],
    run: |db, args, reply| pop(db, args, reply, End::Back),
    ..Command::DEFAULT
};

fn pop(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, end: End) -> Outcome {
    let count = optional_count(args, CommandError::Syntax)?;
    let Some(mut set) = db.edit::<SortedSet>(&args[1])?.filter(|_| count != Some(0)) else {
        reply.array(0);
        return Ok(());
    };
    let popped = if count.is_some() && reply.is_resp3() {
        SortedSet::pop_into(&mut set, end, count, reply)
    } else {
        let count = count.unwrap_or(1).min(set.len());
        reply.array(2 * count);
        set.pop(end, count, |member, score| write_entry(reply, (member, score), true))
    };
    set.changed_by(popped, SortedSet::pop_event(end));
    Ok(())
}

const ZMPOP: Command = Command {
    name: "zmpop",
    syntax: "numkeys key [key ...] <MIN | MAX> [COUNT count]",
    summary: "Takes members from the first of several sorted sets that has any.",
    arity: AtLeast(4),
    flags: &[Write],
    keys: &[Keys::counted(1, Access::READS_AND_DELETES)],
    run: pop_many::<SortedSet>,
    ..Command::DEFAULT
};

const BZMPOP: Command = Command {
    name: "bzmpop",
    syntax: "timeout numkeys key [key ...] <MIN | MAX> [COUNT count]",
    summary: "Takes members from the first of several sorted sets that has any, or waits for one.",
    arity: AtLeast(5),
    flags: &[Write, Blocking],
    keys: &[Keys::counted(2, Access::READS_AND_DELETES)],
    run: await_many::<SortedSet>,
    ..Command::DEFAULT
};

const BZPOPMIN: Command = Command {
    name: "bzpopmin",
    syntax: "key [key ...] timeout",
    summary: "Takes the lowest member of the first sorted set that has one, or waits for one.",
    arity: AtLeast(3),
    flags: &[Write, Blocking, Fast],
    keys: &[Keys::range(1, -2, 1, Access::READS_AND_DELETES)],
    run: |db, args, reply| await_one::<SortedSet>(db, args, End::Front, reply),
    ..Command::DEFAULT
};

const BZPOPMAX: Command = Command {
    name: "bzpopmax",
    syntax: "key [key ...] timeout",
    summary: "Takes the highest member of the first sorted set that has one, or waits for one.",
    arity: AtLeast(3),
    flags: &[Write, Blocking, Fast],
    keys: &[Keys::range(1, -2, 1, Access::READS_AND_DELETES)],
    run: |db, args, reply| await_one::<SortedSet>(db, args, End::Back, reply),
    ..Command::DEFAULT
};
