//! Streams: append-only sequences of entries, read by range, by blocking, or in consumer groups.
//!
//! Invariant: the AOF and replicas never get a command whose effect depends on the clock or on the
//! sizes of nodes. Deliveries are propagated as XCLAIM, and trims with an exact threshold.
//!
//! As in Redis, WATCH sees changes to entries, and not those to groups.

mod add;
mod claim;
mod delete;
mod deliveries;
mod groups;
mod ids;
mod info;
mod pending;
mod range;
mod read;
mod trim;

use crate::prelude::*;
use ostraca_keyspace::{Edit, until_nul};
use ostraca_storage::stream::{Group as ConsumerGroup, Record, Stream};

pub(super) const GROUP: Group = Group {
    name: "stream",
    categories: Categories::STREAM,
    files: &[
        add::COMMANDS,
        claim::COMMANDS,
        delete::COMMANDS,
        groups::COMMANDS,
        info::COMMANDS,
        pending::COMMANDS,
        range::COMMANDS,
        read::COMMANDS,
        trim::COMMANDS,
    ],
};

type StreamEdit<'k, 'a> = Edit<'k, 'a, Stream>;

/// Gives a stream that is about to be created the server's settings.
fn initialise(stream: &mut StreamEdit) {
    let config = stream.db().config();
    let (duration, size) = (config.stream_idmp_duration, config.stream_idmp_maxsize as u64);
    stream.producers_mut().configure(duration, size);
}

fn no_group(key: &[u8], group: &[u8], context: &str) -> CommandError {
    let [key, group] = [key, group].map(until_nul);
    let parts =
        [b"NOGROUP No such key '", key, b"' or consumer group '", group, b"'", context.as_bytes()];
    CommandError::Text(parts.concat())
}

/// The group of a subcommand, which names its key and then its group.
fn named_group<'s>(stream: &'s Stream, args: Args) -> Result<&'s ConsumerGroup, CommandError> {
    stream.group(&args[3]).ok_or_else(|| {
        let [key, group] = [&args[2], &args[3]].map(until_nul);
        let parts = [b"NOGROUP No such consumer group '", group, b"' for key name '", key, b"'"];
        CommandError::Text(parts.concat())
    })
}

/// The stream in argument 1, which must have the group in argument 2.
fn edit_with_group<'k, 'a>(
    db: &'k mut Keyspace<'a>,
    args: Args<'k>,
) -> Result<StreamEdit<'k, 'a>, CommandError> {
    let stream = db.edit::<Stream>(args.at(1))?.filter(|stream| stream.group(&args[2]).is_some());
    stream.ok_or_else(|| no_group(&args[1], &args[2], ""))
}

fn write_entry(reply: &mut Reply, entry: Record) {
    reply.array(2);
    write_id_and_fields(reply, entry);
}

fn write_id_and_fields(reply: &mut Reply, entry: Record) {
    ids::write(reply, entry.id);
    let fields = entry.fields();
    reply.array(2 * fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}

/// Writes an array of entries. One that is streamed is counted first, since its header leaves first.
fn write_entries<'s>(reply: &mut Reply, entries: impl Iterator<Item = Record<'s>> + Clone) {
    if !reply.can_stream() {
        return write_each(reply, entries, write_entry);
    }
    reply.array(entries.clone().count());
    reply.stream();
    for entry in entries {
        if reply.is_full() {
            break;
        }
        write_entry(reply, entry);
    }
}

/// Writes an array, without knowing its length beforehand.
fn write_each<T>(
    reply: &mut Reply,
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Reply, T),
) {
    let (mark, mut count) = (reply.mark(), 0);
    for item in items {
        if reply.is_full() {
            break;
        }
        write(reply, item);
        count += 1;
    }
    reply.insert_array(mark, count);
}
