//! Adding, removing, reading and drawing single members of a sorted set.

use super::write_entry;
use crate::data::collections::picks::Picks;
use crate::data::collections::scan::scan;
use crate::prelude::*;
use ostraca_storage::ValueType;
use ostraca_storage::collections::{End, SortedSet};
use ostraca_text::{FloatBuffer, format_f64, format_f64_17_digits};

pub(super) const COMMANDS: &[Command] =
    &[ZADD, ZINCRBY, ZREM, ZCARD, ZSCORE, ZMSCORE, ZRANK, ZREVRANK, ZSCAN, ZRANDMEMBER];

/// The options of ZADD.
#[derive(Clone, Copy, Default)]
struct Addition {
    only_new: bool,
    only_existing: bool,
    only_greater: bool,
    only_less: bool,
    counts_changes: bool,
    increments: bool,
}

impl Addition {
    /// Reads the options, and returns the scores and members after them.
    #[inline]
    fn parse<'a>(&mut self, args: Args<'a>) -> Result<Args<'a>, CommandError> {
        let mut pairs = args.from(2);
        while let Some(word) = pairs.get(0).filter(|word| word.first() >= Some(&b'A')) {
            *match &*Word::new(word) {
                b"nx" => &mut self.only_new,
                b"xx" => &mut self.only_existing,
                b"gt" => &mut self.only_greater,
                b"lt" => &mut self.only_less,
                b"ch" => &mut self.counts_changes,
                b"incr" => &mut self.increments,
                _ => break,
            } = true;
            pairs = pairs.from(1);
        }
        if pairs.is_empty() || pairs.len() % 2 == 1 {
            Err(CommandError::Syntax)
        } else if self.only_new && self.only_existing {
            Err("ERR XX and NX options at the same time are not compatible".into())
        } else if u8::from(self.only_new) + u8::from(self.only_greater) + u8::from(self.only_less)
            > 1
        {
            Err("ERR GT, LT, and/or NX options at the same time are not compatible".into())
        } else if self.increments && pairs.len() > 2 {
            Err("ERR INCR option supports a single increment-element pair".into())
        } else {
            Ok(pairs)
        }
    }

    /// A member's next score, which may be NaN, or `None` if the options leave it alone.
    #[inline]
    fn decide(self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else { return (!self.only_existing).then_some(given) };
        let new = if self.increments { old + given } else { given };
        let is_refused =
            self.only_new || (self.only_greater && new <= old) || (self.only_less && new >= old);
        (!is_refused).then_some(new)
    }
}

const ZADD: Command = Command {
    name: "zadd",
    syntax: "key [NX | XX] [GT | LT] [CH] [INCR] score member [score member ...]",
    summary: "Adds members to a sorted set, or changes their scores.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: |db, args, reply| add(db, args, reply, Addition::default()),
    ..Command::DEFAULT
};

const ZINCRBY: Command = Command {
    name: "zincrby",
    syntax: "key increment member",
    summary: "Adds to a member's score.",
    arity: Exactly(4),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: |db, args, reply| {
        add(db, args, reply, Addition { increments: true, ..Addition::default() })
    },
    ..Command::DEFAULT
};

#[inline]
fn add(
    db: &mut Keyspace<'_>,
    args: Args<'_>,
    reply: &mut Reply,
    mut addition: Addition,
) -> Outcome {
    let pairs = addition.parse(args)?;
    // Every score is checked before any is used. Reading the later ones twice spares a buffer.
    let mut first = Some(float(&pairs[0])?);
    for (score, _) in pairs.from(2).pairs() {
        float(score)?;
    }

    let mut set = db.edit_or_create::<SortedSet>(&args[1])?;
    let (limits, mut added, mut updated, mut new) = (set.limits(), 0, 0, None);
    set.reserve(pairs.len() / 2, &limits);
    for (score, member) in pairs.pairs() {
        let given = first.take().map_or_else(|| float(score), Ok)?;
        let old = set.update(member, &limits, |old| {
            new = addition.decide(old, given);
            new.filter(|score| !score.is_nan())
        });
        if new.is_some_and(f64::is_nan) {
            return Err("ERR resulting score is not a number (NaN)".into());
        }
        added += usize::from(new.is_some() && old.is_none());
        updated += usize::from(new.is_some() && old.is_some() && new != old);
    }
    if added + updated > 0 {
        set.changed_by(
            added + updated,
            Event::sorted_set(if addition.increments { "zincr" } else { "zadd" }),
        );
    }
    if addition.increments {
        score_or_null(reply, new);
    } else {
        reply.count(if addition.counts_changes { added + updated } else { added });
    }
    Ok(())
}

fn score_or_null(reply: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

const ZREM: Command = Command {
    name: "zrem",
    syntax: "key member [member ...]",
    summary: "Removes members from a sorted set.",
    arity: AtLeast(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::DELETES)],
    run: zrem,
    ..Command::DEFAULT
};

fn zrem(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let mut removed = 0;
    if let Some(mut set) = db.edit::<SortedSet>(&args[1])? {
        removed = args.from(2).iter().filter_map(|member| set.remove(member)).count();
        if removed > 0 {
            set.changed_by(removed, Event::sorted_set("zrem"));
        }
    }
    reply.count(removed);
    Ok(())
}

const ZCARD: Command = Command {
    name: "zcard",
    syntax: "key",
    summary: "Counts the members of a sorted set.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: zcard,
    ..Command::DEFAULT
};

fn zcard(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get(&args[1])?.map_or(0, SortedSet::len));
    Ok(())
}

const ZSCORE: Command = Command {
    name: "zscore",
    syntax: "key member",
    summary: "Reads a member's score.",
    arity: Exactly(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: zscore,
    ..Command::DEFAULT
};

fn zscore(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    score_or_null(reply, db.get::<SortedSet>(&args[1])?.and_then(|set| set.score(&args[2])));
    Ok(())
}

const ZMSCORE: Command = Command {
    name: "zmscore",
    syntax: "key member [member ...]",
    summary: "Reads the scores of several members.",
    arity: AtLeast(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: zmscore,
    ..Command::DEFAULT
};

fn zmscore(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (set, members) = (db.get::<SortedSet>(&args[1])?, args.from(2));
    reply.array(members.len());
    for member in members.iter() {
        score_or_null(reply, set.and_then(|set| set.score(member)));
    }
    Ok(())
}

const ZRANK: Command = Command {
    name: "zrank",
    syntax: "key member [WITHSCORE]",
    summary: "Tells a member's place, from the lowest score.",
    arity: AtLeast(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| rank(db, args, reply, End::Front),
    ..Command::DEFAULT
};

const ZREVRANK: Command = Command {
    name: "zrevrank",
    syntax: "key member [WITHSCORE]",
    summary: "Tells a member's place, from the highest score.",
    arity: AtLeast(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| rank(db, args, reply, End::Back),
    ..Command::DEFAULT
};

fn rank(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, from: End) -> Outcome {
    let with_score = match args.len() {
        3 => false,
        4 if is(&args[3], "withscore") => true,
        4 => return Err(CommandError::Syntax),
        _ => return Err(CommandError::Arity),
    };
    let found = db.get::<SortedSet>(&args[1])?.and_then(|set| {
        let (rank, score) = set.rank(&args[2])?;
        Some((if from == End::Front { rank } else { set.len() - 1 - rank }, score))
    });
    match (found, with_score) {
        (None, false) => reply.null(),
        (None, true) => reply.null_array(),
        (Some((rank, _)), false) => reply.count(rank),
        (Some((rank, score)), true) => {
            reply.array(2);
            reply.count(rank);
            reply.double(score);
        }
    }
    Ok(())
}

const ZSCAN: Command = Command {
    name: "zscan",
    syntax: "key cursor [MATCH pattern] [COUNT count]",
    summary: "Walks a sorted set, a few members a call.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: zscan,
    ..Command::DEFAULT
};

fn zscan(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    scan(db, args, reply, |set: &SortedSet, page| {
        set.scan(page.cursor, page.options.count, |member, score| {
            if set.encoding() == "listpack" {
                page.show(member, Some(format_f64(score, &mut FloatBuffer::default())));
            } else {
                page.show(member, Some(format_f64_17_digits(score).as_bytes()));
            }
        })
    })
}

const ZRANDMEMBER: Command = Command {
    name: "zrandmember",
    syntax: "key [count [WITHSCORES]]",
    summary: "Reads random members of a sorted set.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: zrandmember,
    ..Command::DEFAULT
};

fn zrandmember(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (picks, random) = (Picks::parse(args, Some("withscores"))?, &mut db.random());
    match (db.get::<SortedSet>(&args[1])?, picks) {
        (set, None) => reply.bulk_or_null(set.and_then(|set| Some(set.random(random)?.0))),
        (None, Some(_)) => reply.array(0),
        (Some(set), Some(picks)) => picks.offloaded(db, set.len(), reply)?.answer(
            reply,
            random,
            |count, random| set.sample(count, random),
            |random| set.picks(random),
            |reply, entry| write_entry(reply, entry, picks.paired),
        )?,
    }
    Ok(())
}
