//! Scalable Bloom filters.

use super::*;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::sketch::bloom::{Filter, Layer};
use ostraca_storage::sketch::{Bloom, Refusal};
use ostraca_text::{parse_f64, parse_i64};

pub(super) const COMMANDS: &[Command] =
    &[BF_RESERVE, BF_ADD, BF_MADD, BF_INSERT, BF_EXISTS, BF_MEXISTS, BF_CARD, BF_INFO, BF_DEBUG];

/// A larger rate is served as this one.
const LARGEST_ERROR_RATE: f64 = 0.25;

struct Parameters {
    error_rate: f64,
    capacity: u64,
    expansion: u32,
    scales: bool,
}

impl Parameters {
    fn defaults(db: &Keyspace) -> Self {
        let config = db.config();
        Self {
            error_rate: config.bf_error_rate,
            capacity: config.bf_initial_size,
            expansion: config.bf_expansion_factor,
            scales: true,
        }
    }

    /// Makes the filter in a key that is missing.
    fn reserve(&self, db: &mut Keyspace, key: &[u8], event: Event) -> Outcome {
        let error_rate = self.error_rate.min(LARGEST_ERROR_RATE);
        let filter = Filter::new(error_rate, self.capacity, self.expansion, self.scales, room(db));
        db.store(key, Bloom::new(filter.map_err(refusal)?), event);
        note_write(db, Needs::Module);
        // The capital E keeps this from being taken for the first release's form.
        let (rate, capacity) = (format!("{error_rate:E}"), self.capacity.to_string());
        let expansion = self.expansion.to_string();
        let mut words = vec![b"BF.RESERVE", key, rate.as_bytes(), capacity.as_bytes()];
        if self.scales || self.expansion == 0 {
            words.extend([b"EXPANSION", expansion.as_bytes()]);
        } else {
            words.push(b"NONSCALING");
        }
        db.propagate(words);
        Ok(())
    }

    /// Whether a BF.RESERVE with these parameters comes from the AOF or the stream of ostraca's first
    /// release, which made every filter in just this form.
    fn are_legacy(&self, db: &Keyspace, args: Args) -> bool {
        db.is_replay()
            && args.len() == 6
            && (&args[0] == b"BF.RESERVE" && &args[4] == b"EXPANSION")
            && &args[2] == format!("{:e}", self.error_rate.min(LARGEST_ERROR_RATE)).as_bytes()
            && db.client().session().attachments.get::<FromRedis>().is_none()
    }
}

fn refusal(refusal: Refusal) -> CommandError {
    if refusal == Refusal::Invalid { "ERR could not create filter".into() } else { NO_MEMORY }
}

fn is_error_rate(rate: &f64) -> bool {
    *rate > 0.0 && *rate < 1.0
}

/// Notes a write to a filter. The caller must propagate it next.
pub(super) fn begin_write(db: &mut Keyspace, is_legacy: bool) {
    if is_legacy { announce_write(db, Needs::Ostraca) } else { note_write(db, Needs::Module) }
}

const BF_RESERVE: Command = Command {
    name: "bf.reserve",
    syntax: "key error_rate capacity [EXPANSION expansion] [NONSCALING]",
    summary: "Creates an empty Bloom filter with an error rate and a capacity.",
    arity: AtLeast(4),
    flags: GROWS_FAST,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_CREATED,
    run: bf_reserve,
    ..Command::DEFAULT
};

fn bf_reserve(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    const RESERVED: Event = Event::module("bf.reserve");
    if args.len() > 7 {
        return Err(CommandError::Arity);
    }
    let (key, options) = (&args[1], args.from(4));
    let error_rate = parse_f64(&args[2]).ok_or("ERR bad error rate")?;
    if !is_error_rate(&error_rate) {
        return Err("ERR error rate must be in the range (0.000000, 1.000000)".into());
    }
    let capacity = match parse_i64(&args[3]).ok_or("ERR bad capacity")? {
        capacity @ 1..=LARGEST_CAPACITY => capacity as u64,
        _ => return Err(error!("ERR capacity must be in the range [1, {LARGEST_CAPACITY}]")),
    };
    let scales = position(options, "nonscaling").is_none();
    let mut parameters = Parameters { error_rate, capacity, scales, ..Parameters::defaults(db) };
    if let Some(at) = position(options, "expansion") {
        let text = options.get(at + 1).ok_or("ERR no expansion")?;
        parameters.expansion = match parse_i64(text).ok_or("ERR bad expansion")? {
            0 => 0,
            _ if !scales => return Err("Nonscaling filters cannot expand".into()),
            expansion @ 1..=LARGEST_EXPANSION => expansion as u32,
            _ => return Err(error!("ERR expansion must be in the range [0, {LARGEST_EXPANSION}]")),
        };
    }
    if db.peek_as::<Bloom>(key)?.is_some() {
        return Err(EXISTS);
    }
    if parameters.are_legacy(db, args) {
        let filter = Filter::legacy(error_rate, capacity, parameters.expansion).map_err(refusal)?;
        db.store(key, Bloom::new(filter), RESERVED);
    } else {
        parameters.reserve(db, key, RESERVED)?;
    }
    reply.ok();
    Ok(())
}

/// Answers for each item up to the first that finds the filter full, and returns how many that is.
fn add(
    db: &mut Keyspace,
    key: &[u8],
    items: Args,
    creation: Option<Parameters>,
    reply: &mut Reply,
) -> Result<usize, CommandError> {
    let is_legacy = db.peek_as::<Bloom>(key)?.map(|filter| filter.is_legacy());
    if is_legacy.is_none() {
        creation.ok_or(NOT_FOUND)?.reserve(db, key, Event::NONE)?;
    }
    let (room, is_replay) = (room(db), db.is_replay());
    let mut propagated = db.is_propagating().then(|| ArgBuffer::from_iter([b"BF.MADD", key]));
    let mut handle = db.edit::<Bloom>(key)?.ok_or(NOT_FOUND)?;
    let filter: &mut Filter = &mut handle;
    let (before, mut answers, mut takes_any) = (filter.bit_bytes(), 0, false);
    let mut has_new = false;
    for item in items.iter() {
        answers += 1;
        match filter.add(item, room.saturating_sub(filter.bit_bytes() - before)) {
            Ok(is_new) => {
                reply.boolean(is_new);
                has_new |= is_new;
                takes_any = true;
                // Even an item that seems known is passed on: a replica of the first release has
                // other false positives.
                if let Some(words) = &mut propagated {
                    words.push(item);
                }
            }
            // Redis passes on an add that it has refused too, so this is no sign of a difference.
            Err(Refusal::Full) if is_replay => reply.boolean(false),
            Err(Refusal::Full) => {
                reply.error("ERR non scaling filter is full");
                break;
            }
            Err(_) => reply.error("ERR problem inserting into filter"),
        }
    }
    if takes_any {
        handle.changed(if has_new { Event::module("bf.add") } else { Event::NONE });
        drop(handle);
        begin_write(db, is_legacy == Some(true));
        if let Some(words) = propagated {
            db.propagate(words.args().iter());
        }
    }
    Ok(answers)
}

const BF_ADD: Command = Command {
    name: "bf.add",
    syntax: "key item",
    summary: "Adds an item to a Bloom filter, which is created if missing.",
    arity: Exactly(3),
    flags: GROWS_BRIEFLY,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_ADDED_TO,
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
    flags: GROWS,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_ADDED_TO,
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
    syntax: "key [CAPACITY capacity] [ERROR error] [EXPANSION expansion] [NOCREATE] [NONSCALING] ITEMS item [item ...]",
    summary: "Adds items to a Bloom filter, and says how to create it if missing.",
    arity: AtLeast(4),
    flags: GROWS,
    growth: Growth::Unbounded,
    keys: FIRST_KEY_ADDED_TO,
    run: bf_insert,
    ..Command::DEFAULT
};

fn bf_insert(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (mut parameters, mut creates) = (Parameters::defaults(db), true);
    let mut words = args.from(2).iter();
    while let Some(option) = words.next() {
        let mut value = || words.next().ok_or(CommandError::Arity);
        // The module tells the options apart by their first letters, and so its stream may too.
        match *Word::new(&option[..option.len().min(3)]) {
            [b'i', ..] => break,
            [b'n', _, b'c'] => creates = false,
            [b'n', ..] => parameters.scales = false,
            [b'e', b'r', ..] => {
                let rate = parse_f64(value()?).filter(is_error_rate);
                parameters.error_rate = rate.ok_or("Bad error rate")?;
            }
            [b'e', ..] => {
                let expansion = integer_or(value()?, 0..=LARGEST_EXPANSION, "Bad expansion")?;
                parameters.expansion = expansion as u32;
            }
            [b'c', ..] => {
                parameters.capacity =
                    integer_or(value()?, 1..=LARGEST_CAPACITY, "Bad capacity")? as u64;
            }
            _ => return Err("Unknown argument received".into()),
        }
    }
    let items = args.from(args.len() - words.len());
    if items.is_empty() {
        return Err(CommandError::Arity);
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
    flags: READS_BRIEFLY,
    keys: FIRST_KEY_READ,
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
    flags: READS,
    keys: FIRST_KEY_READ,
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
    flags: READS_FAST,
    keys: FIRST_KEY_INSPECTED,
    run: bf_card,
    ..Command::DEFAULT
};

fn bf_card(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    reply.integer(db.get::<Bloom>(&args[1])?.map_or(0, |filter| filter.items()) as i64);
    Ok(())
}

const BF_INFO: Command = Command {
    name: "bf.info",
    syntax: "key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]",
    summary: "Describes a Bloom filter.",
    arity: AtLeast(2),
    flags: READS_FAST,
    keys: FIRST_KEY_INSPECTED,
    run: bf_info,
    ..Command::DEFAULT
};

fn bf_info(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 3 {
        return Err(CommandError::Arity);
    }
    let filter = db.get::<Bloom>(&args[1])?.ok_or(NOT_FOUND)?;
    let layers = filter.layers().len() as u64;
    let mut fields = vec![
        ("CAPACITY", "Capacity", Some(filter.capacity())),
        // This is the size that it has in Redis.
        ("SIZE", "Size", Some(32 + 64 * layers + filter.bit_bytes())),
        ("FILTERS", "Number of filters", Some(layers)),
        ("ITEMS", "Number of items inserted", Some(filter.items())),
        ("EXPANSION", "Expansion rate", filter.scales().then(|| filter.expansion().into())),
    ];
    fields.retain(|field| args.get(2).is_none_or(|word| is(word, field.0)));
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

const BF_DEBUG: Command = Command {
    name: "bf.debug",
    syntax: "key",
    summary: "Describes each layer of a Bloom filter.",
    arity: Exactly(2),
    flags: READS,
    keys: FIRST_KEY_INSPECTED,
    run: bf_debug,
    ..Command::DEFAULT
};

fn bf_debug(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let filter = db.get::<Bloom>(&args[1])?.ok_or(NOT_FOUND)?;
    reply.array(1 + filter.layers().len());
    reply.bulk(format!("size:{}", filter.items()));
    for Layer { shape, bits } in filter.layers() {
        reply.bulk(format!(
            "bytes:{} bits:{} hashes:{} hashwidth:{} capacity:{} size:{} ratio:{}",
            bits.size(),
            shape.bits,
            shape.hashes,
            filter.hash_width(),
            shape.capacity,
            shape.items,
            six_digits(shape.error_rate),
        ));
    }
    Ok(())
}

/// A rate between 0 and 1, as C's `%g` shows it.
fn six_digits(rate: f64) -> String {
    let text = format!("{rate:.5e}");
    let rounded: f64 = text.parse().unwrap_or(rate);
    match text.split_once("e-").filter(|_| rounded < 1e-4) {
        Some((digits, exponent)) => {
            format!("{}e-{exponent:0>2}", digits.trim_end_matches('0').trim_end_matches('.'))
        }
        None => rounded.to_string(),
    }
}
