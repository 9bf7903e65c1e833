//! From a command's arguments to its document, its values and the matches of its path.

use crate::prelude::*;
use ostraca_storage::Entry;
use ostraca_storage::json::path::{self, Budget, Exceeded, Path};
use ostraca_storage::json::{Json, Node, Parsed, Precision, Step};

/// A command searches for up to this many steps on its shard. That is about half a millisecond's work.
const QUICK_STEPS: usize = 32 * 1024;
const STEPS_PER_ELEMENT: usize = 4;
/// A search may take this many steps, and more for each byte of the document.
const BASE_STEPS: usize = 1 << 20;
const STEPS_PER_BYTE: usize = 64;
/// Matches may take a quarter of `maxmemory` while their command runs, and always this much.
const BASE_BYTES: usize = 16 << 20;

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

/// The searches of one command. They share their limits, so that many short ones are offloaded as
/// one long one is.
pub struct Searches {
    /// The steps that are left to run on the shard, and the bytes that are left for matches.
    quick: Budget,
}

impl Searches {
    pub fn new(db: &Keyspace) -> Self {
        let bytes = match db.config().maxmemory {
            limit if limit == 0 || db.is_replay() => usize::MAX,
            limit => BASE_BYTES.max(limit as usize / 4),
        };
        Self { quick: Budget { steps: QUICK_STEPS, bytes } }
    }

    /// The matches, for a read.
    pub fn select<'a>(
        &mut self,
        db: &Keyspace,
        path: &'a Path,
        root: Node<'a>,
        reply: &Reply,
    ) -> Result<Vec<Node<'a>>, CommandError> {
        self.run(db, root, |cost| db.offload_read(cost, reply), |budget| path.select(root, budget))
    }

    /// The matches with their locations, for a write that has changed nothing yet.
    pub fn locate<'a>(
        &mut self,
        db: &Keyspace,
        path: &'a Path,
        root: Node<'a>,
    ) -> Result<impl Iterator<Item = (Location, Node<'a>)> + use<'a>, CommandError> {
        self.run(db, root, |cost| db.offload_write(cost), move |budget| path.locate(root, budget))
    }

    /// Nothing tells ahead what a search will cost, so it is first tried with few steps.
    fn run<T>(
        &mut self,
        db: &Keyspace,
        root: Node<'_>,
        offload: impl FnOnce(usize) -> Outcome,
        search: impl Fn(&mut Budget) -> Result<T, Exceeded>,
    ) -> Result<T, CommandError> {
        let mut steps = BASE_STEPS.saturating_add(root.weight().saturating_mul(STEPS_PER_BYTE));
        if db.is_replay() {
            // A copy of the document may have another weight, and must still take every write.
            steps = usize::MAX;
        } else if !db.is_sandboxed() {
            if let Ok(found) = search(&mut self.quick) {
                return Ok(found);
            }
            offload((QUICK_STEPS / STEPS_PER_ELEMENT).max(text_cost(root.weight())))?;
        }
        let mut budget = Budget { steps, ..self.quick };
        let found = search(&mut budget).map_err(|exceeded| match exceeded {
            Exceeded::Steps => "ERR the path takes too many steps for a document of this size",
            Exceeded::Bytes => "OOM the path's matches would take over a quarter of 'maxmemory'",
        })?;
        self.quick = Budget { steps: 0, ..budget };
        Ok(found)
    }
}

/// Ends a read that would take too long to write these values out.
pub fn offload_reply(db: &Keyspace, nodes: &[Node<'_>], reply: &Reply) -> Outcome {
    db.offload_read(nodes.iter().map(|node| 1 + text_cost(node.weight())).sum(), reply)
}
