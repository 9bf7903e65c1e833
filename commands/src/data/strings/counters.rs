//! Strings that hold numbers. They are kept as text, which is as short as Redis's integers.

use super::get_set::propagate_as_set;
use crate::data::cache::marks;
use crate::prelude::*;
use ostraca_text::LongDouble;

pub(super) const COMMANDS: &[Command] = &[INCR, DECR, INCRBY, DECRBY, INCRBYFLOAT];

pub(super) const INCRBY_EVENT: Event = Event::string("incrby");
pub(super) const INCRBYFLOAT_EVENT: Event = Event::string("incrbyfloat");

const INCR: Command = Command {
    name: "incr",
    syntax: "key",
    summary: "Adds one to a counter.",
    arity: Exactly(2),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: |db, args, reply| add(db, &args[1], 1, reply),
    ..Command::DEFAULT
};

const DECR: Command = Command {
    name: "decr",
    syntax: "key",
    summary: "Takes one from a counter.",
    arity: Exactly(2),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: |db, args, reply| add(db, &args[1], -1, reply),
    ..Command::DEFAULT
};

const INCRBY: Command = Command {
    name: "incrby",
    syntax: "key increment",
    summary: "Adds an integer to a counter.",
    arity: Exactly(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: |db, args, reply| add(db, &args[1], integer(&args[2])?, reply),
    ..Command::DEFAULT
};

/// A missing key counts as 0.
#[inline]
fn add(db: &mut Keyspace, name: &[u8], increment: i64, reply: &mut Reply) -> Outcome {
    let mut key = db.lookup_write(name);
    let sum = key.string()?.map_or(Ok(0), integer)?.checked_add(increment);
    let sum = sum.ok_or("ERR increment or decrement would overflow")?;
    key.update_string(itoa::Buffer::new().format(sum).as_bytes(), INCRBY_EVENT);
    reply.integer(sum);
    Ok(())
}

const DECRBY: Command = Command {
    name: "decrby",
    syntax: "key decrement",
    summary: "Takes an integer from a counter.",
    arity: Exactly(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: decrby,
    ..Command::DEFAULT
};

fn decrby(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let increment = integer(&args[2])?.checked_neg().ok_or("ERR decrement would overflow")?;
    add(db, &args[1], increment, reply)
}

fn long_double(text: &[u8]) -> Result<LongDouble, CommandError> {
    LongDouble::parse(text).ok_or(CommandError::NotFloat)
}

const INCRBYFLOAT: Command = Command {
    name: "incrbyfloat",
    syntax: "key increment",
    summary: "Adds a decimal number to a counter.",
    arity: Exactly(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: incrbyfloat,
    ..Command::DEFAULT
};

fn incrbyfloat(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut key = db.lookup_write(&args[1]);
    let sum = key.string()?.map_or(Ok(LongDouble::ZERO), long_double)? + long_double(&args[2])?;
    if !sum.is_finite() {
        return Err("ERR increment would produce NaN or Infinity".into());
    }
    let text = sum.to_string();
    key.update_string(text.as_bytes(), INCRBYFLOAT_EVENT);
    propagate_as_set(&mut key, &args[1], text.as_bytes(), Deadline::Keep);
    marks::propagate(&mut key, &args[1]);
    reply.bulk(text);
    Ok(())
}
