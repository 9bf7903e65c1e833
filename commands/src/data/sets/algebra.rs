//! Intersection, union and difference. A missing key is an empty set.

use crate::data::collections::{cardinality_limit, key_count};
use crate::prelude::*;
use ostraca_storage::collections::{Members, Set};

pub(super) const COMMANDS: &[Command] =
    &[SINTER, SUNION, SDIFF, SINTERSTORE, SUNIONSTORE, SDIFFSTORE, SINTERCARD];

type Operation = for<'a> fn(&[&'a Set]) -> Members<'a>;

fn with_sets<T>(
    db: &Keyspace<'_>,
    keys: Args<'_>,
    compute: impl FnOnce(&[&Set]) -> T,
) -> Result<T, CommandError> {
    let (empty, mut sets) = (Set::default(), Vec::with_capacity(keys.len()));
    for key in keys.iter() {
        sets.push(db.get(key)?.unwrap_or(&empty));
    }
    Ok(compute(&sets))
}

const SINTER: Command = Command {
    name: "sinter",
    syntax: "key [key ...]",
    summary: "Reads the members that are in every set.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::from(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Set::intersection),
    ..Command::DEFAULT
};

const SUNION: Command = Command {
    name: "sunion",
    syntax: "key [key ...]",
    summary: "Reads the members that are in any set.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::from(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Set::union),
    ..Command::DEFAULT
};

const SDIFF: Command = Command {
    name: "sdiff",
    syntax: "key [key ...]",
    summary: "Reads the members of the first set that are in no other.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::from(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Set::difference),
    ..Command::DEFAULT
};

fn show(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, operation: Operation) -> Outcome {
    with_sets(db, args.from(1), |sets| {
        let members = operation(sets);
        reply.set(members.len());
        for member in members.iter() {
            reply.bulk(member);
        }
    })
}

const SINTERSTORE: Command = Command {
    name: "sinterstore",
    syntax: "destination key [key ...]",
    summary: "Stores the members that are in every set.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::from(2, Access::READS)],
    run: |db, args, reply| store(db, args, reply, Set::intersection, "sinterstore"),
    ..Command::DEFAULT
};

const SUNIONSTORE: Command = Command {
    name: "sunionstore",
    syntax: "destination key [key ...]",
    summary: "Stores the members that are in any set.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::from(2, Access::READS)],
    run: |db, args, reply| store(db, args, reply, Set::union, "sunionstore"),
    ..Command::DEFAULT
};

const SDIFFSTORE: Command = Command {
    name: "sdiffstore",
    syntax: "destination key [key ...]",
    summary: "Stores the members of the first set that are in no other.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::from(2, Access::READS)],
    run: |db, args, reply| store(db, args, reply, Set::difference, "sdiffstore"),
    ..Command::DEFAULT
};

fn store(
    db: &mut Keyspace<'_>,
    args: Args<'_>,
    reply: &mut Reply,
    operation: Operation,
    event: &'static str,
) -> Outcome {
    let result = with_sets(db, args.from(2), |sets| operation(sets).into_set(&db.limits()))?;
    reply.count(result.len());
    db.store(&args[1], result, Event::set(event));
    Ok(())
}

const SINTERCARD: Command = Command {
    name: "sintercard",
    syntax: "numkeys key [key ...] [LIMIT limit]",
    summary: "Counts the members that are in every set.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::counted(1, Access::READS)],
    run: sintercard,
    ..Command::DEFAULT
};

fn sintercard(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let mut options = Options::new(args, 2);
    let keys = options.take(key_count(&args[1])?);
    let keys = keys.map_err(|_| "ERR Number of keys can't be greater than number of args")?;
    let limit = cardinality_limit(options)?;
    with_sets(db, keys, |sets| reply.count(Set::intersection_len(sets, limit)))
}
