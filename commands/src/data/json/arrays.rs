//! Adds and removes the elements of arrays.

use super::edits::Edits;
use super::matches::{NOT_ARRAY, PathText, index, text, text_cost, value};
use super::replies::{self, Expansion, RESP2_FORMAT};
use super::{ADD, WRITE};
use crate::prelude::*;
use ostraca_storage::json::{Change, MAX_DEPTH, Node, Style, from_either_end};

pub(super) const COMMANDS: &[Command] =
    &[JSON_ARRAPPEND, JSON_ARRINSERT, JSON_ARRPOP, JSON_ARRTRIM];

const fn of_arrays(event: &'static str) -> Edits<'static> {
    Edits { moves_elements: true, ..Edits::of(event, |node| node.is_array()) }
}

const JSON_ARRAPPEND: Command = Command {
    name: "json.arrappend",
    syntax: "key path value [value ...]",
    summary: "Appends values to each array at a path.",
    arity: AtLeast(3),
    run: json_arrappend,
    ..ADD
};

fn json_arrappend(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() < 4 {
        return Err(CommandError::Arity);
    }
    let edits = Edits { moves_elements: false, ..of_arrays("json.arrappend") };
    insert(db, args, args.from(3), edits, Some, reply)
}

const JSON_ARRINSERT: Command = Command {
    name: "json.arrinsert",
    syntax: "key path index value [value ...]",
    summary: "Inserts values before an index of each array at a path.",
    arity: AtLeast(5),
    run: json_arrinsert,
    ..ADD
};

fn json_arrinsert(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let index = index(&args[3])?;
    let place = |length: usize| match usize::try_from(index) {
        Ok(index) => (index <= length).then_some(index),
        Err(_) => length.checked_add_signed(index as isize),
    };
    insert(db, args, args.from(4), of_arrays("json.arrinsert"), place, reply)
}

/// `place` gives the index for an array of some length.
fn insert(
    db: &mut Keyspace,
    args: Args,
    texts: Args,
    edits: Edits,
    place: impl Fn(usize) -> Option<usize>,
    reply: &mut Reply,
) -> Outcome {
    let path = PathText::new(&args[2])?;
    let added_bytes = texts.iter().map(<[u8]>::len).sum();
    db.offload_write(texts.len() + text_cost(added_bytes))?;
    let values = texts.iter().map(|it| value(text(it)?, None)).collect::<Result<Vec<_>, _>>()?;
    let added_depth = values.iter().map(|parsed| parsed.depth).max().unwrap_or(0);
    let edits = Edits { may_fail: true, added_bytes, ..edits };
    let results = edits.run(db, &args[1], path, |array, depth| {
        if depth + 1 + added_depth > MAX_DEPTH {
            return Err("ERR recursion limit exceeded".into());
        }
        let length = array.count();
        let at = place(length).ok_or("ERR index out of bounds")?;
        let copies = values.iter().map(|parsed| parsed.value.node().copy()).collect();
        Ok((Some(Change::Splice(at..at, copies)), length + values.len()))
    })?;
    results.reply(path, NOT_ARRAY, reply, Reply::count)
}

const JSON_ARRPOP: Command = Command {
    name: "json.arrpop",
    syntax: "key [FORMAT <STRINGS | EXPAND1 | EXPAND>] [path [index]]",
    summary: "Removes and returns an element of each array at a path, by default the last.",
    run: json_arrpop,
    ..WRITE
};

fn json_arrpop(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (mut rest, mut expansion) = (args.from(2), None);
    if rest.len() > 1 && is(&rest[0], "format") {
        expansion = Expansion::parse(&rest[1], "STRINGS")?;
        if !reply.is_resp3() {
            return Err(RESP2_FORMAT.into());
        }
        rest = rest.from(2);
    }
    let path = PathText::or_root(rest.get(0))?;
    if expansion.is_some() && path.is_legacy() {
        return Err("Legacy paths are supported only with FORMAT STRINGS".into());
    }
    let index = rest.get(1).and_then(|it| index(it).ok()).unwrap_or(-1);
    let reply_cost = |array: Node| nearest(array, index).map_or(0, |it| text_cost(it.1.weight()));
    let edits = Edits { reply_cost: &reply_cost, ..of_arrays("json.arrpop") };
    let results = edits.run(db, &args[1], path, |array, _| {
        let found = nearest(array, index);
        let removal = found.map(|(at, _)| Change::Splice(at..at + 1, Vec::new()));
        Ok((removal, found.map(|(_, element)| element.share())))
    })?;
    results.reply(path, NOT_ARRAY, reply, |reply, popped| match (popped, expansion) {
        (None, _) => reply.null(),
        (Some(popped), None) => replies::value_text(reply, Style::default(), popped.node()),
        (Some(popped), Some(expansion)) => expansion.write(reply, Style::default(), popped.node()),
    })
}

/// The element that is nearest to an index, with its own index. `None` if the array is empty.
fn nearest(array: Node<'_>, index: i64) -> Option<(usize, Node<'_>)> {
    let length = array.count();
    let at = from_either_end(index, length).min(length.checked_sub(1)?);
    Some((at, array.children_from(at).next()?.1))
}

const JSON_ARRTRIM: Command = Command {
    name: "json.arrtrim",
    syntax: "key path start stop",
    summary: "Keeps only a range of each array at a path.",
    arity: Exactly(5),
    run: json_arrtrim,
    ..WRITE
};

fn json_arrtrim(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (path, start, stop) = (PathText::new(&args[2])?, index(&args[3])?, index(&args[4])?);
    let results = of_arrays("json.arrtrim").run(db, &args[1], path, |array, _| {
        let length = array.count();
        let end = from_either_end(stop, length).saturating_add(1).min(length);
        let start = from_either_end(start, length).min(end);
        let cuts = [end..length, 0..start].map(|range| Change::Splice(range, Vec::new()));
        Ok((cuts, end - start))
    })?;
    results.reply(path, NOT_ARRAY, reply, Reply::count)
}
