//! Reading and changing a list by position or by value.

use crate::data::collections::{count_or, or_unlimited, positions, signed_count};
use crate::prelude::*;
use ostraca_storage::collections::{End, List};

pub(super) const COMMANDS: &[Command] = &[LLEN, LINDEX, LSET, LRANGE, LTRIM, LINSERT, LREM, LPOS];

const LLEN: Command = Command {
    name: "llen",
    syntax: "key",
    summary: "Counts the elements of a list.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: llen,
    ..Command::DEFAULT
};

fn llen(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get(&args[1])?.map_or(0, List::len));
    Ok(())
}

/// A position that may be past the back, or `None` for one before the front.
fn position(list: &List, index: &[u8]) -> Result<Option<usize>, CommandError> {
    let index = integer(index)?;
    Ok(usize::try_from(if index < 0 { index + list.len() as i64 } else { index }).ok())
}

const LINDEX: Command = Command {
    name: "lindex",
    syntax: "key index",
    summary: "Reads the element at an index.",
    arity: Exactly(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: lindex,
    ..Command::DEFAULT
};

fn lindex(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    match db.get::<List>(&args[1])? {
        Some(list) => reply.bulk_or_null(position(list, &args[2])?.and_then(|at| list.get(at))),
        None => reply.null(),
    }
    Ok(())
}

const LSET: Command = Command {
    name: "lset",
    syntax: "key index element",
    summary: "Replaces the element at an index.",
    arity: Exactly(4),
    flags: &[Write, DenyOom],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: lset,
    ..Command::DEFAULT
};

fn lset(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let mut list = db.edit::<List>(&args[1])?.ok_or(CommandError::NoSuchKey)?;
    let limits = list.limits();
    if !position(&list, &args[2])?.is_some_and(|at| list.set(at, &args[3], &limits)) {
        return Err("ERR index out of range".into());
    }
    list.changed(Event::list("lset"));
    reply.ok();
    Ok(())
}

const LRANGE: Command = Command {
    name: "lrange",
    syntax: "key start stop",
    summary: "Reads the elements between two indexes.",
    arity: Exactly(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: lrange,
    ..Command::DEFAULT
};

fn lrange(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (start, stop) = (integer(&args[2])?, integer(&args[3])?);
    let list = db.get::<List>(&args[1])?;
    let range = positions(start, stop, list.map_or(0, List::len));
    db.offload_read(list.map_or(0, |list| elements_cost(list, range.len(), list.len())), reply)?;
    reply.array(range.len());
    reply.stream();
    if let Some(list) = list {
        for item in list.range(range) {
            reply.bulk(item);
        }
    }
    Ok(())
}

const LTRIM: Command = Command {
    name: "ltrim",
    syntax: "key start stop",
    summary: "Keeps only the elements between two indexes.",
    arity: Exactly(4),
    flags: &[Write, Offloads],
    keys: &[Keys::at(1, Access::DELETES)],
    run: ltrim,
    ..Command::DEFAULT
};

fn ltrim(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (start, stop) = (integer(&args[2])?, integer(&args[3])?);
    if let Some(mut list) = db.edit::<List>(&args[1])? {
        let (kept, limits) = (positions(start, stop, list.len()), list.limits());
        let removed = list.len() - kept.len();
        // Items are freed a block at a time.
        list.db().offload_write(removed / 32)?;
        list.trim(kept, &limits);
        list.changed_by(removed, Event::list("ltrim"));
    }
    reply.ok();
    Ok(())
}

const LINSERT: Command = Command {
    name: "linsert",
    syntax: "key <BEFORE | AFTER> pivot element",
    summary: "Adds an element next to the first one that equals a pivot.",
    arity: Exactly(5),
    flags: &[Write, DenyOom],
    keys: &[Keys::at(1, Access::INSERTS)],
    run: linsert,
    ..Command::DEFAULT
};

fn linsert(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let offset = match &*Word::new(&args[2]) {
        b"before" => 0,
        b"after" => 1,
        _ => return Err(CommandError::Syntax),
    };
    let Some(mut list) = db.edit::<List>(&args[1])? else {
        reply.count(0);
        return Ok(());
    };
    let limits = list.limits();
    list.reserve(1, args[4].len(), &limits);
    let pivot = list.iter().position(|item| item == &args[3]);
    if let Some(pivot) = pivot {
        list.insert(pivot + offset, &args[4], &limits);
        list.changed(Event::list("linsert"));
    }
    reply.integer(pivot.map_or(-1, |_| list.len() as i64));
    Ok(())
}

/// The end that a signed count starts from.
/// Comparing so many items costs as much as showing one.
const COMPARED_PER_ELEMENT: usize = 8;

fn starting_end(count: i64) -> End {
    if count < 0 { End::Back } else { End::Front }
}

const LREM: Command = Command {
    name: "lrem",
    syntax: "key count element",
    summary: "Removes elements that equal a value.",
    arity: Exactly(4),
    flags: &[Write, Offloads],
    keys: &[Keys::at(1, Access::DELETES)],
    run: lrem,
    ..Command::DEFAULT
};

fn lrem(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (count, limits) = (signed_count(&args[2])?, db.limits());
    let mut removed = 0;
    if let Some(mut list) = db.edit::<List>(&args[1])? {
        let most = or_unlimited(count.unsigned_abs() as usize);
        let mut items = list.iter();
        let mut left = most;
        let searched =
            std::iter::from_fn(|| starting_end(count).next(&mut items)).take_while(|item| {
                left -= usize::from(*item == &args[3]);
                left > 0
            });
        let cost = list
            .db()
            .count_cost(list.len() / COMPARED_PER_ELEMENT, searched.step_by(COMPARED_PER_ELEMENT));
        drop(items);
        list.db().offload_write(cost)?;
        removed = list.remove(&args[3], starting_end(count), most, &limits);
        if removed > 0 {
            list.changed_by(removed, Event::list("lrem"));
        }
    }
    reply.count(removed);
    Ok(())
}

const ZERO_RANK: &str = "ERR RANK can't be zero: use 1 to start from the first match, 2 from the \
    second ... or use negative to start from the end of the list";

const LPOS: Command = Command {
    name: "lpos",
    syntax: "key element [RANK rank] [COUNT num-matches] [MAXLEN len]",
    summary: "Finds the indexes of elements that equal a value.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: lpos,
    ..Command::DEFAULT
};

fn lpos(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (mut rank, mut count, mut most_compared) = (1, None, 0);
    let mut options = Options::new(args, 3);
    while let Some(word) = options.word() {
        let value = options.value()?;
        match &*word {
            b"rank" => {
                rank = Some(signed_count(value)?).filter(|&rank| rank != 0).ok_or(ZERO_RANK)?
            }
            b"count" => count = Some(count_or(value, "ERR COUNT can't be negative")?),
            b"maxlen" => most_compared = count_or(value, "ERR MAXLEN can't be negative")?,
            _ => return Err(CommandError::Syntax),
        }
    }
    let empty = List::default();
    let list = db.get(&args[1])?.unwrap_or(&empty);
    let (from, mut items, mut indexes) = (starting_end(rank), list.iter(), 0..list.len());
    db.offload_read(list.len().min(or_unlimited(most_compared)) / COMPARED_PER_ELEMENT, reply)?;
    let mut matches = std::iter::from_fn(|| from.next(&mut indexes).zip(from.next(&mut items)))
        .take(or_unlimited(most_compared))
        .filter_map(|(index, item)| (item == &args[2]).then_some(index))
        .skip(rank.unsigned_abs() as usize - 1);
    if let Some(count) = count {
        let start = reply.mark();
        let mut found = 0;
        for index in matches.take(or_unlimited(count)) {
            reply.count(index);
            found += 1;
        }
        reply.insert_array(start, found);
    } else if let Some(index) = matches.next() {
        reply.count(index);
    } else {
        reply.null();
    }
    Ok(())
}
