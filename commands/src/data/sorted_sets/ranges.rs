//! Reading, counting, storing and removing a range of a sorted set.
//!
//! Invariant: finding a range, with its LIMIT, takes logarithmic time.

use super::bounds::{Bounds, By};
use super::reply_with_entries;
use crate::prelude::*;
use ostraca_storage::collections::{End, SortedSet};
use std::ops::Range;

pub(super) const COMMANDS: &[Command] = &[
    ZRANGE,
    ZREVRANGE,
    ZRANGEBYSCORE,
    ZREVRANGEBYSCORE,
    ZRANGEBYLEX,
    ZREVRANGEBYLEX,
    ZRANGESTORE,
    ZCOUNT,
    ZLEXCOUNT,
    ZREMRANGEBYRANK,
    ZREMRANGEBYSCORE,
    ZREMRANGEBYLEX,
];

const LIMIT_BY_RANK: &str =
    "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX";
const SCORES_BY_LEX: &str = "ERR syntax error, WITHSCORES not supported in combination with BYLEX";

/// The kind and the direction of the range, or `None` for ZRANGE, whose options give them.
type Form = Option<(By, End)>;

struct Query<'a> {
    bounds: Bounds<'a>,
    from: End,
    /// Either may be negative: such an offset finds nothing, and such a count everything.
    offset: i64,
    count: i64,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// Reads two bounds and the options after them.
    fn parse(args: Args<'a>, form: Form, may_show_scores: bool) -> Result<Self, CommandError> {
        let (mut by, mut from) = form.unzip();
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        let mut options = Options::new(args, 2);
        while let Some(word) = options.word() {
            match &*word {
                b"withscores" if may_show_scores => with_scores = true,
                b"limit" => {
                    let limit = options.take(2)?;
                    offset = integer(&limit[0])?;
                    count = integer(&limit[1])?;
                }
                b"rev" if from.is_none() => from = Some(End::Back),
                b"byscore" if by.is_none() => by = Some(By::Score),
                b"bylex" if by.is_none() => by = Some(By::Lex),
                _ => return Err(CommandError::Syntax),
            }
        }
        let (by, from) = (by.unwrap_or(By::Rank), from.unwrap_or(End::Front));
        let (first, second) = (args.at(0), args.at(1));
        let bounds = match (by, from) {
            (By::Rank, _) if count != -1 => return Err(LIMIT_BY_RANK.into()),
            (By::Lex, _) if with_scores => return Err(SCORES_BY_LEX.into()),
            (By::Rank, _) | (_, End::Front) => Bounds::parse(by, first, second)?,
            (_, End::Back) => Bounds::parse(by, second, first)?,
        };
        Ok(Self { bounds, from, offset, count, with_scores })
    }

    fn ranks(&self, set: &SortedSet) -> Range<usize> {
        let found = self.bounds.ranks(set);
        // `steps` are counted along `span`, from the query's end.
        let (span, steps) = if let Bounds::Ranks(..) = self.bounds {
            (0..set.len(), found)
        } else {
            let at_most = |number, most| usize::try_from(number).map_or(most, |n| n.min(most));
            let skipped = at_most(self.offset, found.len());
            let taken = at_most(self.count, found.len() - skipped);
            (found, skipped..skipped + taken)
        };
        match self.from {
            End::Front => span.start + steps.start..span.start + steps.end,
            End::Back => span.end - steps.end..span.end - steps.start,
        }
    }
}

const ZRANGE: Command = Command {
    name: "zrange",
    syntax: "key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
    summary: "Reads the members in a range of ranks, scores or names.",
    arity: AtLeast(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, None),
    ..Command::DEFAULT
};

const ZREVRANGE: Command = Command {
    name: "zrevrange",
    syntax: "key start stop [WITHSCORES]",
    summary: "Reads the members in a range of ranks, highest first.",
    arity: AtLeast(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Some((By::Rank, End::Back))),
    ..Command::DEFAULT
};

const ZRANGEBYSCORE: Command = Command {
    name: "zrangebyscore",
    syntax: "key min max [WITHSCORES] [LIMIT offset count]",
    summary: "Reads the members in a range of scores.",
    arity: AtLeast(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Some((By::Score, End::Front))),
    ..Command::DEFAULT
};

const ZREVRANGEBYSCORE: Command = Command {
    name: "zrevrangebyscore",
    syntax: "key max min [WITHSCORES] [LIMIT offset count]",
    summary: "Reads the members in a range of scores, highest first.",
    arity: AtLeast(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Some((By::Score, End::Back))),
    ..Command::DEFAULT
};

const ZRANGEBYLEX: Command = Command {
    name: "zrangebylex",
    syntax: "key min max [LIMIT offset count]",
    summary: "Reads the members in a range of names.",
    arity: AtLeast(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Some((By::Lex, End::Front))),
    ..Command::DEFAULT
};

const ZREVRANGEBYLEX: Command = Command {
    name: "zrevrangebylex",
    syntax: "key max min [LIMIT offset count]",
    summary: "Reads the members in a range of names, last first.",
    arity: AtLeast(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| show(db, args, reply, Some((By::Lex, End::Back))),
    ..Command::DEFAULT
};

fn show(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, form: Form) -> Outcome {
    let query = Query::parse(args.from(2), form, true)?;
    let found = db.get::<SortedSet>(&args[1])?.map(|set| (set, query.ranks(set)));
    if let Some((set, ranks)) = &found {
        db.offload_read(elements_cost(*set, ranks.len(), set.len()), reply)?;
    }
    let entries = found.map(|(set, ranks)| set.range(ranks));
    match (entries, query.from) {
        (None, _) => reply.array(0),
        (Some(entries), End::Front) => reply_with_entries(reply, entries, query.with_scores),
        (Some(entries), End::Back) => reply_with_entries(reply, entries.rev(), query.with_scores),
    }
    Ok(())
}

const ZRANGESTORE: Command = Command {
    name: "zrangestore",
    syntax: "dst src min max [BYSCORE | BYLEX] [REV] [LIMIT offset count]",
    summary: "Stores the members in a range of ranks, scores or names.",
    arity: AtLeast(5),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::at(2, Access::READS)],
    run: zrangestore,
    ..Command::DEFAULT
};

fn zrangestore(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let query = Query::parse(args.from(3), None, false)?;
    let found = db.get::<SortedSet>(&args[2])?.map(|set| (set, query.ranks(set)));
    db.offload_write(found.as_ref().map_or(0, |(_, ranks)| 2 * ranks.len()))?;
    let result = found.map_or_else(SortedSet::default, |(set, ranks)| {
        SortedSet::from_pairs(set.range(ranks), &db.limits())
    });
    reply.count(result.len());
    let event = Event::sorted_set("zrangestore");
    if result.is_empty() {
        // After a negative offset, Valkey would find members where Redis finds none.
        super::store_and_propagate(db, &args[1], result, event);
    } else {
        db.store(&args[1], result, event);
    }
    Ok(())
}

const ZCOUNT: Command = Command {
    name: "zcount",
    syntax: "key min max",
    summary: "Counts the members in a range of scores.",
    arity: Exactly(4),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| count(db, args, reply, By::Score),
    ..Command::DEFAULT
};

const ZLEXCOUNT: Command = Command {
    name: "zlexcount",
    syntax: "key min max",
    summary: "Counts the members in a range of names.",
    arity: Exactly(4),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| count(db, args, reply, By::Lex),
    ..Command::DEFAULT
};

fn count(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, by: By) -> Outcome {
    let bounds = Bounds::parse(by, &args[2], &args[3])?;
    reply.count(db.get(&args[1])?.map_or(0, |set| bounds.ranks(set).len()));
    Ok(())
}

const ZREMRANGEBYRANK: Command = Command {
    name: "zremrangebyrank",
    syntax: "key start stop",
    summary: "Removes the members in a range of ranks.",
    arity: Exactly(4),
    flags: &[Write, Offloads],
    keys: &[Keys::at(1, Access::DELETES)],
    run: |db, args, reply| remove(db, args, reply, By::Rank),
    ..Command::DEFAULT
};

const ZREMRANGEBYSCORE: Command = Command {
    name: "zremrangebyscore",
    syntax: "key min max",
    summary: "Removes the members in a range of scores.",
    arity: Exactly(4),
    flags: &[Write, Offloads],
    keys: &[Keys::at(1, Access::DELETES)],
    run: |db, args, reply| remove(db, args, reply, By::Score),
    ..Command::DEFAULT
};

const ZREMRANGEBYLEX: Command = Command {
    name: "zremrangebylex",
    syntax: "key min max",
    summary: "Removes the members in a range of names.",
    arity: Exactly(4),
    flags: &[Write, Offloads],
    keys: &[Keys::at(1, Access::DELETES)],
    run: |db, args, reply| remove(db, args, reply, By::Lex),
    ..Command::DEFAULT
};

fn remove(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, by: By) -> Outcome {
    let bounds = Bounds::parse(by, &args[2], &args[3])?;
    let mut removed = 0;
    if let Some(mut set) = db.edit::<SortedSet>(&args[1])? {
        let ranks = bounds.ranks(&set);
        set.db().offload_write(ranks.len())?;
        removed = set.remove_range(ranks);
        if removed > 0 {
            set.changed_by(
                removed,
                Event::sorted_set(match by {
                    By::Rank => "zremrangebyrank",
                    By::Score => "zremrangebyscore",
                    By::Lex => "zremrangebylex",
                }),
            );
        }
    }
    reply.count(removed);
    Ok(())
}
