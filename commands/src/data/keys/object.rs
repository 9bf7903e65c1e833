//! OBJECT: how a value is stored, and how much it is used.

use crate::prelude::*;
use ostraca_storage::{Entry, ValueRef};
use ostraca_text::parse_i64;

pub(super) const COMMANDS: &[Command] = &[OBJECT];

/// Redis embeds a string in its object if it and its key take no more bytes than this.
const EMBEDDED: usize = 41;
const NOTE: &str = "Please note that when switching between policies at runtime LRU and LFU data \
    will take some time to adjust.";

const OBJECT: Command = Command {
    name: "object",
    summary: "Inspects how a key is stored.",
    arity: AtLeast(2),
    subcommands: &[OBJECT_ENCODING, OBJECT_FREQ, OBJECT_IDLETIME, OBJECT_REFCOUNT, Command::HELP],
    ..Command::DEFAULT
};

fn describe(
    db: &Keyspace,
    args: Args,
    reply: &mut Reply,
    answer: impl FnOnce(Entry, &mut Reply) -> Outcome,
) -> Outcome {
    match db.inspect_quietly(&args[2]) {
        Some(entry) => return answer(entry, reply),
        None => reply.null(),
    }
    Ok(())
}

const OBJECT_ENCODING: Command = Command {
    name: "encoding",
    syntax: "key",
    summary: "Names the encoding that Redis would use for a value.",
    arity: Exactly(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(2, Access::INSPECTS)],
    run: object_encoding,
    ..Command::DEFAULT
};

fn object_encoding(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    describe(db, args, reply, |entry, reply| {
        reply.bulk(encoding(entry)?);
        Ok(())
    })
}

pub fn encoding(entry: Entry) -> Result<&'static str, CommandError> {
    let of_string = |string: &[u8]| match parse_i64(string) {
        Some(_) => "int",
        None if entry.key().len() + string.len() <= EMBEDDED => "embstr",
        None => "raw",
    };
    Ok(match ValueRef::from(entry) {
        ValueRef::String(string) if !entry.is_edited() => of_string(string),
        ValueRef::Packed(string) if !string.is_edited() && string.len() <= EMBEDDED => {
            of_string(&string.unpack()?)
        }
        value => value.encoding().unwrap_or("raw"),
    })
}

const OBJECT_FREQ: Command = Command {
    name: "freq",
    syntax: "key",
    summary: "Tells a key's count of uses, under an LFU or the adaptive policy.",
    arity: Exactly(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(2, Access::INSPECTS)],
    run: object_freq,
    ..Command::DEFAULT
};

fn object_freq(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    describe(db, args, reply, |entry, reply| {
        let frequency = db.usage_codec().frequency(entry.usage()).ok_or_else(|| {
            error!(
                "ERR An LFU maxmemory policy is not selected, access frequency not tracked. {NOTE}"
            )
        })?;
        reply.integer(frequency.into());
        Ok(())
    })
}

const OBJECT_IDLETIME: Command = Command {
    name: "idletime",
    syntax: "key",
    summary: "Tells the seconds since a key was last used.",
    arity: Exactly(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(2, Access::INSPECTS)],
    run: object_idletime,
    ..Command::DEFAULT
};

fn object_idletime(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    describe(db, args, reply, |entry, reply| {
        if db.state().fast.meter.counts_uses() {
            return Err(error!(
                "ERR An LFU maxmemory policy is selected, idle time not tracked. {NOTE}"
            ));
        }
        reply.integer(db.idle_seconds(entry));
        Ok(())
    })
}

const OBJECT_REFCOUNT: Command = Command {
    name: "refcount",
    syntax: "key",
    summary: "Tells how many keys refer to a value, which is always one.",
    arity: Exactly(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(2, Access::INSPECTS)],
    run: object_refcount,
    ..Command::DEFAULT
};

fn object_refcount(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    describe(db, args, reply, |_, reply| {
        reply.count(1);
        Ok(())
    })
}
