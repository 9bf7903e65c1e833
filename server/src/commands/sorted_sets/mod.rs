//! Commands on sorted sets.

mod algebra;
mod bounds;
mod members;
mod pops;
mod ranges;

use super::collections::picks::reply_with;
use super::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "sorted-set",
    categories: Categories::SORTEDSET,
    files: &[members::COMMANDS, ranges::COMMANDS, pops::COMMANDS, algebra::COMMANDS],
};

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
