//! Reading the fields of a hash.

use super::view::{View, read, read_many};
use crate::data::collections::picks::Picks;
use crate::data::collections::scan::scan;
use crate::prelude::*;
use ostraca_storage::collections::{Field, Hash};

pub(super) const COMMANDS: &[Command] =
    &[HGET, HMGET, HEXISTS, HSTRLEN, HLEN, HKEYS, HVALS, HGETALL, HSCAN, HRANDFIELD];

const HGET: Command = Command {
    name: "hget",
    syntax: "key field",
    summary: "Reads a field.",
    arity: Exactly(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: hget,
    ..Command::DEFAULT
};

fn hget(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    read(db, &args[1], |hash| reply.bulk_or_null(hash.get(&args[2]).map(|field| field.value)))
}

const HMGET: Command = Command {
    name: "hmget",
    syntax: "key field [field ...]",
    summary: "Reads several fields.",
    arity: AtLeast(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: hmget,
    ..Command::DEFAULT
};

fn hmget(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    read(db, &args[1], |hash| {
        reply.array(args.len() - 2);
        for name in args.from(2).iter() {
            reply.bulk_or_null(hash.get(name).map(|field| field.value));
        }
    })
}

const HEXISTS: Command = Command {
    name: "hexists",
    syntax: "key field",
    summary: "Tells whether a hash has a field.",
    arity: Exactly(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: hexists,
    ..Command::DEFAULT
};

fn hexists(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    read(db, &args[1], |hash| reply.flag(hash.get(&args[2]).is_some()))
}

const HSTRLEN: Command = Command {
    name: "hstrlen",
    syntax: "key field",
    summary: "Counts the bytes in a field's value.",
    arity: Exactly(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: hstrlen,
    ..Command::DEFAULT
};

fn hstrlen(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    read(db, &args[1], |hash| reply.count(hash.get(&args[2]).map_or(0, |field| field.value.len())))
}

const HLEN: Command = Command {
    name: "hlen",
    syntax: "key",
    summary: "Counts the fields of a hash.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: hlen,
    ..Command::DEFAULT
};

fn hlen(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    read(db, &args[1], |hash| reply.count(hash.len()))
}

const HKEYS: Command = Command {
    name: "hkeys",
    syntax: "key",
    summary: "Reads the name of every field.",
    arity: Exactly(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: hkeys,
    ..Command::DEFAULT
};

fn hkeys(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    read_many(
        db,
        &args[1],
        |all| all,
        reply,
        |hash, reply| {
            reply.array(hash.len());
            reply.stream();
            for field in hash.iter() {
                reply.bulk(field.name);
            }
        },
    )
}

const HVALS: Command = Command {
    name: "hvals",
    syntax: "key",
    summary: "Reads the value of every field.",
    arity: Exactly(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: hvals,
    ..Command::DEFAULT
};

fn hvals(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    read_many(
        db,
        &args[1],
        |all| all,
        reply,
        |hash, reply| {
            reply.array(hash.len());
            reply.stream();
            for field in hash.iter() {
                reply.bulk(field.value);
            }
        },
    )
}

const HGETALL: Command = Command {
    name: "hgetall",
    syntax: "key",
    summary: "Reads every field and its value.",
    arity: Exactly(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: hgetall,
    ..Command::DEFAULT
};

fn hgetall(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    read_many(
        db,
        &args[1],
        |all| 2 * all,
        reply,
        |hash, reply| {
            reply.map(hash.len());
            reply.stream();
            for field in hash.iter() {
                write_field(reply, field, true);
            }
        },
    )
}

fn write_field(reply: &mut Reply, field: Field<'_>, with_value: bool) {
    reply.bulk(field.name);
    if with_value {
        reply.bulk(field.value);
    }
}

const HSCAN: Command = Command {
    name: "hscan",
    syntax: "key cursor [MATCH pattern] [COUNT count] [NOVALUES]",
    summary: "Walks a hash, a few fields a call.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: hscan,
    ..Command::DEFAULT
};

fn hscan(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    scan(db, args, reply, |hash: &Hash, page| {
        let view = View::new(db, hash);
        hash.scan(page.cursor, page.options.count, |field| {
            if view.shows(&field) {
                page.show(field.name, Some(field.value));
            }
        })
    })
}

const HRANDFIELD: Command = Command {
    name: "hrandfield",
    syntax: "key [count [WITHVALUES]]",
    summary: "Reads random fields of a hash.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: hrandfield,
    ..Command::DEFAULT
};

fn hrandfield(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (picks, random) = (Picks::parse(args, Some("withvalues"))?, &mut db.random());
    let count = |length| picks.as_ref().map_or(1, |picks| picks.cost(length));
    read_many(db, &args[1], count, reply, |view, reply| {
        let hash = view.visible();
        match picks {
            None => reply.bulk_or_null(hash.random(random).map(|field| field.name)),
            Some(_) if hash.is_empty() => reply.array(0),
            Some(picks) => picks.answer(
                reply,
                random,
                |count, random| hash.sample(count, random),
                |random| hash.picks(random),
                |reply, field| write_field(reply, field, picks.paired),
            )?,
        }
        Ok(())
    })?
}
