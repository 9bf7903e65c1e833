//! Removes and empties values.

use super::WRITE;
use super::edits::{Edits, admit, open, outermost};
use super::matches::{Location, PathText, Searches, document};
use crate::prelude::*;
use ostraca_storage::json::{Change, Json, Node, Number, Step, View};

pub(super) const COMMANDS: &[Command] = &[JSON_DEL, JSON_FORGET, JSON_CLEAR];

const DELETED: Event = Event::module("json.del");

const JSON_DEL: Command = Command {
    name: "json.del",
    summary: "Removes the values at a path, and the key if that leaves its document empty.",
    keys: &[Keys::at(1, Access::DELETES)],
    run: json_del,
    ..WRITE
};

const JSON_FORGET: Command =
    Command { name: "json.forget", summary: "The same as JSON.DEL.", ..JSON_DEL };

fn json_del(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (key, path) = (&args[1], PathText::or_root(args.get(2))?);
    let count = match document(db.peek(key))? {
        None => 0,
        Some(_) if path.is_root() => db.lookup_write(key).remove(DELETED).into(),
        Some(root) => {
            let path = path.parse()?;
            let locations = Searches::new(db).locate(db, &path, root)?.map(|it| it.0).collect();
            remove(db, key, outermost(locations))?
        }
    };
    reply.count(count);
    Ok(())
}

fn remove(db: &mut Keyspace, key: &[u8], locations: Vec<Location>) -> Result<usize, CommandError> {
    admit(db, locations.len(), 0)?;
    let (mut document, mut count) = (open(db, key), 0);
    for (last, parent) in locations.iter().filter_map(|location| location.split_last()) {
        let Some(container) = document.node().at(parent) else { continue };
        let change = match (container.follow(last), last) {
            (None, _) => continue,
            (Some((at, _)), Step::Name(_)) => Change::Remove(at),
            (Some((at, _)), Step::Index(_)) => Change::Splice(at..at + 1, Vec::new()),
        };
        document.apply(parent, change);
        count += 1;
    }
    if count > 0 && document.node().count() > 0 {
        document.changed(DELETED);
    } else if count > 0 {
        drop(document);
        db.lookup_write(key).remove(DELETED);
    }
    Ok(count)
}

const JSON_CLEAR: Command = Command {
    name: "json.clear",
    summary: "Empties each array and object at a path, and sets each number to 0.",
    keys: &[Keys::at(1, Access::UPDATES)],
    run: json_clear,
    ..WRITE
};

fn json_clear(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 3 {
        return Err(CommandError::Arity);
    }
    let has_contents = |node: Node| match node.view() {
        View::Number(number) => number.to_f64() != 0.0,
        _ => node.children().next().is_some(),
    };
    let (edits, path) = (Edits::of("json.clear", has_contents), PathText::or_root(args.get(2))?);
    let results = edits.run(db, &args[1], path, |node, _| {
        let cleared = match node.view() {
            View::Array => Json::empty_array(),
            View::Object => Json::empty_object(),
            _ => Number::Integer(0).into(),
        };
        Ok((Some(Change::Replace(cleared)), ()))
    })?;
    reply.count(results.all.iter().flatten().count());
    Ok(())
}
