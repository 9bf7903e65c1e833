//! Commands on sorted sets.

mod algebra;
mod bounds;
mod members;
mod pops;
mod ranges;

use super::collections::picks::reply_with;
use crate::prelude::*;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::collections::SortedSet;
use ostraca_text::{FloatBuffer, format_f64};

pub(super) const GROUP: Group = Group {
    name: "sorted-set",
    categories: Categories::SORTEDSET,
    files: &[members::COMMANDS, ranges::COMMANDS, pops::COMMANDS, algebra::COMMANDS],
};

/// Stores a result that a replica might not compute alike, and propagates its members.
pub(super) fn store_and_propagate(
    db: &mut Keyspace<'_>,
    key: &[u8],
    result: SortedSet,
    event: Event,
) {
    const MEMBERS_PER_COMMAND: usize = 1024;
    let existed = db.lookup_write(key).exists();
    if existed {
        db.propagate([b"DEL", key]);
    }
    let mut members = result.iter().peekable();
    while db.is_propagating() && members.peek().is_some() {
        let mut words = ArgBuffer::from_iter([b"ZADD", key]);
        for (member, score) in members.by_ref().take(MEMBERS_PER_COMMAND) {
            words.push(format_f64(score, &mut FloatBuffer::default()));
            words.push(member);
        }
        db.propagate(words.args().iter());
    }
    drop(members);
    db.store(key, result, event);
}

fn write_entry(reply: &mut Reply, (member, score): (&[u8], f64), with_score: bool) {
    reply.bulk(member);
    if with_score {
        reply.double(score);
    }
}

fn reply_with_entries<'a>(
    reply: &mut Reply,
    entries: impl ExactSizeIterator<Item = (&'a [u8], f64)>,
    with_scores: bool,
) {
    let write = |reply: &mut Reply, entry| write_entry(reply, entry, with_scores);
    reply_with(reply, entries.len(), with_scores, entries, write);
}
