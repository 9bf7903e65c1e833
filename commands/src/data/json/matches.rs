//! From a command's arguments to its document, its values and the matches of its path.

use crate::prelude::*;
use ostraca_storage::Entry;
use ostraca_storage::json::path::{self, Path, TooMuchWork};
use ostraca_storage::json::{Json, Node, Parsed, Precision, Step};

/// A search of up to this many steps runs on its shard. It is about half a millisecond's work.
const QUICK_STEPS: usize = 32 * 1024;
const STEPS_PER_ELEMENT: usize = 4;
/// A search may take this many steps, and more for each byte of the document.
const BASE_STEPS: usize = 1 << 20;
const STEPS_PER_BYTE: usize = 64;

pub const NO_KEY: &str = "ERR could not perform this operation on a key that doesn't exist";
pub const NO_PATH: &str = "ERR Path does not exist";
pub const NOT_ARRAY: &str = "ERR Path does not exist or not an array";
pub const NOT_STRING: &str = "WRONGTYPE wrong type of path value - expected string";

pub type Location = Vec<Step>;

pub fn document(entry: Option<Entry<'_>>) -> Result<Option<Node<'_>>, CommandError> {
    let Some(entry) = entry else { return Ok(None) };
    Ok(Some(entry.object::<Json>().ok_or("Existing key has wrong Redis type")?.node()))
}

pub fn text(argument: &[u8]) -> Result<&str, CommandError> {
    str::from_utf8(argument).or(Err("Couldn't parse as UTF-8 string".into()))
}

pub fn index(argument: &[u8]) -> Result<i64, CommandError> {
    integer(argument).or(Err("Couldn't parse as integer".into()))
}

/// A negative index counts from the end, and stops at the start.
pub fn from_either_end(index: i64, length: usize) -> usize {
    usize::try_from(index).unwrap_or_else(|_| length.saturating_add_signed(index as isize))
}

/// A value to be stored.
pub fn value(text: &str, precision: Option<Precision>) -> Result<Parsed, CommandError> {
    Json::parse(text, precision).map_err(|error| error!("{error}"))
}

/// A value to compute with.
pub fn operand(text: &str) -> Result<Json, CommandError> {
    Ok(Json::parse(text, None).map_err(|error| error!("ERR {error}"))?.value)
}

/// The cost of reading or writing the text of a value of so many bytes.
pub fn text_cost(bytes: usize) -> usize {
    bytes / 32
}

/// A path as it was given. It is parsed only once its document is known to exist.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PathText<'a>(pub &'a str);

impl<'a> PathText<'a> {
    pub const ROOT: Self = Self(".");

    pub fn new(argument: &'a [u8]) -> Result<Self, CommandError> {
        text(argument).map(Self)
    }

    pub fn or_root(argument: Option<&'a [u8]>) -> Result<Self, CommandError> {
        argument.map_or(Ok(Self::ROOT), Self::new)
    }

    pub fn is_legacy(self) -> bool {
        path::is_legacy(self.0.as_bytes())
    }

    pub fn is_root(self) -> bool {
        path::is_root(self.0.as_bytes())
    }

    pub fn parse(self) -> Result<Path<'a>, CommandError> {
        Path::parse(self.0).map_err(|error| error!("{error}"))
    }
}

/// Nothing tells ahead what a search will cost, so it is first tried with few steps.
fn search<T>(
    db: &Keyspace,
    root: Node<'_>,
    offload: impl FnOnce(usize) -> Outcome,
    run: impl Fn(usize) -> Result<T, TooMuchWork>,
) -> Result<T, CommandError> {
    let mut most = BASE_STEPS.saturating_add(root.weight().saturating_mul(STEPS_PER_BYTE));
    if db.is_replay() {
        // A copy of the document may have another weight, and must still take every write.
        most = usize::MAX;
    } else if !db.is_sandboxed() {
        if let Ok(found) = run(QUICK_STEPS) {
            return Ok(found);
        }
        offload((QUICK_STEPS / STEPS_PER_ELEMENT).max(text_cost(root.weight())))?;
    }
    run(most).or(Err("ERR the path takes too many steps for a document of this size".into()))
}

/// The matches, for a read.
pub fn select<'a>(
    db: &Keyspace,
    path: &'a Path,
    root: Node<'a>,
    reply: &Reply,
) -> Result<Vec<Node<'a>>, CommandError> {
    search(db, root, |cost| db.offload_read(cost, reply), |steps| path.select(root, steps))
}

/// The matches with their locations, for a write that has changed nothing yet.
pub fn locate<'a>(
    db: &Keyspace,
    path: &'a Path,
    root: Node<'a>,
) -> Result<impl Iterator<Item = (Location, Node<'a>)>, CommandError> {
    search(db, root, |cost| db.offload_write(cost), move |steps| path.locate(root, steps))
}

/// Ends a read that would take too long to write these values out.
pub fn offload_reply(db: &Keyspace, nodes: &[Node<'_>], reply: &Reply) -> Outcome {
    db.offload_read(nodes.iter().map(|node| 1 + text_cost(node.weight())).sum(), reply)
}
