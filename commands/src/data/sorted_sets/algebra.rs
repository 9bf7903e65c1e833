//! Union, intersection and difference. An input may be a plain set, and a missing key is empty.

use super::{reply_with_entries, store_and_propagate};
use crate::data::collections::cardinality_limit;
use crate::prelude::*;
use ostraca_storage::collections::{Aggregate, Ranking, SortedSet, Source};

pub(super) const COMMANDS: &[Command] =
    &[ZUNION, ZINTER, ZDIFF, ZUNIONSTORE, ZINTERSTORE, ZDIFFSTORE, ZINTERCARD];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

impl Operation {
    /// Ranking a member costs about twice as much as showing it.
    fn cost(self, sources: &[Source<'_>]) -> usize {
        let lengths = sources.iter().map(|source| source.len());
        2 * match self {
            Self::Intersection => lengths.min().unwrap_or(0) * sources.len(),
            Self::Union => lengths.sum(),
            Self::Difference => (sources[0].len() * sources.len()).min(lengths.sum()),
        }
    }
}

/// Reads the count at `index` and the keys after it, and returns them with the options.
fn keys(args: Args<'_>, index: usize) -> Result<(Args<'_>, Options<'_>), CommandError> {
    let count = integer(&args[index])?;
    if count < 1 {
        let name = args[0].to_ascii_lowercase();
        return Err(CommandError::quoting(
            "ERR at least 1 input key is needed for '",
            &name,
            "' command",
        ));
    }
    let mut options = Options::new(args, index + 1);
    Ok((options.take(count as usize)?, options))
}

fn sources<'d>(
    db: &'d Keyspace<'_>,
    keys: Args<'_>,
    empty: &'d SortedSet,
) -> Result<Vec<Source<'d>>, CommandError> {
    let source = |key| {
        let Some(entry) = db.read(key) else { return Ok(Source::Sorted(empty)) };
        let sorted = entry.object().map(Source::Sorted);
        sorted.or_else(|| entry.object().map(Source::Set)).ok_or(CommandError::WrongType)
    };
    keys.iter().map(source).collect()
}

/// Returns the result, and whether its scores are wanted.
fn combine<'d>(
    operation: Operation,
    sources: &[Source<'d>],
    mut options: Options<'_>,
    may_show_scores: bool,
) -> Result<(Ranking<'d>, bool), CommandError> {
    let mut inputs: Vec<_> = sources.iter().map(|&source| (source, 1.0)).collect();
    let (mut aggregate, mut with_scores) = (Aggregate::Sum, false);
    while let Some(word) = options.word() {
        match &*word {
            b"withscores" if may_show_scores => with_scores = true,
            b"weights" if operation != Operation::Difference => {
                for (text, (_, weight)) in options.take(sources.len())?.iter().zip(&mut inputs) {
                    *weight = float(text).map_err(|_| "ERR weight value is not a float")?;
                }
            }
            b"aggregate" if operation != Operation::Difference => {
                aggregate = match &*Word::new(options.value()?) {
                    b"sum" => Aggregate::Sum,
                    b"min" => Aggregate::Min,
                    b"max" => Aggregate::Max,
                    b"count" => Aggregate::Count,
                    _ => return Err(CommandError::Syntax),
                };
            }
            _ => return Err(CommandError::Syntax),
        }
    }
    let ranking = match operation {
        Operation::Union => SortedSet::union(&inputs, aggregate),
        Operation::Intersection => SortedSet::intersection(&inputs, aggregate),
        Operation::Difference => SortedSet::difference(sources),
    };
    Ok((ranking, with_scores))
}

const ZUNION: Command = Command {
    name: "zunion",
    syntax: "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX \
        | COUNT>] [WITHSCORES]",
    summary: "Reads the members that are in any input, with their scores combined.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::counted(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Operation::Union),
    ..Command::DEFAULT
};

const ZINTER: Command = Command {
    name: "zinter",
    syntax: "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX \
        | COUNT>] [WITHSCORES]",
    summary: "Reads the members that are in every input, with their scores combined.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::counted(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Operation::Intersection),
    ..Command::DEFAULT
};

const ZDIFF: Command = Command {
    name: "zdiff",
    syntax: "numkeys key [key ...] [WITHSCORES]",
    summary: "Reads the members of the first input that are in no other.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::counted(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Operation::Difference),
    ..Command::DEFAULT
};

fn show(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, operation: Operation) -> Outcome {
    let ((keys, options), empty) = (keys(args, 1)?, SortedSet::default());
    let sources = sources(db, keys, &empty)?;
    db.offload_read(operation.cost(&sources), reply)?;
    let (ranking, with_scores) = combine(operation, &sources, options, true)?;
    reply_with_entries(reply, ranking.iter(), with_scores);
    Ok(())
}

const ZUNIONSTORE: Command = Command {
    name: "zunionstore",
    syntax: "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM \
        | MIN | MAX | COUNT>]",
    summary: "Stores the members that are in any input, with their scores combined.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::counted(2, Access::READS)],
    run: |db, args, reply| store(db, args, reply, Operation::Union),
    ..Command::DEFAULT
};

const ZINTERSTORE: Command = Command {
    name: "zinterstore",
    syntax: "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM \
        | MIN | MAX | COUNT>]",
    summary: "Stores the members that are in every input, with their scores combined.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::counted(2, Access::READS)],
    run: |db, args, reply| store(db, args, reply, Operation::Intersection),
    ..Command::DEFAULT
};

const ZDIFFSTORE: Command = Command {
    name: "zdiffstore",
    syntax: "destination numkeys key [key ...]",
    summary: "Stores the members of the first input that are in no other.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::counted(2, Access::READS)],
    run: |db, args, reply| store(db, args, reply, Operation::Difference),
    ..Command::DEFAULT
};

fn store(
    db: &mut Keyspace<'_>,
    args: Args<'_>,
    reply: &mut Reply,
    operation: Operation,
) -> Outcome {
    let ((keys, options), empty) = (keys(args, 2)?, SortedSet::default());
    let options_given = options.rest();
    let sources = sources(db, keys, &empty)?;
    db.offload_write(operation.cost(&sources))?;
    let (ranking, _) = combine(operation, &sources, options, false)?;
    reply.count(ranking.len());
    let result = ranking.into_sorted_set(&db.limits());
    let event = match operation {
        Operation::Union => "zunionstore",
        Operation::Intersection => "zinterstore",
        Operation::Difference => "zdiffstore",
    };
    // Only Redis 8.8 knows AGGREGATE COUNT.
    if options_given.iter().any(|word| is(word, "count")) {
        store_and_propagate(db, &args[1], result, Event::sorted_set(event));
    } else {
        db.store(&args[1], result, Event::sorted_set(event));
    }
    Ok(())
}

const ZINTERCARD: Command = Command {
    name: "zintercard",
    syntax: "numkeys key [key ...] [LIMIT limit]",
    summary: "Counts the members that are in every input.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::counted(1, Access::READS)],
    run: zintercard,
    ..Command::DEFAULT
};

fn zintercard(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let ((keys, options), empty) = (keys(args, 1)?, SortedSet::default());
    let sources = sources(db, keys, &empty)?;
    db.offload_read(Operation::Intersection.cost(&sources), reply)?;
    reply.count(SortedSet::intersection_len(&sources, cardinality_limit(options)?));
    Ok(())
}
