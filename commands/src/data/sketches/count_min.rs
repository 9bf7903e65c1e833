//! Count-min sketches, which estimate how often each item was seen.

use super::*;
use ostraca_storage::sketch::CountMin;
use ostraca_storage::sketch::count_min::Counters;
use ostraca_text::{parse_f64, parse_i64};

pub(super) const COMMANDS: &[Command] =
    &[CMS_INITBYDIM, CMS_INITBYPROB, CMS_INCRBY, CMS_QUERY, CMS_MERGE, CMS_INFO];

const MISSING: CommandError = CommandError::Fixed("CMS: key does not exist");

/// `dimensions` gives the width and the depth, and is only asked if the key is free.
fn create(
    db: &mut Keyspace,
    key: &[u8],
    dimensions: impl FnOnce() -> Result<(i64, i64), CommandError>,
    reply: &mut Reply,
) -> Outcome {
    if db.peek(key).is_some() {
        return Err("CMS: key already exists".into());
    }
    let (width, depth) = dimensions()?;
    if width < 1 || depth < 1 || width.checked_mul(depth).is_none() {
        return Err("CMS: invalid init arguments".into());
    }
    let counters = Counters::new(width as u64, depth as u64, room(db));
    let counters = counters.or(Err("CMS: Insufficient memory to create the key"))?;
    db.store(key, CountMin::new(counters), Event::module("cms.init"));
    note_write(db, Needs::Module);
    reply.ok();
    Ok(())
}

const CMS_INITBYDIM: Command = Command {
    name: "cms.initbydim",
    syntax: "key width depth",
    summary: "Creates a count-min sketch with so many counters and rows.",
    arity: Exactly(4),
    flags: GROWS_FAST,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_CREATED,
    run: cms_initbydim,
    ..Command::DEFAULT
};

fn cms_initbydim(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let size = |index: usize, error| integer_or(&args[index], 1..=i64::MAX, error);
    let dimensions = || Ok((size(2, "CMS: invalid width")?, size(3, "CMS: invalid depth")?));
    create(db, &args[1], dimensions, reply)
}

const CMS_INITBYPROB: Command = Command {
    name: "cms.initbyprob",
    syntax: "key error probability",
    summary: "Creates a count-min sketch from an error and the chance of exceeding it.",
    arity: Exactly(4),
    flags: GROWS_FAST,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_CREATED,
    run: cms_initbyprob,
    ..Command::DEFAULT
};

fn cms_initbyprob(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let share = |index: usize| parse_f64(&args[index]).filter(|it| *it > 0.0 && *it < 1.0);
    let whole = |number: f64| if number < i64::MAX as f64 { number.ceil() as i64 } else { 0 };
    let dimensions = || {
        let error = share(2).ok_or("CMS: invalid overestimation value")?;
        let chance = share(3).ok_or("CMS: invalid prob value")?;
        // The module works the depth out in single precision.
        Ok((whole(2.0 / error), whole(((chance as f32).log10() / 0.5f32.log10()).into())))
    };
    create(db, &args[1], dimensions, reply)
}

const CMS_INCRBY: Command = Command {
    name: "cms.incrby",
    syntax: "key item increment [item increment ...]",
    summary: "Adds to the counts of items in a count-min sketch.",
    arity: AtLeast(4),
    flags: GROWS_OR_OFFLOADS,
    growth: Growth::Unbounded,
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: cms_incrby,
    ..Command::DEFAULT
};

fn cms_incrby(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(CommandError::Arity);
    }
    let pairs = args.from(2).pairs();
    let depth = db.peek_as::<CountMin>(&args[1])?.ok_or(MISSING)?.depth();
    for (_, increment) in pairs.clone() {
        if parse_i64(increment).ok_or("CMS: Cannot parse number")? < 0 {
            return Err("CMS: Number cannot be negative".into());
        }
    }
    db.offload_write(rows_cost(pairs.clone().map(|(item, _)| item), depth))?;
    note_write(db, Needs::Module);
    let mut sketch = db.edit::<CountMin>(&args[1])?.ok_or(MISSING)?;
    reply.array(pairs.len());
    for (item, increment) in pairs {
        match sketch.add(item, integer(increment)? as u64) {
            u32::MAX => reply.error("CMS: INCRBY overflow"),
            count => reply.integer(count.into()),
        }
    }
    sketch.changed(Event::module("cms.incrby"));
    Ok(())
}

const CMS_QUERY: Command = Command {
    name: "cms.query",
    syntax: "key item [item ...]",
    summary: "Estimates the counts of items in a count-min sketch.",
    arity: AtLeast(3),
    flags: READS,
    keys: FIRST_KEY_READ,
    run: cms_query,
    ..Command::DEFAULT
};

fn cms_query(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (sketch, items) = (db.get::<CountMin>(&args[1])?.ok_or(MISSING)?, args.from(2));
    db.offload_read(rows_cost(items.iter(), sketch.depth()), reply)?;
    reply.array(items.len());
    for item in items.iter() {
        reply.integer(sketch.estimate(item).into());
    }
    Ok(())
}

const CMS_MERGE: Command = Command {
    name: "cms.merge",
    syntax: "destination numkeys source [source ...] [WEIGHTS weight [weight ...]]",
    summary: "Replaces a count-min sketch's counts with the weighted sum of others'.",
    arity: AtLeast(4),
    flags: GROWS_OR_OFFLOADS,
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::UPDATES), Keys::counted(2, Access::READS)],
    run: cms_merge,
    ..Command::DEFAULT
};

fn cms_merge(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let target = db.peek_as::<CountMin>(&args[1])?.ok_or(MISSING)?;
    let (count, rest) = (parse_i64(&args[2]).ok_or("CMS: invalid numkeys")?, args.from(3));
    let count = usize::try_from(count).ok().filter(|count| *count > 0);
    let count = count.ok_or("CMS: Number of keys must be positive")?;
    match position(rest, "weights") {
        None if count != rest.len() => return Err("CMS: wrong number of keys".into()),
        Some(at) if at != count || rest.len() != 2 * count + 1 => {
            return Err("CMS: wrong number of keys/weights".into());
        }
        _ => {}
    }
    let mut sources = Vec::with_capacity(count);
    for index in 0..count {
        let weight = rest.get(count + 1 + index).map_or(Some(1), parse_i64);
        let weight = weight.ok_or("CMS: invalid weight value")?;
        let source = db.get::<CountMin>(&rest[index])?.ok_or(MISSING)?;
        if (source.width(), source.depth()) != (target.width(), target.depth()) {
            return Err("CMS: width/depth is not equal".into());
        }
        sources.push((&**source, weight));
    }
    db.offload_write(count.saturating_mul(target.width() * target.depth()) / CELLS_PER_ELEMENT)?;
    let sum = target.weighted_sum(&sources).ok_or("CMS: MERGE overflow")?;
    note_write(db, Needs::Module);
    let mut target = db.edit::<CountMin>(&args[1])?.ok_or(MISSING)?;
    *target = CountMin::new(sum);
    target.changed(Event::module("cms.merge"));
    reply.ok();
    Ok(())
}

const CMS_INFO: Command = Command {
    name: "cms.info",
    syntax: "key",
    summary: "Describes a count-min sketch.",
    arity: Exactly(2),
    flags: READS_FAST,
    keys: FIRST_KEY_INSPECTED,
    run: cms_info,
    ..Command::DEFAULT
};

fn cms_info(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let sketch = db.get::<CountMin>(&args[1])?.ok_or(MISSING)?;
    let (width, depth) = (sketch.width() as u64, sketch.depth() as u64);
    reply.map(3);
    reply_figures(&[("width", width), ("depth", depth), ("count", sketch.total())], reply);
    Ok(())
}
