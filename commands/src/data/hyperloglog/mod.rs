//! HyperLogLogs: strings that estimate how many distinct elements they were shown.
//!
//! Invariant: a command that finds a string corrupt leaves it as it was.

use crate::prelude::*;
use ostraca_keyspace::StoredString;
use ostraca_storage::hyperloglog::{self, Observation, Registers};
use std::iter::once;

pub(super) const GROUP: Group =
    Group { name: "hyperloglog", categories: Categories::HYPERLOGLOG, files: &[COMMANDS] };

const COMMANDS: &[Command] = &[PFADD, PFCOUNT, PFMERGE, PFDEBUG, PFSELFTEST];

const ADDED: Event = Event::string("pfadd");

fn sketch(string: Option<&[u8]>) -> Result<Option<&[u8]>, CommandError> {
    if string.is_some_and(|bytes| !hyperloglog::is_valid(bytes)) {
        return Err("WRONGTYPE Key is not a valid HyperLogLog string value.".into());
    }
    Ok(string)
}

const PFADD: Command = Command {
    name: "pfadd",
    syntax: "key [element ...]",
    summary: "Shows elements to a HyperLogLog, and answers whether it changed.",
    arity: AtLeast(2),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::INSERTS)],
    run: pfadd,
    ..Command::DEFAULT
};

fn pfadd(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let limit = db.config().hll_sparse_max_bytes;
    let mut key = db.lookup_write(&args[1]);
    let mut observations = args.from(2).iter().map(Observation::of);
    let old = sketch(key.string()?)?;
    if let Some(dense) = old.filter(|old| hyperloglog::is_dense(old)) {
        let news = observations.find(|seen| seen.is_news(dense) == Ok(true));
        if let Some(first) = news {
            let whole = once(0..dense.len());
            key.edit_string(0, whole, ADDED, |dense| {
                for seen in once(first).chain(observations) {
                    seen.raise_dense(dense);
                }
                hyperloglog::forget_count(dense);
            })?;
        }
        reply.flag(news.is_some());
        return Ok(());
    }
    let mut new = old.is_none().then(hyperloglog::empty);
    for seen in observations {
        match (&mut new, old) {
            (Some(new), _) => seen.apply(new, limit)?,
            (None, Some(old)) if seen.is_news(old)? => {
                seen.apply(new.insert(old.to_vec()), limit)?
            }
            _ => {}
        }
    }
    if let Some(new) = &mut new {
        hyperloglog::forget_count(new);
        key.update_string(new, ADDED);
    }
    reply.flag(new.is_some());
    Ok(())
}

/// The cost of merging one dense sketch.
const SKETCH_COST: usize = 48;

fn union_cost(db: &Keyspace, keys: Args) -> usize {
    let cost = SKETCH_COST * keys.len();
    // Only a sketch on disk costs more, and looking thousands up would hold their shards.
    if db.config().tier_dir.is_none() {
        return cost;
    }
    let strings = keys.iter().filter_map(|key| StoredString::of(db.peek(key)?));
    strings.map(StoredString::cost).fold(cost, usize::max)
}

/// The union of the keys, and whether any of them is dense.
fn union(db: &Keyspace, keys: Args) -> Result<(Registers, bool), CommandError> {
    let (mut union, mut any_dense) = (Registers::default(), false);
    for key in keys.iter() {
        if let Some(bytes) = sketch(db.string(key)?.as_deref())? {
            any_dense |= hyperloglog::is_dense(bytes);
            union.merge(bytes)?;
        }
    }
    Ok((union, any_dense))
}

const PFCOUNT: Command = Command {
    name: "pfcount",
    syntax: "key [key ...]",
    summary: "Estimates the number of distinct elements in a union of HyperLogLogs.",
    arity: AtLeast(2),
    flags: &[ReadOnly, MayReplicate],
    keys: &[Keys::from(1, Access::RW.union(Access::ACCESS))],
    run: pfcount,
    ..Command::DEFAULT
};

fn pfcount(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let count = if args.len() > 2 {
        if let Err(offload) = db.offload_read(union_cost(db, args.from(1)), reply) {
            for key in args.from(1).iter() {
                db.read(key);
            }
            return Err(offload);
        }
        union(db, args.from(1))?.0.count()
    } else {
        let string = db.string(&args[1])?;
        let bytes = sketch(string.as_deref())?;
        match (bytes, bytes.and_then(hyperloglog::cached_count)) {
            (None, _) => 0,
            (_, Some(count)) => count,
            (Some(bytes), None) => {
                let count = Registers::of(bytes)?.count();
                let whole = once(0..bytes.len());
                db.lookup_write(&args[1]).edit_string(0, whole, Event::NONE, |bytes| {
                    hyperloglog::cache_count(bytes, count);
                })?;
                count
            }
        }
    };
    reply.integer(count as i64);
    Ok(())
}

const PFMERGE: Command = Command {
    name: "pfmerge",
    syntax: "destkey [sourcekey ...]",
    summary: "Adds HyperLogLogs to another.",
    arity: AtLeast(2),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    may_block: |args| args.len() > 16,
    growth: Growth::Stated(|_| 16 << 10),
    keys: &[Keys::at(1, Access::INSERTS.union(Access::ACCESS)), Keys::from(2, Access::READS)],
    run: pfmerge,
    ..Command::DEFAULT
};

fn pfmerge(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    db.offload_write(union_cost(db, args.from(1)))?;
    let (union, any_dense) = union(db, args.from(1))?;
    let limit = db.config().hll_sparse_max_bytes;
    let mut key = db.lookup_write(&args[1]);
    let mut bytes = key.string()?.map_or_else(hyperloglog::empty, <[u8]>::to_vec);
    union.store(&mut bytes, any_dense, limit)?;
    key.update_string(&bytes, ADDED);
    reply.ok();
    Ok(())
}

const PFDEBUG: Command = Command {
    name: "pfdebug",
    syntax: "subcommand key",
    summary: "Shows a HyperLogLog's insides, or makes it dense.",
    arity: Exactly(3),
    flags: &[Write, DenyOom, Admin],
    keys: &[Keys::at(2, Access::RW.union(Access::ACCESS))],
    run: pfdebug,
    ..Command::DEFAULT
};

fn pfdebug(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut key = db.lookup_write(&args[2]);
    let bytes = sketch(key.string()?)?.ok_or("ERR The specified key does not exist")?;
    let is_dense = hyperloglog::is_dense(bytes);
    match &*Word::new(&args[1]) {
        b"encoding" => reply.status(if is_dense { "dense" } else { "sparse" }),
        b"decode" if is_dense => return Err("ERR HLL encoding is not sparse".into()),
        b"decode" => {
            let runs = hyperloglog::runs(bytes).map(|run| match (run.value, run.length) {
                (0, length @ ..=64) => format!("z:{length}"),
                (0, length) => format!("Z:{length}"),
                (value, length) => format!("v:{value},{length}"),
            });
            reply.bulk(runs.collect::<Vec<_>>().join(" "));
        }
        name @ (b"todense" | b"getreg") => {
            let mut dense = bytes.to_vec();
            hyperloglog::make_dense(&mut dense)?;
            if !is_dense {
                key.update_string(&dense, Event::NONE);
            }
            if name == b"todense" {
                reply.flag(!is_dense);
            } else {
                let Registers(registers) = Registers::of(&dense)?;
                reply.array(registers.len());
                for &register in registers.iter() {
                    reply.integer(register.into());
                }
            }
        }
        _ => return Err(CommandError::quoting("ERR Unknown PFDEBUG subcommand '", &args[1], "'")),
    }
    Ok(())
}

const PFSELFTEST: Command = Command {
    name: "pfselftest",
    summary: "Checks that both HyperLogLog encodings agree and estimate well.",
    arity: Exactly(1),
    flags: &[Admin],
    run: pfselftest,
    ..Command::DEFAULT
};

fn pfselftest(_: &mut Keyspace, _: Args, reply: &mut Reply) -> Outcome {
    let [mut sparse, mut dense] = [hyperloglog::empty(), hyperloglog::empty()];
    for shown in 1..=100_000u64 {
        let seen = Observation::of(&shown.to_le_bytes());
        seen.apply(&mut sparse, 3000)?;
        seen.apply(&mut dense, 0)?;
        if shown.is_power_of_two() {
            let count = Registers::of(&dense)?.count();
            if count != Registers::of(&sparse)?.count() || count.abs_diff(shown) > shown / 20 {
                return Err(error!("ERR TESTFAILED after {shown} elements"));
            }
        }
    }
    reply.ok();
    Ok(())
}
