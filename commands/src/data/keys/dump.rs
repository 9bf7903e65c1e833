//! Single values in RDB's encoding: out of a server, and into one.

use crate::data::cache::jitter;
use crate::prelude::*;
use ostraca_keyspace::StoredString;
use ostraca_persistence::rdb::{self, PayloadError, Usage};
use ostraca_storage::ValueRef;
use ostraca_storage::{Content, Value};

/// The most bytes that one byte of a payload, compressed with LZF, stands for.
const MOST_EXPANSION: usize = 88;

pub(super) const COMMANDS: &[Command] = &[DUMP, RESTORE, RESTORE_ASKING];

const DUMP: Command = Command {
    name: "dump",
    syntax: "key",
    summary: "Gives a value in the form that RESTORE takes.",
    arity: Exactly(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: dump,
    ..Command::DEFAULT
};

fn dump(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    match db.read(&args[1]) {
        Some(entry) => {
            let (value, compresses) = (ValueRef::from(entry), db.config().rdbcompression);
            let cost = StoredString::of(entry).map_or(0, StoredString::cost);
            db.offload_read(codec_cost(value.weight()).max(cost), reply)?;
            reply.bulk(value.unpacked(|value| rdb::dump(value, compresses))?);
        }
        None => reply.null(),
    }
    Ok(())
}

const RESTORE: Command = Command {
    name: "restore",
    syntax: "key ttl serialized-value [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]",
    summary: "Creates a key from what DUMP gave.",
    arity: AtLeast(4),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    may_block: |args| args[3].len() > 16 * 1024,
    growth: Growth::Stated(|args| args[3].len() * MOST_EXPANSION),
    categories: Categories::DANGEROUS,
    keys: &[Keys::at(1, Access::OVERWRITES)],
    run: restore,
    ..Command::DEFAULT
};

const RESTORE_ASKING: Command = Command {
    name: "restore-asking",
    summary: "The RESTORE that MIGRATE sends to a node that is importing a slot.",
    flags: &[Write, DenyOom, Asking, Offloads, EndsBatch],
    ..RESTORE
};

fn restore(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (mut replaces, mut is_absolute, mut used) = (false, false, None);
    let mut options = Options::new(args, 4);
    while let Some(word) = options.word() {
        match (&*word, used) {
            (b"replace", _) => replaces = true,
            (b"absttl", _) => is_absolute = true,
            (b"idletime", None | Some(Usage::IdleSeconds(_))) => {
                let seconds = integer(options.value()?)?.try_into();
                used = Some(Usage::IdleSeconds(
                    seconds.or(Err("ERR Invalid IDLETIME value, must be >= 0"))?,
                ));
            }
            (b"freq", None | Some(Usage::Frequency(_))) => {
                let frequency = integer(options.value()?)?.try_into();
                used = Some(Usage::Frequency(
                    frequency.or(Err("ERR Invalid FREQ value, must be >= 0 and <= 255"))?,
                ));
            }
            _ => return Err(CommandError::Syntax),
        }
    }
    let (key, payload) = (&args[1], &args[3]);
    if !replaces && db.lookup_write(key).exists() {
        return Err("BUSYKEY Target key name already exists.".into());
    }
    let ttl = integer(&args[2])?;
    if ttl < 0 {
        return Err("ERR Invalid TTL value, must be >= 0".into());
    }
    db.offload_write(codec_cost(4 * payload.len()))?;
    let value = rdb::restore(payload, db.limits()).map_err(|error| match error {
        PayloadError::Footer => "ERR DUMP payload version or checksum are wrong",
        PayloadError::Body => "ERR Bad data format",
    })?;
    let deadline = (ttl > 0).then(|| {
        if is_absolute {
            ttl
        } else {
            jitter::by_rule(db, &args[1], ttl.saturating_add(db.deadline_base()))
        }
    });
    if let Some(deadline) = deadline {
        db.note_deadline(deadline, !is_absolute);
    }
    reply.ok();
    if deadline.is_some_and(|deadline| db.has_passed(deadline)) {
        if db.lookup_write(key).remove(Event::DEL) {
            db.propagate([b"DEL", key]);
        }
        return Ok(());
    }
    if let Some(needs) = ValueRef::from(&value).sketch_needs() {
        crate::data::sketches::note_write(db, needs);
    }
    let usage = db.usage_codec().load(used);
    // The payload may have an RDB version that a replica cannot read, although the value needs none
    // so new. So replicas get it in the oldest version that holds it.
    let feeds_replicas = db.state().role.feeds;
    let oldest = feeds_replicas.then(|| rdb::dump((&value).into(), db.config().rdbcompression));
    let mut open = db.lookup_write(key);
    let content = match &value {
        Value::String(string) => Content::String(string),
        _ => Content::Value(value),
    };
    open.set(content, deadline.map_or(Deadline::Clear, Deadline::At), Event::generic("restore"));
    if let Some(entry) = open.entry() {
        entry.set_usage(usage);
    }
    if db.is_propagating() {
        let time = deadline.unwrap_or(0).to_string();
        let mut words: Vec<_> = args.iter().collect();
        if words[0].len() > RESTORE.name.len() {
            words[0] = b"RESTORE";
        }
        words[2] = time.as_bytes();
        words[3] = oldest.as_deref().unwrap_or(payload);
        if deadline.is_some() && !is_absolute {
            words.push(b"ABSTTL");
        }
        db.propagate(words);
    }
    Ok(())
}

/// Encoding or decoding takes about as long for this many bytes as a reply does for one element.
fn codec_cost(bytes: usize) -> usize {
    bytes / 32
}
