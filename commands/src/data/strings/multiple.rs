//! Reads and writes several strings atomically.

use super::conditions::{Dialect, SetOptions};
use super::get_set::{SET_EVENT, store};
use crate::prelude::*;
use ostraca_keyspace::StoredString;
use ostraca_storage::Content;

pub(super) const COMMANDS: &[Command] = &[MGET, MSET, MSETNX, MSETEX];

const MGET: Command = Command {
    name: "mget",
    syntax: "key [key ...]",
    summary: "Reads several strings. A key of another type reads as missing.",
    arity: AtLeast(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::from(1, Access::READS)],
    routing: DataRouting::EachKey(Merge::OneEach, mget),
    ..Command::DEFAULT
};

fn mget(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Result<usize, CommandError> {
    for key in args.from(1).iter() {
        db.reply_string(key, db.read(key).and_then(StoredString::of), reply)?;
    }
    Ok(args.len() - 1)
}

fn pairs(args: Args) -> Result<Args, CommandError> {
    if args.len().is_multiple_of(2) { Err(CommandError::Arity) } else { Ok(args.from(1)) }
}

fn set_all(db: &mut Keyspace, pairs: Args) {
    for (key, value) in pairs.pairs() {
        db.lookup_write(key).set(Content::String(value), Deadline::Clear, SET_EVENT);
    }
}

const MSET: Command = Command {
    name: "mset",
    syntax: "key value [key value ...]",
    summary: "Stores several strings.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Brief],
    keys: &[Keys::range(1, -1, 2, Access::OVERWRITES)],
    routing: DataRouting::EachKey(Merge::Ok, mset),
    ..Command::DEFAULT
};

fn mset(db: &mut Keyspace, args: Args, _: &mut Reply) -> Result<usize, CommandError> {
    set_all(db, pairs(args)?);
    Ok(args.len() / 2)
}

const MSETNX: Command = Command {
    name: "msetnx",
    syntax: "key value [key value ...]",
    summary: "Stores several strings, unless any of their keys exists.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom],
    keys: &[Keys::range(1, -1, 2, Access::CREATES)],
    run: msetnx,
    ..Command::DEFAULT
};

fn msetnx(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let pairs = pairs(args)?;
    let are_free = pairs.pairs().all(|(key, _)| !db.lookup_write(key).exists());
    if are_free {
        set_all(db, pairs);
    }
    reply.flag(are_free);
    Ok(())
}

const MSETEX: Command = Command {
    name: "msetex",
    syntax: "numkeys key value [key value ...] [NX | XX] [EX seconds | PX milliseconds | EXAT \
        unix-time-seconds | PXAT unix-time-milliseconds | KEEPTTL]",
    summary: "Stores several strings with one deadline, all or none.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom],
    keys: &[Keys {
        access: Access::OVERWRITES,
        begin: Begin::Index(1),
        find: Find::Counted { step: 2 },
    }],
    run: msetex,
    ..Command::DEFAULT
};

fn msetex(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let count = integer_or(&args[1], 1..=i32::MAX.into(), "ERR invalid numkeys value")? as usize;
    let pairs =
        Options::new(args, 2).take(2 * count).map_err(|_| "ERR wrong number of key-value pairs")?;
    let options = SetOptions::parse(args, 2 + pairs.len(), Dialect::MSetEx)?;
    options.deadline(db, &pairs[0])?;
    let is_allowed = pairs.pairs().all(|(key, _)| options.allows(db.lookup_write(key).exists()));
    if is_allowed {
        for (key, value) in pairs.pairs() {
            let deadline = options.deadline(db, key)?;
            store(&mut db.lookup_write(key), key, value, deadline);
        }
    }
    reply.flag(is_allowed);
    Ok(())
}
