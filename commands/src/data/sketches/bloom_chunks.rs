//! Copies a Bloom filter in pieces. The first is its header, and comes with iterator 1.

use super::bloom::begin_write;
use super::*;
use ostraca_storage::Content;
use ostraca_storage::sketch::bloom::{BadChunk, Filter};
use ostraca_storage::sketch::{Bloom, Refusal};
use ostraca_text::parse_i64;

pub(super) const COMMANDS: &[Command] = &[BF_SCANDUMP, BF_LOADCHUNK];

const BAD_DATA: CommandError = CommandError::Fixed("ERR received bad data");

const BF_SCANDUMP: Command = Command {
    name: "bf.scandump",
    syntax: "key iterator",
    summary: "Reads the next piece of a Bloom filter, for BF.LOADCHUNK.",
    arity: Exactly(3),
    flags: READS,
    keys: FIRST_KEY_READ,
    run: bf_scandump,
    ..Command::DEFAULT
};

fn bf_scandump(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let filter = db.get::<Bloom>(&args[1])?.ok_or(NOT_FOUND)?;
    let iterator = parse_i64(&args[2]).ok_or("Second argument must be numeric")?;
    if !reply_chunk(db, filter.layers().iter().map(|layer| &layer.bits), iterator, reply)? {
        reply.array(2);
        reply.flag(iterator == 0);
        reply.bulk(if iterator == 0 { filter.header() } else { Vec::new() });
    }
    Ok(())
}

const BF_LOADCHUNK: Command = Command {
    name: "bf.loadchunk",
    syntax: "key iterator data",
    summary: "Restores a piece of a Bloom filter that BF.SCANDUMP read.",
    arity: Exactly(4),
    flags: GROWS,
    growth: Growth::Large,
    keys: FIRST_KEY_UPDATED,
    run: bf_loadchunk,
    ..Command::DEFAULT
};

fn bf_loadchunk(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    const LOADED: Event = Event::module("bf.loadchunk");
    let (key, chunk) = (&args[1], &args[3]);
    let iterator = parse_i64(&args[2]).ok_or("ERR Second argument must be numeric")?;
    let exists = db.peek_as::<Bloom>(key)?.is_some();
    let is_legacy;
    if iterator == 1 {
        let filter = Filter::from_header(chunk, room(db));
        let filter =
            filter.map_err(|it| if it == Refusal::Invalid { BAD_DATA } else { NO_MEMORY })?;
        is_legacy = filter.is_legacy();
        // Only the first release lets a header replace a filter.
        if exists && !is_legacy {
            return Err(BAD_DATA);
        }
        db.lookup_write(key).set(Content::Value(Bloom::new(filter).into()), Deadline::Keep, LOADED);
    } else {
        let mut filter = db.edit::<Bloom>(key)?.ok_or(NOT_FOUND)?;
        if iterator < chunk.len().max(1) as i64 {
            return Err(BAD_DATA);
        }
        let offset = chunk_offset(iterator, chunk).unwrap_or(usize::MAX);
        filter.write_bits(offset, chunk).map_err(|fault| match fault {
            BadChunk::PastTheEnd => "ERR invalid offset - no link found",
            BadChunk::TooLong => "ERR invalid chunk - Too big for current filter",
        })?;
        is_legacy = filter.is_legacy();
        filter.changed(LOADED);
    }
    begin_write(db, is_legacy);
    db.propagate(args.iter());
    reply.ok();
    Ok(())
}
