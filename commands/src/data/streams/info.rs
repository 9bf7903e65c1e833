//! XINFO: describing a stream, its groups and their consumers.

use super::{ids, named_group, write_each, write_entry};
use crate::prelude::*;
use ostraca_storage::stream::{Consumer, Group as ConsumerGroup, Id, Stream};

pub(super) const COMMANDS: &[Command] = &[XINFO];

const XINFO: Command = Command {
    name: "xinfo",
    summary: "Describes a stream.",
    subcommands: &[XINFO_CONSUMERS, XINFO_GROUPS, XINFO_STREAM, Command::HELP],
    ..Command::DEFAULT
};

/// How many entries, and pending entries, FULL shows unless told.
const DEFAULT_COUNT: usize = 10;

fn stream<'d>(db: &'d Keyspace, args: Args) -> Result<&'d Stream, CommandError> {
    db.get(&args[2])?.ok_or(CommandError::NoSuchKey)
}

/// Writes a field's name, and returns the reply for its value.
fn field<'r>(reply: &'r mut Reply, name: &str) -> &'r mut Reply {
    reply.bulk(name);
    reply
}

const XINFO_CONSUMERS: Command = Command {
    name: "consumers",
    syntax: "key group",
    summary: "Lists a group's consumers.",
    arity: Exactly(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(2, Access::READS)],
    run: xinfo_consumers,
    ..Command::DEFAULT
};

fn xinfo_consumers(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let since = |time: i64| db.now().saturating_sub(time).max(0);
    write_each(
        reply,
        named_group(stream(db, args)?, args)?.consumers(),
        |reply, (name, consumer)| {
            reply.map(4);
            field(reply, "name").bulk(name);
            field(reply, "pending").count(consumer.pending_count());
            field(reply, "idle").integer(since(consumer.seen_at));
            field(reply, "inactive").integer(if consumer.active_at == -1 {
                -1
            } else {
                since(consumer.active_at)
            });
        },
    );
    Ok(())
}

fn write_progress(reply: &mut Reply, stream: &Stream, group: &ConsumerGroup) {
    ids::write(field(reply, "last-delivered-id"), group.last_delivered);
    let entries_read = group.entries_read.map(|read| read as i64);
    for (name, number) in [("entries-read", entries_read), ("lag", stream.lag(group))] {
        match number {
            Some(number) => field(reply, name).integer(number),
            None => field(reply, name).null(),
        }
    }
}

const XINFO_GROUPS: Command = Command {
    name: "groups",
    syntax: "key",
    summary: "Lists a stream's consumer groups.",
    arity: Exactly(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(2, Access::READS)],
    run: xinfo_groups,
    ..Command::DEFAULT
};

fn xinfo_groups(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let stream = stream(db, args)?;
    write_each(reply, stream.groups(), |reply, (name, group)| {
        reply.map(6);
        field(reply, "name").bulk(name);
        field(reply, "consumers").count(group.consumers().len());
        field(reply, "pending").count(group.pending_count());
        write_progress(reply, stream, group);
    });
    Ok(())
}

const XINFO_STREAM: Command = Command {
    name: "stream",
    syntax: "key [FULL [COUNT count]]",
    summary: "Describes a stream, and with FULL its entries and groups.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(2, Access::READS)],
    run: xinfo_stream,
    ..Command::DEFAULT
};

fn xinfo_stream(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let stream = stream(db, args)?;
    let full = match args.len() {
        3 => None,
        4 if is(&args[3], "FULL") => Some(DEFAULT_COUNT),
        6 if is(&args[3], "FULL") && is(&args[4], "COUNT") => Some(match integer(&args[5])? {
            ..0 => DEFAULT_COUNT,
            0 => usize::MAX,
            count => count as usize,
        }),
        _ => return Err(CommandError::subcommand_syntax(args)),
    };
    reply.map(if full.is_some() { 15 } else { 16 });
    write_counters(reply, stream, db.now());
    if let Some(count) = full {
        write_each(field(reply, "entries"), stream.entries().take(count), write_entry);
        write_each(field(reply, "groups"), stream.groups(), |reply, group| {
            write_group(reply, stream, group, count)
        });
        return Ok(());
    }
    field(reply, "groups").count(stream.groups().len());
    for (name, entry) in
        [("first-entry", stream.entries().next()), ("last-entry", stream.entries().next_back())]
    {
        match entry {
            Some(entry) => write_entry(field(reply, name), entry),
            None => field(reply, name).null(),
        }
    }
    Ok(())
}

fn write_counters(reply: &mut Reply, stream: &Stream, now: i64) {
    let (counters, producers) = (stream.counters(), stream.producers());
    let (tracked_producers, tracked_messages) = producers.tracked(now as u64);
    field(reply, "length").integer(stream.len() as i64);
    // Clients require both. The index here is one list, above the nodes.
    field(reply, "radix-tree-keys").count(stream.nodes().len());
    field(reply, "radix-tree-nodes").count(stream.nodes().len() + 1);
    ids::write(field(reply, "last-generated-id"), counters.last_id);
    ids::write(field(reply, "max-deleted-entry-id"), counters.max_deleted_id);
    field(reply, "entries-added").integer(counters.entries_added as i64);
    ids::write(field(reply, "recorded-first-entry-id"), stream.first_id());
    field(reply, "idmp-duration").integer(producers.duration_seconds() as i64);
    field(reply, "idmp-maxsize").integer(producers.max_size() as i64);
    field(reply, "pids-tracked").count(tracked_producers);
    field(reply, "iids-tracked").count(tracked_messages);
    field(reply, "iids-added").integer(producers.added as i64);
    field(reply, "iids-duplicates").integer(producers.duplicates as i64);
}

fn write_group(
    reply: &mut Reply,
    stream: &Stream,
    (name, group): (&[u8], &ConsumerGroup),
    count: usize,
) {
    reply.map(8);
    field(reply, "name").bulk(name);
    write_progress(reply, stream, group);
    field(reply, "pel-count").count(group.pending_count());
    field(reply, "nacked-count").count(group.released().count());
    write_each(
        field(reply, "pending"),
        group.pending_from(Id::ZERO).take(count),
        |reply, (id, pending)| {
            reply.array(4);
            ids::write(reply, id);
            reply.bulk(pending.owner().unwrap_or_default());
            reply.integer(pending.delivered_at);
            reply.integer(pending.deliveries as i64);
        },
    );
    write_each(field(reply, "consumers"), group.consumers(), |reply, consumer| {
        write_consumer(reply, group, consumer, count)
    });
}

fn write_consumer(
    reply: &mut Reply,
    group: &ConsumerGroup,
    (name, consumer): (&[u8], &Consumer),
    count: usize,
) {
    reply.map(5);
    field(reply, "name").bulk(name);
    field(reply, "seen-time").integer(consumer.seen_at);
    field(reply, "active-time").integer(consumer.active_at);
    field(reply, "pel-count").count(consumer.pending_count());
    let own = consumer.pending_from(Id::ZERO).filter_map(|id| Some((id, group.pending(id)?)));
    write_each(field(reply, "pending"), own.take(count), |reply, (id, pending)| {
        reply.array(3);
        ids::write(reply, id);
        reply.integer(pending.delivered_at);
        reply.integer(pending.deliveries as i64);
    });
}
