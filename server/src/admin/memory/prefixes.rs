//! MEMORY PREFIXES: which families of keys take the memory.
//!
//! Invariant: the work is bounded whatever the number of keys. Each shard samples its keys in
//! proportion to their size, and the names are then grouped on the pool.

use super::folding::{Sampled, families};
use crate::admin::prelude::*;
use crate::admin::sizes;
use ostraca_keyspace::{Shard, budget};
use ostraca_storage::Entry;

/// The sample of light keys covers about this much of the data.
const SAMPLED_BYTES: f64 = (6 << 20) as f64;
/// It has at least so many keys, so a small server gets exact figures.
const FEWEST_KEYS: usize = 8192;
/// About so many heavy keys are looked at.
const HEAVY_KEYS: usize = 12_000;
/// Of a large sample, one name is kept for each so many bytes.
const BYTES_PER_NAME: f64 = 256.0;
const LONGEST_NAME: usize = 256;

pub(super) const MEMORY_PREFIXES: Command = Command {
    name: "prefixes",
    syntax: "[COUNT count]",
    summary: "Estimates the keys and bytes under each key prefix, largest first.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    categories: Categories::KEYSPACE.union(Categories::DANGEROUS),
    run: Run::EachShard(memory_prefixes),
    ..Command::DEFAULT
};

fn memory_prefixes(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let count = parse_count(args);
    let shards = db.shards().filter(|_| count.is_ok());
    let weigh = sizes::weigher(db, args);
    let part: Vec<_> = shards.flat_map(|shard| sample(db, shard, weigh)).collect();
    let Some(parts) = db.gather(part) else { return Ok(()) };
    let (count, names) = (count?, parts.iter().map(Vec::len).sum::<usize>());
    db.reply_at_cost(8 * names, reply, move |reply| {
        let families = families(parts.iter().flatten().collect());
        reply.array(families.len().min(count));
        for (prefix, keys, bytes) in families.into_iter().take(count) {
            reply.array(3);
            reply.bulk(prefix);
            reply.integer(keys.round() as i64);
            reply.integer(bytes.round() as i64);
        }
    });
    Ok(())
}

fn parse_count(args: Args) -> Result<usize, CommandError> {
    let (mut options, mut count) = (Options::new(args, 2), 20);
    while let Some(word) = options.word() {
        if &*word != b"count" {
            return Err(CommandError::Syntax);
        }
        count = integer_or(options.value()?, 1..=i64::MAX, "ERR count should be greater than 0")?;
    }
    Ok(count as usize)
}

fn sample(db: &Context, shard: &Shard, weigh: impl Fn(Entry<'_>) -> usize) -> Vec<Sampled> {
    let data = budget::data_bytes(&db.engine.shared).max(1);
    let keys: usize = shard.databases.iter().map(|database| database.table.len()).sum();
    let fewest = FEWEST_KEYS / db.shard_count();
    let share = (SAMPLED_BYTES / data as f64).max(fewest as f64 / keys as f64);
    let (mut random, mut entries) = (db.random(), Vec::<(Entry, f64)>::new());
    for database in &shard.databases {
        let visit = |entry, keys| entries.push((entry, keys));
        database.table.sample_by_weight(&mut random, share, data / HEAVY_KEYS, visit);
    }
    let is_large = entries.len() > FEWEST_KEYS;
    let keep = |(entry, keys): (Entry, f64)| {
        let (name, bytes) = (entry.key(), weigh(entry) as f64);
        let chance = if is_large { (bytes / BYTES_PER_NAME).min(1.0) } else { 1.0 };
        (random.f64() < chance).then(|| Sampled {
            name: name[..name.len().min(LONGEST_NAME)].into(),
            keys: keys / chance,
            bytes: bytes * keys / chance,
        })
    };
    entries.into_iter().filter_map(keep).collect()
}
