//! The subcommands that look at a slot's keys. Their cost follows the slot, and not the keyspace.

use super::{ASKS, member, slot};
use crate::admin::prelude::*;
use crate::admin::sizes;
use ostraca_cluster::{SLOTS, Slot};
use ostraca_config::SlotStats;
use ostraca_protocol::Names;
use ostraca_storage::Entry;
use std::collections::HashMap;
use std::ops::RangeInclusive;

/// Reads from each shard in turn, and answers from what all have given. A bad request is refused once.
fn from_shards<T: Send + 'static>(
    db: &Context,
    part: Result<T, CommandError>,
    answer: impl FnOnce(Vec<T>) -> Outcome,
) -> Outcome {
    db.gather(part).map_or(Ok(()), |parts| answer(parts.into_iter().collect::<Result<_, _>>()?))
}

fn valid_slot(number: i64) -> Option<Slot> {
    Slot::try_from(number).ok().filter(|slot| usize::from(*slot) < SLOTS)
}

pub const COUNTKEYSINSLOT: Command = Command {
    name: "countkeysinslot",
    syntax: "slot",
    summary: "Counts this node's keys in a slot.",
    arity: Exactly(3),
    flags: &[Stale],
    run: Run::EachShard(count_keys),
    ..Command::DEFAULT
};

fn count_keys(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let part = member(server, db).and_then(|_| {
        let slot = valid_slot(integer(&args[2])?).ok_or("ERR Invalid slot")?;
        Ok(db.tables().map(|table| table.group_len(slot)).sum::<usize>())
    });
    from_shards(db, part, |counts| {
        reply.count(counts.iter().sum());
        Ok(())
    })
}

pub const GETKEYSINSLOT: Command = Command {
    name: "getkeysinslot",
    syntax: "slot count",
    summary: "Names some of this node's keys in a slot.",
    arity: Exactly(4),
    run: Run::EachShard(get_keys),
    ..COUNTKEYSINSLOT
};

fn get_keys(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let part = member(server, db).and_then(|_| {
        let (slot, count) = (integer(&args[2])?, integer(&args[3])?);
        let asked = valid_slot(slot).zip(usize::try_from(count).ok());
        let (slot, count) = asked.ok_or("ERR Invalid slot or number of keys")?;
        Ok(db.tables().flat_map(|it| it.group(slot)).take(count).map(Entry::key).collect::<Names>())
    });
    from_shards(db, part, |parts| {
        reply.bulks(parts.iter().flat_map(Names::iter).collect::<Vec<_>>().into_iter());
        Ok(())
    })
}

pub const SLOT_STATS: Command = Command {
    name: "slot-stats",
    syntax: "<SLOTSRANGE start-slot end-slot | ORDERBY metric [LIMIT limit] [ASC | DESC]>",
    summary: "Gives the keys, memory, time and traffic of this node's slots.",
    arity: AtLeast(4),
    flags: ASKS,
    run: Run::EachShard(slot_stats),
    ..Command::DEFAULT
};

const METRICS: [&str; 5] =
    ["key-count", "memory-bytes", "cpu-usec", "network-bytes-in", "network-bytes-out"];

/// The indexes of the [`METRICS`] that are on.
fn metrics(SlotStats { cpu, net, mem }: SlotStats) -> Vec<usize> {
    (0..METRICS.len()).filter(|index| [true, mem, cpu, net, net][*index]).collect()
}

struct Query {
    slots: RangeInclusive<Slot>,
    /// The metric to sort by, and whether downwards.
    order: Option<(usize, bool)>,
    limit: usize,
}

impl Query {
    fn parse(args: Args, metrics: &[usize]) -> Result<Self, CommandError> {
        if is(&args[2], "slotsrange") && args.len() == 5 {
            let (first, last) = (slot(&args[3])?, slot(&args[4])?);
            if first > last {
                return Err(error!(
                    "ERR Start slot number {first} is greater than end slot number {last}"
                ));
            }
            return Ok(Self { slots: first..=last, order: None, limit: SLOTS });
        }
        if !is(&args[2], "orderby") {
            return Err(CommandError::subcommand_syntax(args));
        }
        let metric = metrics.iter().find(|index| is(&args[3], METRICS[**index]));
        let metric = *metric.ok_or("ERR Unrecognized sort metric for ORDERBY.")?;
        let (mut options, mut limit, mut descends) = (Options::new(args, 4), None, None);
        while let Some(word) = options.word() {
            let is_repeated = match &*word {
                b"limit" => {
                    let rule =
                        "ERR Limit has to lie in between 1 and 16384 (maximum number of slots).";
                    limit.replace(integer_or(options.value()?, 1..=SLOTS as i64, rule)?).is_some()
                }
                b"asc" | b"desc" => descends.replace(&*word == b"desc").is_some(),
                _ => return Err(CommandError::Syntax),
            };
            if is_repeated {
                return Err("ERR Multiple filters of the same type are disallowed.".into());
            }
        }
        let order = Some((metric, descends.unwrap_or(true)));
        Ok(Self { slots: 0..=SLOTS as Slot - 1, order, limit: limit.unwrap_or(16) as usize })
    }
}

fn slot_stats(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let enabled = db.config().cluster_slot_stats_enabled;
    let metrics = metrics(enabled);
    let query = || member(server, db).and_then(|_| Query::parse(args, &metrics));
    let part = query().map(|query| {
        let (weigh, mut sizes) = (sizes::weigher(db, args), Vec::new());
        for table in db.tables() {
            for (slot, keys) in table.groups().filter(|(slot, _)| query.slots.contains(slot)) {
                let entries = table.group(slot).take(if enabled.mem { keys } else { 0 });
                sizes.push((slot, [keys as u64, entries.map(weigh).sum::<usize>() as u64]));
            }
        }
        sizes
    });
    from_shards(db, part, |parts| {
        let (query, routes) =
            (query()?, db.state().routes.as_deref().expect("it is in cluster mode"));
        let sizes: HashMap<_, _> = parts.into_iter().flatten().collect();
        let row = |slot| {
            let [keys, bytes] = sizes.get(&slot).copied().unwrap_or_default();
            let [nanoseconds, bytes_in, bytes_out] = routes.traffic.of(slot);
            (slot, [keys, bytes, nanoseconds / 1000, bytes_in, bytes_out])
        };
        let mut rows: Vec<_> =
            query.slots.filter(|slot| routes.is_in_shard(*slot)).map(row).collect();
        if let Some((metric, descends)) = query.order {
            rows.sort_by_key(
                |(_, values)| if descends { u64::MAX - values[metric] } else { values[metric] },
            );
        }
        rows.truncate(query.limit);
        reply.array(rows.len());
        for (slot, values) in rows {
            reply.array(2);
            reply.integer(slot.into());
            reply.map(metrics.len());
            for metric in &metrics {
                reply.bulk(METRICS[*metric]);
                reply.integer(values[*metric] as i64);
            }
        }
        Ok(())
    })
}
