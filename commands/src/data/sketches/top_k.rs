//! Top-k, which keeps the most frequent items of a stream.

use super::*;
use ostraca_storage::sketch::TopK;
use ostraca_storage::sketch::top_k::{Ranking, Shape};
use ostraca_text::{parse_f64, parse_i64};

pub(super) const COMMANDS: &[Command] =
    &[TOPK_RESERVE, TOPK_ADD, TOPK_INCRBY, TOPK_QUERY, TOPK_COUNT, TOPK_LIST, TOPK_INFO];

const MISSING: CommandError = CommandError::Fixed("TopK: key does not exist");
const LARGEST_INCREMENT: i64 = 100_000;
/// The run of spaces is the module's.
const BAD_INCREMENT: &str = concat!(
    "TopK: increment must be an integer greater or equal to 0",
    "                            and smaller or equal to 100,000"
);

/// The cost of finding some items among the leaders and the cells.
fn search_cost<'i>(ranking: &Ranking, items: impl ExactSizeIterator<Item = &'i [u8]>) -> usize {
    let among_leaders = items.len().saturating_mul(ranking.heap().len()) / CELLS_PER_ELEMENT;
    among_leaders + rows_cost(items, ranking.shape().depth as usize)
}

const TOPK_RESERVE: Command = Command {
    name: "topk.reserve",
    syntax: "key topk [width depth decay]",
    summary: "Creates a top-k that keeps so many of the most frequent items.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Module, Fast, Offloads],
    growth: Growth::Stated(|args| {
        stated_offset(&args[2]).saturating_mul(Ranking::heap_bytes(1) as usize)
    }),
    keys: FIRST_KEY_CREATED,
    run: topk_reserve,
    ..Command::DEFAULT
};

fn topk_reserve(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() != 3 && args.len() != 6 {
        return Err(CommandError::Arity);
    } else if db.peek(&args[1]).is_some() {
        return Err("TopK: key already exists".into());
    }
    let size = |index: usize, error| {
        integer_or(&args[index], 1..=u32::MAX.into(), error).map(|size| size as u32)
    };
    let k = size(2, "TopK: invalid k")?;
    let mut shape = Shape { width: 8, depth: 7, decay: 0.9 };
    if args.len() == 6 {
        shape.width = size(3, "TopK: invalid width")?;
        shape.depth = size(4, "TopK: invalid depth")?;
        let decay = parse_f64(&args[5]).filter(|decay| *decay > 0.0 && *decay <= 1.0);
        shape.decay = decay.ok_or("TopK: invalid decay value. must be '<= 1' & '> 0'")?;
    }
    db.offload_write(bytes_cost(Ranking::heap_bytes(k) as usize))?;
    let ranking = Ranking::new(k, shape, room(db));
    let ranking = ranking.or(Err("ERR Insufficient memory to create topk data structure"))?;
    db.store(&args[1], TopK::new(ranking), Event::module("topk.reserve"));
    note_write(db, Needs::Module);
    reply.ok();
    Ok(())
}

/// Answers for each item with the one that it expelled, if any.
fn add<'i>(
    db: &mut Keyspace,
    key: &[u8],
    items: impl ExactSizeIterator<Item = (&'i [u8], u32)> + Clone,
    reply: &mut Reply,
) -> Outcome {
    let ranking = db.peek_as::<TopK>(key)?.ok_or(MISSING)?;
    // Unless the decay is near 1, only the last few of a cell's counts are ever worn down.
    let Shape { depth, decay, .. } = ranking.shape();
    let most_steps = (12.0 / (1.0 - decay)) as usize;
    let steps: usize = items.clone().map(|(_, hits)| most_steps.min(hits as usize)).sum();
    let decay_cost = steps.saturating_mul(depth as usize) / CELLS_PER_ELEMENT;
    db.offload_write(search_cost(ranking, items.clone().map(|(item, _)| item)) + decay_cost)?;
    note_write(db, Needs::Module);
    let mut ranking = db.edit::<TopK>(key)?.ok_or(MISSING)?;
    if items.len() > 0 {
        for (item, hits) in items {
            reply.bulk_or_null(ranking.add(item, hits).as_deref());
        }
        ranking.changed(Event::module("topk.add"));
    }
    Ok(())
}

const TOPK_ADD: Command = Command {
    name: "topk.add",
    syntax: "key item [item ...]",
    summary: "Counts items in a top-k, and tells which ones they expelled.",
    arity: AtLeast(3),
    flags: GROWS_OR_OFFLOADS,
    growth: Growth::Unbounded,
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: topk_add,
    ..Command::DEFAULT
};

fn topk_add(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    reply.array(args.len() - 2);
    add(db, &args[1], args.from(2).iter().map(|item| (item, 1)), reply)
}

const TOPK_INCRBY: Command = Command {
    name: "topk.incrby",
    syntax: "key item increment [item increment ...]",
    summary: "Counts items in a top-k several times, and tells which ones they expelled.",
    arity: AtLeast(4),
    flags: GROWS_OR_OFFLOADS,
    growth: Growth::Unbounded,
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: topk_incrby,
    ..Command::DEFAULT
};

/// A bad increment gets an error in its place, and ends the reply. The items before it count.
fn topk_incrby(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(CommandError::Arity);
    }
    let pairs = args.from(2).pairs();
    let hits = |text| parse_i64(text).filter(|hits| (0..=LARGEST_INCREMENT).contains(hits));
    let items: Vec<_> = pairs.clone().map_while(|it| Some((it.0, hits(it.1)? as u32))).collect();
    let is_cut_short = items.len() < pairs.len();
    reply.array(items.len() + usize::from(is_cut_short));
    add(db, &args[1], items.iter().copied(), reply)?;
    if is_cut_short {
        reply.error(BAD_INCREMENT);
        if !items.is_empty() {
            db.propagate(args.iter().take(2 + 2 * items.len()));
        }
    }
    Ok(())
}

fn answer_each(
    db: &Keyspace,
    args: Args,
    reply: &mut Reply,
    answer: impl Fn(&Ranking, &[u8], &mut Reply),
) -> Outcome {
    let (ranking, items) = (db.get::<TopK>(&args[1])?.ok_or(MISSING)?, args.from(2));
    db.offload_read(search_cost(ranking, items.iter()), reply)?;
    reply.array(items.len());
    for item in items.iter() {
        answer(ranking, item, reply);
    }
    Ok(())
}

const TOPK_QUERY: Command = Command {
    name: "topk.query",
    syntax: "key item [item ...]",
    summary: "Tells whether each of some items is among a top-k's most frequent.",
    arity: AtLeast(3),
    flags: READS,
    keys: FIRST_KEY_READ,
    run: topk_query,
    ..Command::DEFAULT
};

fn topk_query(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    answer_each(db, args, reply, |ranking, item, reply| reply.boolean(ranking.is_leader(item)))
}

const TOPK_COUNT: Command = Command {
    name: "topk.count",
    syntax: "key item [item ...]",
    summary: "Estimates the counts of items in a top-k.",
    arity: AtLeast(3),
    flags: READS,
    keys: FIRST_KEY_READ,
    run: topk_count,
    ..Command::DEFAULT
};

fn topk_count(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    answer_each(db, args, reply, |ranking, item, reply| {
        reply.integer(ranking.estimate(item).into())
    })
}

const TOPK_LIST: Command = Command {
    name: "topk.list",
    syntax: "key [WITHCOUNT]",
    summary: "Lists a top-k's items, the most frequent first.",
    arity: AtLeast(2),
    flags: READS,
    keys: FIRST_KEY_READ,
    run: topk_list,
    ..Command::DEFAULT
};

fn topk_list(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    // The module takes any start of the keyword.
    let is_keyword = |word: &[u8]| "withcount".get(..word.len()).is_some_and(|it| is(word, it));
    let has_counts = match args.len() {
        2 => false,
        3 if is_keyword(&args[2]) => true,
        3 => return Err("WITHCOUNT keyword expected".into()),
        _ => return Err(CommandError::Arity),
    };
    let ranking = db.get::<TopK>(&args[1])?.ok_or(MISSING)?;
    db.offload_read(ranking.heap().len(), reply)?;
    let leaders = ranking.leaders();
    reply.array(leaders.len() * (1 + usize::from(has_counts)));
    for (item, count) in leaders {
        reply.bulk(item);
        if has_counts {
            reply.integer(count.into());
        }
    }
    Ok(())
}

const TOPK_INFO: Command = Command {
    name: "topk.info",
    syntax: "key",
    summary: "Describes a top-k.",
    arity: Exactly(2),
    flags: READS_FAST,
    keys: FIRST_KEY_INSPECTED,
    run: topk_info,
    ..Command::DEFAULT
};

fn topk_info(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let ranking = db.get::<TopK>(&args[1])?.ok_or(MISSING)?;
    let (k, Shape { width, depth, decay }) = (ranking.heap().len() as u64, ranking.shape());
    reply.map(4);
    reply_figures(&[("k", k), ("width", width.into()), ("depth", depth.into())], reply);
    reply.status("decay");
    reply.double(decay);
    Ok(())
}
