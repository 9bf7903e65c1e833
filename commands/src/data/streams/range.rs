//! Reading a stream's length, and its entries between two identifiers.

use super::{ids, write_entries};
use crate::prelude::*;
use ostraca_storage::stream::Id;
use ostraca_storage::stream::Stream;

pub(super) const COMMANDS: &[Command] = &[XLEN, XRANGE, XREVRANGE];

const XLEN: Command = Command {
    name: "xlen",
    syntax: "key",
    summary: "Counts a stream's entries.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: xlen,
    ..Command::DEFAULT
};

fn xlen(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    reply.integer(db.get(&args[1])?.map_or(0, Stream::len) as i64);
    Ok(())
}

const XRANGE: Command = Command {
    name: "xrange",
    syntax: "key start end [COUNT count]",
    summary: "Reads the entries between two identifiers, oldest first.",
    arity: AtLeast(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| range(false, db, args, reply),
    ..Command::DEFAULT
};

const XREVRANGE: Command = Command {
    name: "xrevrange",
    syntax: "key end start [COUNT count]",
    summary: "Reads the entries between two identifiers, newest first.",
    arity: AtLeast(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| range(true, db, args, reply),
    ..Command::DEFAULT
};

fn range(reverse: bool, db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (start, end) = if reverse { (3, 2) } else { (2, 3) };
    let (start, end) = (ids::start(&args[start])?, ids::end(&args[end])?);
    let (mut options, mut count) = (Options::new(args, 4), usize::MAX);
    while let Some(word) = options.word() {
        match &*word {
            b"count" => count = integer(options.value()?)?.max(0) as usize,
            _ => return Err(CommandError::Syntax),
        }
    }
    let stream = db.get::<Stream>(&args[1])?;
    db.offload_read(stream.map_or(0, |stream| range_cost(db, stream, start, end, count)), reply)?;
    match stream.map(|stream| stream.range(start, end)) {
        None => reply.array(0),
        Some(_) if count == 0 => reply.null_array(),
        Some(entries) if reverse => write_entries(reply, entries.rev().take(count)),
        Some(entries) => write_entries(reply, entries.take(count)),
    }
    Ok(())
}

/// The cost of showing up to `count` of the entries from `start` to `end`.
pub(super) fn range_cost(
    db: &Keyspace,
    stream: &Stream,
    start: Id,
    end: Id,
    count: usize,
) -> usize {
    /// An entry has an id, a field and a value at least.
    const ELEMENTS: usize = 3;
    let most = count.min(stream.len() as usize);
    let elements = stream.range(start, end).take(most).flat_map(|_| [(); ELEMENTS]);
    db.count_cost(ELEMENTS * most, elements)
}
