//! FLUSHDB, FLUSHALL and CACHE.PURGE.

pub(super) const COMMANDS: &[Command] = &[FLUSHDB, FLUSHALL, CACHE_PURGE];

use crate::admin::prelude::*;
use crate::{durability, purge, service};
use ostraca_commands::access;
use ostraca_keyspace::databases;
use ostraca_keyspace::offload::purge::Filter;
use std::sync::Arc;

const FLUSHDB: Command = Command {
    name: "flushdb",
    syntax: "[ASYNC | SYNC]",
    summary: "Removes every key of the database.",
    arity: AtLeast(1),
    flags: &[Write, EndsBatch],
    categories: Categories::KEYSPACE.union(Categories::DANGEROUS),
    run: Run::Shards(|server, db, args, reply| flush(server, db, args, reply, Some(db.caller.db))),
    ..Command::DEFAULT
};

const FLUSHALL: Command = Command {
    name: "flushall",
    syntax: "[ASYNC | SYNC]",
    summary: "Removes every key of every database.",
    arity: AtLeast(1),
    flags: &[Write, EndsBatch],
    categories: Categories::KEYSPACE.union(Categories::DANGEROUS),
    run: Run::Shards(|server, db, args, reply| flush(server, db, args, reply, None)),
    ..Command::DEFAULT
};

/// The keys are always freed in the background. Without ASYNC, only the caller waits for that.
fn flush(
    server: &Server,
    db: &mut Context,
    args: Args,
    reply: &mut Reply,
    only: Option<u32>,
) -> Outcome {
    let waits = match (args.len(), args.get(1).map(Word::new).as_deref()) {
        (1, _) | (2, Some(b"sync")) => true,
        (2, Some(b"async")) => false,
        _ => return Err(CommandError::Syntax),
    };
    // With an AOF, the reply must wait for commit, which a deferred one would not.
    let waits = databases::flush(db, only) > 0 && waits && !db.is_propagating();
    if only.is_none() && !db.config().save.is_empty() && !db.state().loading {
        save_after_flush(server, db);
    }
    match waits.then(|| db.defer()).flatten() {
        Some(client) => {
            let mail = Arc::clone(&server.engine.mail);
            server.engine.shared.lazyfree.then(move || {
                mail.answer(client, Reply::ok);
            });
        }
        None => reply.ok(),
    }
    Ok(())
}

/// In a transaction or a script the save comes at its end, so that no snapshot holds half of one.
/// Nobody waits for a primary's FLUSHALL, so that is saved in the background.
fn save_after_flush(server: &Server, db: &mut Context) {
    let durability = Arc::clone(&server.durability);
    db.once_whole(move |db| {
        if db.is_replay() {
            durability.status().schedule_save("the primary's FLUSHALL");
        } else {
            service::excuse(|| durability::save_after_flush(&durability, db));
        }
    });
}

const CACHE_PURGE: Command = Command {
    name: "cache.purge",
    syntax: "pattern",
    summary: "Removes the keys that match a pattern, without delaying other clients, and counts them.",
    arity: Exactly(2),
    // In a transaction or a script the count is due at once, with every shard held.
    flags: &[Write, NoMulti, NoScript, EndsBatch, Purges],
    categories: Categories::KEYSPACE.union(Categories::DANGEROUS),
    run: Run::Shards(cache_purge),
    ..Command::DEFAULT
};

fn cache_purge(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    if !access::may_write_matching(db, db.engine.commands.all()[db.command], args, &args[1]) {
        return Err("NOPERM No permissions to write every key that the pattern can match".into());
    }
    purge::run(db, Filter::Pattern(args[1].into()), reply, |count, reply| match count {
        Some(count) => reply.count(count),
        None => reply.error(purge::ABANDONED),
    })
}
