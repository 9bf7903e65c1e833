//! Gives a value another name or database. Its deadline goes with it.

use crate::data::sketches::{announce_write, note_write};
use crate::prelude::*;
use ostraca_storage::{Meta, Value, ValueRef};

pub(super) const COMMANDS: &[Command] = &[RENAME, RENAMENX, MOVE, COPY];

const SAME_OBJECT: &str = "ERR source and destination objects are the same";

/// Stores a key that was renamed or moved, which keeps its LRU or LFU data.
fn put_moved(
    db: &mut Keyspace,
    key: &[u8],
    taken: (Value, Meta),
    departure: impl FnOnce(&mut Keyspace),
    event: Event,
) {
    let usage = taken.1.usage;
    db.lookup_write(key).adopt(taken, departure, event);
    if let Some(entry) = db.peek(key).filter(|_| db.state().fast.meter.counts_uses()) {
        entry.set_usage(usage);
        db.touch(entry);
    }
}

/// Runs `work` with another database selected.
fn in_database<T>(db: &mut Keyspace, number: u32, work: impl FnOnce(&mut Keyspace) -> T) -> T {
    let selected = std::mem::replace(&mut db.caller.db, number);
    let result = work(db);
    db.caller.db = selected;
    result
}

const RENAME: Command = Command {
    name: "rename",
    syntax: "key newkey",
    summary: "Gives a key a new name, replacing any key that has it.",
    arity: Exactly(3),
    flags: &[Write],
    keys: &[Keys::at(1, Access::READS_AND_DELETES), Keys::at(2, Access::OVERWRITES)],
    run: rename,
    ..Command::DEFAULT
};

fn rename(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    rename_key(db, &args[1], &args[2], true)?;
    reply.ok();
    Ok(())
}

const RENAMENX: Command = Command {
    name: "renamenx",
    syntax: "key newkey",
    summary: "Gives a key a new name, unless that is taken.",
    arity: Exactly(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_DELETES), Keys::at(2, Access::CREATES)],
    run: renamenx,
    ..Command::DEFAULT
};

fn renamenx(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    reply.flag(rename_key(db, &args[1], &args[2], false)?);
    Ok(())
}

fn rename_key(
    db: &mut Keyspace,
    from: &[u8],
    to: &[u8],
    replaces: bool,
) -> Result<bool, CommandError> {
    if !db.lookup_write(from).exists() {
        return Err(CommandError::NoSuchKey);
    }
    if from == to || db.lookup_write(to).exists() && !replaces {
        return Ok(false);
    }
    let taken = db.lookup_write(from).take(Event::NONE).ok_or(CommandError::NoSuchKey)?;
    let needs = ValueRef::from(&taken.0).sketch_needs();
    let departure = |db: &mut Keyspace| db.notify(from, Event::generic("rename_from"));
    put_moved(db, to, taken, departure, Event::generic("rename_to"));
    if let Some(needs) = needs {
        announce_write(db, needs);
        db.propagate([b"RENAME", from, to]);
    }
    Ok(true)
}

const MOVE: Command = Command {
    name: "move",
    syntax: "key db",
    summary: "Moves a key to another database, unless it has that key.",
    arity: Exactly(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: move_key,
    ..Command::DEFAULT
};

fn move_key(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    outside_cluster(db, "MOVE")?;
    let (key, target) = (&args[1], database(db, &args[2])?);
    if target == db.caller.db {
        return Err(SAME_OBJECT.into());
    }
    let is_free = in_database(db, target, |db| !db.lookup_write(key).exists());
    let taken = is_free.then(|| db.lookup_write(key).take(Event::NONE)).flatten();
    reply.flag(taken.is_some());
    if let Some(taken) = taken {
        if let Some(needs) = ValueRef::from(&taken.0).sketch_needs() {
            note_write(db, needs);
        }
        let source = db.caller.db;
        let departure = |db: &mut Keyspace| {
            in_database(db, source, |db| db.notify(key, Event::generic("move_from")))
        };
        in_database(db, target, |db| {
            put_moved(db, key, taken, departure, Event::generic("move_to"))
        });
    }
    Ok(())
}

const COPY: Command = Command {
    name: "copy",
    syntax: "source destination [DB destination-db] [REPLACE]",
    summary: "Copies a key. A large value is shared until either copy changes.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::READS), Keys::at(2, Access::OVERWRITES)],
    run: copy,
    ..Command::DEFAULT
};

fn copy(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (mut target, mut replaces) = (db.caller.db, false);
    let mut options = Options::new(args, 3);
    while let Some(word) = options.word() {
        match &*word {
            b"replace" => replaces = true,
            b"db" => target = database(db, options.value()?)?,
            _ => return Err(CommandError::Syntax),
        }
    }
    let (from, to) = (&args[1], &args[2]);
    if from == to && target == db.caller.db {
        return Err(SAME_OBJECT.into());
    }
    if db.inspect(from).is_none() {
        reply.flag(false);
        return Ok(());
    }
    let copy = db.lookup_write(from).entry().map(|entry| (entry.share(), entry.meta()));
    let needs = copy.as_ref().and_then(|(value, _)| ValueRef::from(value).sketch_needs());
    let is_copied = in_database(db, target, |db| {
        let copy = copy.filter(|_| replaces || !db.lookup_write(to).exists());
        copy.map(|copy| db.lookup_write(to).adopt(copy, |_| {}, Event::generic("copy_to")))
            .is_some()
    });
    if let Some(needs) = needs.filter(|_| is_copied) {
        announce_write(db, needs);
        db.propagate(args.iter());
    }
    reply.flag(is_copied);
    Ok(())
}
