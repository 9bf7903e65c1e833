//! BITFIELD: integers packed into a string. Nothing runs unless every operation parses.

use super::{BIT_SET, bit_offset};
use crate::prelude::*;
use ostraca_storage::bitmap::{Field, Overflow};
use ostraca_text::parse_i64;

pub(super) const COMMANDS: &[Command] = &[BITFIELD_RO, BITFIELD];

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Increment(i64, Overflow),
}

impl Action {
    /// What the field holds afterwards, unless the action fails.
    fn result(self, field: Field, old: i64) -> Option<i64> {
        match self {
            Action::Get => Some(old),
            // Redis's range check overflows for these values, and takes them for too large.
            Action::Set(value, Overflow::Saturate)
                if field.signed
                    && field.width < 64
                    && value < i64::MIN + (1 << (field.width - 1)) =>
            {
                field.fit(i128::MAX, Overflow::Saturate)
            }
            Action::Set(value, overflow) if field.signed => field.fit(value.into(), overflow),
            Action::Set(value, overflow) => field.fit((value as u64).into(), overflow),
            Action::Increment(step, overflow) => {
                field.fit(i128::from(old) + i128::from(step), overflow)
            }
        }
    }

    /// Answers, and returns the field's new value if it has one.
    fn run(self, field: Field, bytes: &[u8], reply: &mut Reply) -> Option<i64> {
        let old = field.read(bytes);
        let new = self.result(field, old);
        match (self, new) {
            (_, None) => reply.null(),
            (Action::Set(..), _) => reply.integer(old),
            (_, Some(new)) => reply.integer(new),
        }
        new.filter(|new| *new != old)
    }
}

fn field(db: &Keyspace, encoding: &[u8], offset: &[u8]) -> Result<Field, CommandError> {
    let (signed, width) = match encoding.split_first().map(|(sign, width)| (sign, parse_i64(width)))
    {
        Some((b'i', Some(width @ 1..=64))) => (true, width),
        Some((b'u', Some(width @ 1..=63))) => (false, width),
        _ => {
            return Err("ERR Invalid bitfield type. Use something like i16 u8. \
                Note that u64 is not supported but i64 is."
                .into());
        }
    };
    let offset = match offset.strip_prefix(b"#") {
        Some(index) => bit_offset(db, index, width)?,
        None => bit_offset(db, offset, 1)?,
    };
    Ok(Field { signed, width: width as u32, offset })
}

fn operations(db: &Keyspace, mut rest: Args) -> Result<Vec<(Field, Action)>, CommandError> {
    let (mut operations, mut overflow) = (Vec::new(), Overflow::Wrap);
    while let Some(name) = rest.get(0) {
        let is =
            |word: &str, length| name.eq_ignore_ascii_case(word.as_bytes()) && rest.len() >= length;
        if is("OVERFLOW", 2) {
            overflow = match &*Word::new(&rest[1]) {
                b"wrap" => Overflow::Wrap,
                b"sat" => Overflow::Saturate,
                b"fail" => Overflow::Fail,
                _ => return Err("ERR Invalid OVERFLOW type specified".into()),
            };
            rest = rest.from(2);
        } else if is("GET", 3) {
            operations.push((field(db, &rest[1], &rest[2])?, Action::Get));
            rest = rest.from(3);
        } else if is("SET", 4) || is("INCRBY", 4) {
            let action = if is("SET", 4) { Action::Set } else { Action::Increment };
            operations.push((field(db, &rest[1], &rest[2])?, action(integer(&rest[3])?, overflow)));
            rest = rest.from(4);
        } else {
            return Err(CommandError::Syntax);
        }
    }
    Ok(operations)
}

/// How long the writes need the string to be, if there are any.
fn written_length(operations: &[(Field, Action)]) -> Option<usize> {
    let writes = operations.iter().filter(|(_, action)| !matches!(action, Action::Get));
    writes.map(|(field, _)| field.end_byte()).max()
}

fn read(bytes: Option<&[u8]>, operations: &[(Field, Action)], reply: &mut Reply) {
    reply.array(operations.len());
    for (field, _) in operations.iter() {
        reply.integer(field.read(bytes.unwrap_or_default()));
    }
}

const BITFIELD_RO: Command = Command {
    name: "bitfield_ro",
    syntax: "key [GET encoding offset ...]",
    summary: "Reads integers of any width from a string.",
    arity: AtLeast(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: bitfield_ro,
    ..Command::DEFAULT
};

fn bitfield_ro(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let operations = operations(db, args.from(2))?;
    if written_length(&operations).is_some() {
        return Err("ERR BITFIELD_RO only supports the GET subcommand".into());
    }
    read(db.string_for(&args[1], reply)?.as_deref(), &operations, reply);
    Ok(())
}

const BITFIELD: Command = Command {
    name: "bitfield",
    syntax: "key [GET encoding offset | [OVERFLOW WRAP | SAT | FAIL] <SET encoding offset value \
        | INCRBY encoding offset increment> ...]",
    summary: "Reads, writes and increments integers of any width in a string.",
    arity: AtLeast(2),
    flags: &[Write, DenyOom],
    growth: Growth::Stated(furthest_write),
    keys: &[Keys::at(1, Access::READS_AND_UPDATES.union(Access::VARIABLE_FLAGS))],
    run: bitfield,
    ..Command::DEFAULT
};

/// About the byte that the furthest SET or INCRBY writes to.
fn furthest_write(args: Args) -> usize {
    let writes =
        |word: &[u8]| word.eq_ignore_ascii_case(b"set") || word.eq_ignore_ascii_case(b"incrby");
    let operations = args.iter().zip(args.iter().skip(2)).filter(|(word, _)| writes(word));
    let bytes = operations.map(|(_, offset)| match offset.strip_prefix(b"#") {
        Some(field) => stated_offset(field).saturating_mul(size_of::<i64>()),
        None => stated_offset(offset) / 8,
    });
    bytes.max().unwrap_or(0)
}

fn bitfield(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let operations = operations(db, args.from(2))?;
    let Some(length) = written_length(&operations) else {
        read(db.string_for(&args[1], reply)?.as_deref(), &operations, reply);
        return Ok(());
    };
    let mut key = db.lookup_write(&args[1]);
    let bytes = key.string()?.unwrap_or_default();
    let is_change = |&(field, action): &(Field, Action)| {
        let old = field.read(bytes);
        action.result(field, old).is_some_and(|new| new != old)
    };
    reply.array(operations.len());
    if bytes.len() >= length && !operations.iter().any(is_change) {
        for (field, action) in operations {
            action.run(field, bytes, reply);
        }
        return Ok(());
    }
    let touched = operations.iter().map(|(field, _)| field.bytes());
    key.edit_string(length, touched, BIT_SET, |bytes| {
        for &(field, action) in &operations {
            if let Some(new) = action.run(field, bytes, reply) {
                field.write(bytes, new);
            }
        }
    })
}
