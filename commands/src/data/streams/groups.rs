//! XGROUP: creating, moving and removing consumer groups and their consumers.

use super::{StreamEdit, ids, initialise, named_group};
use crate::prelude::*;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::stream::{Group as ConsumerGroup, Stream};

pub(super) const COMMANDS: &[Command] = &[XGROUP];

const XGROUP: Command = Command {
    name: "xgroup",
    summary: "Manages a stream's consumer groups.",
    subcommands: &[
        XGROUP_CREATE,
        XGROUP_CREATECONSUMER,
        XGROUP_DELCONSUMER,
        XGROUP_DESTROY,
        XGROUP_SETID,
        Command::HELP,
    ],
    ..Command::DEFAULT
};

fn existing<'k, 'a>(
    db: &'k mut Keyspace<'a>,
    key: &'k [u8],
) -> Result<StreamEdit<'k, 'a>, CommandError> {
    Ok(db.edit(key)?.ok_or("ERR The XGROUP subcommand requires the key to exist. \
        Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.")?)
}

/// Whether MKSTREAM is given, and ENTRIESREAD's value.
fn options(args: Args, may_create: bool) -> Result<(bool, Option<u64>), CommandError> {
    let (mut options, mut creates, mut entries_read) = (Options::new(args, 5), false, None);
    while let Some(word) = options.word() {
        match (&*word, options.rest().len()) {
            (b"mkstream", _) if may_create => creates = true,
            (b"entriesread", 1..) => match integer(options.value()?)? {
                ..-1 => return Err("ERR value for ENTRIESREAD must be positive or -1".into()),
                count => entries_read = count.try_into().ok(),
            },
            _ => return Err(CommandError::subcommand_syntax(args)),
        }
    }
    Ok((creates, entries_read))
}

const XGROUP_CREATE: Command = Command {
    name: "create",
    syntax: "key group <id | $> [MKSTREAM] [ENTRIESREAD entries-read]",
    summary: "Creates a consumer group that reads on from an identifier.",
    arity: AtLeast(5),
    flags: &[Write, DenyOom],
    keys: &[Keys::at(2, Access::INSERTS)],
    run: xgroup_create,
    ..Command::DEFAULT
};

fn xgroup_create(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (creates, entries_read) = options(args, true)?;
    let mut stream =
        if creates { db.edit_or_create::<Stream>(&args[2])? } else { existing(db, &args[2])? };
    if args.len() > 8 {
        return Err(CommandError::subcommand_syntax(args));
    }
    let counters = stream.counters();
    let id = if &args[4] == b"$" { counters.last_id } else { ids::exact(&args[4])? };
    let group = ConsumerGroup::new(id, entries_read.map(|read| read.min(counters.entries_added)));
    if !stream.add_group(&args[3], group) {
        return Err("BUSYGROUP Consumer Group name already exists".into());
    }
    if !stream.existed() {
        initialise(&mut stream);
        stream.changed(Event::NONE);
    }
    stream.changed_unwatched(Event::stream("xgroup-create"));
    if stream.db().is_propagating() {
        // Each option once, so that an older replica can be given the command without ENTRIESREAD.
        let mut words = ArgBuffer::from_iter(args.iter().take(5));
        if creates {
            words.push(b"MKSTREAM");
        }
        if let Some(read) = entries_read {
            words.extend([
                "ENTRIESREAD",
                itoa::Buffer::new().format(read.min(counters.entries_added)),
            ]);
        }
        stream.propagate(words.args().iter());
    }
    reply.ok();
    Ok(())
}

const XGROUP_SETID: Command = Command {
    name: "setid",
    syntax: "key group <id | $> [ENTRIESREAD entries-read]",
    summary: "Moves a consumer group to another identifier.",
    arity: AtLeast(5),
    flags: &[Write],
    keys: &[Keys::at(2, Access::UPDATES)],
    run: xgroup_setid,
    ..Command::DEFAULT
};

fn xgroup_setid(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (_, entries_read) = options(args, false)?;
    let mut stream = existing(db, &args[2])?;
    named_group(&stream, args)?;
    if args.len() > 7 {
        return Err(CommandError::subcommand_syntax(args));
    }
    let counters = stream.counters();
    let id = if &args[4] == b"$" { counters.last_id } else { ids::loose(&args[4], 0)? };
    if let Some(group) = stream.group_mut(&args[3]) {
        group.last_delivered = id;
        group.entries_read = entries_read.map(|read| read.min(counters.entries_added));
    }
    stream.changed_unwatched(Event::stream("xgroup-setid"));
    reply.ok();
    Ok(())
}

const XGROUP_DESTROY: Command = Command {
    name: "destroy",
    syntax: "key group",
    summary: "Removes a consumer group, and fails the reads that wait on it.",
    arity: Exactly(4),
    flags: &[Write],
    keys: &[Keys::at(2, Access::DELETES)],
    run: xgroup_destroy,
    ..Command::DEFAULT
};

fn xgroup_destroy(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut stream = existing(db, &args[2])?;
    let existed = stream.remove_group(&args[3]);
    if existed {
        stream.changed_unwatched(Event::stream("xgroup-destroy"));
        drop(stream);
        let number = db.caller.db;
        db.mark_ready(number, &args[2]);
    }
    reply.flag(existed);
    Ok(())
}

const XGROUP_CREATECONSUMER: Command = Command {
    name: "createconsumer",
    syntax: "key group consumer",
    summary: "Adds a consumer to a group.",
    arity: Exactly(5),
    flags: &[Write, DenyOom],
    keys: &[Keys::at(2, Access::INSERTS)],
    run: xgroup_createconsumer,
    ..Command::DEFAULT
};

fn xgroup_createconsumer(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let now = db.now();
    let mut stream = existing(db, &args[2])?;
    named_group(&stream, args)?;
    let is_new =
        stream.group_mut(&args[3]).is_some_and(|group| group.add_consumer(&args[4], now, -1));
    if is_new {
        stream.changed_unwatched(super::deliveries::CONSUMER_CREATED);
    }
    reply.flag(is_new);
    Ok(())
}

const XGROUP_DELCONSUMER: Command = Command {
    name: "delconsumer",
    syntax: "key group consumer",
    summary: "Removes a consumer, and answers how many entries it had pending.",
    arity: Exactly(5),
    flags: &[Write],
    keys: &[Keys::at(2, Access::DELETES)],
    run: xgroup_delconsumer,
    ..Command::DEFAULT
};

fn xgroup_delconsumer(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut stream = existing(db, &args[2])?;
    named_group(&stream, args)?;
    let pending = stream.group_mut(&args[3]).and_then(|group| group.remove_consumer(&args[4]));
    if pending.is_some() {
        stream.changed_unwatched(Event::stream("xgroup-delconsumer"));
    }
    reply.count(pending.unwrap_or(0));
    Ok(())
}
