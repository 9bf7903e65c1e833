//! Commands on whole databases.

use crate::commands::prelude::*;
use ostraca_storage::Table;

pub(super) const COMMANDS: &[Command] = &[DBSIZE, FLUSHDB, FLUSHALL, SWAPDB];

const DBSIZE: Command = Command {
    name: "dbsize",
    summary: "Counts the keys of the database.",
    arity: Exactly(1),
    flags: &[ReadOnly, Fast],
    categories: Categories::KEYSPACE,
    reach: Reach::EachShard(Merge::Sum),
    run: dbsize,
    ..Command::DEFAULT
};

fn dbsize(db: &mut Keyspace, _: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.tables().map(Table::len).sum());
    Ok(())
}

const FLUSHDB: Command = Command {
    name: "flushdb",
    syntax: "[ASYNC | SYNC]",
    summary: "Removes every key of the database.",
    arity: AtLeast(1),
    flags: &[Write, EndsBatch],
    categories: Categories::KEYSPACE.union(Categories::DANGEROUS),
    reach: Reach::Shards,
    run: |db, args, reply| flush(db, args, reply, Some(db.caller.db)),
    ..Command::DEFAULT
};

const FLUSHALL: Command = Command {
    name: "flushall",
    syntax: "[ASYNC | SYNC]",
    summary: "Removes every key of every database.",
    arity: AtLeast(1),
    flags: &[Write, EndsBatch],
    categories: Categories::KEYSPACE.union(Categories::DANGEROUS),
    reach: Reach::Shards,
    run: |db, args, reply| flush(db, args, reply, None),
    ..Command::DEFAULT
};

/// The keys are always freed in the background. Without ASYNC, only the caller waits for that.
fn flush(db: &mut Keyspace, args: Args, reply: &mut Reply, only: Option<u32>) -> Outcome {
    let waits = match (args.len(), args.get(1).map(Word::new).as_deref()) {
        (1, _) | (2, Some(b"sync")) => true,
        (2, Some(b"async")) => false,
        _ => return Err(CommandError::Syntax),
    };
    // With an AOF, the reply must wait for retirement, which a deferred one would not.
    let waits = db.flush(only) > 0 && waits && !db.is_recording();
    if only.is_none() && !db.config().save.is_empty() && !db.regime().loading {
        db.save_before_reply();
    }
    match waits.then(|| db.defer()).flatten() {
        Some(client) => {
            let server = db.server.share();
            db.server.disposal.then(move || server.answer(client, b"+OK\r\n".to_vec()));
        }
        None => reply.ok(),
    }
    Ok(())
}

const SWAPDB: Command = Command {
    name: "swapdb",
    syntax: "index1 index2",
    summary: "Exchanges the keys of two databases.",
    arity: Exactly(3),
    flags: &[Write, Fast],
    categories: Categories::KEYSPACE.union(Categories::DANGEROUS),
    reach: Reach::Shards,
    run: swapdb,
    ..Command::DEFAULT
};

fn swapdb(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let range = || i32::MIN.into()..=i32::MAX.into();
    let one = integer_or(&args[1], range(), "ERR invalid first DB index")?;
    let other = integer_or(&args[2], range(), "ERR invalid second DB index")?;
    db.swap_databases(existing_database(db, one)?, existing_database(db, other)?);
    reply.ok();
    Ok(())
}
