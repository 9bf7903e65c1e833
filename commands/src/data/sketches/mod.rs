//! The commands of Redis's Bloom module: filters and sketches.
//!
//! Invariant: a replay builds the same value as the original. Defaults depend on settings, and
//! whether an item fits on free memory, so the AOF and replicas get every parameter of a new filter,
//! and no item that was refused.

mod bloom;
mod bloom_chunks;
mod count_min;
mod cuckoo;
mod t_digest;
mod t_digest_estimates;
mod top_k;

use crate::Flag;
use crate::prelude::*;
use ostraca_keyspace::budget::room;
use ostraca_persistence::rdb;
use ostraca_storage::sketch::{Needs, Pages};

pub(super) const BLOOM: Group = Group {
    name: "bf",
    categories: Categories::BLOOM,
    files: &[bloom::COMMANDS, bloom_chunks::COMMANDS],
};
pub(super) const CUCKOO: Group =
    Group { name: BLOOM.name, categories: Categories::CUCKOO, files: &[cuckoo::COMMANDS] };
pub(super) const COUNT_MIN: Group =
    Group { name: BLOOM.name, categories: Categories::CMS, files: &[count_min::COMMANDS] };
pub(super) const TOP_K: Group =
    Group { name: BLOOM.name, categories: Categories::TOPK, files: &[top_k::COMMANDS] };
pub(super) const T_DIGEST: Group = Group {
    name: BLOOM.name,
    categories: Categories::TDIGEST,
    files: &[t_digest::COMMANDS, t_digest_estimates::COMMANDS],
};

/// Attached to the session of a replay that is known to come from Redis, and so has no filter of
/// ostraca's first release.
#[derive(Default)]
pub struct FromRedis;

/// What a replica must have to be given all that a connection has written.
pub fn written_needs(client: &ostraca_keyspace::client::Client) -> Option<Needs> {
    [None, Some(Needs::Module), Some(Needs::Ostraca)][client.activity.sketch_needs.get() as usize]
}

/// Keeps the connection's WAIT from counting the replicas that are not given this write.
pub(super) fn note_write(db: &Keyspace, needs: Needs) {
    let known = &db.client().activity.sketch_needs;
    known.set(known.get().max(needs as u64 + 1));
}

/// Like [`note_write`], for a command whose name does not show what it needs. The stream then says
/// so ahead of it, and the caller must propagate the command itself next.
pub(super) fn announce_write(db: &mut Keyspace, needs: Needs) {
    note_write(db, needs);
    if db.state().role.feeds {
        db.propagate([b"PING", rdb::announcement(needs)]);
    }
}

const FIRST_KEY_READ: &[Keys] = &[Keys::at(1, Access::READS)];
const FIRST_KEY_INSPECTED: &[Keys] = &[Keys::at(1, Access::INSPECTS)];
const FIRST_KEY_UPDATED: &[Keys] = &[Keys::at(1, Access::UPDATES)];
const FIRST_KEY_CREATED: &[Keys] = &[Keys::at(1, Access::INSERTS)];
/// The reply tells what was there.
const FIRST_KEY_ADDED_TO: &[Keys] = &[Keys::at(1, Access::INSERTS.union(Access::ACCESS))];

const READS: &[Flag] = &[ReadOnly, Module];
const READS_BRIEFLY: &[Flag] = &[ReadOnly, Module, Brief];
const READS_FAST: &[Flag] = &[ReadOnly, Module, Fast];
const GROWS: &[Flag] = &[Write, DenyOom, Module];
const GROWS_BRIEFLY: &[Flag] = &[Write, DenyOom, Module, Brief];
const GROWS_FAST: &[Flag] = &[Write, DenyOom, Module, Fast];
const GROWS_OR_OFFLOADS: &[Flag] = &[Write, DenyOom, Module, Offloads];

const LARGEST_CAPACITY: i64 = 1 << 30;
const LARGEST_EXPANSION: i64 = 32_768;
const NOT_FOUND: CommandError = CommandError::Fixed("ERR not found");
const EXISTS: CommandError = CommandError::Fixed("ERR item exists");
const NO_MEMORY: CommandError = CommandError::Fixed("ERR Insufficient memory to create filter");
/// Looking at so many cells or slots costs as much as one element.
const CELLS_PER_ELEMENT: usize = 8;

/// The cost of finding some items in a table of `depth` rows, each of which hashes them anew.
fn rows_cost<'i>(items: impl Iterator<Item = &'i [u8]>, depth: usize) -> usize {
    let cells_per_row: usize = items.map(|it| 1 + bytes_cost(it.len() * CELLS_PER_ELEMENT)).sum();
    cells_per_row.saturating_mul(depth) / CELLS_PER_ELEMENT
}

/// Where a keyword stands among some options.
fn position(options: Args, keyword: &str) -> Option<usize> {
    options.iter().position(|word| is(word, keyword))
}

fn reply_figures(figures: &[(&str, u64)], reply: &mut Reply) {
    for (name, value) in figures {
        reply.status(name);
        reply.integer(*value as i64);
    }
}

/// Answers a SCANDUMP of arrays that lie end to end, unless the iterator is past them. An iterator is
/// one more than an offset, and a chunk comes with that of its end.
fn reply_chunk<'a>(
    db: &Keyspace,
    arrays: impl Iterator<Item = &'a Pages>,
    iterator: i64,
    reply: &mut Reply,
) -> Result<bool, CommandError> {
    const LONGEST_CHUNK: usize = 16 << 20;
    let mut start = (iterator as usize).wrapping_sub(1);
    for array in arrays {
        if start < array.size() {
            let length = LONGEST_CHUNK.min(array.size() - start);
            db.offload_read(bytes_cost(length), reply)?;
            reply.array(2);
            reply.integer(iterator + length as i64);
            reply.bulk(array.read(start..start + length).collect::<Vec<_>>().concat());
            return Ok(true);
        }
        start -= array.size();
    }
    Ok(false)
}

/// The offset at which a chunk with this iterator begins.
fn chunk_offset(iterator: i64, chunk: &[u8]) -> Option<usize> {
    usize::try_from(iterator).ok()?.checked_sub(chunk.len() + 1)
}
