//! FLUSHDB and FLUSHALL.

pub(super) const COMMANDS: &[Command] = &[FLUSHDB, FLUSHALL];

use crate::admin::prelude::*;
use crate::{durability, service};
use ostraca_keyspace::databases;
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
