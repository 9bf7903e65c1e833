//! Bitmaps: strings, addressed by bit.
//!
//! Invariant: a write that neither lengthens the string nor flips a bit is no change.

mod fields;

use crate::prelude::*;
use ostraca_keyspace::StoredString;
use ostraca_storage::bitmap::{self, Operator};
use ostraca_storage::{Content, Value};
use ostraca_text::parse_i64;
use std::iter::once;
use std::ops::Range;

pub(super) const GROUP: Group =
    Group { name: "bitmap", categories: Categories::BITMAP, files: &[COMMANDS, fields::COMMANDS] };

const COMMANDS: &[Command] = &[GETBIT, SETBIT, BITCOUNT, BITPOS, BITOP];

const BIT_SET: Event = Event::string("setbit");

/// Parses a bit offset, and multiplies it by `scale`. It must lie within the longest string that a
/// client could send.
fn bit_offset(db: &Keyspace, text: &[u8], scale: i64) -> Result<u64, CommandError> {
    let offset = parse_i64(text).and_then(|offset| u64::try_from(offset.checked_mul(scale)?).ok());
    offset
        .filter(|offset| offset / 8 < db.config().proto_max_bulk_len as u64 || db.is_replay())
        .ok_or("ERR bit offset is not an integer or out of range".into())
}

const GETBIT: Command = Command {
    name: "getbit",
    syntax: "key offset",
    summary: "Reads one bit of a string.",
    arity: Exactly(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: getbit,
    ..Command::DEFAULT
};

fn getbit(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let offset = bit_offset(db, &args[2], 1)?;
    let bytes = db.string_for(&args[1], reply)?.unwrap_or_default();
    reply.flag(bitmap::get(&bytes, offset));
    Ok(())
}

const SETBIT: Command = Command {
    name: "setbit",
    syntax: "key offset value",
    summary: "Writes one bit of a string, which grows as needed, and answers the old bit.",
    arity: Exactly(4),
    flags: &[Write, DenyOom, Brief],
    growth: Growth::Stated(|args| stated_offset(&args[2]) / 8),
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: setbit,
    ..Command::DEFAULT
};

fn setbit(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let offset = bit_offset(db, &args[2], 1)?;
    let bit = match &args[3] {
        b"0" => false,
        b"1" => true,
        _ => return Err("ERR bit is not an integer or out of range".into()),
    };
    let mut key = db.lookup_write(&args[1]);
    let bytes = key.string()?.unwrap_or_default();
    let (old, length) = (bitmap::get(bytes, offset), (offset / 8) as usize + 1);
    if old != bit || bytes.len() < length {
        let touched = once(length - 1..length);
        key.edit_string(length, touched, BIT_SET, |bytes| bitmap::set(bytes, offset, bit))?;
    }
    reply.flag(old);
    Ok(())
}

/// Part of a string, by indexes that count from the end if negative.
struct Span {
    start: i64,
    end: i64,
    bits_per_index: i64,
}

impl Span {
    fn bits_per_index(unit: Option<&[u8]>) -> Result<i64, CommandError> {
        match unit {
            None => Ok(8),
            Some(unit) if unit.eq_ignore_ascii_case(b"BYTE") => Ok(8),
            Some(unit) if unit.eq_ignore_ascii_case(b"BIT") => Ok(1),
            Some(_) => Err(CommandError::Syntax),
        }
    }

    fn bits_of(&self, bytes: &[u8]) -> Range<u64> {
        let length = bytes.len() as i64 * 8 / self.bits_per_index;
        let resolve = |index: i64| if index < 0 { (index + length).max(0) } else { index };
        let end = resolve(self.end).min(length - 1) + 1;
        let start = resolve(self.start).min(end);
        (start * self.bits_per_index) as u64..(end * self.bits_per_index) as u64
    }
}

const BITCOUNT: Command = Command {
    name: "bitcount",
    syntax: "key [start end [BYTE | BIT]]",
    summary: "Counts the ones in a string, or in part of it.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: bitcount,
    ..Command::DEFAULT
};

fn bitcount(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (start, end) = match args.len() {
        2 => (0, -1),
        4 | 5 => (integer(&args[2])?, integer(&args[3])?),
        _ => return Err(CommandError::Syntax),
    };
    let span = Span { start, end, bits_per_index: Span::bits_per_index(args.get(4))? };
    let bytes = &*db.string_for(&args[1], reply)?.unwrap_or_default();
    db.offload_read(scan_cost(span.bits_of(bytes)), reply)?;
    let is_backwards = start < 0 && start > end;
    reply.integer(if is_backwards { 0 } else { bitmap::count(bytes, span.bits_of(bytes)) as i64 });
    Ok(())
}

const BITPOS: Command = Command {
    name: "bitpos",
    syntax: "key bit [start [end [BYTE | BIT]]]",
    summary: "Finds the first one or zero in a string, or in part of it.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: bitpos,
    ..Command::DEFAULT
};

fn bitpos(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let bit = match integer(&args[2])? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err("ERR The bit argument must be 1 or 0.".into()),
    };
    if args.len() > 6 {
        return Err(CommandError::Syntax);
    }
    let start = args.get(3).map_or(Ok(0), integer)?;
    let bits_per_index = Span::bits_per_index(args.get(5))?;
    let span = Span { start, bits_per_index, end: args.get(4).map_or(Ok(-1), integer)? };
    let string = db.string_for(&args[1], reply)?;
    let string = string.as_deref();
    db.offload_read(string.map_or(0, |bytes| scan_cost(span.bits_of(bytes))), reply)?;
    let position = string.map_or((!bit).then_some(0), |bytes| {
        let bits = span.bits_of(bytes);
        // Without an explicit end, the string goes on in zeros.
        let padding = (!bit && args.len() < 5 && !bits.is_empty()).then_some(bits.end);
        bitmap::position(bytes, bit, bits).or(padding)
    });
    reply.integer(position.map_or(-1, |position| position as i64));
    Ok(())
}

const OPERATORS: [(&str, Operator); 8] = [
    ("AND", Operator::And),
    ("OR", Operator::Or),
    ("XOR", Operator::Xor),
    ("NOT", Operator::Not),
    ("DIFF", Operator::Diff),
    ("DIFF1", Operator::Diff1),
    ("ANDOR", Operator::AndOr),
    ("ONE", Operator::One),
];

const BITOP: Command = Command {
    name: "bitop",
    syntax: "<AND | OR | XOR | NOT | DIFF | DIFF1 | ANDOR | ONE> destkey key [key ...]",
    summary: "Combines strings bit by bit, and stores the result.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    growth: Growth::Large,
    keys: &[Keys::at(2, Access::OVERWRITES), Keys::from(3, Access::READS)],
    run: bitop,
    ..Command::DEFAULT
};

fn bitop(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let named = OPERATORS.iter().find(|(name, _)| args[1].eq_ignore_ascii_case(name.as_bytes()));
    let &(name, operator) = named.ok_or(CommandError::Syntax)?;
    match (operator, args.len() - 3) {
        (Operator::Not, 2..) => {
            return Err("ERR BITOP NOT must be called with a single source key.".into());
        }
        (Operator::Diff | Operator::Diff1 | Operator::AndOr, 1) => {
            return Err(error!("ERR BITOP {name} must be called with at least two source keys."));
        }
        _ => {}
    }
    let sources = args.from(3).iter().map(|key| db.stored_string(key));
    let sources = sources.map(|source| Ok(source?.unwrap_or(StoredString::Plain(b""))));
    let sources = sources.collect::<Result<Vec<_>, CommandError>>()?;
    let cost = bytes_cost(sources.iter().map(|source| source.len()).sum());
    db.offload_write(sources.iter().map(|source| source.cost()).fold(cost, usize::max))?;
    let sources =
        sources.into_iter().map(|source| db.bytes(source)).collect::<Result<Vec<_>, _>>()?;
    let result = bitmap::combine(operator, &Vec::from_iter(sources.iter().map(|it| &**it)));
    reply.count(result.len());
    // Replicas before Redis 8.2 know only these four operations, so the others are propagated as
    // their result.
    let is_classic = matches!(name, "AND" | "OR" | "XOR" | "NOT");
    let mut destination = db.lookup_write(&args[2]);
    if result.is_empty() {
        if destination.remove(Event::DEL) {
            destination.propagate([b"DEL", &args[2]]);
        }
    } else {
        if !is_classic {
            destination.propagate([b"SET", &args[2], &result]);
        }
        let content = Content::Value(Value::from(result));
        destination.set(content, Deadline::Clear, Event::string("set"));
    }
    Ok(())
}

/// A pass that writes nothing is twice as quick.
fn scan_cost(bits: std::ops::Range<u64>) -> usize {
    bytes_cost((bits.end.saturating_sub(bits.start) / 16) as usize)
}
