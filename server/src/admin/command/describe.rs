//! A declaration in the shapes of COMMAND INFO and COMMAND DOCS.

use super::syntax::{self, Argument, Shape};
use crate::admin::prelude::*;
use ostraca_commands::{Arity, Flag, Registered};

const FLAGS: &[(Flag, &str)] = &[
    (Write, "write"),
    (ReadOnly, "readonly"),
    (DenyOom, "denyoom"),
    (Module, "module"),
    (Admin, "admin"),
    (PubSub, "pubsub"),
    (NoScript, "noscript"),
    (Blocking, "blocking"),
    (Loading, "loading"),
    (Stale, "stale"),
    (SkipMonitor, "skip_monitor"),
    (SkipSlowlog, "skip_slowlog"),
    (Asking, "asking"),
    (Fast, "fast"),
    (NoAuth, "no_auth"),
    (NoMandatoryKeys, "no_mandatory_keys"),
    (NoAsyncLoading, "no_async_loading"),
    (NoMulti, "no_multi"),
    (AllowBusy, "allow_busy"),
];

fn words(words: impl Iterator<Item: AsRef<str>>, reply: &mut Reply) {
    let words: Vec<_> = words.collect();
    reply.set(words.len());
    for word in words.iter() {
        reply.status(word.as_ref());
    }
}

pub(super) fn access(access: Access, reply: &mut Reply) {
    let cased = |name: &str| if name.len() == 2 { name.into() } else { name.to_lowercase() };
    words(access.iter_names().map(|(name, _)| cased(name)), reply);
}

/// The first key, the last, and the step between them, as far as those three can tell where the
/// keys are. Also whether there may be others.
fn fixed_keys(all: &[Keys]) -> ([isize; 3], bool) {
    let (mut range, mut has_others) = (None::<[isize; 3]>, false);
    for keys in all {
        has_others |= keys.access.contains(Access::INCOMPLETE);
        let (Begin::Index(first), Find::Range { last, step, .. }) = (keys.begin, keys.find) else {
            has_others = true;
            continue;
        };
        let first = first as isize;
        let last = if last < 0 { last } else { first + last };
        match range {
            None => range = Some([first, last, step as isize]),
            Some([start, end, 1]) if step == 1 && first == end + 1 => {
                range = Some([start, last, 1])
            }
            Some(_) => has_others = true,
        }
    }
    (range.unwrap_or_default(), has_others)
}

pub(super) fn info(command: &Registered, reply: &mut Reply) {
    let (range, has_other_keys) = fixed_keys(command.keys);
    reply.array(10);
    reply.bulk(&command.full_name);
    reply.integer(match command.arity {
        Arity::Exactly(count) => count as i64,
        Arity::AtLeast(count) => -(count as i64),
    });
    let flags = FLAGS.iter().filter(|(flag, _)| command.is(*flag)).map(|(_, name)| *name);
    words(flags.chain(has_other_keys.then_some("movablekeys")), reply);
    for number in range {
        reply.integer(number as i64);
    }
    words(command.categories.names().map(|name| format!("@{name}")), reply);
    let tips = super::tips::of(&command.full_name);
    reply.set(tips.len());
    for tip in tips {
        reply.bulk(tip);
    }
    reply.set(command.keys.len());
    for keys in command.keys.iter() {
        key_specification(keys, reply);
    }
    match command.subcommands {
        [] => reply.set(0),
        children => reply.array(children.len()),
    }
    for child in command.subcommands.iter() {
        info(child, reply);
    }
}

fn key_specification(keys: &Keys, reply: &mut Reply) {
    reply.map(3);
    reply.bulk("flags");
    access(keys.access, reply);
    reply.bulk("begin_search");
    match keys.begin {
        Begin::Index(index) => search("index", None, &[("index", index as isize)], reply),
        Begin::Keyword(word, from) => search("keyword", Some(word), &[("startfrom", from)], reply),
        Begin::Unknown => search("unknown", None, &[], reply),
    }
    reply.bulk("find_keys");
    match keys.find {
        Find::Range { last, step, limit } => {
            let fields = [("lastkey", last), ("keystep", step as isize), ("limit", limit as isize)];
            search("range", None, &fields, reply);
        }
        Find::Counted { step } => {
            let fields = [("keynumidx", 0), ("firstkey", 1), ("keystep", step as isize)];
            search("keynum", None, &fields, reply);
        }
        Find::Unknown => search("unknown", None, &[], reply),
    }
}

fn search(kind: &str, keyword: Option<&str>, numbers: &[(&str, isize)], reply: &mut Reply) {
    reply.map(2);
    for text in ["type", kind, "spec"] {
        reply.bulk(text);
    }
    texts(&[("keyword", keyword)], numbers.len(), reply);
    for (name, number) in numbers {
        reply.bulk(name);
        reply.integer(*number as i64);
    }
}

/// Starts a map with the fields that have a value, and with room for `more` that the caller writes.
fn texts(fields: &[(&str, Option<&str>)], more: usize, reply: &mut Reply) {
    let fields = fields.iter().filter_map(|(name, text)| Some([*name, (*text)?]));
    reply.map(fields.clone().count() + more);
    for text in fields.flatten() {
        reply.bulk(text);
    }
}

pub(super) fn docs(commands: &[&Registered], reply: &mut Reply) {
    reply.map(commands.len());
    for command in commands {
        let (own, children) = (syntax::parse(command.syntax), command.subcommands);
        reply.bulk(&command.full_name);
        let more = usize::from(!own.is_empty()) + usize::from(!children.is_empty());
        texts(&[("summary", Some(command.summary)), ("group", Some(command.group))], more, reply);
        if !own.is_empty() {
            arguments(&own, reply);
        }
        if !children.is_empty() {
            reply.bulk("subcommands");
            docs(&children.iter().collect::<Vec<_>>(), reply);
        }
    }
}

fn arguments(all: &[Argument<'_>], reply: &mut Reply) {
    reply.bulk("arguments");
    reply.array(all.len());
    for argument in all {
        let (kind, parts) = match &argument.shape {
            Shape::Token => ("pure-token", &[][..]),
            Shape::Value("key") => ("key", &[][..]),
            Shape::Value(_) => ("string", &[][..]),
            Shape::Block(parts) => ("block", &parts[..]),
            Shape::OneOf(parts) => ("oneof", &parts[..]),
        };
        let flags = [
            (argument.is_optional, "optional"),
            (argument.is_repeated, "multiple"),
            (argument.repeats_token, "multiple_token"),
        ];
        let flags: Vec<_> = flags.iter().filter(|(is_set, _)| *is_set).map(|it| it.1).collect();
        let name = argument.name();
        let fields = [
            ("name", Some(&*name)),
            ("type", Some(kind)),
            ("display_text", parts.is_empty().then_some(&*name)),
            ("token", argument.token),
        ];
        texts(&fields, usize::from(!flags.is_empty()) + usize::from(!parts.is_empty()), reply);
        if !flags.is_empty() {
            reply.bulk("flags");
            words(flags.into_iter(), reply);
        }
        if !parts.is_empty() {
            arguments(parts, reply);
        }
    }
}
