//! Intersection, union and difference. A missing key is an empty set.

use crate::data::collections::{cardinality_limit, key_count};
use crate::prelude::*;
use ostraca_storage::collections::{Members, Set};

pub(super) const COMMANDS: &[Command] =
    &[SINTER, SUNION, SDIFF, SINTERSTORE, SUNIONSTORE, SDIFFSTORE, SINTERCARD];

#[derive(Clone, Copy)]
enum Operation {
    Intersection,
    Union,
    Difference,
}

impl Operation {
    fn apply<'a>(self, sets: &[&'a Set]) -> Members<'a> {
        match self {
            Self::Intersection => Set::intersection(sets),
            Self::Union => Set::union(sets),
            Self::Difference => Set::difference(sets),
        }
    }

    fn cost(self, sets: &[&Set]) -> usize {
        let lengths = sets.iter().map(|set| set.len());
        match self {
            Self::Intersection => lengths.min().unwrap_or(0) * sets.len(),
            Self::Union => lengths.sum(),
            Self::Difference => (sets[0].len() * sets.len()).min(lengths.sum()),
        }
    }
}

fn sets_of<'d>(
    db: &'d Keyspace<'_>,
    keys: Args<'_>,
    empty: &'d Set,
) -> Result<Vec<&'d Set>, CommandError> {
    keys.iter().map(|key| Ok(db.get(key)?.unwrap_or(empty))).collect()
}

const SINTER: Command = Command {
    name: "sinter",
    syntax: "key [key ...]",
    summary: "Reads the members that are in every set.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::from(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Operation::Intersection),
    ..Command::DEFAULT
};

const SUNION: Command = Command {
    name: "sunion",
    syntax: "key [key ...]",
    summary: "Reads the members that are in any set.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::from(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Operation::Union),
    ..Command::DEFAULT
};

const SDIFF: Command = Command {
    name: "sdiff",
    syntax: "key [key ...]",
    summary: "Reads the members of the first set that are in no other.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::from(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Operation::Difference),
    ..Command::DEFAULT
};

fn show(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, operation: Operation) -> Outcome {
    let empty = Set::default();
    let sets = sets_of(db, args.from(1), &empty)?;
    db.offload_read(operation.cost(&sets), reply)?;
    let members = operation.apply(&sets);
    reply.set(members.len());
    reply.stream();
    for member in members.iter() {
        reply.bulk(member);
    }
    Ok(())
}

const SINTERSTORE: Command = Command {
    name: "sinterstore",
    syntax: "destination key [key ...]",
    summary: "Stores the members that are in every set.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::from(2, Access::READS)],
    run: |db, args, reply| store(db, args, reply, Operation::Intersection, "sinterstore"),
    ..Command::DEFAULT
};

const SUNIONSTORE: Command = Command {
    name: "sunionstore",
    syntax: "destination key [key ...]",
    summary: "Stores the members that are in any set.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::from(2, Access::READS)],
    run: |db, args, reply| store(db, args, reply, Operation::Union, "sunionstore"),
    ..Command::DEFAULT
};

const SDIFFSTORE: Command = Command {
    name: "sdiffstore",
    syntax: "destination key [key ...]",
    summary: "Stores the members of the first set that are in no other.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::from(2, Access::READS)],
    run: |db, args, reply| store(db, args, reply, Operation::Difference, "sdiffstore"),
    ..Command::DEFAULT
};

fn store(
    db: &mut Keyspace<'_>,
    args: Args<'_>,
    reply: &mut Reply,
    operation: Operation,
    event: &'static str,
) -> Outcome {
    let empty = Set::default();
    let sets = sets_of(db, args.from(2), &empty)?;
    db.offload_write(operation.cost(&sets))?;
    let result = operation.apply(&sets).into_set(&db.limits());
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
    let empty = Set::default();
    let sets = sets_of(db, keys, &empty)?;
    db.offload_read(Operation::Intersection.cost(&sets), reply)?;
    reply.count(Set::intersection_len(&sets, limit));
    Ok(())
}
