//! DEBUG DIGEST, DIGEST-VALUE and OBJECT, which read whole values.
//!
//! Invariant: they see the data as of their position, and leave slow work to the pool. As in Redis,
//! a key that has expired counts until it is removed.

use crate::admin::prelude::*;
use ostraca_commands::data::keys::encoding;
use ostraca_keyspace::offload::{ValueVisitor, ValuesReader};
use ostraca_persistence::rdb::encoded_length;
use ostraca_storage::digest::{DatasetDigest, Digest};
use ostraca_storage::{Entry, Unreadable, ValueRef};

/// More than any usual threshold, and small enough to add up.
const DISK_COST: usize = 1 << 24;

/// The cost of a key's digest. A member takes several rounds of SHA-1 however short it is.
fn cost(entry: Entry<'_>) -> usize {
    let value = ValueRef::from(entry);
    if value.is_on_disk() { DISK_COST } else { 16 + value.weight() / 4 }
}

fn reply_digest(digest: Result<Digest, Unreadable>, reply: &mut Reply) {
    match digest {
        Ok(digest) => reply.status(&digest.to_string()),
        Err(error) => reply.error(CommandError::from(error).text("")),
    }
}

#[derive(Default)]
struct Digester(DatasetDigest);

impl ValueVisitor for Digester {
    fn visit(&mut self, database: u32, key: &[u8], value: ValueRef<'_>, has_deadline: bool) {
        self.0.add(database, key, value, has_deadline);
    }
}

fn entries<'d>(db: &'d Keyspace<'_>) -> impl Iterator<Item = (u32, Entry<'d>)> {
    let databases = db.shards().flat_map(|shard| (0..).zip(&shard.databases));
    databases.flat_map(|(number, database)| database.table.iter().map(move |entry| (number, entry)))
}

pub(super) fn digest(_: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    let mut total = 0;
    let is_slow = entries(db).any(|(_, entry)| {
        total += cost(entry);
        db.offload_read(total, reply).is_err()
    });
    if is_slow && let Some(reader) = ValuesReader::<Digester>::begin(db) {
        db.reply_from_pool(reply, |engine, feed, reply| {
            let Digester(digest) = reader.read(
                |shard_id, walk| engine.run_on(shard_id, move |db| walk.send_batch(db)),
                || feed.is_cancelled(),
            );
            reply_digest(digest.finish(), reply);
        });
        return Ok(());
    }
    let mut digest = DatasetDigest::default();
    for (database, entry) in entries(db) {
        digest.add(database, entry.key(), entry.into(), entry.deadline().is_some());
    }
    reply_digest(digest.finish(), reply);
    Ok(())
}

pub(super) fn digest_value(
    _: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    let entries = || args.from(2).iter().map(|key| db.stored(db.caller.db, key));
    let clone = |entry: Entry| (entry.share(), entry.deadline().is_some());
    let values: Vec<_> = entries().map(|entry| entry.map(clone)).collect();
    db.reply_at_cost(entries().flatten().map(cost).sum(), reply, |reply| {
        reply.array(values.len());
        for value in values {
            let digest = value.map(|(value, expires)| Digest::of_value((&value).into(), expires));
            reply_digest(digest.unwrap_or(Ok(Digest::default())), reply);
        }
    });
    Ok(())
}

/// Clients parse the address, but a real one would only help an attacker.
pub(super) fn object(_: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let entry = db.stored(db.caller.db, &args[2]).ok_or("ERR no such key")?;
    let (value, encoding, usage) = (entry.share(), encoding(entry)?, entry.usage());
    let idle = if db.state().fast.meter.counts_uses() { 0 } else { db.idle_seconds(entry) };
    let compress = db.config().rdbcompression;
    db.reply_at_cost(cost(entry) / 4, reply, move |reply| {
        let length = match ValueRef::from(&value).unpacked(|it| encoded_length(it, compress)) {
            Ok(length) => length,
            Err(error) => return reply.error(CommandError::from(error).text("")),
        };
        reply.status(&format!(
            "Value at:0x0 refcount:1 encoding:{encoding} serializedlength:{length} lru:{usage} \
             lru_seconds_idle:{idle}"
        ));
    });
    Ok(())
}
