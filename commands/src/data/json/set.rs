//! Stores values: whole documents, the matches of a path, or a new member.

use super::ADD;
use super::edits::{admit, copied_bytes, open, outermost};
use super::matches::{Location, PathText, Searches, document, text, text_cost, value};
use crate::prelude::*;
use ostraca_keyspace::Edit;
use ostraca_storage::Content;
use ostraca_storage::json::{Change, Json, MAX_DEPTH, Node, Parsed, Precision, Step, View};

pub(super) const COMMANDS: &[Command] = &[JSON_SET, JSON_MSET, JSON_MERGE];

const NOT_ROOT: &str = "ERR new objects must be created at the root";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Always,
    IfMissing,
    IfPresent,
}

/// Where a value goes.
enum Target {
    Document,
    Matches(Vec<Location>),
    /// A new member's parent, which need be an object only when the value is stored, and its name.
    Member(Location, Box<[u8]>),
    Nowhere,
}

impl Target {
    fn find(
        db: &Keyspace,
        searches: &mut Searches,
        root: Option<Node<'_>>,
        path: PathText,
        condition: Condition,
    ) -> Result<Self, CommandError> {
        let root = match (root, condition) {
            (None, Condition::IfPresent) => return Ok(Self::Nowhere),
            (Some(_), Condition::IfMissing) if path.is_root() => return Ok(Self::Nowhere),
            _ if path.is_root() => return Ok(Self::Document),
            _ => root.ok_or(NOT_ROOT)?,
        };
        let path = path.parse()?;
        let locations: Vec<_> = searches.locate(db, &path, root)?.map(|found| found.0).collect();
        if !locations.is_empty() && condition != Condition::IfMissing {
            return Ok(Self::Matches(locations));
        } else if condition != Condition::IfPresent && !path.is_definite() {
            return Err("Err wrong static path".into());
        } else if condition == Condition::IfPresent || !locations.is_empty() {
            return Ok(Self::Nowhere);
        }
        let (parent, name) = path.into_parent().ok_or("ERR array index out of range")?;
        let parent = searches.locate(db, &parent, root)?.next();
        Ok(parent.map_or(Self::Nowhere, |(location, _)| Self::Member(location, name.into())))
    }

    fn count(&self) -> usize {
        if let Self::Matches(locations) = self { locations.len() } else { 1 }
    }

    fn copied_bytes(&self, new: &Parsed) -> usize {
        copied_bytes(self.count(), new.value.node().weight())
    }

    /// Returns whether the value went anywhere. As in RedisJSON, it does not go where it would lie
    /// too deep, nor where an earlier part of JSON.MSET has changed the way.
    fn store(self, db: &mut Keyspace, key: &[u8], new: Parsed, event: Event, mode: Mode) -> bool {
        let Parsed { value, depth } = new;
        let mut locations = match self {
            Self::Nowhere => return false,
            Self::Document if db.peek(key).is_none() => {
                db.lookup_write(key).set(Content::Value(value.into()), Deadline::Clear, event);
                return true;
            }
            Self::Document => vec![Location::new()],
            Self::Matches(locations) => locations,
            Self::Member(location, name) => {
                let mut document = open(db, key);
                let object = document.node().at(&location).filter(|node| node.is_object());
                let Some(object) = object.filter(|object| object.member(&name).is_none()) else {
                    return false;
                };
                if location.len() + 1 + depth > MAX_DEPTH {
                    return false;
                }
                let end = object.count();
                document.apply(&location, Change::Insert(end, name, value));
                document.changed(event);
                return true;
            }
        };
        let mut document = open(db, key);
        locations.retain(|it| it.len() + depth <= MAX_DEPTH && document.node().at(it).is_some());
        if mode == Mode::Replace {
            locations = outermost(locations);
        }
        let Some(last) = locations.pop() else { return false };
        let mut put = |mut location: Location, value| match mode {
            Mode::Replace => document.apply(&location, Change::Replace(value)),
            // An earlier merge may have removed this match.
            Mode::Merge if document.node().at(&location).is_none() => {}
            Mode::Merge => merge(&mut document, &mut location, value),
        };
        for location in locations {
            put(location, value.node().copy());
        }
        put(last, value);
        document.changed(event);
        true
    }
}

/// What a value does to the one at a location.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Replace,
    Merge,
}

/// JSON Merge Patch, of RFC 7396.
fn merge(document: &mut Edit<Json>, location: &mut Location, patch: Json) {
    if !patch.node().is_object() {
        return document.apply(location, Change::Replace(patch));
    } else if !document.node().at(location).is_some_and(Node::is_object) {
        document.apply(location, Change::Replace(Json::empty_object()));
    }
    for (name, value) in patch.node().children() {
        let (name, object) = (name.bytes(), document.node().at(location).expect("it is an object"));
        let (position, end) = (object.member(name).map(|member| member.0), object.count());
        if value.view() == View::Null {
            if let Some(position) = position {
                document.apply(location, Change::Remove(position));
            }
            continue;
        } else if position.is_none() {
            document.apply(location, Change::Insert(end, name.into(), Json::default()));
        }
        location.push(Step::Name(name.into()));
        merge(document, location, value.share());
        location.pop();
    }
}

/// The word after FORMAT changes nothing, since every value is JSON text.
fn check_format(options: &mut Options) -> Outcome {
    let word = options.value().or(Err(CommandError::Arity))?;
    if matches!(word, b"JSON" | b"STRING") { Ok(()) } else { Err("ERR wrong format".into()) }
}

const JSON_SET: Command = Command {
    name: "json.set",
    syntax: "key path value [NX | XX] [FPHA <FP16 | BF16 | FP32 | FP64>]",
    summary: "Stores a document, replaces the values at a path, or adds a member to an object.",
    arity: AtLeast(4),
    keys: &[Keys::at(1, Access::UPDATES)],
    run: json_set,
    ..ADD
};

fn json_set(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    db.offload_write(2 * text_cost(args[3].len()))?;
    let (key, path, new) = (&args[1], PathText::new(&args[2])?, text(&args[3])?);
    let (mut condition, mut precision) = (Condition::Always, None);
    let mut options = Options::new(args, 4);
    while let Some(word) = options.word() {
        match (&*word, condition) {
            (b"nx", Condition::Always) => condition = Condition::IfMissing,
            (b"xx", Condition::Always) => condition = Condition::IfPresent,
            (b"format", _) => check_format(&mut options)?,
            (b"fpha", _) => {
                precision = Some(match &*options.word().ok_or(CommandError::Arity)? {
                    b"fp16" => Precision::Half,
                    b"bf16" => Precision::Brain,
                    b"fp32" => Precision::Single,
                    b"fp64" => Precision::Double,
                    _ => return Err("ERR invalid FPHA type".into()),
                });
            }
            _ => return text(options.last()).and(Err(CommandError::Syntax)),
        }
    }
    let (root, new) = (document(db.peek(key))?, value(new, precision)?);
    let target = Target::find(db, &mut Searches::new(db), root, path, condition)?;
    admit(db, target.count(), target.copied_bytes(&new))?;
    let is_stored = target.store(db, key, new, Event::module("json.set"), Mode::Replace);
    if is_stored {
        reply.ok()
    } else {
        reply.null()
    }
    Ok(())
}

const JSON_MSET: Command = Command {
    name: "json.mset",
    syntax: "key path value [key path value ...]",
    summary: "Does several JSON.SET at once. Each path is matched before any value is stored.",
    keys: &[Keys::range(1, -1, 3, Access::UPDATES)],
    run: json_mset,
    ..JSON_SET
};

fn json_mset(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    db.offload_write(2 * text_cost(args.iter().map(<[u8]>::len).sum()))?;
    let (mut parts, mut count, mut copies) = (Vec::new(), 0, 0_usize);
    let mut searches = Searches::new(db);
    for at in (1..args.len()).step_by(3) {
        let word = |offset| text(args.get(at + offset).ok_or(CommandError::Arity)?);
        let (key, root) = (args.at(at), document(db.peek(&args[at]))?);
        let target = Target::find(db, &mut searches, root, PathText(word(1)?), Condition::Always)?;
        let new = value(word(2)?, None)?;
        count += target.count();
        copies = copies.saturating_add(target.copied_bytes(&new));
        admit(db, count, copies)?;
        parts.push((key, target, new));
    }
    for (key, target, new) in parts {
        target.store(db, key, new, Event::module("json.mset"), Mode::Replace);
    }
    reply.ok();
    Ok(())
}

const JSON_MERGE: Command = Command {
    name: "json.merge",
    syntax: "key path value",
    summary: "Merges a patch into each value at a path. A null in the patch removes its member.",
    run: json_merge,
    ..JSON_SET
};

fn json_merge(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    // Each member of a patch is a change of its own, at each match.
    let cost_per_match = args[3].len() / 2;
    db.offload_write(cost_per_match)?;
    let (key, path, patch) = (&args[1], PathText::new(&args[2])?, text(&args[3])?);
    let mut options = Options::new(args, 4);
    while let Some(word) = options.word() {
        if *word != *b"format" {
            return text(options.last()).and(Err(CommandError::Syntax));
        }
        check_format(&mut options)?;
    }
    let (root, patch) = (document(db.peek(key))?, value(patch, None)?);
    let target = Target::find(db, &mut Searches::new(db), root, path, Condition::Always)?;
    admit(db, target.count(), target.copied_bytes(&patch))?;
    db.offload_write(target.count() * cost_per_match)?;
    let is_stored = target.store(db, key, patch, Event::module("json.merge"), Mode::Merge);
    if is_stored {
        reply.ok()
    } else {
        reply.null()
    }
    Ok(())
}
