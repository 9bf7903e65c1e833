//! Changes numbers, strings and booleans in place.

use super::edits::Edits;
use super::matches::{NOT_STRING, PathText, operand, text, text_cost};
use super::{ADD, WRITE, replies};
use crate::prelude::*;
use ostraca_storage::json::{Change, Number, Style, View};

pub(super) const COMMANDS: &[Command] =
    &[JSON_NUMINCRBY, JSON_NUMMULTBY, JSON_NUMPOWBY, JSON_STRAPPEND, JSON_TOGGLE];

const JSON_NUMINCRBY: Command = Command {
    name: "json.numincrby",
    syntax: "key path value",
    summary: "Adds to each number at a path.",
    arity: Exactly(4),
    run: |db, args, reply| {
        compute(db, args, "json.numincrby", i64::checked_add, |a, b| a + b, reply)
    },
    ..WRITE
};

const JSON_NUMMULTBY: Command = Command {
    name: "json.nummultby",
    summary: "Multiplies each number at a path.",
    run: |db, args, reply| {
        compute(db, args, "json.nummultby", i64::checked_mul, |a, b| a * b, reply)
    },
    ..JSON_NUMINCRBY
};

const JSON_NUMPOWBY: Command = Command {
    name: "json.numpowby",
    summary: "Raises each number at a path to a power.",
    run: |db, args, reply| {
        let power = |base: i64, exponent: i64| base.checked_pow(exponent.try_into().ok()?);
        compute(db, args, "json.numpowby", power, f64::powf, reply)
    },
    ..JSON_NUMINCRBY
};

fn compute(
    db: &mut Keyspace,
    args: Args,
    event: &'static str,
    on_integers: fn(i64, i64) -> Option<i64>,
    on_floats: fn(f64, f64) -> f64,
    reply: &mut Reply,
) -> Outcome {
    let path = PathText::new(&args[2])?;
    // A bad operand is an error only if there is a number to use it on.
    let right = operand(text(&args[3])?);
    let edits = Edits::of(event, |node| matches!(node.view(), View::Number(_)));
    let results = Edits { may_fail: true, ..edits }.run(db, &args[1], path, |node, _| {
        let right = right.as_ref().map_err(Clone::clone)?.node();
        let result = match (node.view(), right.view()) {
            (View::Number(Number::Integer(left)), View::Number(Number::Integer(right))) => {
                Number::Integer(on_integers(left, right).ok_or("ERR numeric overflow")?)
            }
            (View::Number(left), View::Number(right)) => {
                let result = Some(on_floats(left.to_f64(), right.to_f64()));
                Number::Float(
                    result.filter(|it| it.is_finite()).ok_or("ERR result is not a number")?,
                )
            }
            _ => return Err("bad input number".into()),
        };
        Ok((Some(Change::Replace(result.into())), result))
    })?;
    if reply.is_resp3() {
        results.reply_each(reply, replies::number);
    } else if path.is_legacy() {
        let last =
            results.into_last().ok_or("ERR Path does not exist or does not contains a number")?;
        replies::text(reply, Style::default(), 0, |printer| printer.number(last));
    } else {
        replies::text(reply, Style::default(), 0, |printer| {
            printer.array(results.all, |printer, result| match result {
                Some(number) => printer.number(number),
                None => printer.null(),
            });
        });
    }
    Ok(())
}

const JSON_STRAPPEND: Command = Command {
    name: "json.strappend",
    syntax: "key [path] value",
    summary: "Appends a JSON string to each string at a path.",
    arity: AtLeast(3),
    run: json_strappend,
    ..ADD
};

fn json_strappend(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (path, suffix) = match args.get(3) {
        Some(suffix) => (PathText::new(&args[2])?, suffix),
        None => (PathText::ROOT, &args[2]),
    };
    db.offload_write(text_cost(suffix.len()))?;
    let (added_bytes, suffix) = (suffix.len(), operand(text(suffix)?));
    let edits = Edits::of("json.strappend", |node| matches!(node.view(), View::String(_)));
    let results = Edits { added_bytes, ..edits }.run(db, &args[1], path, |node, _| {
        let suffix = suffix.as_ref().map_err(Clone::clone)?.node();
        let (View::String(old), View::String(suffix)) = (node.view(), suffix.view()) else {
            return Err(NOT_STRING.into());
        };
        Ok((Some(Change::Append(old.len(), suffix.into())), old.len() + suffix.len()))
    })?;
    results.reply(path, "ERR Path does not exist or not a string", reply, Reply::count)
}

const JSON_TOGGLE: Command = Command {
    name: "json.toggle",
    syntax: "key path",
    summary: "Negates each boolean at a path.",
    arity: Exactly(3),
    run: json_toggle,
    ..WRITE
};

fn json_toggle(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let path = PathText::new(&args[2])?;
    let edits = Edits::of("json.toggle", |node| matches!(node.view(), View::Boolean(_)));
    let results = edits.run(db, &args[1], path, |node, _| {
        let truth = node.view() == View::Boolean(false);
        Ok((Some(Change::Replace(truth.into())), truth))
    })?;
    results.reply(path, "ERR Path does not exist or not a bool", reply, |reply, truth| {
        if path.is_legacy() { reply.bulk(truth.to_string()) } else { reply.flag(truth) }
    })
}
