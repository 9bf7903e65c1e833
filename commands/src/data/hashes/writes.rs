//! Setting, counting up and removing the fields of a hash.

use super::field_list::plain_fields;
use crate::prelude::*;
use ostraca_keyspace::Edit;
use ostraca_storage::collections::{Deadline, Hash};
use ostraca_text::{LongDouble, parse_i64};

pub(super) const COMMANDS: &[Command] =
    &[HSET, HMSET, HSETNX, HINCRBY, HINCRBYFLOAT, HDEL, HGETDEL];

pub(super) const REMOVED: Event = Event::hash("hdel");

const HSET: Command = Command {
    name: "hset",
    syntax: "key field value [field value ...]",
    summary: "Sets fields of a hash.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: hset,
    ..Command::DEFAULT
};

fn hset(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(set(db, args)?);
    Ok(())
}

const HMSET: Command = Command {
    name: "hmset",
    syntax: "key field value [field value ...]",
    summary: "Sets fields of a hash, and answers OK.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: hmset,
    ..Command::DEFAULT
};

fn hmset(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    set(db, args)?;
    reply.ok();
    Ok(())
}

#[inline]
fn set(db: &mut Keyspace<'_>, args: Args<'_>) -> Result<usize, CommandError> {
    if args.len() % 2 == 1 {
        return Err(CommandError::Arity);
    }
    Ok(set_pairs(&mut db.edit_or_create(&args[1])?, args.from(2), Deadline::Clear))
}

/// Returns how many of the fields are new.
#[inline]
pub(super) fn set_pairs(
    hash: &mut Edit<'_, '_, Hash>,
    pairs: Args<'_>,
    deadline: Deadline,
) -> usize {
    let (limits, pairs) = (hash.limits(), pairs.pairs());
    hash.reserve(pairs.len(), &limits);
    let new =
        pairs.clone().filter(|(name, value)| hash.insert(name, value, deadline, &limits)).count();
    hash.changed_fields(Event::hash("hset"), pairs.map(|(name, _)| name));
    new
}

/// Propagates fields that were just set, given as names and values in turn, with the deadlines that
/// they have now. Every replica knows HSET, and one that has deadlines of fields knows HPEXPIREAT.
pub(super) fn propagate_as_hset<'w>(
    hash: &mut Edit<'_, '_, Hash>,
    key: &'w [u8],
    pairs: impl Iterator<Item = &'w [u8]>,
) {
    if !hash.db().is_propagating() {
        return;
    }
    let words: Vec<_> = [b"HSET", key].into_iter().chain(pairs).collect();
    hash.propagate(&words);
    if hash.next_deadline().is_none() {
        return;
    }
    let names = words[2..].iter().step_by(2);
    let timed: Vec<_> = names.filter_map(|&name| Some((hash.get(name)?.deadline?, name))).collect();
    for run in timed.chunk_by(|a, b| a.0 == b.0) {
        let (time, count) = (run[0].0.to_string(), run.len().to_string());
        let mut words = vec![b"HPEXPIREAT", key, time.as_bytes(), b"FIELDS", count.as_bytes()];
        words.extend(run.iter().map(|(_, name)| name));
        hash.propagate(words);
    }
}

const HSETNX: Command = Command {
    name: "hsetnx",
    syntax: "key field value",
    summary: "Sets a field that does not exist yet.",
    arity: Exactly(4),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::INSERTS)],
    run: hsetnx,
    ..Command::DEFAULT
};

fn hsetnx(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let mut hash = db.edit_or_create::<Hash>(&args[1])?;
    let is_new = hash.get(&args[2]).is_none();
    if is_new {
        set_pairs(&mut hash, args.from(2), Deadline::Clear);
    }
    reply.flag(is_new);
    Ok(())
}

const HINCRBY: Command = Command {
    name: "hincrby",
    syntax: "key field increment",
    summary: "Adds an integer to a field.",
    arity: Exactly(4),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: hincrby,
    ..Command::DEFAULT
};

fn hincrby(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (name, increment, limits) = (&args[2], integer(&args[3])?, db.limits());
    let mut hash = db.edit_or_create::<Hash>(&args[1])?;
    let old = hash.get(name).map_or(Some(0), |field| parse_i64(field.value));
    let new = old.ok_or("ERR hash value is not an integer")?.checked_add(increment);
    let new = new.ok_or("ERR increment or decrement would overflow")?;
    hash.insert(name, itoa::Buffer::new().format(new).as_bytes(), Deadline::Keep, &limits);
    hash.changed_fields(Event::hash("hincrby"), [name]);
    reply.integer(new);
    Ok(())
}

const HINCRBYFLOAT: Command = Command {
    name: "hincrbyfloat",
    syntax: "key field increment",
    summary: "Adds a decimal number to a field.",
    arity: Exactly(4),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: hincrbyfloat,
    ..Command::DEFAULT
};

fn hincrbyfloat(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, name, limits) = (&args[1], &args[2], db.limits());
    let increment = LongDouble::parse(&args[3]).ok_or(CommandError::NotFloat)?;
    if !increment.is_finite() {
        return Err("ERR value is NaN or Infinity".into());
    }
    let mut hash = db.edit_or_create::<Hash>(key)?;
    let old = hash.get(name).map_or(Some(LongDouble::ZERO), |field| LongDouble::parse(field.value));
    let new = old.ok_or("ERR hash value is not a float")? + increment;
    if !new.is_finite() {
        return Err("ERR increment would produce NaN or Infinity".into());
    }
    let new = new.to_string().into_bytes();
    hash.insert(name, &new, Deadline::Keep, &limits);
    hash.changed_fields(Event::hash("hincrbyfloat"), [name]);
    propagate_as_hset(&mut hash, key, [name, &new].into_iter());
    reply.bulk(new);
    Ok(())
}

const HDEL: Command = Command {
    name: "hdel",
    syntax: "key field [field ...]",
    summary: "Removes fields from a hash.",
    arity: AtLeast(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::DELETES)],
    run: hdel,
    ..Command::DEFAULT
};

fn hdel(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let mut hash = db.edit_or_create::<Hash>(&args[1])?;
    let removed: Vec<_> = args.from(2).iter().filter(|name| hash.remove(name)).collect();
    reply.count(removed.len());
    signal_modified(&mut hash, REMOVED, &removed);
    Ok(())
}

/// Records a change to these fields, if there are any.
pub(super) fn signal_modified(hash: &mut Edit<'_, '_, Hash>, event: Event, fields: &[&[u8]]) {
    if !fields.is_empty() {
        hash.changed_fields(event, fields);
    }
}

/// Records that these fields are gone, if there are any, and propagates the command as their HDEL.
pub(super) fn signal_as_hdel(hash: &mut Edit<'_, '_, Hash>, key: &[u8], fields: &[&[u8]]) {
    signal_modified(hash, REMOVED, fields);
    if !fields.is_empty() && hash.db().is_propagating() {
        hash.propagate([&[b"HDEL", key], fields].concat());
    }
}

const HGETDEL: Command = Command {
    name: "hgetdel",
    syntax: "key FIELDS numfields field [field ...]",
    summary: "Reads fields and removes them.",
    arity: AtLeast(5),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_DELETES)],
    run: hgetdel,
    ..Command::DEFAULT
};

fn hgetdel(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let mut hash = db.edit_or_create::<Hash>(&args[1])?;
    let (names, mut removed) = (plain_fields(args)?, Vec::new());
    reply.array(names.len());
    for name in names.iter() {
        reply.bulk_or_null(hash.get(name).map(|field| field.value));
        removed.extend(hash.remove(name).then_some(name));
    }
    signal_as_hdel(&mut hash, &args[1], &removed);
    Ok(())
}
