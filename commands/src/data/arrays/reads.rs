//! Reading an array by index.

use super::{cost, index, limit, or_empty, reply_element, reply_index};
use crate::prelude::*;
use ostraca_storage::collections::array::Array;

pub(super) const COMMANDS: &[Command] =
    &[ARGET, ARMGET, ARGETRANGE, ARSCAN, ARLASTITEMS, ARLEN, ARCOUNT, ARNEXT];

/// ARGETRANGE answers for empty indexes too, so the data does not bound its reply.
const LONGEST_RANGE: u64 = 1_000_000;

const ARGET: Command = Command {
    name: "arget",
    syntax: "key index",
    summary: "Reads the element at an index of an array.",
    arity: Exactly(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: arget,
    ..Command::DEFAULT
};

fn arget(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let array = or_empty(db.get(&args[1])?);
    reply.bulk_or_null(array.get(index(&args[2])?));
    Ok(())
}

const ARMGET: Command = Command {
    name: "armget",
    syntax: "key index [index ...]",
    summary: "Reads the elements at some indexes of an array.",
    arity: AtLeast(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: armget,
    ..Command::DEFAULT
};

fn armget(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let array = or_empty(db.get(&args[1])?);
    reply.array(args.len() - 2);
    for text in args.from(2).iter() {
        reply.bulk_or_null(array.get(index(text)?));
    }
    Ok(())
}

const ARGETRANGE: Command = Command {
    name: "argetrange",
    syntax: "key start end",
    summary: "Reads each index in a range of an array, empty or not.",
    arity: Exactly(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: argetrange,
    ..Command::DEFAULT
};

fn argetrange(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (from, to) = (index(&args[2])?, index(&args[3])?);
    let array = or_empty(db.get(&args[1])?);
    if from.abs_diff(to) >= LONGEST_RANGE {
        return Err(error!("ERR range exceeds maximum of {LONGEST_RANGE} items"));
    }
    reply_slots(db, array, [Some((from, to)), None], reply)
}

/// Answers with each index of some ranges.
fn reply_slots(
    db: &Keyspace<'_>,
    array: &Array,
    ranges: [Option<(u64, u64)>; 2],
    reply: &mut Reply,
) -> Outcome {
    let ranges = ranges.into_iter().flatten();
    let count: usize = ranges.clone().map(|(from, to)| from.abs_diff(to) as usize + 1).sum();
    let bytes = ranges.clone().map(|(from, to)| array.measure(from, to).bytes).sum();
    db.offload_read(count + bytes_cost(bytes), reply)?;
    reply.array(count);
    reply.stream();
    for (from, to) in ranges {
        for slot in array.slots(from, to) {
            reply.bulk_or_null(slot);
        }
    }
    Ok(())
}

const ARSCAN: Command = Command {
    name: "arscan",
    syntax: "key start end [LIMIT limit]",
    summary: "Reads the elements in a range of an array, with their indexes.",
    arity: AtLeast(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: arscan,
    ..Command::DEFAULT
};

fn arscan(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (from, to) = (index(&args[2])?, index(&args[3])?);
    let most = match args.len() {
        4 => usize::MAX,
        6 if is(&args[4], "limit") => limit(&args[5])?,
        6 => return Err(CommandError::Syntax),
        _ => return Err(CommandError::Arity),
    };
    let array = or_empty(db.get(&args[1])?);
    let totals = array.measure(from, to);
    let count = totals.count.min(most);
    db.offload_read(cost(totals) / totals.count.max(1) * count, reply)?;
    reply.array(count);
    reply.stream();
    for element in array.range(from, to).take(count) {
        reply_element(reply, element);
    }
    Ok(())
}

const ARLASTITEMS: Command = Command {
    name: "arlastitems",
    syntax: "key count [REV]",
    summary: "Reads the indexes before an array's cursor, wrapping as in a ring.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: arlastitems,
    ..Command::DEFAULT
};

fn arlastitems(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let wanted = integer_or(&args[2], i64::MIN..=i64::MAX, "ERR invalid COUNT")?;
    if wanted <= 0 {
        reply.array(0);
        return Ok(());
    }
    let is_newest_first = match args.len() {
        3 => false,
        4 if is(&args[3], "rev") => true,
        4 => return Err(CommandError::Syntax),
        _ => return Err(CommandError::Arity),
    };
    let array = or_empty(db.get(&args[1])?);
    let count = (wanted as u64).min(array.count() as u64);
    let before = |end: u64, count: u64| (count > 0).then(|| (end - count, end - 1));
    let newer = before(array.cursor(), count.min(array.cursor()));
    let older = before(array.end(), count.saturating_sub(array.cursor()));
    let ranges = if is_newest_first {
        [newer, older].map(|range| range.map(|(low, high)| (high, low)))
    } else {
        [older, newer]
    };
    reply_slots(db, array, ranges, reply)
}

const ARLEN: Command = Command {
    name: "arlen",
    syntax: "key",
    summary: "Gives one more than an array's highest index.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: arlen,
    ..Command::DEFAULT
};

fn arlen(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply_index(reply, db.get(&args[1])?.map_or(0, Array::end));
    Ok(())
}

const ARCOUNT: Command = Command {
    name: "arcount",
    syntax: "key",
    summary: "Counts the elements of an array.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: arcount,
    ..Command::DEFAULT
};

fn arcount(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get(&args[1])?.map_or(0, Array::count));
    Ok(())
}

const ARNEXT: Command = Command {
    name: "arnext",
    syntax: "key",
    summary: "Gives the index that ARINSERT will use next.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: arnext,
    ..Command::DEFAULT
};

fn arnext(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    match db.get(&args[1])?.map_or(0, Array::cursor) {
        cursor @ ..=Array::LAST_INDEX => reply_index(reply, cursor),
        _ => reply.null(),
    }
    Ok(())
}
