//! Reads and writes one whole string.

use super::conditions::{ComparisonKind, Dialect, Expiry, SetOptions, digest_of};
use crate::data::keys::expiry::{TimeForm, expire_at};
use crate::prelude::*;
use ostraca_keyspace::OpenKey;
use ostraca_storage::Content;

pub(super) const COMMANDS: &[Command] =
    &[GET, SET, SETEX, PSETEX, GETSET, SETNX, GETDEL, GETEX, DELEX, DIGEST];

pub const SET_EVENT: Event = Event::string("set");

const GET: Command = Command {
    name: "get",
    syntax: "key",
    summary: "Reads a string.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast, Coalesces],
    keys: &[Keys::at(1, Access::READS)],
    run: get,
    ..Command::DEFAULT
};

fn get(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let key = &args[1];
    db.reply_string(key, db.stored_string(key)?, reply)
}

const SET: Command = Command {
    name: "set",
    syntax: "key value [NX | XX | IFEQ ifeq-value | IFNE ifne-value | IFDEQ ifdeq-digest | \
        IFDNE ifdne-digest] [GET] [EX seconds | PX milliseconds | EXAT unix-time-seconds \
        | PXAT unix-time-milliseconds | KEEPTTL]",
    summary: "Stores a string, whatever the key held.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Brief],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES.union(Access::VARIABLE_FLAGS))],
    run: set,
    ..Command::DEFAULT
};

fn set(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 3 {
        return set_with(db, &args[1], &args[2], SetOptions::parse(args, 3, Dialect::Set)?, reply);
    }
    db.lookup_write(&args[1]).set(Content::String(&args[2]), Deadline::Clear, SET_EVENT);
    reply.ok();
    Ok(())
}

/// Answers with a string that is about to go. One on disk is read first, so that a bad read keeps it.
fn reply_old(db: &Keyspace, name: &[u8], reply: &mut Reply) -> Outcome {
    match db.string(name)? {
        Some(old) => db.reply_part(name, &old, reply),
        None => reply.null(),
    }
    Ok(())
}

fn set_with(
    db: &mut Keyspace,
    name: &[u8],
    value: &[u8],
    options: SetOptions,
    reply: &mut Reply,
) -> Outcome {
    let deadline = options.deadline(db, name)?;
    if options.answers_old {
        reply_old(db, name, reply)?;
    }
    let mut key = db.lookup_write(name);
    let is_allowed = options.allows(key.exists())
        && options.comparison.map_or(Ok(true), |comparison| comparison.holds(key.string()?))?;
    if is_allowed {
        store(&mut key, name, value, deadline);
    }
    match (options.answers_old, is_allowed) {
        (true, _) => {}
        (false, true) => reply.ok(),
        (false, false) => reply.null(),
    }
    Ok(())
}

/// Stores a string, and propagates that without its conditions.
#[inline]
pub(super) fn store(key: &mut OpenKey, name: &[u8], value: &[u8], deadline: Deadline) {
    if matches!(deadline, Deadline::At(deadline) if key.db().has_passed(deadline)) {
        if key.remove(Event::DEL) {
            key.propagate([b"DEL", name]);
        }
        return;
    }
    // A replica may lack a key of another type, and with it the deadline to keep.
    let propagated = match deadline {
        Deadline::Keep if key.has_string().is_err() => {
            key.deadline().map_or(deadline, Deadline::At)
        }
        _ => deadline,
    };
    key.set(Content::String(value), deadline, SET_EVENT);
    if let Deadline::At(_) = deadline {
        key.notify(Event::EXPIRE);
    }
    propagate_as_set(key, name, value, propagated);
}

#[inline]
pub fn propagate_as_set(key: &mut OpenKey, name: &[u8], value: &[u8], deadline: Deadline) {
    match deadline {
        _ if !key.db().is_propagating() => {}
        Deadline::Clear => key.propagate([b"SET", name, value]),
        Deadline::Keep => key.propagate([b"SET", name, value, b"KEEPTTL"]),
        Deadline::At(time) => key.propagate([
            b"SET",
            name,
            value,
            b"PXAT",
            itoa::Buffer::new().format(time).as_bytes(),
        ]),
    }
}

const SETEX: Command = Command {
    name: "setex",
    syntax: "key seconds value",
    summary: "Stores a string for some seconds.",
    arity: Exactly(4),
    flags: &[Write, DenyOom, Brief],
    keys: &[Keys::at(1, Access::OVERWRITES)],
    run: |db, args, reply| set_for(db, args, reply, TimeForm::Seconds),
    ..Command::DEFAULT
};

const PSETEX: Command = Command {
    name: "psetex",
    syntax: "key milliseconds value",
    summary: "Stores a string for some milliseconds.",
    arity: Exactly(4),
    flags: &[Write, DenyOom, Brief],
    keys: &[Keys::at(1, Access::OVERWRITES)],
    run: |db, args, reply| set_for(db, args, reply, TimeForm::Milliseconds),
    ..Command::DEFAULT
};

fn set_for(db: &mut Keyspace, args: Args, reply: &mut Reply, form: TimeForm) -> Outcome {
    let options = SetOptions { expiry: Expiry::Given(form, &args[2]), ..SetOptions::default() };
    set_with(db, &args[1], &args[3], options, reply)
}

const GETSET: Command = Command {
    name: "getset",
    syntax: "key value",
    summary: "Stores a string, and answers with the one before.",
    arity: Exactly(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: getset,
    ..Command::DEFAULT
};

fn getset(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    set_with(
        db,
        &args[1],
        &args[2],
        SetOptions { answers_old: true, ..SetOptions::default() },
        reply,
    )
}

const SETNX: Command = Command {
    name: "setnx",
    syntax: "key value",
    summary: "Stores a string, unless the key exists.",
    arity: Exactly(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::CREATES)],
    run: setnx,
    ..Command::DEFAULT
};

fn setnx(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut key = db.lookup_write(&args[1]);
    reply.flag(!key.exists());
    if !key.exists() {
        key.set(Content::String(&args[2]), Deadline::Clear, SET_EVENT);
    }
    Ok(())
}

const GETDEL: Command = Command {
    name: "getdel",
    syntax: "key",
    summary: "Reads a string, and removes its key.",
    arity: Exactly(2),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_DELETES)],
    run: getdel,
    ..Command::DEFAULT
};

fn getdel(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    reply_old(db, &args[1], reply)?;
    if db.lookup_write(&args[1]).remove(Event::DEL) {
        db.propagate([b"DEL", &args[1]]);
    }
    Ok(())
}

const GETEX: Command = Command {
    name: "getex",
    syntax: "key [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT \
        unix-time-milliseconds | PERSIST]",
    summary: "Reads a string, and changes its deadline.",
    arity: AtLeast(2),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: getex,
    ..Command::DEFAULT
};

fn getex(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (name, expiry) = (&args[1], SetOptions::parse(args, 2, Dialect::GetEx)?.expiry);
    let string = db.stored_string(name)?;
    db.reply_string(name, string, reply)?;
    if string.is_none() || expiry == Expiry::Unsaid {
        return Ok(());
    }
    let deadline = expiry.deadline(db, name)?;
    let mut key = db.lookup_write(name);
    if let Some(deadline) = deadline {
        expire_at(&mut key, name, deadline);
    } else if key.deadline().is_some() {
        key.set_deadline(None, Event::PERSIST);
        key.propagate([b"PERSIST", name]);
    }
    Ok(())
}

const DELEX: Command = Command {
    name: "delex",
    syntax: "key [IFEQ ifeq-value | IFNE ifne-value | IFDEQ ifdeq-digest | IFDNE ifdne-digest]",
    summary: "Removes a key, if its string passes a test.",
    arity: AtLeast(2),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::DELETES.union(Access::VARIABLE_FLAGS))],
    run: delex,
    ..Command::DEFAULT
};

fn delex(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if !matches!(args.len(), 2 | 4) {
        return Err(CommandError::Arity);
    }
    if args.len() == 4 {
        db.inspect(&args[1]);
    }
    let mut key = db.lookup_write(&args[1]);
    let mut is_allowed = key.exists();
    if is_allowed && args.len() == 4 {
        key.has_string().or(Err("ERR Key should be of string type if conditions are specified"))?;
        let kind = ComparisonKind::of_option(&Word::new(&args[2]));
        let kind = kind.ok_or("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE")?;
        is_allowed = kind.with(&args[3]).holds(key.string()?)?;
    }
    if is_allowed {
        key.remove(Event::DEL);
        key.propagate([b"DEL", &args[1]]);
    }
    reply.flag(is_allowed);
    Ok(())
}

const DIGEST: Command = Command {
    name: "digest",
    syntax: "key",
    summary: "Tells the XXH3 hash of a string, for IFDEQ and IFDNE.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: digest,
    ..Command::DEFAULT
};

fn digest(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let string = db.string_for(&args[1], reply)?;
    reply.bulk_or_null(string.as_deref().map(digest_of));
    Ok(())
}
