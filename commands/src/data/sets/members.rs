//! Adding, removing, reading and drawing the members of a set.

use crate::data::collections::optional_count;
use crate::data::collections::picks::Picks;
use crate::data::collections::scan::scan;
use crate::prelude::*;
use ostraca_keyspace::Edit;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::collections::Set;

pub(super) const COMMANDS: &[Command] =
    &[SADD, SREM, SMOVE, SCARD, SISMEMBER, SMISMEMBER, SMEMBERS, SSCAN, SRANDMEMBER, SPOP];

/// The most members in one of the SREM commands that an SPOP is propagated as.
const PROPAGATED_BATCH: usize = 1024;

const SADD: Command = Command {
    name: "sadd",
    syntax: "key member [member ...]",
    summary: "Adds members to a set.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::INSERTS)],
    run: sadd,
    ..Command::DEFAULT
};

fn sadd(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(add(&mut db.edit_or_create(&args[1])?, args.from(2)));
    Ok(())
}

#[inline]
fn add(set: &mut Edit<'_, '_, Set>, members: Args<'_>) -> usize {
    let limits = set.limits();
    set.reserve(&members[0], members.len(), &limits);
    let added = members.iter().filter(|member| set.insert(member, &limits)).count();
    if added > 0 {
        set.changed_by(added, Event::set("sadd"));
    }
    added
}

const SREM: Command = Command {
    name: "srem",
    syntax: "key member [member ...]",
    summary: "Removes members from a set.",
    arity: AtLeast(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::DELETES)],
    run: srem,
    ..Command::DEFAULT
};

fn srem(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(remove(db, &args[1], args.from(2))?);
    Ok(())
}

fn remove(db: &mut Keyspace<'_>, key: &[u8], members: Args<'_>) -> Result<usize, CommandError> {
    let Some(mut set) = db.edit::<Set>(key)? else { return Ok(0) };
    let removed = members.iter().filter(|member| set.remove(member)).count();
    if removed > 0 {
        set.changed_by(removed, Event::set("srem"));
    }
    Ok(removed)
}

const SMOVE: Command = Command {
    name: "smove",
    syntax: "source destination member",
    summary: "Moves a member from one set to another.",
    arity: Exactly(4),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_DELETES), Keys::at(2, Access::INSERTS)],
    run: smove,
    ..Command::DEFAULT
};

fn smove(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (source, destination, member) = (&args[1], &args[2], args.from(3));
    let is_member = db.edit::<Set>(source)?.map(|set| set.contains(&member[0]));
    if is_member.is_some() {
        db.peek_as::<Set>(destination)?;
    }
    if is_member == Some(true) && source != destination {
        remove(db, source, member)?;
        add(&mut db.edit_or_create(destination)?, member);
    }
    reply.flag(is_member == Some(true));
    Ok(())
}

const SCARD: Command = Command {
    name: "scard",
    syntax: "key",
    summary: "Counts the members of a set.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: scard,
    ..Command::DEFAULT
};

fn scard(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get(&args[1])?.map_or(0, Set::len));
    Ok(())
}

const SISMEMBER: Command = Command {
    name: "sismember",
    syntax: "key member",
    summary: "Tells whether a set has a member.",
    arity: Exactly(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: sismember,
    ..Command::DEFAULT
};

fn sismember(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply.flag(db.get::<Set>(&args[1])?.is_some_and(|set| set.contains(&args[2])));
    Ok(())
}

const SMISMEMBER: Command = Command {
    name: "smismember",
    syntax: "key member [member ...]",
    summary: "Tells which of several members a set has.",
    arity: AtLeast(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: smismember,
    ..Command::DEFAULT
};

fn smismember(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (set, members) = (db.get::<Set>(&args[1])?, args.from(2));
    reply.array(members.len());
    for member in members.iter() {
        reply.flag(set.is_some_and(|set| set.contains(member)));
    }
    Ok(())
}

const SMEMBERS: Command = Command {
    name: "smembers",
    syntax: "key",
    summary: "Reads every member of a set.",
    arity: Exactly(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: smembers,
    ..Command::DEFAULT
};

fn smembers(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let set = db.get::<Set>(&args[1])?;
    db.offload_read(set.map_or(0, |set| elements_cost(set, set.len(), set.len())), reply)?;
    reply.set(set.map_or(0, Set::len));
    reply.stream();
    for member in set.into_iter().flat_map(Set::iter) {
        reply.bulk(member);
    }
    Ok(())
}

const SSCAN: Command = Command {
    name: "sscan",
    syntax: "key cursor [MATCH pattern] [COUNT count]",
    summary: "Walks a set, a few members a call.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: sscan,
    ..Command::DEFAULT
};

fn sscan(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    scan(db, args, reply, |set: &Set, page| {
        set.scan(page.cursor, page.options.count, |member| page.show(&member, None))
    })
}

const SRANDMEMBER: Command = Command {
    name: "srandmember",
    syntax: "key [count]",
    summary: "Reads random members of a set.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: srandmember,
    ..Command::DEFAULT
};

fn srandmember(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (picks, random) = (Picks::parse(args, None)?, &mut db.random());
    match (db.get::<Set>(&args[1])?, picks) {
        (set, None) => reply.bulk_or_null(set.and_then(|set| set.random(random))),
        (None, Some(_)) => reply.array(0),
        (Some(set), Some(picks)) => picks.offloaded(db, set.len(), reply)?.answer(
            reply,
            random,
            |count, random| set.sample(count, random),
            |random| set.picks(random),
            Reply::bulk,
        )?,
    }
    Ok(())
}

const SPOP: Command = Command {
    name: "spop",
    syntax: "key [count]",
    summary: "Takes random members from a set.",
    arity: AtLeast(2),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_DELETES)],
    run: spop,
    ..Command::DEFAULT
};

fn spop(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, count) = (&args[1], optional_count(args, CommandError::Syntax)?);
    let (mut random, is_propagating) = (db.random(), db.is_propagating());
    let Some(mut set) = db.edit::<Set>(key)?.filter(|_| count != Some(0)) else {
        if count.is_some() {
            reply.set(0)
        } else {
            reply.null()
        }
        return Ok(());
    };
    let takes_all = count.is_some_and(|count| count >= set.len());
    if let Some(count) = count {
        reply.set(count.min(set.len()));
    }
    let mut taken = Vec::new();
    let popped = set.pop(count.unwrap_or(1), &mut random, |member| {
        reply.bulk(member);
        if is_propagating && !takes_all {
            log_removal(&mut taken, key, member);
        }
    });
    set.changed_by(popped, Event::set("spop"));
    if takes_all {
        set.propagate([b"DEL", key]);
    }
    for command in taken.iter() {
        set.propagate(command.args().iter());
    }
    Ok(())
}

fn log_removal(commands: &mut Vec<ArgBuffer>, key: &[u8], member: &[u8]) {
    match commands.last_mut() {
        Some(command) if command.args().len() < 2 + PROPAGATED_BATCH => command.push(member),
        _ => commands.push([b"SREM", key, member].into_iter().collect()),
    }
}
