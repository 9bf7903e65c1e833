//! Whether keys exist, what they are, and removing them.

use crate::prelude::*;
use ostraca_keyspace::client::CallerFlags;

pub(super) const COMMANDS: &[Command] = &[DEL, UNLINK, EXISTS, TOUCH, TYPE];

const DEL: Command = Command {
    name: "del",
    syntax: "key [key ...]",
    summary: "Removes keys, and counts those that were there.",
    arity: AtLeast(2),
    flags: &[Write, Brief],
    keys: &[Keys::from(1, Access::REMOVES)],
    routing: DataRouting::EachKey(Merge::Sum, del),
    ..Command::DEFAULT
};

const UNLINK: Command = Command {
    name: "unlink",
    syntax: "key [key ...]",
    summary: "Removes keys, as DEL does: both free large values in the background.",
    arity: AtLeast(2),
    flags: &[Write, Fast],
    keys: &[Keys::from(1, Access::REMOVES)],
    routing: DataRouting::EachKey(Merge::Sum, del),
    ..Command::DEFAULT
};

fn del(db: &mut Keyspace, args: Args, _: &mut Reply) -> Result<usize, CommandError> {
    Ok(args.from(1).iter().filter(|key| db.lookup_write(key).remove(Event::DEL)).count())
}

const EXISTS: Command = Command {
    name: "exists",
    syntax: "key [key ...]",
    summary: "Counts the given keys that exist.",
    arity: AtLeast(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::from(1, Access::INSPECTS)],
    routing: DataRouting::EachKey(Merge::Sum, exists),
    ..Command::DEFAULT
};

fn exists(db: &mut Keyspace, args: Args, _: &mut Reply) -> Result<usize, CommandError> {
    Ok(args.from(1).iter().filter_map(|key| db.inspect(key)).count())
}

const TOUCH: Command = Command {
    name: "touch",
    syntax: "key [key ...]",
    summary: "Counts the given keys that exist, and marks them as used.",
    arity: AtLeast(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::from(1, Access::INSPECTS)],
    routing: DataRouting::EachKey(Merge::Sum, touch),
    ..Command::DEFAULT
};

fn touch(db: &mut Keyspace, args: Args, _: &mut Reply) -> Result<usize, CommandError> {
    let flags = db.caller.flags;
    db.caller.flags -= CallerFlags::NO_TOUCH;
    let count = args.from(1).iter().filter_map(|key| db.read(key)).count();
    db.caller.flags = flags;
    Ok(count)
}

const TYPE: Command = Command {
    name: "type",
    syntax: "key",
    summary: "Names the type of a key's value.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: type_of,
    ..Command::DEFAULT
};

fn type_of(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    reply.status(db.inspect(&args[1]).map_or("none", |entry| entry.kind().name()));
    Ok(())
}
