//! The sections about keys: by database, and by shard.

use super::Report;
use crate::admin::prelude::*;
use ostraca_keyspace::Database;
use ostraca_storage::Table;

/// About this many buckets of a database are sampled for its average time to live.
const SAMPLED_BUCKETS: usize = 64;

pub(super) fn keyspace(_: &Server, db: &mut GlobalContext, report: &mut Report) {
    for number in 0..db.shards().map(|shard| shard.databases.len()).max().unwrap_or(0) {
        let parts: Vec<_> = db.shards().filter_map(|shard| shard.databases.get(number)).collect();
        let total = |count: fn(&Database) -> usize| parts.iter().map(|it| count(it)).sum::<usize>();
        let keys = total(|it| it.table.len());
        if keys == 0 {
            continue;
        }
        let (expires, hashes) =
            (total(|it| it.table.volatile_len()), total(|it| it.field_deadlines.len()));
        let buckets = SAMPLED_BUCKETS.div_ceil(parts.len());
        let (mut lives, mut weight) = (0.0, 0.0);
        for Database { table, .. } in &parts {
            if let Some(life) = mean_life(db, table, buckets) {
                lives += life * table.volatile_len() as f64;
                weight += table.volatile_len() as f64;
            }
        }
        let mean = (lives / f64::max(weight, 1.0)) as u64;
        report.field(
            format_args!("db{number}"),
            format_args!("keys={keys},expires={expires},avg_ttl={mean},subexpiry={hashes}"),
        );
    }
}

/// The milliseconds that a sample of the table's expiring keys have left.
fn mean_life(db: &Keyspace, table: &Table, buckets: usize) -> Option<f64> {
    let (mut random, mut sum, mut count) = (db.random(), 0.0, 0);
    for _ in 0..if table.volatile_len() > 0 { buckets } else { 0 } {
        table.sample(&mut random, true, |entry| {
            if let Some(deadline) = entry.deadline().filter(|deadline| *deadline > db.now()) {
                sum += (deadline - db.now()) as f64;
                count += 1;
            }
        });
    }
    (count > 0).then(|| sum / f64::from(count))
}

/// Each worker owns the shard of its number, but may run commands on any shard that is free.
pub(super) fn shards(server: &Server, db: &mut GlobalContext, report: &mut Report) {
    let clients = server.engine.clients.sorted();
    for (shard, stats) in db.shards().zip(server.engine.shared.stats()) {
        let total = |count: fn(&Table) -> usize| {
            shard.databases.iter().map(|database| count(&database.table)).sum::<usize>()
        };
        let (keys, expires, changes) =
            (total(Table::len), total(Table::volatile_len), shard.changes);
        let served = clients.iter().filter(|it| it.reference.worker as usize == shard.id).count();
        let busy: u64 = stats.commands.iter().map(|command| command.nanoseconds.get()).sum();
        report.field(
            format_args!("shard{}", shard.id),
            format_args!("keys={keys},expires={expires},changes={changes}"),
        );
        report.field(
            format_args!("worker{}", shard.id),
            format_args!("clients={served},calls={},usec={}", stats.calls(), busy / 1000),
        );
    }
}
