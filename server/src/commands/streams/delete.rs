//! Deleting entries by identifier, with or without regard for the groups that need them.

use super::{StreamEdit, ids, trim};
use crate::commands::prelude::*;
use ostraca_storage::stream::{Id, References, Stream};

pub(super) const COMMANDS: &[Command] = &[XDEL, XDELEX, XACKDEL];

const DELETED: Event = Event::stream("xdel");

#[derive(Clone, Copy)]
enum Fate {
    Unknown = -1,
    Deleted = 1,
    StillNeeded = 2,
}

const XDEL: Command = Command {
    name: "xdel",
    syntax: "key id [id ...]",
    summary: "Deletes entries.",
    arity: AtLeast(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::DELETES)],
    run: xdel,
    ..Command::DEFAULT
};

fn xdel(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut deleted = 0;
    if let Some(mut stream) = db.edit::<Stream>(&args[1])? {
        deleted = ids::all(args.from(2))?.into_iter().filter(|&id| stream.delete(id)).count();
        if deleted > 0 {
            stream.changed(DELETED);
        }
    }
    reply.count(deleted);
    Ok(())
}

fn parse(mut options: Options<'_>) -> Result<(References, Args<'_>), CommandError> {
    let (mut references, mut ids) = (None, None);
    while let Some(word) = options.word() {
        if &*word == b"ids" {
            let count = integer_or(
                options.value()?,
                1..=i64::MAX,
                "ERR Number of IDs must be a positive integer",
            )?;
            let taken = options.take(count as usize);
            ids = Some(
                taken.or(Err("ERR The `numids` parameter must match the number of arguments"))?,
            );
        } else if references.replace(trim::references(&word).ok_or(CommandError::Syntax)?).is_some()
        {
            return Err(CommandError::Syntax);
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or("ERR IDS option is required")?))
}

fn delete(stream: &mut StreamEdit, id: Id, references: References) -> Fate {
    match references {
        References::Respect if stream.is_needed(id) => return Fate::StillNeeded,
        References::Delete if stream.acknowledge_everywhere(id) => {
            stream.changed_unwatched(Event::NONE)
        }
        _ => {}
    }
    if stream.delete(id) { Fate::Deleted } else { Fate::Unknown }
}

const XDELEX: Command = Command {
    name: "xdelex",
    syntax: "key [KEEPREF | DELREF | ACKED] IDS numids id [id ...]",
    summary: "Deletes entries, and says what that means for consumer groups.",
    arity: AtLeast(5),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::DELETES)],
    run: |db, args, reply| delete_each(false, db, args, reply),
    ..Command::DEFAULT
};

const XACKDEL: Command = Command {
    name: "xackdel",
    syntax: "key group [KEEPREF | DELREF | ACKED] IDS numids id [id ...]",
    summary: "Acknowledges entries for a group, and deletes them.",
    arity: AtLeast(6),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES.union(Access::DELETE))],
    run: |db, args, reply| delete_each(true, db, args, reply),
    ..Command::DEFAULT
};

fn delete_each(acknowledges: bool, db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let group = acknowledges.then(|| &args[2]);
    if acknowledges {
        db.inspect(&args[1]);
    }
    let mut stream = db.edit_or_create::<Stream>(&args[1])?;
    let (references, texts) = parse(Options::new(args, 2 + usize::from(acknowledges)))?;
    reply.array(texts.len());
    if !stream.existed() || group.is_some_and(|group| stream.group(group).is_none()) {
        texts.iter().for_each(|_| reply.integer(Fate::Unknown as i64));
        return Ok(());
    }
    let length = stream.len();
    for id in ids::all(texts)? {
        let fate = match group
            .and_then(|group| stream.group_mut(group))
            .map(|group| group.acknowledge(id))
        {
            None => delete(&mut stream, id, references),
            Some(false) => Fate::Unknown,
            Some(true) => {
                stream.changed_unwatched(Event::NONE);
                match delete(&mut stream, id, references) {
                    Fate::Unknown => Fate::Deleted,
                    fate => fate,
                }
            }
        };
        reply.integer(fate as i64);
    }
    if stream.len() < length {
        stream.changed(DELETED);
    }
    Ok(())
}
