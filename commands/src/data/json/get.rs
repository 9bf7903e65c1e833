//! Reads values.

use super::READ;
use super::matches::{NO_PATH, PathText, Searches, document, offload_reply, text, text_cost};
use super::replies::{self, Expansion, RESP2_FORMAT};
use crate::prelude::*;
use ostraca_storage::json::{Node, Printer, Style};
use std::collections::HashSet;

pub(super) const COMMANDS: &[Command] = &[JSON_GET, JSON_MGET, JSON_RESP];

const JSON_GET: Command = Command {
    name: "json.get",
    syntax: "key [INDENT indent] [NEWLINE newline] [SPACE space] [FORMAT <STRING | EXPAND1 | \
        EXPAND>] [path [path ...]]",
    summary: "Reads a document, or the values at paths in it.",
    run: json_get,
    ..READ
};

fn json_get(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (mut style, mut expansion, mut paths) = (Style::default(), None, Vec::new());
    let mut options = Options::new(args, 2);
    while let Some(word) = options.word() {
        let argument = PathText::new(options.last())?;
        let mut value = || text(options.value().or(Err(CommandError::Arity))?).map(str::as_bytes);
        match &*word {
            b"indent" => style.indent = value()?,
            b"newline" => style.newline = value()?,
            b"space" => style.space = value()?,
            b"noescape" => {}
            b"format" if !reply.is_resp3() => return Err(RESP2_FORMAT.into()),
            b"format" => expansion = Expansion::parse(value()?, "STRING")?,
            _ => paths.push(argument),
        }
    }
    let Some(root) = document(db.read(&args[1]))? else {
        reply.null();
        return Ok(());
    };
    let paths = if paths.is_empty() { &[PathText::ROOT] } else { &paths[..] };
    if paths.len() > 1 {
        db.offload_read(paths.len().saturating_mul(1 + text_cost(root.weight())), reply)?;
    }
    match (expansion, paths) {
        (Some(expansion), _) => expanded(db, root, paths, expansion, style, reply),
        (None, [path]) if path.is_root() => write(db, &[root], path.is_legacy(), style, reply),
        (None, [path]) => {
            let parsed = path.parse()?;
            let found = Searches::new(db).select(db, &parsed, root, reply)?;
            write(db, &found, path.is_legacy(), style, reply)
        }
        (None, _) => by_path(db, root, paths, style, reply),
    }
}

/// A legacy path shows its first match, and any other an array of them all.
fn shown<'n, 'a>(found: &'n [Node<'a>], is_legacy: bool) -> Result<&'n [Node<'a>], CommandError> {
    if is_legacy { found.get(..1).ok_or(NO_PATH.into()) } else { Ok(found) }
}

fn print(printer: &mut Printer, shown: &[Node<'_>], is_legacy: bool) {
    if is_legacy {
        printer.value(shown[0]);
    } else {
        printer.array(shown.iter().copied(), Printer::value);
    }
}

fn weight(nodes: &[Node<'_>]) -> usize {
    nodes.iter().map(|node| node.weight()).sum()
}

fn write(
    db: &Keyspace,
    found: &[Node],
    is_legacy: bool,
    style: Style,
    reply: &mut Reply,
) -> Outcome {
    let shown = shown(found, is_legacy)?;
    offload_reply(db, shown, reply)?;
    let padding = style.indent.len() + style.newline.len() + style.space.len();
    db.offload_read(text_cost(weight(shown).saturating_mul(padding)) / 4, reply)?;
    replies::text(reply, style, weight(shown), |printer| print(printer, shown, is_legacy));
    Ok(())
}

/// An object with a member for each path. It leaves out those that cannot be parsed.
fn by_path(
    db: &Keyspace,
    root: Node,
    paths: &[PathText],
    style: Style,
    reply: &mut Reply,
) -> Outcome {
    let (is_legacy, mut seen) = (paths.iter().all(|path| path.is_legacy()), HashSet::new());
    let distinct = paths.iter().filter(|text| seen.insert(**text));
    let parsed = distinct.filter_map(|text| Some((text.0.as_bytes(), text.parse().ok()?)));
    let mut outcome = Ok(());
    let mut buffer = Vec::new();
    let mut searches = Searches::new(db);
    // The matches of one path at a time are held, so that many paths take no more memory than one.
    Printer::new(&mut buffer, style, reply.output_budget()).object(parsed, |printer, path| {
        if outcome.is_ok() {
            outcome = searches.select(db, &path, root, reply).and_then(|found| {
                print(printer, shown(&found, is_legacy)?, is_legacy);
                Ok(())
            });
        }
    });
    outcome?;
    reply.bulk(buffer);
    Ok(())
}

fn expanded(
    db: &Keyspace,
    root: Node<'_>,
    paths: &[PathText],
    expansion: Expansion,
    style: Style<'_>,
    reply: &mut Reply,
) -> Outcome {
    let mut searches = Searches::new(db);
    reply.array(paths.len());
    for path in paths {
        let Ok(path) = path.parse() else {
            reply.array(0);
            continue;
        };
        let found = searches.select(db, &path, root, reply)?;
        offload_reply(db, &found, reply)?;
        reply.array(found.len());
        for node in found {
            expansion.write(reply, style, node);
        }
    }
    Ok(())
}

const JSON_MGET: Command = Command {
    name: "json.mget",
    syntax: "key [key ...] path",
    summary: "Reads the values at one path in several documents.",
    arity: AtLeast(3),
    keys: &[Keys::range(1, -2, 1, Access::READS)],
    run: json_mget,
    ..READ
};

fn json_mget(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (keys, text) = (args.slice(1..args.len() - 1), PathText::new(&args[args.len() - 1])?);
    let roots: Vec<_> = keys.iter().map(|key| document(db.read(key)).ok().flatten()).collect();
    let (path, mut cost) = (text.parse().ok(), 0_usize);
    let mut searches = Searches::new(db);
    reply.array(roots.len());
    for root in roots {
        let Some((root, path)) = root.zip(path.as_ref()) else {
            reply.null();
            continue;
        };
        let found = searches.select(db, path, root, reply)?;
        cost += 1 + text_cost(if path.is_definite() { weight(&found) } else { root.weight() });
        db.offload_read(cost, reply)?;
        if found.is_empty() && text.is_legacy() {
            reply.null();
        } else {
            write(db, &found, text.is_legacy(), Style::default(), reply)?;
        }
    }
    Ok(())
}

const JSON_RESP: Command = Command {
    name: "json.resp",
    summary: "Reads the values at a path as nested RESP arrays.",
    run: json_resp,
    ..READ
};

fn json_resp(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let text = PathText::or_root(args.get(2))?;
    let Some(root) = document(db.read(&args[1]))? else {
        reply.null();
        return Ok(());
    };
    let path = text.parse()?;
    let found = Searches::new(db).select(db, &path, root, reply)?;
    let shown = shown(&found, text.is_legacy())?;
    offload_reply(db, shown, reply)?;
    if !text.is_legacy() {
        reply.array(shown.len());
    }
    for node in shown {
        replies::tagged(reply, *node);
    }
    Ok(())
}
