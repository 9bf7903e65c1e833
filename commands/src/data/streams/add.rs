//! Adding entries, at most once for idempotent producers, and setting a stream's counters.

use super::ids::{self, Wanted};
use super::initialise;
use super::trim::{self, TrimOptions, Trimmed};
use crate::prelude::*;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::stream::{
    Counters, Id, LARGEST_ENTRY, NodeLimits, Producers, Stream, Trim, content_id,
};

pub(super) const COMMANDS: &[Command] = &[XADD, XIDMPRECORD, XCFGSET, XSETID];

struct Addition<'r> {
    creates: bool,
    trim: Option<Trim>,
    producer: Option<&'r [u8]>,
    /// The producer's name for the message, unless its content names it.
    message: Option<&'r [u8]>,
    id: Wanted,
    fields: Args<'r>,
}

impl<'r> Addition<'r> {
    fn parse(db: &Keyspace, args: Args<'r>) -> Result<Self, CommandError> {
        let (mut options, mut trimming) = (Options::new(args, 2), TrimOptions::default());
        let (mut creates, mut producer, mut message, mut id) = (true, None, None, Wanted::Any);
        while let Some(word) = options.word() {
            match (&*word, options.rest().len()) {
                (b"nomkstream", _) => creates = false,
                (b"idmpauto", 1..) | (b"idmp", 2..) if producer.is_some() => {
                    return Err("ERR syntax error, IDMP/IDMPAUTO specified multiple times".into());
                }
                (b"idmpauto", 1..) => {
                    producer = non_empty(
                        options.value()?,
                        "ERR syntax error, IDMPAUTO requires a non-empty producer ID",
                    )?;
                }
                (b"idmp", 2..) => {
                    producer = non_empty(
                        options.value()?,
                        "ERR syntax error, IDMP requires a non-empty producer ID",
                    )?;
                    message = non_empty(
                        options.value()?,
                        "ERR syntax error, IDMP requires a non-empty idempotent ID",
                    )?;
                }
                _ if trimming.take(&word, &mut options)? => {}
                _ => {
                    id = Wanted::parse(options.last())?;
                    break;
                }
            }
        }
        if producer.is_some() && id != Wanted::Any && !db.is_replay() {
            return Err(
                "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs".into()
            );
        }
        let (trim, fields) = (trimming.finish(db, false)?, options.rest());
        if fields.is_empty() || fields.len() % 2 == 1 {
            return Err(CommandError::Arity);
        }
        if id == Wanted::Exactly(Id::ZERO) {
            return Err("ERR The ID specified in XADD must be greater than 0-0".into());
        }
        Ok(Self { creates, trim, producer, message, id, fields })
    }

    /// The command that repeats this one, given the entry's identifier and the resulting stream.
    fn propagated(
        &self,
        key: &[u8],
        id: Id,
        stream: &Stream,
        trimmed: Option<&Trimmed>,
    ) -> ArgBuffer {
        let mut words = ArgBuffer::from_iter([b"XADD", key]);
        match (self.producer, self.message) {
            (Some(producer), Some(message)) => words.extend([b"IDMP", producer, message]),
            (Some(producer), None) => words.extend([b"IDMPAUTO", producer]),
            (None, _) => {}
        }
        if let Some(trimmed) = trimmed {
            trimmed.push_exact(&mut words, stream);
        }
        words.push(&ids::text(id));
        words.extend(self.fields.iter());
        words
    }
}

fn non_empty<'r>(name: &'r [u8], error: &'static str) -> Result<Option<&'r [u8]>, CommandError> {
    if name.is_empty() { Err(error.into()) } else { Ok(Some(name)) }
}

/// The time by which idempotent message IDs expire. A replay expires none that the original kept.
fn memory_clock(db: &Keyspace) -> u64 {
    if db.is_replay() { 0 } else { db.now() as u64 }
}

const XADD: Command = Command {
    name: "xadd",
    syntax: "key [NOMKSTREAM] [KEEPREF | DELREF | ACKED] [IDMPAUTO pid | IDMP pid iid] [<MAXLEN \
        | MINID> [= | ~] threshold [LIMIT count]] <* | id> field value [field value ...]",
    summary: "Appends an entry to a stream, and may trim it.",
    arity: AtLeast(5),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: xadd,
    ..Command::DEFAULT
};

fn xadd(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let addition = Addition::parse(db, args)?;
    let Addition { producer, fields, .. } = addition;
    let (now, clock, config) = (db.now() as u64, memory_clock(db), db.config());
    let limits =
        NodeLimits { bytes: config.stream_node_max_bytes, entries: config.stream_node_max_entries };
    let mut stream = db.edit_or_create::<Stream>(&args[1])?;
    if !stream.existed() {
        if !addition.creates {
            reply.null();
            return Ok(());
        }
        initialise(&mut stream);
    }
    let content =
        (producer.is_some() && addition.message.is_none()).then(|| content_id(fields.pairs()));
    let sender = producer.zip(addition.message.or(content.as_ref().map(|id| &id[..])));
    let known =
        sender.and_then(|(producer, message)| stream.producers().find(producer, message, clock));
    let mut trimmed = None;
    // A replay that names another entry shows that this message ID had expired on the original.
    let id = match known.filter(|&id| [Wanted::Any, Wanted::Exactly(id)].contains(&addition.id)) {
        Some(id) => {
            let producers = stream.producers_mut();
            producers.duplicates = producers.duplicates.wrapping_add(1);
            stream.changed_unwatched(Event::NONE);
            id
        }
        None => {
            let id = addition.id.after(stream.counters().last_id, now)?;
            if fields.iter().map(<[u8]>::len).sum::<usize>() > LARGEST_ENTRY {
                return Err("ERR Elements are too large to be stored".into());
            }
            stream.append(id, fields.pairs(), limits);
            stream.expire_producers(now.min(id.millis));
            if let Some((producer, message)) = &sender {
                remember(stream.producers_mut(), producer, message, id);
            }
            stream.changed(Event::stream("xadd"));
            trimmed = addition.trim.map(|trim| trim::apply(&mut stream, trim));
            id
        }
    };
    if stream.db().is_propagating() {
        let words = addition.propagated(&args[1], id, &stream, trimmed.as_ref());
        stream.propagate(words.args().iter());
        if let Some(trimmed) = trimmed {
            trimmed.propagate_rest(&mut stream, &args[1]);
        }
    }
    ids::write(reply, id);
    Ok(())
}

fn remember(producers: &mut Producers, producer: &[u8], message: &[u8], id: Id) {
    producers.record(producer, message, id);
    producers.added = producers.added.wrapping_add(1);
}

const XIDMPRECORD: Command = Command {
    name: "xidmprecord",
    syntax: "key pid iid stream-id",
    summary: "Marks an existing entry as a producer's message.",
    arity: Exactly(5),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: xidmprecord,
    ..Command::DEFAULT
};

fn xidmprecord(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (producer, message, id) = (&args[2], &args[3], ids::exact(&args[4])?);
    non_empty(producer, "ERR producer ID must be non-empty")?;
    non_empty(message, "ERR idempotent ID must be non-empty")?;
    let is_replay = db.is_replay();
    let mut stream = db.edit::<Stream>(&args[1])?.ok_or(CommandError::NoSuchKey)?;
    stream.get(id).ok_or("ERR No such message in stream")?;
    match stream.producers().find(producer, message, 0) {
        Some(known) if known == id => {}
        Some(_) if !is_replay => {
            return Err(
                "ERR IID already exists for this producer with a different stream ID".into()
            );
        }
        _ => {
            remember(stream.producers_mut(), producer, message, id);
            stream.changed_unwatched(Event::NONE);
        }
    }
    reply.ok();
    Ok(())
}

const XCFGSET: Command = Command {
    name: "xcfgset",
    syntax: "key [IDMP-DURATION idmp-duration] [IDMP-MAXSIZE idmp-maxsize]",
    summary: "Sets how long, and how many, of its producers' messages a stream remembers.",
    arity: AtLeast(2),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: xcfgset,
    ..Command::DEFAULT
};

fn xcfgset(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut stream = db.edit::<Stream>(&args[1])?.ok_or(CommandError::NoSuchKey)?;
    let (mut options, mut duration, mut size) = (Options::new(args, 2), None, None);
    while let Some(word) = options.word() {
        let value = options.value()?;
        let (setting, name, range, unit) = match &*word {
            b"idmp-duration" => (&mut duration, "IDMP-DURATION", Producers::DURATIONS, "seconds"),
            b"idmp-maxsize" => (&mut size, "IDMP-MAXSIZE", Producers::SIZES, "entries"),
            _ => return Err(CommandError::Syntax),
        };
        if setting.is_some() {
            return Err(error!("ERR {name} specified multiple times"));
        }
        if !range.contains(setting.insert(integer(value)? as u64)) {
            return Err(error!(
                "ERR {name} must be between {} and {} {unit}",
                range.start(),
                range.end()
            ));
        }
    }
    duration.or(size).ok_or("ERR At least one parameter must be specified")?;
    let old = (stream.producers().duration_seconds(), stream.producers().max_size());
    let new = (duration.unwrap_or(old.0), size.unwrap_or(old.1));
    if new != old {
        stream.producers_mut().configure(new.0, new.1);
        stream.changed_unwatched(Event::NONE);
    }
    reply.ok();
    Ok(())
}

const XSETID: Command = Command {
    name: "xsetid",
    syntax: "key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]",
    summary: "Sets a stream's last identifier and counters.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: xsetid,
    ..Command::DEFAULT
};

fn xsetid(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let last_id = ids::exact(&args[2])?;
    let (mut options, mut added, mut deleted) = (Options::new(args, 3), None, None);
    while let Some(word) = options.word() {
        match (&*word, options.value()?) {
            (b"entriesadded", value) => {
                added = Some(trim::natural(value, "ERR entries_added must be positive")?)
            }
            (b"maxdeletedid", value) => deleted = Some(ids::exact(value)?),
            _ => return Err(CommandError::Syntax),
        }
        if Some(last_id) < deleted {
            return Err(
                "ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id"
                    .into(),
            );
        }
    }
    // From a client, 0-0 leaves the counter alone. A propagated trim uses it to set the counter
    // back.
    let deleted = deleted.filter(|&id| id != Id::ZERO || db.is_replay() && added.is_none());
    let mut stream = db.edit::<Stream>(&args[1])?.ok_or(CommandError::NoSuchKey)?;
    let old = stream.counters();
    if last_id < old.max_deleted_id {
        return Err(
            "ERR The ID specified in XSETID is smaller than current max_deleted_entry_id".into()
        );
    }
    let is_in_order = stream.entries().next_back().is_none_or(|top| top.id <= last_id);
    if is_in_order && added.is_some_and(|added| added < stream.len()) {
        return Err(
            "ERR The entries_added specified in XSETID is smaller than the target stream length"
                .into(),
        );
    }
    let max_deleted_id = deleted.unwrap_or(old.max_deleted_id);
    if !stream.restore_counters(Counters {
        last_id,
        max_deleted_id,
        entries_added: added.unwrap_or(old.entries_added),
    }) {
        return Err(
            "ERR The ID specified in XSETID is smaller than the target stream top item".into()
        );
    }
    stream.changed_unwatched(Event::stream("xsetid"));
    if stream.db().is_propagating() {
        let mut words = ArgBuffer::from_iter(args.iter().take(3));
        if let Some(added) = added {
            words.extend(["ENTRIESADDED", itoa::Buffer::new().format(added)]);
        }
        if let Some(deleted) = deleted {
            words.extend([&b"MAXDELETEDID"[..], &ids::text(deleted)]);
        }
        stream.propagate(words.args().iter());
    }
    reply.ok();
    Ok(())
}
