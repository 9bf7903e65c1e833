//! AROP: one figure from a range of an array.

use super::{cost, index, or_empty};
use crate::prelude::*;
use ostraca_storage::collections::array::Number;
use ostraca_text::{LongDouble, parse_i64};

pub(super) const COMMANDS: &[Command] = &[AROP];

/// Arithmetic on long doubles is done in software, and costs as much as showing so many elements.
const ARITHMETIC_COST: usize = 8;

const AROP: Command = Command {
    name: "arop",
    syntax: "key start end <SUM | MIN | MAX | AND | OR | XOR | MATCH value | USED>",
    summary: "Combines or counts the elements in a range of an array.",
    arity: AtLeast(5),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: arop,
    ..Command::DEFAULT
};

enum Operation<'a> {
    Sum,
    /// Keeps an element in place of the best so far, if this holds of the two.
    Best(fn(&LongDouble, &LongDouble) -> bool),
    Bitwise(fn(i64, i64) -> i64),
    Match(&'a [u8]),
    Used,
}

fn operation(args: Args<'_>) -> Result<Operation<'_>, CommandError> {
    let operation = match &*Word::new(&args[4]) {
        b"sum" => Operation::Sum,
        b"min" => Operation::Best(LongDouble::lt),
        b"max" => Operation::Best(LongDouble::gt),
        b"and" => Operation::Bitwise(|a, b| a & b),
        b"or" => Operation::Bitwise(|a, b| a | b),
        b"xor" => Operation::Bitwise(|a, b| a ^ b),
        b"used" => Operation::Used,
        b"match" if args.len() == 6 => return Ok(Operation::Match(args.at(5))),
        b"match" => return Err("ERR MATCH requires a value argument".into()),
        _ => return Err("ERR unknown operation".into()),
    };
    if args.len() == 5 { Ok(operation) } else { Err(CommandError::Arity) }
}

fn number(text: &[u8]) -> Option<LongDouble> {
    match Number::of(text) {
        Some(Number::Integer(integer)) => Some(integer.into()),
        Some(Number::Float(float)) => Some(LongDouble::from_f64(float)),
        None => LongDouble::parse(text),
    }
}

/// Elements that are no numbers are skipped, and a range without any has no result.
fn arop(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (from, to, operation) = (index(&args[2])?, index(&args[3])?, operation(args)?);
    let array = or_empty(db.get(&args[1])?);
    let (totals, values) = (array.measure(from, to), array.range(from, to).map(|(_, value)| value));
    let weight = match operation {
        Operation::Used => 0,
        Operation::Match(_) => 1,
        _ => ARITHMETIC_COST,
    };
    db.offload_read(cost(totals) * weight, reply)?;
    match operation {
        Operation::Used => reply.count(totals.count),
        Operation::Match(wanted) => reply.count(values.filter(|value| *value == wanted).count()),
        Operation::Sum => {
            let sum = values.filter_map(number).reduce(|sum, number| sum + number);
            reply.bulk_or_null(sum.map(LongDouble::to_17_digits));
        }
        Operation::Best(beats) => {
            let choose = |best, number| if beats(&number, &best) { number } else { best };
            let best = values.filter_map(number).reduce(choose);
            reply.bulk_or_null(best.map(LongDouble::to_17_digits));
        }
        Operation::Bitwise(combine) => {
            let whole = |text| parse_i64(text).or_else(|| number(text)?.truncated());
            match values.filter_map(whole).reduce(combine) {
                Some(bits) => reply.integer(bits),
                None => reply.null(),
            }
        }
    }
    Ok(())
}
