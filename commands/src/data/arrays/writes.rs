//! Changing an array, by index or at its cursor.

use super::{INVALID_INDEX, check_indexes, cost, index, reply_index};
use crate::prelude::*;
use ostraca_storage::collections::array::Array;
use ostraca_text::parse_u64;

pub(super) const COMMANDS: &[Command] =
    &[ARSET, ARMSET, ARDEL, ARDELRANGE, ARINSERT, ARRING, ARSEEK];

/// Elements are freed a leaf at a time, so this many cost as much as showing one.
const FREED_PER_ELEMENT: usize = 32;

const ARSET: Command = Command {
    name: "arset",
    syntax: "key index value [value ...]",
    summary: "Sets consecutive elements of an array, from an index on.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: arset,
    ..Command::DEFAULT
};

fn arset(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (start, values) = (index(&args[2])?, args.from(3));
    let end = start.checked_add(values.len() as u64).ok_or("ERR array index overflow")?;
    let mut array = db.edit_or_create::<Array>(&args[1])?;
    let mut added = 0;
    for (index, value) in (start..end).zip(values.iter()) {
        added += usize::from(array.set(index, value));
    }
    array.changed_by(values.len(), Event::array("arset"));
    reply.count(added);
    Ok(())
}

const ARMSET: Command = Command {
    name: "armset",
    syntax: "key index value [index value ...]",
    summary: "Sets the elements at some indexes of an array.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: armset,
    ..Command::DEFAULT
};

fn armset(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let pairs = pairs(args)?;
    check_indexes(pairs.clone().map(|(text, _)| text))?;
    let mut array = db.edit_or_create::<Array>(&args[1])?;
    let mut added = 0;
    for (text, value) in pairs.clone() {
        added += usize::from(array.set(index(text)?, value));
    }
    array.changed_by(pairs.len(), Event::array("armset"));
    reply.count(added);
    Ok(())
}

/// The arguments after the key, which must come in pairs.
fn pairs(
    args: Args<'_>,
) -> Result<impl ExactSizeIterator<Item = (&[u8], &[u8])> + Clone, CommandError> {
    if args.len().is_multiple_of(2) { Ok(args.from(2).pairs()) } else { Err(CommandError::Arity) }
}

const ARDEL: Command = Command {
    name: "ardel",
    syntax: "key index [index ...]",
    summary: "Removes the elements at some indexes of an array.",
    arity: AtLeast(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::DELETES)],
    run: ardel,
    ..Command::DEFAULT
};

fn ardel(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    check_indexes(args.from(2).iter())?;
    let mut removed = 0;
    if let Some(mut array) = db.edit::<Array>(&args[1])? {
        for text in args.from(2).iter() {
            let index = index(text)?;
            removed += array.remove(index, index);
        }
        if removed > 0 {
            array.changed_by(removed, Event::array("ardel"));
        }
    }
    reply.count(removed);
    Ok(())
}

const ARDELRANGE: Command = Command {
    name: "ardelrange",
    syntax: "key start end [start end ...]",
    summary: "Removes the elements in some ranges of an array.",
    arity: AtLeast(4),
    flags: &[Write, Offloads],
    keys: &[Keys::at(1, Access::DELETES)],
    run: ardelrange,
    ..Command::DEFAULT
};

fn ardelrange(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let ranges = pairs(args)?.map(|(from, to)| Ok((index(from)?, index(to)?)));
    let ranges = ranges.collect::<Result<Vec<_>, CommandError>>()?;
    let mut removed = 0;
    if let Some(mut array) = db.edit::<Array>(&args[1])? {
        let work: usize = ranges.iter().map(|(from, to)| cost(array.measure(*from, *to))).sum();
        array.db().offload_write(work / FREED_PER_ELEMENT)?;
        for (from, to) in ranges {
            removed += array.remove(from, to);
        }
        if removed > 0 {
            array.changed_by(removed, Event::array("ardelrange"));
        }
    }
    reply.count(removed);
    Ok(())
}

const ARINSERT: Command = Command {
    name: "arinsert",
    syntax: "key value [value ...]",
    summary: "Sets elements at an array's cursor, and advances it.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: arinsert,
    ..Command::DEFAULT
};

fn arinsert(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let mut array = db.edit_or_create::<Array>(&args[1])?;
    let (start, values) = (array.cursor(), args.from(2));
    let end = start.checked_add(values.len() as u64).ok_or("ERR insert index overflow")?;
    for (index, value) in (start..end).zip(values.iter()) {
        array.set(index, value);
    }
    array.seek(end);
    array.changed_by(values.len(), Event::array("arinsert"));
    reply_index(reply, end - 1);
    Ok(())
}

const ARRING: Command = Command {
    name: "arring",
    syntax: "key size value [value ...]",
    summary: "Sets elements at an array's cursor, which wraps at a size.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Offloads],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: arring,
    ..Command::DEFAULT
};

fn arring(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let size = match integer_or(&args[2], i64::MIN..=i64::MAX, "ERR invalid size")? {
        size @ 1.. => size as u64,
        _ => return Err("ERR size must be positive".into()),
    };
    let mut array = db.edit_or_create::<Array>(&args[1])?;
    if array.misfits_ring(size) {
        array.db().offload_write(cost(array.measure(0, Array::LAST_INDEX)))?;
        *array = array.unwound(size);
    }
    let (mut cursor, values) = (array.cursor(), args.from(3));
    for value in values.iter() {
        cursor %= size;
        array.set(cursor, value);
        cursor += 1;
    }
    array.seek(cursor);
    array.changed_by(values.len(), Event::array("arring"));
    reply_index(reply, cursor - 1);
    Ok(())
}

const ARSEEK: Command = Command {
    name: "arseek",
    syntax: "key index",
    summary: "Moves an array's cursor to an index.",
    arity: Exactly(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: arseek,
    ..Command::DEFAULT
};

fn arseek(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let cursor = parse_u64(&args[2]).ok_or(INVALID_INDEX)?;
    let array = db.edit::<Array>(&args[1])?;
    reply.flag(array.is_some());
    if let Some(mut array) = array {
        array.seek(cursor);
        array.changed(Event::array("arseek"));
    }
    Ok(())
}
