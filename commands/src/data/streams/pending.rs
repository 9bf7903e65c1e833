//! A group's pending entries: acknowledging, releasing and listing them.

use super::claim::is_idle;
use super::deliveries::MOST_DELIVERIES;
use super::{edit_with_group, ids, no_group, trim, write_each};
use crate::prelude::*;
use ostraca_storage::stream::{Group as ConsumerGroup, Id, Pending, Stream};

pub(super) const COMMANDS: &[Command] = &[XACK, XNACK, XPENDING];

const XACK: Command = Command {
    name: "xack",
    syntax: "key group id [id ...]",
    summary: "Acknowledges entries, which then stop being pending.",
    arity: AtLeast(4),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: xack,
    ..Command::DEFAULT
};

fn xack(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    db.inspect(&args[1]);
    let mut acknowledged = 0;
    if let Some(mut stream) = db.edit::<Stream>(&args[1])?
        && let Some(group) = stream.group_mut(&args[2])
    {
        acknowledged =
            ids::all(args.from(3))?.into_iter().filter(|&id| group.acknowledge(id)).count();
        if acknowledged > 0 {
            stream.changed_unwatched(Event::NONE);
        }
    }
    reply.count(acknowledged);
    Ok(())
}

const XNACK: Command = Command {
    name: "xnack",
    syntax: "key group <SILENT | FAIL | FATAL> IDS numids id [id ...] [RETRYCOUNT count] \
        [FORCE]",
    summary: "Gives pending entries up, for any consumer to claim at once.",
    arity: AtLeast(7),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: xnack,
    ..Command::DEFAULT
};

fn xnack(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut stream = edit_with_group(db, args)?;
    let recount: fn(u64) -> u64 = match &*Word::new(&args[3]) {
        b"silent" => |deliveries| deliveries.saturating_sub(1),
        b"fail" => |deliveries| deliveries,
        b"fatal" => |_| MOST_DELIVERIES,
        _ => return Err("ERR mode must be SILENT, FAIL, or FATAL".into()),
    };
    let (mut options, mut texts, mut retries, mut force) =
        (Options::new(args, 4), None, None, false);
    while let Some(word) = options.word() {
        match (&*word, options.rest().len()) {
            (b"ids", 1..) => {
                let count = integer_or(
                    options.value()?,
                    1..=i32::MAX.into(),
                    "ERR numids must be a positive integer",
                )?;
                texts = Some(
                    options
                        .take(count as usize)
                        .or(Err("ERR number of IDs doesn't match numids"))?,
                );
            }
            (b"retrycount", 1..) => {
                retries = Some(trim::natural(
                    options.value()?,
                    "ERR Invalid RETRYCOUNT value, must be >= 0",
                )?)
            }
            (b"force", _) => force = true,
            _ => {
                return Err(CommandError::quoting(
                    "ERR Unrecognized XNACK option '",
                    options.last(),
                    "'",
                ));
            }
        }
    }
    let mut released = 0;
    for id in ids::all(texts.ok_or("ERR syntax error, expected IDS keyword")?)? {
        let forced = (force && stream.get(id).is_some()).then_some(0);
        if let Some(group) = stream.group_mut(&args[2])
            && let Some(deliveries) = group.pending(id).map(|pending| pending.deliveries).or(forced)
        {
            group.release(id, retries.unwrap_or(recount(deliveries)));
            released += 1;
        }
    }
    if released > 0 {
        stream.changed_unwatched(Event::NONE);
    }
    reply.count(released);
    Ok(())
}

fn group<'d>(db: &'d Keyspace, args: Args) -> Result<&'d ConsumerGroup, CommandError> {
    let group = db.get::<Stream>(&args[1])?.and_then(|stream| stream.group(&args[2]));
    group.ok_or_else(|| no_group(&args[1], &args[2], ""))
}

fn summarise(group: &ConsumerGroup, reply: &mut Reply) {
    reply.array(4);
    reply.count(group.pending_count());
    let Some(((first, _), last)) = group.pending_from(Id::ZERO).next().zip(group.last_pending())
    else {
        reply.null();
        reply.null();
        return reply.null_array();
    };
    ids::write(reply, first);
    ids::write(reply, last);
    let busy = group.consumers().filter(|(_, consumer)| consumer.pending_count() > 0);
    write_each(reply, busy, |reply, (name, consumer)| {
        reply.array(2);
        reply.bulk(name);
        reply.bulk_integer(consumer.pending_count());
    });
}

const XPENDING: Command = Command {
    name: "xpending",
    syntax: "key group [[IDLE min-idle-time] start end count [consumer]]",
    summary: "Sums up a group's pending entries, or lists them.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: xpending,
    ..Command::DEFAULT
};

fn xpending(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (least_idle, rest) = match args.len() {
        3 => return group(db, args).map(|group| summarise(group, reply)),
        6..=9 if is(&args[3], "IDLE") => (integer(&args[4])?, args.from(5)),
        6..=9 => (0, args.from(3)),
        _ => return Err(CommandError::Syntax),
    };
    let count = integer(rest.get(2).ok_or(CommandError::Syntax)?)?.max(0) as usize;
    let (start, end) = (ids::start(&rest[0])?, ids::end(&rest[1])?);
    let (group, now) = (group(db, args)?, db.now());
    let entries: Box<dyn Iterator<Item = (Id, &Pending)>> = match rest.get(3) {
        None => Box::new(group.pending_from(start)),
        Some(name) => {
            let ids =
                group.consumer(name).into_iter().flat_map(|consumer| consumer.pending_from(start));
            Box::new(ids.filter_map(|id| Some((id, group.pending(id)?))))
        }
    };
    let entries =
        entries.take_while(|(id, _)| *id <= end).filter(|entry| is_idle(entry.1, now, least_idle));
    write_each(reply, entries.take(count), |reply, (id, pending)| {
        reply.array(4);
        ids::write(reply, id);
        reply.bulk(pending.owner().unwrap_or_default());
        reply.integer(
            pending.owner().map_or(-1, |_| now.saturating_sub(pending.delivered_at).max(0)),
        );
        reply.integer(pending.deliveries as i64);
    });
    Ok(())
}
