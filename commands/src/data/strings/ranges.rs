//! Reads and writes part of a string.

use crate::prelude::*;
use std::iter::once;

pub(super) const COMMANDS: &[Command] = &[STRLEN, APPEND, SETRANGE, GETRANGE, SUBSTR];

/// The length of a string that ends `added` bytes after `offset`, if it is allowed.
fn checked_length(db: &Keyspace, offset: usize, added: usize) -> Result<usize, CommandError> {
    let length = offset.saturating_add(added);
    if length > db.config().proto_max_bulk_len && !db.is_replay() {
        return Err("ERR string exceeds maximum allowed size (proto-max-bulk-len)".into());
    }
    Ok(length)
}

const STRLEN: Command = Command {
    name: "strlen",
    syntax: "key",
    summary: "Counts the bytes in a string.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: strlen,
    ..Command::DEFAULT
};

fn strlen(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.stored_string(&args[1])?.map_or(0, |string| string.len()));
    Ok(())
}

const APPEND: Command = Command {
    name: "append",
    syntax: "key value",
    summary: "Adds bytes to the end of a string.",
    arity: Exactly(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::INSERTS)],
    run: append,
    ..Command::DEFAULT
};

fn append(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (mut key, tail, event) = (db.lookup_write(&args[1]), &args[2], Event::string("append"));
    let Some(old_length) = key.string()?.map(<[u8]>::len) else {
        key.update_string(tail, event);
        reply.count(tail.len());
        return Ok(());
    };
    let length = checked_length(key.db(), old_length, tail.len())?;
    key.edit_string(length, once(old_length..length), event, |bytes| {
        bytes[old_length..].copy_from_slice(tail);
    })?;
    reply.count(length);
    Ok(())
}

const SETRANGE: Command = Command {
    name: "setrange",
    syntax: "key offset value",
    summary: "Overwrites part of a string, padding it with zeroes if it is too short.",
    arity: Exactly(4),
    flags: &[Write, DenyOom],
    growth: Growth::Stated(|args| stated_offset(&args[2])),
    keys: &[Keys::at(1, Access::UPDATES)],
    run: setrange,
    ..Command::DEFAULT
};

fn setrange(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let offset = usize::try_from(integer(&args[2])?).map_err(|_| "ERR offset is out of range")?;
    let (mut key, part) = (db.lookup_write(&args[1]), &args[3]);
    let mut length = key.string()?.map_or(0, <[u8]>::len);
    if !part.is_empty() {
        let end = checked_length(key.db(), offset, part.len())?;
        key.edit_string(end, once(offset..end), Event::string("setrange"), |bytes| {
            bytes[offset..end].copy_from_slice(part);
        })?;
        length = length.max(end);
    }
    reply.count(length);
    Ok(())
}

const GETRANGE: Command = Command {
    name: "getrange",
    syntax: "key start end",
    summary: "Reads part of a string. Negative offsets count from its end.",
    arity: Exactly(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: getrange,
    ..Command::DEFAULT
};

const SUBSTR: Command = Command {
    name: "substr",
    syntax: "key start end",
    summary: "An old name for GETRANGE.",
    arity: Exactly(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: getrange,
    ..Command::DEFAULT
};

fn getrange(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (start, end) = (integer(&args[2])?, integer(&args[3])?);
    let string = db.string_for(&args[1], reply)?.unwrap_or_default();
    let from_start = |offset: i64| {
        (if offset < 0 { offset + string.len() as i64 } else { offset }).max(0) as usize
    };
    let range = from_start(start)..string.len().min(from_start(end).saturating_add(1));
    let is_reversed = start < 0 && end < start;
    let part = string.get(range).filter(|_| !is_reversed).unwrap_or_default();
    db.reply_part(&args[1], part, reply);
    Ok(())
}
