//! Reads facts about values: types, lengths, names and sizes.

use super::READ;
use super::matches::*;
use crate::prelude::*;
use ostraca_storage::json::{Node, Number, View, from_either_end};

pub(super) const COMMANDS: &[Command] =
    &[JSON_TYPE, JSON_STRLEN, JSON_ARRLEN, JSON_OBJLEN, JSON_OBJKEYS, JSON_ARRINDEX, JSON_DEBUG];

const NOT_OBJECT: &str = "ERR Path does not exist or not an object";

/// How a command answers where it has nothing to report. `None` stands for a null.
struct Inspection<'c> {
    suits: fn(Node<'_>) -> bool,
    /// The cost of reading within a match.
    cost: &'c dyn Fn(Node<'_>) -> usize,
    no_key: Option<&'static str>,
    legacy_no_key: Option<&'static str>,
    /// If this is `None`, a legacy path that cannot be parsed gets a null too.
    legacy_no_match: Option<&'static str>,
    legacy_unsuited: &'static str,
}

impl Inspection<'_> {
    const USUAL: Self = Self {
        suits: |_| true,
        cost: &|_| 0,
        no_key: Some(NO_KEY),
        legacy_no_key: None,
        legacy_no_match: Some(NO_PATH),
        legacy_unsuited: NO_PATH,
    };

    fn run(
        self,
        db: &Keyspace,
        args: Args,
        reply: &mut Reply,
        write: impl Fn(&mut Reply, Node<'_>),
    ) -> Outcome {
        let text = PathText::or_root(args.get(2))?;
        let is_legacy = text.is_legacy();
        let Some(root) = document(db.read(&args[1]))? else {
            return refuse(if is_legacy { self.legacy_no_key } else { self.no_key }, reply);
        };
        let path = match text.parse() {
            Err(_) if is_legacy && self.legacy_no_match.is_none() => return refuse(None, reply),
            path => path?,
        };
        let mut found = Searches::new(db).select(db, &path, root, reply)?;
        if is_legacy {
            found.truncate(1);
            match found.first() {
                None => return refuse(self.legacy_no_match, reply),
                Some(node) if !(self.suits)(*node) => return Err(self.legacy_unsuited.into()),
                Some(_) => {}
            }
        } else {
            reply.array(found.len());
        }
        db.offload_read(found.iter().map(|node| 1 + (self.cost)(*node)).sum(), reply)?;
        for node in found {
            if reply.is_full() {
                break;
            } else if (self.suits)(node) {
                write(reply, node);
            } else {
                reply.null();
            }
        }
        Ok(())
    }
}

fn refuse(error: Option<&'static str>, reply: &mut Reply) -> Outcome {
    reply.null();
    error.map_or(Ok(()), |error| Err(error.into()))
}

const JSON_TYPE: Command = Command {
    name: "json.type",
    summary: "Names the type of each value at a path.",
    run: json_type,
    ..READ
};

fn json_type(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if reply.is_resp3() {
        reply.array(1);
    }
    let inspection = Inspection { no_key: None, legacy_no_match: None, ..Inspection::USUAL };
    inspection.run(db, args, reply, |reply, node| {
        reply.bulk(match node.view() {
            View::Null => "null",
            View::Boolean(_) => "boolean",
            View::Number(Number::Float(_)) => "number",
            View::Number(_) => "integer",
            View::String(_) => "string",
            View::Array => "array",
            View::Object => "object",
        });
    })
}

const JSON_STRLEN: Command = Command {
    name: "json.strlen",
    summary: "Counts the bytes of each string at a path.",
    run: json_strlen,
    ..READ
};

fn json_strlen(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let inspection = Inspection {
        suits: |node| matches!(node.view(), View::String(_)),
        legacy_unsuited: NOT_STRING,
        ..Inspection::USUAL
    };
    inspection.run(db, args, reply, |reply, node| {
        if let View::String(string) = node.view() {
            reply.count(string.len());
        }
    })
}

const JSON_ARRLEN: Command = Command {
    name: "json.arrlen",
    summary: "Counts the elements of each array at a path.",
    run: json_arrlen,
    ..READ
};

fn json_arrlen(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let inspection = Inspection {
        suits: |node| node.is_array(),
        legacy_unsuited: NOT_ARRAY,
        ..Inspection::USUAL
    };
    inspection.run(db, args, reply, |reply, array| reply.count(array.count()))
}

const JSON_OBJLEN: Command = Command {
    name: "json.objlen",
    summary: "Counts the members of each object at a path.",
    run: json_objlen,
    ..READ
};

fn json_objlen(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let inspection = Inspection {
        suits: |node| node.is_object(),
        no_key: Some(NOT_OBJECT),
        legacy_no_match: None,
        legacy_unsuited: "WRONGTYPE wrong type of path value - expected object",
        ..Inspection::USUAL
    };
    inspection.run(db, args, reply, |reply, object| reply.count(object.count()))
}

const JSON_OBJKEYS: Command = Command {
    name: "json.objkeys",
    summary: "Lists the names in each object at a path.",
    run: json_objkeys,
    ..READ
};

fn json_objkeys(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let inspection = Inspection {
        suits: |node| node.is_object(),
        cost: &|object| object.count(),
        legacy_no_match: None,
        legacy_unsuited: NOT_OBJECT,
        ..Inspection::USUAL
    };
    inspection.run(db, args, reply, |reply, object| {
        reply.array(object.count());
        for (name, _) in object.children() {
            reply.bulk(name.bytes());
        }
    })
}

const JSON_ARRINDEX: Command = Command {
    name: "json.arrindex",
    syntax: "key path value [start [stop]]",
    summary: "Finds the first place of a value in each array at a path.",
    arity: AtLeast(4),
    run: json_arrindex,
    ..READ
};

fn json_arrindex(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let wanted = text(&args[3])?;
    let (start, stop) = (args.get(4).map_or(Ok(0), index)?, args.get(5).map_or(Ok(0), index)?);
    if args.len() > 6 {
        return Err(CommandError::Arity);
    }
    let wanted = operand(wanted)?;
    let inspection = Inspection {
        suits: |node| node.is_array(),
        cost: &|array| {
            let compared = array.weight().min(array.count().saturating_mul(wanted.node().weight()));
            array.count() + text_cost(compared)
        },
        no_key: Some(NO_PATH),
        legacy_no_key: Some(NO_PATH),
        legacy_unsuited: "WRONGTYPE wrong type of path value - expected array",
        ..Inspection::USUAL
    };
    inspection.run(db, args, reply, |reply, array| {
        let length = array.count();
        let start = from_either_end(start, length).min(length.saturating_sub(1));
        let stop = if stop == 0 { length } else { from_either_end(stop, length) };
        let mut elements = (start..stop).zip(array.children_from(start));
        let found = elements.find(|(_, (_, element))| *element == wanted.node());
        reply.integer(found.map_or(-1, |(index, _)| index as i64));
    })
}

const JSON_DEBUG: Command = Command {
    name: "json.debug",
    syntax: "<HELP | MEMORY key [path]>",
    summary: "Counts the bytes that each value at a path takes.",
    keys: &[Keys::at(2, Access::INSPECTS)],
    run: json_debug,
    ..READ
};

fn json_debug(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    match &*Word::new(&args[1]) {
        b"help" => {
            let lines = ["MEMORY <key> [path] - counts the bytes of values", "HELP - lists these"];
            reply.bulks(lines.into_iter());
        }
        b"memory" if args.len() < 3 => return Err(CommandError::Arity),
        b"memory" if db.peek(&args[2]).is_some() => {
            let write = |reply: &mut Reply, node: Node| reply.count(node.weight());
            Inspection::USUAL.run(db, args.from(1), reply, write)?;
        }
        b"memory" if PathText::or_root(args.get(3))?.is_legacy() => reply.count(0),
        b"memory" => reply.array(0),
        _ => return Err("ERR unknown subcommand - try `JSON.DEBUG HELP`".into()),
    }
    Ok(())
}
