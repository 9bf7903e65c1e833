//! Changes each match of a path.
//!
//! Invariant: all matches are found before the first change, and a command that fails has changed
//! nothing.

use super::matches::{Location, NO_KEY, PathText, Searches, document, text_cost};
use crate::prelude::*;
use ostraca_keyspace::Edit;
use ostraca_keyspace::budget::{OUT_OF_MEMORY, room};
use ostraca_storage::json::{Change, Json, Node, Step};
use std::cmp::Ordering;

/// The cost of one change, which may rewrite a run of a few kilobytes.
const CHANGE_COST: usize = 8;

/// An order in which no change moves a later match: what lies within a value comes before it, and
/// the end of an array before its start. Names ascend, which decides the order of members after
/// JSON.DEL.
fn inside_out(left: &Location, right: &Location) -> Ordering {
    let mut orders = left.iter().zip(right).map(|pair| match pair {
        (Step::Index(left), Step::Index(right)) => right.cmp(left),
        (Step::Name(left), Step::Name(right)) => left.cmp(right),
        _ => unreachable!("the children of one value have one kind of step"),
    });
    orders.find(|order| order.is_ne()).unwrap_or(right.len().cmp(&left.len()))
}

/// Sorts the locations inside out, and drops those that lie within another.
pub fn outermost(mut locations: Vec<Location>) -> Vec<Location> {
    locations.sort_by(|left, right| inside_out(right, left));
    locations.dedup_by(|inner, outer| inner.len() > outer.len() && inner.starts_with(outer));
    locations.reverse();
    locations
}

/// What `count` copies of a value take beyond the first, which the request's own size accounts for.
pub fn copied_bytes(count: usize, bytes: usize) -> usize {
    count.saturating_sub(1).saturating_mul(bytes)
}

/// Checks `count` changes, which copy so many bytes, before any is made.
pub fn admit(db: &Keyspace, count: usize, copies: usize) -> Outcome {
    if copies > 0 && !db.is_replay() {
        if copies as u64 > room(db) {
            return Err(OUT_OF_MEMORY.into());
        } else if copies as u64 > db.config().proto_max_bulk_len as u64 {
            return Err("ERR the command would add more than proto-max-bulk-len".into());
        }
    }
    db.offload_write(count * CHANGE_COST + text_cost(copies))
}

/// Opens a key that is known to hold a document.
pub fn open<'k, 'a>(db: &'k mut Keyspace<'a>, key: &'k [u8]) -> Edit<'k, 'a, Json> {
    db.edit(key).ok().flatten().expect("the document was just read")
}

/// How a command changes its matches.
pub struct Edits<'c> {
    pub event: &'static str,
    pub suits: fn(Node<'_>) -> bool,
    /// A change may move the elements of an array, and with them other matches.
    pub moves_elements: bool,
    /// One match may be refused after another has been changed.
    pub may_fail: bool,
    pub added_bytes: usize,
    /// The cost of answering for a match that suits.
    pub reply_cost: &'c dyn Fn(Node<'_>) -> usize,
}

/// For each match, what the command answers for it if it suited.
pub struct Results<T> {
    pub all: Vec<Option<T>>,
    /// The index of the one that was changed last.
    last: Option<usize>,
}

impl<T> Results<T> {
    /// What a legacy path is answered with.
    pub fn into_last(mut self) -> Option<T> {
        self.all.swap_remove(self.last?)
    }

    pub fn reply(
        self,
        path: PathText,
        unsuited: &'static str,
        reply: &mut Reply,
        write: impl Fn(&mut Reply, T),
    ) -> Outcome {
        if path.is_legacy() {
            write(reply, self.into_last().ok_or(unsuited)?);
        } else {
            self.reply_each(reply, write);
        }
        Ok(())
    }

    pub fn reply_each(self, reply: &mut Reply, write: impl Fn(&mut Reply, T)) {
        reply.array(self.all.len());
        for result in self.all {
            match result {
                Some(result) => write(reply, result),
                None => reply.null(),
            }
        }
    }
}

impl Edits<'_> {
    pub const fn of(event: &'static str, suits: fn(Node<'_>) -> bool) -> Self {
        Self {
            event,
            suits,
            moves_elements: false,
            may_fail: false,
            added_bytes: 0,
            reply_cost: &|_| 0,
        }
    }

    /// `decide` is given each match that suits, as it is by then, with its depth. It returns
    /// the changes to that value, and the result.
    pub fn run<T, C: IntoIterator<Item = Change>>(
        self,
        db: &mut Keyspace,
        key: &[u8],
        path: PathText,
        mut decide: impl FnMut(Node<'_>, usize) -> Result<(C, T), CommandError>,
    ) -> Result<Results<T>, CommandError> {
        let root = document(db.peek(key))?.ok_or(NO_KEY)?;
        let (mut results, mut targets) = (Results { all: Vec::new(), last: None }, Vec::new());
        let (path, mut reply_cost) = (path.parse()?, 0);
        for (index, (location, node)) in Searches::new(db).locate(db, &path, root)?.enumerate() {
            results.all.push(None);
            if (self.suits)(node) {
                targets.push((location, index));
                reply_cost += (self.reply_cost)(node);
            }
        }
        admit(db, targets.len(), copied_bytes(targets.len(), self.added_bytes))?;
        db.offload_write(reply_cost)?;
        if self.moves_elements {
            targets.sort_by(|left, right| inside_out(&left.0, &right.0));
        }

        let (mut document, mut inverses, mut is_changed) = (open(db, key), Vec::new(), false);
        for (location, index) in &targets {
            let Some(node) = document.node().at(location) else { continue };
            let (changes, result) = match decide(node, location.len()) {
                Ok(decision) => decision,
                Err(error) => {
                    while let Some((location, inverse)) = inverses.pop() {
                        document.apply(location, inverse);
                    }
                    return Err(error);
                }
            };
            (results.all[*index], results.last) = (Some(result), Some(*index));
            for change in changes {
                if self.may_fail && targets.len() > 1 {
                    let node = document.node().at(location).expect("it was just read");
                    inverses.push((&location[..], change.inverse(node)));
                }
                document.apply(location, change);
                is_changed = true;
            }
        }
        if is_changed {
            document.changed(Event::module(self.event));
        }
        Ok(results)
    }
}
