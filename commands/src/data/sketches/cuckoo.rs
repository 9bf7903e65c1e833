//! Cuckoo filters, which can also count and remove an item.

use super::*;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::sketch::cuckoo::{Filter, HEADER_BYTES, Shape};
use ostraca_storage::sketch::{Cuckoo, Refusal};
use ostraca_text::parse_i64;

pub(super) const COMMANDS: &[Command] = &[
    CF_RESERVE,
    CF_ADD,
    CF_ADDNX,
    CF_INSERT,
    CF_INSERTNX,
    CF_EXISTS,
    CF_MEXISTS,
    CF_COUNT,
    CF_DEL,
    CF_COMPACT,
    CF_INFO,
    CF_DEBUG,
    CF_SCANDUMP,
    CF_LOADCHUNK,
];

/// Makes the filter in a key that is missing.
fn reserve(db: &mut Keyspace, key: &[u8], shape: Shape, event: Event) -> Outcome {
    db.store(key, Cuckoo::new(Filter::new(shape, room(db)).or(Err(NO_MEMORY))?), event);
    note_write(db, Needs::Module);
    // This is the least capacity that gives so many buckets, and so is not above the limit.
    let capacity = (shape.buckets / 2 + 1) * u64::from(shape.bucket_size);
    let numbers =
        [capacity, shape.bucket_size.into(), shape.most_kicks.into(), shape.expansion.into()];
    let numbers = numbers.map(|number| number.to_string());
    let [capacity, size, kicks, expansion] = numbers.each_ref().map(String::as_bytes);
    let options: [&[u8]; _] =
        [b"BUCKETSIZE", size, b"MAXITERATIONS", kicks, b"EXPANSION", expansion];
    db.propagate([&[b"CF.RESERVE", key, capacity], &options[..]].concat());
    Ok(())
}

fn default_shape(db: &Keyspace, capacity: u64) -> Shape {
    let config = db.config();
    let size = config.cf_bucket_size as u8;
    Shape::new(capacity, size, config.cf_max_iterations, config.cf_expansion_factor)
}

/// How many slots the search for one item may look at.
fn searched_slots(shape: Shape, layers: usize) -> usize {
    layers * 2 * usize::from(shape.bucket_size)
}

/// The cost of adding so many items to a filter that has `layers` before them.
fn insertion_cost(shape: Shape, layers: usize, items: usize) -> usize {
    // Only an item whose buckets are full displaces others.
    const ITEMS_PER_DISPLACEMENT: usize = 8;
    let size = usize::from(shape.bucket_size);
    // Layers that do not grow can become many within one command.
    let added = if shape.expansion == 1 { items / (shape.buckets as usize * size) } else { 0 };
    let displacing = usize::from(shape.most_kicks) * size / ITEMS_PER_DISPLACEMENT;
    items.saturating_mul(searched_slots(shape, layers + added) + displacing) / CELLS_PER_ELEMENT
}

/// Each fingerprint in a later layer looks for a free slot in the earlier ones.
fn compaction_cost(filter: &Filter) -> usize {
    let (layers, shape) = (filter.layers(), filter.shape());
    let slots = filter.bytes() as usize - layers[0].size();
    slots.saturating_mul(searched_slots(shape, layers.len() / 2)) / CELLS_PER_ELEMENT
}

/// The filter in which a read looks for so many items. A key of another type holds no item.
fn searched<'d>(
    db: &'d Keyspace,
    key: &[u8],
    items: usize,
    reply: &Reply,
) -> Result<Option<&'d Cuckoo>, CommandError> {
    let filter = db.get::<Cuckoo>(key).ok().flatten();
    let slots = filter.map_or(0, |it| searched_slots(it.shape(), it.layers().len()));
    db.offload_read(items.saturating_mul(slots) / CELLS_PER_ELEMENT, reply)?;
    Ok(filter)
}

/// The number after a keyword, if that is there.
fn option(options: Args, name: &str, least: i64, most: i64) -> Result<Option<u16>, CommandError> {
    let Some(at) = position(options, name) else { return Ok(None) };
    match options.get(at + 1).and_then(parse_i64) {
        Some(value) if (least..=most).contains(&value) => Ok(Some(value as u16)),
        Some(_) => Err(error!("{name}: value must be in the range [{least}, {most}]")),
        None => Err(error!("Couldn't parse {name}")),
    }
}

const CF_RESERVE: Command = Command {
    name: "cf.reserve",
    syntax: "key capacity [BUCKETSIZE bucketsize] [MAXITERATIONS maxiterations] [EXPANSION expansion]",
    summary: "Creates an empty cuckoo filter.",
    arity: AtLeast(3),
    flags: GROWS_FAST,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_CREATED,
    run: cf_reserve,
    ..Command::DEFAULT
};

fn cf_reserve(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(CommandError::Arity);
    }
    let (options, config) = (args.from(3), db.config());
    let capacity = parse_i64(&args[2]).ok_or("Bad capacity")?;
    let kicks = option(options, "MAXITERATIONS", 1, 65_535)?.unwrap_or(config.cf_max_iterations);
    let size = option(options, "BUCKETSIZE", 1, 255)?.unwrap_or(config.cf_bucket_size);
    let expansion = option(options, "EXPANSION", 0, LARGEST_EXPANSION)?;
    let expansion = expansion.unwrap_or(config.cf_expansion_factor);
    if !(2 * i64::from(size)..=LARGEST_CAPACITY).contains(&capacity) {
        return Err(error!("Capacity must be in the range [2 * BUCKETSIZE, {LARGEST_CAPACITY}]"));
    }
    if db.peek_as::<Cuckoo>(&args[1])?.is_some() {
        return Err(EXISTS);
    }
    let shape = Shape::new(capacity as u64, size as u8, kicks, expansion);
    reserve(db, &args[1], shape, Event::module("cf.reserve"))?;
    reply.ok();
    Ok(())
}

/// Tells `answer` whether each item went in. A missing filter is made with `capacity`, if there is one.
fn insert(
    db: &mut Keyspace,
    key: &[u8],
    items: Args,
    capacity: Option<u64>,
    skips_known: bool,
    mut answer: impl FnMut(Result<bool, Refusal>),
) -> Outcome {
    let (layers, config) = (db.peek_as::<Cuckoo>(key)?.map(|it| it.layers().len()), db.config());
    let most_layers = if db.is_replay() { usize::MAX } else { config.cf_max_expansions };
    if layers.is_none() {
        let capacity = capacity.ok_or(NOT_FOUND)?;
        if capacity < 2 * u64::from(config.cf_bucket_size) {
            return Err("ERR Could not create filter".into());
        }
        reserve(db, key, default_shape(db, capacity), Event::NONE)?;
    }
    if layers.unwrap_or(1) >= most_layers {
        return Err("Maximum expansions reached".into());
    }
    note_write(db, Needs::Module);
    let head = || ArgBuffer::from_iter([b"CF.INSERT", key, b"ITEMS"]);
    let (room, mut propagated) = (room(db), db.is_propagating().then(head));
    let mut handle = db.edit::<Cuckoo>(key)?.ok_or(NOT_FOUND)?;
    let filter: &mut Filter = &mut handle;
    let (before, mut has_new) = (filter.bytes(), false);
    for item in items.iter() {
        if skips_known && filter.contains(item) {
            answer(Ok(false));
            continue;
        }
        let outcome = filter.add(item, room.saturating_sub(filter.bytes() - before));
        has_new |= outcome.is_ok();
        if let Some(words) = propagated.as_mut().filter(|_| outcome.is_ok()) {
            words.push(item);
        }
        answer(outcome.map(|()| true));
    }
    if has_new {
        handle.changed(Event::module("cf.add"));
        if let Some(words) = propagated {
            handle.propagate(words.args().iter());
        }
    }
    Ok(())
}

const CF_ADD: Command = Command {
    name: "cf.add",
    syntax: "key item",
    summary: "Adds a copy of an item to a cuckoo filter, which is created if missing.",
    arity: Exactly(3),
    flags: GROWS_BRIEFLY,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_ADDED_TO,
    run: add::<false>,
    ..Command::DEFAULT
};

const CF_ADDNX: Command = Command {
    name: "cf.addnx",
    syntax: "key item",
    summary: "Adds an item to a cuckoo filter, unless it seems to be there.",
    arity: Exactly(3),
    flags: GROWS_BRIEFLY,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_ADDED_TO,
    run: add::<true>,
    ..Command::DEFAULT
};

fn add<const NX: bool>(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (capacity, mut outcome) = (db.config().cf_initial_size, Ok(false));
    insert(db, &args[1], args.from(2), Some(capacity), NX, |it| outcome = it)?;
    reply.boolean(outcome.map_err(|refusal| match refusal {
        Refusal::Full => "Filter is full",
        _ => "ERR Insufficient memory",
    })?);
    Ok(())
}

const CF_INSERT: Command = Command {
    name: "cf.insert",
    syntax: "key [CAPACITY capacity] [NOCREATE] ITEMS item [item ...]",
    summary: "Adds items to a cuckoo filter, and says how to create it if missing.",
    arity: AtLeast(4),
    flags: GROWS_OR_OFFLOADS,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_ADDED_TO,
    run: add_many::<false>,
    ..Command::DEFAULT
};

const CF_INSERTNX: Command = Command {
    name: "cf.insertnx",
    syntax: "key [CAPACITY capacity] [NOCREATE] ITEMS item [item ...]",
    summary: "Adds those of some items to a cuckoo filter that do not seem to be there.",
    arity: AtLeast(4),
    flags: GROWS_OR_OFFLOADS,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_ADDED_TO,
    run: add_many::<true>,
    ..Command::DEFAULT
};

fn add_many<const NX: bool>(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (mut capacity, mut creates) = (db.config().cf_initial_size, true);
    let least = 2 * i64::from(db.config().cf_bucket_size);
    let mut words = args.from(2).iter();
    while let Some(option) = words.next() {
        match option.first().map(u8::to_ascii_lowercase) {
            Some(b'i') => break,
            Some(b'n') => creates = false,
            Some(b'c') => {
                let text = words.next().ok_or(CommandError::Arity)?;
                let number = parse_i64(text).ok_or("Bad capacity")?;
                if !(least..=LARGEST_CAPACITY).contains(&number) {
                    return Err(error!(
                        "Capacity must be in the range [cf-bucket-size * 2, {LARGEST_CAPACITY}]"
                    ));
                }
                capacity = number as u64;
            }
            _ => return Err("Unknown argument received".into()),
        }
    }
    let items = args.from(args.len() - words.len());
    if items.is_empty() {
        return Err(CommandError::Arity);
    }
    let (shape, layers) = match db.peek_as::<Cuckoo>(&args[1])? {
        Some(filter) => (filter.shape(), filter.layers().len()),
        None => (default_shape(db, capacity), 1),
    };
    db.offload_write(insertion_cost(shape, layers, items.len()))?;
    reply.array(items.len());
    insert(db, &args[1], items, creates.then_some(capacity), NX, |outcome| {
        if reply.is_resp3() && !NX {
            reply.boolean(outcome.is_ok());
        } else {
            reply.integer(outcome.map_or(-1, i64::from));
        }
    })
}

const CF_EXISTS: Command = Command {
    name: "cf.exists",
    syntax: "key item",
    summary: "Tells whether an item may be in a cuckoo filter.",
    arity: Exactly(3),
    flags: READS_BRIEFLY,
    keys: FIRST_KEY_READ,
    run: cf_exists,
    ..Command::DEFAULT
};

fn cf_exists(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let filter = searched(db, &args[1], args.len() - 2, reply)?;
    for item in args.from(2).iter() {
        reply.boolean(filter.is_some_and(|filter| filter.contains(item)));
    }
    Ok(())
}

const CF_MEXISTS: Command = Command {
    name: "cf.mexists",
    syntax: "key item [item ...]",
    summary: "Tells whether each of some items may be in a cuckoo filter.",
    arity: AtLeast(3),
    flags: READS,
    keys: FIRST_KEY_READ,
    run: cf_mexists,
    ..Command::DEFAULT
};

fn cf_mexists(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    reply.array(args.len() - 2);
    cf_exists(db, args, reply)
}

const CF_COUNT: Command = Command {
    name: "cf.count",
    syntax: "key item",
    summary: "Estimates how many copies of an item a cuckoo filter has.",
    arity: Exactly(3),
    flags: READS_BRIEFLY,
    keys: FIRST_KEY_READ,
    run: cf_count,
    ..Command::DEFAULT
};

fn cf_count(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let filter = searched(db, &args[1], 1, reply)?;
    reply.count(filter.map_or(0, |filter| filter.count(&args[2])));
    Ok(())
}

const CF_DEL: Command = Command {
    name: "cf.del",
    syntax: "key item",
    summary: "Removes one copy of an item from a cuckoo filter.",
    arity: Exactly(3),
    flags: &[Write, Module, Offloads],
    keys: &[Keys::at(1, Access::READS_AND_DELETES)],
    run: cf_del,
    ..Command::DEFAULT
};

fn cf_del(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let filter = db.peek_as::<Cuckoo>(&args[1]).ok().flatten().ok_or("Not found")?;
    if filter.is_due_to_compact() {
        db.offload_write(compaction_cost(filter))?;
    }
    note_write(db, Needs::Module);
    let mut filter = db.edit::<Cuckoo>(&args[1])?.ok_or("Not found")?;
    let was_there = filter.remove(&args[2]);
    if was_there {
        filter.changed(Event::module("cf.del"));
    }
    reply.boolean(was_there);
    Ok(())
}

const CF_COMPACT: Command = Command {
    name: "cf.compact",
    syntax: "key",
    summary: "Moves a cuckoo filter's items to its earlier layers, and frees those that empty.",
    arity: Exactly(2),
    flags: &[Write, Module, Offloads],
    keys: FIRST_KEY_UPDATED,
    run: cf_compact,
    ..Command::DEFAULT
};

fn cf_compact(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    const MISSING: &str = "Cuckoo filter was not found";
    let filter = db.peek_as::<Cuckoo>(&args[1]).ok().flatten().ok_or(MISSING)?;
    db.offload_write(compaction_cost(filter))?;
    note_write(db, Needs::Module);
    let mut filter = db.edit::<Cuckoo>(&args[1])?.ok_or(MISSING)?;
    filter.compact(true);
    filter.changed(Event::module("cf.compact"));
    reply.ok();
    Ok(())
}

const CF_INFO: Command = Command {
    name: "cf.info",
    syntax: "key",
    summary: "Describes a cuckoo filter.",
    arity: Exactly(2),
    flags: READS_FAST,
    keys: FIRST_KEY_INSPECTED,
    run: cf_info,
    ..Command::DEFAULT
};

fn cf_info(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let filter = db.get::<Cuckoo>(&args[1])?.ok_or(NOT_FOUND)?;
    let (shape, layers) = (filter.shape(), filter.layers().len() as u64);
    let figures = [
        // This is the size that it has in Redis.
        ("Size", 40 + 16 * layers + filter.bytes()),
        ("Number of buckets", shape.buckets),
        ("Number of filters", layers),
        ("Number of items inserted", filter.items()),
        ("Number of items deleted", filter.deletions()),
        ("Bucket size", shape.bucket_size.into()),
        ("Expansion rate", shape.expansion.into()),
        ("Max iterations", shape.most_kicks.into()),
    ];
    reply.map(figures.len());
    reply_figures(&figures, reply);
    Ok(())
}

const CF_DEBUG: Command = Command {
    name: "cf.debug",
    syntax: "key",
    summary: "Describes a cuckoo filter in one line.",
    arity: Exactly(2),
    flags: READS,
    keys: FIRST_KEY_INSPECTED,
    run: cf_debug,
    ..Command::DEFAULT
};

fn cf_debug(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let filter = db.get::<Cuckoo>(&args[1])?.ok_or(NOT_FOUND)?;
    let Shape { buckets, bucket_size, most_kicks, expansion } = filter.shape();
    let (items, deletions, layers) = (filter.items(), filter.deletions(), filter.layers().len());
    reply.bulk(format!(
        "bktsize:{bucket_size} buckets:{buckets} items:{items} deletes:{deletions} \
         filters:{layers} max_iterations:{most_kicks} expansion:{expansion}"
    ));
    Ok(())
}

const CF_SCANDUMP: Command = Command {
    name: "cf.scandump",
    syntax: "key iterator",
    summary: "Reads the next piece of a cuckoo filter, for CF.LOADCHUNK.",
    arity: Exactly(3),
    flags: READS,
    keys: FIRST_KEY_READ,
    run: cf_scandump,
    ..Command::DEFAULT
};

/// An empty filter has no pieces, not even a header.
fn cf_scandump(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let iterator = integer_or(&args[2], 0..=i64::MAX, "Invalid position")?;
    let filter = db.get::<Cuckoo>(&args[1])?.ok_or(NOT_FOUND)?;
    let has_items = filter.items() > 0;
    if !(has_items && reply_chunk(db, filter.layers().iter(), iterator, reply)?) {
        let header = (has_items && iterator == 0).then(|| filter.header());
        reply.array(2);
        reply.flag(header.is_some());
        reply.bulk_or_null(header);
    }
    Ok(())
}

const CF_LOADCHUNK: Command = Command {
    name: "cf.loadchunk",
    syntax: "key iterator data",
    summary: "Restores a piece of a cuckoo filter that CF.SCANDUMP read.",
    arity: Exactly(4),
    flags: GROWS,
    growth: Growth::Large,
    keys: FIRST_KEY_UPDATED,
    run: cf_loadchunk,
    ..Command::DEFAULT
};

fn cf_loadchunk(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    const LOADED: Event = Event::module("cf.loadchunk");
    let (key, chunk) = (&args[1], &args[3]);
    let iterator = parse_i64(&args[2]).filter(|it| *it != 0).ok_or("Invalid position")?;
    if iterator == 1 {
        if db.peek_as::<Cuckoo>(key)?.is_some() {
            return Err(EXISTS);
        } else if chunk.len() != HEADER_BYTES {
            return Err("Invalid header".into());
        }
        let filter = Filter::from_header(chunk, room(db)).ok_or("Couldn't create filter!")?;
        db.store(key, Cuckoo::new(filter), LOADED);
    } else {
        let mut filter = db.edit::<Cuckoo>(key)?.ok_or(NOT_FOUND)?;
        let offset = chunk_offset(iterator, chunk).filter(|_| !chunk.is_empty());
        if !offset.is_some_and(|offset| filter.write_slots(offset, chunk)) {
            return Err("Couldn't load chunk!".into());
        }
        filter.changed(LOADED);
    }
    note_write(db, Needs::Module);
    reply.ok();
    Ok(())
}
