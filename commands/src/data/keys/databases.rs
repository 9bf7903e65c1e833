//! Counting and exchanging whole databases.

use crate::prelude::*;
use ostraca_keyspace::databases;
use ostraca_storage::Table;

pub(super) const COMMANDS: &[Command] = &[DBSIZE, SWAPDB];

const DBSIZE: Command = Command {
    name: "dbsize",
    summary: "Counts the keys of the database.",
    arity: Exactly(1),
    flags: &[ReadOnly, Fast],
    categories: Categories::KEYSPACE,
    routing: DataRouting::EachShard(Merge::Sum, dbsize),
    ..Command::DEFAULT
};

fn dbsize(db: &mut Keyspace, _: Args, _: &mut Reply) -> Result<usize, CommandError> {
    ostraca_keyspace::cron::expire_before_counting(db);
    Ok(db.tables().map(Table::len).sum())
}

const SWAPDB: Command = Command {
    name: "swapdb",
    syntax: "index1 index2",
    summary: "Exchanges the keys of two databases.",
    arity: Exactly(3),
    flags: &[Write, Fast],
    categories: Categories::KEYSPACE.union(Categories::DANGEROUS),
    routing: DataRouting::Shards,
    run: swapdb,
    ..Command::DEFAULT
};

fn swapdb(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    outside_cluster(db, "SWAPDB")?;
    let range = || i32::MIN.into()..=i32::MAX.into();
    let one = integer_or(&args[1], range(), "ERR invalid first DB index")?;
    let other = integer_or(&args[2], range(), "ERR invalid second DB index")?;
    let (one, other) = (existing_database(db, one)?, existing_database(db, other)?);
    databases::swap(db, one, other);
    reply.ok();
    Ok(())
}
