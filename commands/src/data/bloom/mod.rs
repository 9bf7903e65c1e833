//! Scalable Bloom filters.
//!
//! Invariant: a replay builds the same filter as the original. Defaults depend on settings, and
//! whether an item fits on free memory, so the AOF and replicas get every parameter, and only the
//! items that went in.

use crate::prelude::*;
use ostraca_config::MaxmemoryPolicy;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::ValueType;
use ostraca_storage::bloom::{Bloom, Refusal};
use ostraca_storage::{Content, memory};
use ostraca_text::{parse_f64, parse_i64};

pub(super) const GROUP: Group =
    Group { name: "bf", categories: Categories::BLOOM, files: &[COMMANDS] };

const COMMANDS: &[Command] = &[
    BF_RESERVE,
    BF_ADD,
    BF_MADD,
    BF_INSERT,
    BF_EXISTS,
    BF_MEXISTS,
    BF_CARD,
    BF_INFO,
    BF_SCANDUMP,
    BF_LOADCHUNK,
];

const LARGEST_CAPACITY: i64 = 1 << 30;
const LARGEST_EXPANSION: i64 = 32_768;
/// A larger rate is served as this one.
const LARGEST_ERROR_RATE: f64 = 0.25;
/// About the bytes in one reply of BF.SCANDUMP.
const CHUNK: usize = 1 << 20;

fn not_found() -> CommandError {
    "ERR not found".into()
}

/// The bytes that a filter may grow by. Under a policy that evicts, other keys can make room.
fn room(db: &Keyspace) -> u64 {
    let config = db.config();
    match config.maxmemory {
        limit if limit == 0 || db.is_replay() => u64::MAX,
        limit if config.maxmemory_policy != MaxmemoryPolicy::NoEviction => limit,
        limit => limit.saturating_sub(memory::used() as u64),
    }
}

struct Parameters {
    error_rate: f64,
    capacity: u64,
    expansion: u32,
}

impl Parameters {
    fn defaults(db: &Keyspace) -> Self {
        let config = db.config();
        Self {
            error_rate: config.bf_error_rate,
            capacity: config.bf_initial_size,
            expansion: config.bf_expansion_factor,
        }
    }

    /// Makes the filter in a key that is missing.
    fn reserve(&self, db: &mut Keyspace, key: &[u8], event: Event) -> Outcome {
        let error_rate = self.error_rate.min(LARGEST_ERROR_RATE);
        let filter = Bloom::new(error_rate, self.capacity, self.expansion, room(db))
            .or(Err("ERR Insufficient memory to create filter"))?;
        db.store(key, filter, event);
        let [rate, capacity, expansion] =
            [format!("{error_rate:e}"), self.capacity.to_string(), self.expansion.to_string()];
        let [rate, capacity, expansion] = [&rate, &capacity, &expansion].map(String::as_bytes);
        db.propagate([b"BF.RESERVE", key, rate, capacity, b"EXPANSION", expansion]);
        Ok(())
    }
}

fn is_error_rate(rate: &f64) -> bool {
    *rate > 0.0 && *rate < 1.0
}

const BF_RESERVE: Command = Command {
    name: "bf.reserve",
    syntax: "key error_rate capacity [EXPANSION expansion] [NONSCALING]",
    summary: "Creates an empty Bloom filter with an error rate and a capacity.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Fast],
    growth: Growth::Unbounded,
    keys: &[Keys::at(1, Access::INSERTS)],
    run: bf_reserve,
    ..Command::DEFAULT
};

fn bf_reserve(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let error_rate = parse_f64(&args[2]).ok_or("ERR bad error rate")?;
    if !is_error_rate(&error_rate) {
        return Err("ERR error rate must be in the range (0.000000, 1.000000)".into());
    }
    let capacity = match parse_i64(&args[3]).ok_or("ERR bad capacity")? {
        capacity @ 1..=LARGEST_CAPACITY => capacity as u64,
        _ => return Err(error!("ERR capacity must be in the range [1, {LARGEST_CAPACITY}]")),
    };
    let (mut expansion, mut scales) = (None, true);
    let mut options = args.from(4).iter();
    while let Some(option) = options.next() {
        if option.eq_ignore_ascii_case(b"nonscaling") {
            scales = false;
        } else if option.eq_ignore_ascii_case(b"expansion") {
            let text = options.next().ok_or("ERR no expansion")?;
            expansion = Some(parse_i64(text).ok_or("ERR bad expansion")?);
        } else {
            return Err(CommandError::Syntax);
        }
    }
    let expansion = match (expansion, scales) {
        (None, true) => db.config().bf_expansion_factor,
        (None | Some(0), false) => 0,
        (Some(_), false) => return Err("Nonscaling filters cannot expand".into()),
        (Some(expansion @ 0..=LARGEST_EXPANSION), true) => expansion as u32,
        _ => return Err(error!("ERR expansion must be in the range [0, {LARGEST_EXPANSION}]")),
    };
    if db.peek_as::<Bloom>(&args[1])?.is_some() {
        return Err("ERR item exists".into());
    }
    Parameters { error_rate, capacity, expansion }.reserve(
        db,
        &args[1],
        Event::module("bf.reserve"),
    )?;
    reply.ok();
    Ok(())
}

/// Answers for each item up to the first that is refused, and returns how many answers that is.
fn add(
    db: &mut Keyspace,
    key: &[u8],
    items: Args,
    creation: Option<Parameters>,
    reply: &mut Reply,
) -> Result<usize, CommandError> {
    if db.peek_as::<Bloom>(key)?.is_none() {
        creation.ok_or_else(not_found)?.reserve(db, key, Event::NONE)?;
    }
    let room = room(db);
    let mut propagated = db.is_propagating().then(|| ArgBuffer::from_iter([b"BF.MADD", key]));
    let mut filter = db.edit::<Bloom>(key)?.ok_or_else(not_found)?;
    let (before, mut answers) = (filter.items(), 0);
    for item in items.iter() {
        answers += 1;
        let outcome = filter.add(item, room);
        match outcome {
            Ok(is_new) => reply.boolean(is_new),
            Err(Refusal::Full) => reply.error("ERR non scaling filter is full"),
            Err(Refusal::TooLarge) => reply.error("ERR problem inserting into filter"),
        }
        match outcome {
            Ok(true) => {
                if let Some(words) = &mut propagated {
                    words.push(item);
                }
            }
            Ok(false) => {}
            Err(_) => break,
        }
    }
    if filter.items() != before {
        filter.changed(Event::module("bf.add"));
        if let Some(words) = propagated {
            filter.propagate(words.args().iter());
        }
    }
    Ok(answers)
}

const BF_ADD: Command = Command {
    name: "bf.add",
    syntax: "key item",
    summary: "Adds an item to a Bloom filter, which is created if missing.",
    arity: Exactly(3),
    flags: &[Write, DenyOom, Brief],
    growth: Growth::Unbounded,
    keys: &[Keys::at(1, Access::INSERTS.union(Access::ACCESS))],
    run: bf_add,
    ..Command::DEFAULT
};

fn bf_add(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    add(db, &args[1], args.from(2), Some(Parameters::defaults(db)), reply).map(drop)
}

const BF_MADD: Command = Command {
    name: "bf.madd",
    syntax: "key item [item ...]",
    summary: "Adds items to a Bloom filter, which is created if missing.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom],
    growth: Growth::Unbounded,
    keys: &[Keys::at(1, Access::INSERTS.union(Access::ACCESS))],
    run: bf_madd,
    ..Command::DEFAULT
};

fn bf_madd(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mark = reply.mark();
    let answers = add(db, &args[1], args.from(2), Some(Parameters::defaults(db)), reply)?;
    reply.insert_array(mark, answers);
    Ok(())
}

const BF_INSERT: Command = Command {
    name: "bf.insert",
    syntax: "key [CAPACITY capacity] [ERROR error] [EXPANSION expansion] [NOCREATE] \
        [NONSCALING] ITEMS item [item ...]",
    summary: "Adds items to a Bloom filter, and says how to create it if missing.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom],
    growth: Growth::Unbounded,
    keys: &[Keys::at(1, Access::INSERTS.union(Access::ACCESS))],
    run: bf_insert,
    ..Command::DEFAULT
};

fn bf_insert(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut parameters = Parameters::defaults(db);
    let (mut creates, mut scales) = (true, true);
    let mut words = args.from(2).iter();
    while let Some(option) = words.next() {
        let mut value = || words.next().ok_or(CommandError::Arity);
        match &*Word::new(option) {
            b"items" => break,
            b"nocreate" => creates = false,
            b"nonscaling" => scales = false,
            b"error" => {
                let rate = parse_f64(value()?).filter(is_error_rate);
                parameters.error_rate = rate.ok_or("Bad error rate")?;
            }
            b"capacity" => match parse_i64(value()?) {
                Some(capacity @ 1..=LARGEST_CAPACITY) => parameters.capacity = capacity as u64,
                _ => return Err("Bad capacity".into()),
            },
            b"expansion" => match parse_i64(value()?) {
                Some(factor @ 0..=LARGEST_EXPANSION) => parameters.expansion = factor as u32,
                _ => return Err("Bad expansion".into()),
            },
            _ => return Err("Unknown argument received".into()),
        }
    }
    let items = args.from(args.len() - words.len());
    if items.is_empty() {
        return Err(CommandError::Arity);
    }
    if !scales {
        parameters.expansion = 0;
    }
    let mark = reply.mark();
    let answers = add(db, &args[1], items, creates.then_some(parameters), reply)?;
    reply.insert_array(mark, answers);
    Ok(())
}

const BF_EXISTS: Command = Command {
    name: "bf.exists",
    syntax: "key item",
    summary: "Tells whether an item may be in a Bloom filter.",
    arity: Exactly(3),
    flags: &[ReadOnly, Brief],
    keys: &[Keys::at(1, Access::READS)],
    run: bf_exists,
    ..Command::DEFAULT
};

/// A key of another type holds no item.
fn bf_exists(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let filter = db.get::<Bloom>(&args[1]).ok().flatten();
    for item in args.from(2).iter() {
        reply.boolean(filter.is_some_and(|filter| filter.contains(item)));
    }
    Ok(())
}

const BF_MEXISTS: Command = Command {
    name: "bf.mexists",
    syntax: "key item [item ...]",
    summary: "Tells whether each of some items may be in a Bloom filter.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: bf_mexists,
    ..Command::DEFAULT
};

fn bf_mexists(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    reply.array(args.len() - 2);
    bf_exists(db, args, reply)
}

const BF_CARD: Command = Command {
    name: "bf.card",
    syntax: "key",
    summary: "Counts the items that a Bloom filter took as new.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: bf_card,
    ..Command::DEFAULT
};

fn bf_card(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    reply.integer(db.get::<Bloom>(&args[1])?.map_or(0, Bloom::items) as i64);
    Ok(())
}

const BF_INFO: Command = Command {
    name: "bf.info",
    syntax: "key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]",
    summary: "Describes a Bloom filter.",
    arity: AtLeast(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::INSPECTS)],
    run: bf_info,
    ..Command::DEFAULT
};

fn bf_info(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 3 {
        return Err(CommandError::Arity);
    }
    let filter = db.get::<Bloom>(&args[1])?.ok_or_else(not_found)?;
    let mut fields = vec![
        ("CAPACITY", "Capacity", Some(filter.capacity())),
        ("SIZE", "Size", Some(filter.heap_bytes() as u64)),
        ("FILTERS", "Number of filters", Some(filter.layers() as u64)),
        ("ITEMS", "Number of items inserted", Some(filter.items())),
        ("EXPANSION", "Expansion rate", Some(filter.expansion().into()).filter(|rate| *rate > 0)),
    ];
    fields.retain(|field| {
        args.get(2).is_none_or(|word| word.eq_ignore_ascii_case(field.0.as_bytes()))
    });
    let is_named = fields.len() > 1 || reply.is_resp3();
    match fields.len() {
        0 => return Err("Invalid information value".into()),
        count if is_named => reply.map(count),
        count => reply.array(count),
    }
    for (_, name, value) in fields {
        if is_named {
            reply.status(name);
        }
        match value {
            Some(value) => reply.integer(value as i64),
            None => reply.null(),
        }
    }
    Ok(())
}

const BF_SCANDUMP: Command = Command {
    name: "bf.scandump",
    syntax: "key iterator",
    summary: "Reads the next piece of a Bloom filter, for BF.LOADCHUNK.",
    arity: Exactly(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: bf_scandump,
    ..Command::DEFAULT
};

/// The header comes with iterator 1. Bits come with one more than the offset of their end.
fn bf_scandump(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let filter = db.get::<Bloom>(&args[1])?.ok_or_else(not_found)?;
    let iterator = parse_i64(&args[2]).ok_or("Second argument must be numeric")?;
    let (next, chunk) = if iterator == 0 {
        (1, filter.header())
    } else {
        let (mut skip, mut chunk) = (iterator as usize - 1, Vec::new());
        for page in filter.pages() {
            chunk.extend_from_slice(page.get(skip..).unwrap_or_default());
            skip = skip.saturating_sub(page.len());
            if chunk.len() >= CHUNK {
                break;
            }
        }
        (if chunk.is_empty() { 0 } else { iterator + chunk.len() as i64 }, chunk)
    };
    reply.array(2);
    reply.integer(next);
    reply.bulk(chunk);
    Ok(())
}

const BF_LOADCHUNK: Command = Command {
    name: "bf.loadchunk",
    syntax: "key iterator data",
    summary: "Restores a piece of a Bloom filter that BF.SCANDUMP read.",
    arity: Exactly(4),
    flags: &[Write, DenyOom],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::UPDATES)],
    run: bf_loadchunk,
    ..Command::DEFAULT
};

fn bf_loadchunk(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    const LOADED: Event = Event::module("bf.loadchunk");
    let (key, chunk) = (&args[1], &args[3]);
    let iterator = parse_i64(&args[2]).ok_or("ERR Second argument must be numeric")?;
    db.peek_as::<Bloom>(key)?;
    if iterator == 1 {
        let Some((filter, [])) = Bloom::from_header(chunk) else {
            return Err("ERR received bad data".into());
        };
        if filter.bit_bytes() > room(db) {
            return Err("ERR Insufficient memory to create filter".into());
        }
        db.lookup_write(key).set(Content::Value(filter.into()), Deadline::Keep, LOADED);
    } else {
        let mut filter = db.edit::<Bloom>(key)?.ok_or_else(not_found)?;
        let offset = u64::try_from(iterator.saturating_sub(chunk.len() as i64 + 1));
        if !offset.is_ok_and(|offset| filter.write_bits(offset, chunk)) {
            return Err("ERR invalid offset - no link found".into());
        }
        filter.changed(LOADED);
    }
    reply.ok();
    Ok(())
}
