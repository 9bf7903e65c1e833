//! Deleting entries by identifier, with or without regard for the groups that need them.

use super::{StreamEdit, ids, trim};
use crate::prelude::*;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::stream::{Id, References, Stream};
use std::collections::BTreeMap;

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

/// What a command has removed, to be propagated in the commands that every replica knows.
#[derive(Default)]
pub struct Removals {
    /// By group.
    acknowledged: BTreeMap<Vec<u8>, Vec<Id>>,
    pub deleted: Vec<Id>,
}

impl Removals {
    pub fn note_acknowledged(&mut self, group: &[u8], id: Id) {
        self.acknowledged.entry(group.into()).or_default().push(id);
    }

    pub fn propagate(&self, stream: &mut StreamEdit, key: &[u8]) {
        let mut propagate = |start: &[&[u8]], removed: &[Id]| {
            if !removed.is_empty() && stream.db().is_propagating() {
                let mut words = ArgBuffer::from_iter(start.iter().copied());
                for &id in removed {
                    words.push(&ids::text(id));
                }
                stream.propagate(words.args().iter());
            }
        };
        for (group, acknowledged) in &self.acknowledged {
            propagate(&[b"XACK", key, group], acknowledged);
        }
        propagate(&[b"XDEL", key], &self.deleted);
    }
}

/// The names of the groups in which an entry is pending.
pub fn holders(stream: &Stream, id: Id) -> impl Iterator<Item = &[u8]> {
    stream.groups().filter(move |(_, group)| group.pending(id).is_some()).map(|(name, _)| name)
}

fn delete(
    stream: &mut StreamEdit,
    id: Id,
    references: References,
    removals: &mut Removals,
) -> Fate {
    match references {
        References::Respect if stream.is_needed(id) => return Fate::StillNeeded,
        References::Delete => {
            for group in holders(stream, id) {
                removals.note_acknowledged(group, id);
            }
            if stream.acknowledge_everywhere(id) {
                stream.changed_unwatched(Event::NONE);
            }
        }
        _ => {}
    }
    if !stream.delete(id) {
        return Fate::Unknown;
    }
    removals.deleted.push(id);
    Fate::Deleted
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
        for _ in texts.iter() {
            reply.integer(Fate::Unknown as i64);
        }
        return Ok(());
    }
    let mut removals = Removals::default();
    for id in ids::all(texts)? {
        let fate = match group
            .and_then(|group| stream.group_mut(group))
            .map(|group| group.acknowledge(id))
        {
            None => delete(&mut stream, id, references, &mut removals),
            Some(false) => Fate::Unknown,
            Some(true) => {
                removals.note_acknowledged(&args[2], id);
                stream.changed_unwatched(Event::NONE);
                match delete(&mut stream, id, references, &mut removals) {
                    Fate::Unknown => Fate::Deleted,
                    fate => fate,
                }
            }
        };
        reply.integer(fate as i64);
    }
    if !removals.deleted.is_empty() {
        stream.changed(DELETED);
    }
    removals.propagate(&mut stream, &args[1]);
    Ok(())
}
