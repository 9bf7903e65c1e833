//! The sections about keys: by database, and by shard.

use super::{Facts, Report};
use crate::admin::figures::DatabaseFigures;
use crate::admin::prelude::*;

pub(super) fn keyspace(_: &Server, db: &Facts, report: &mut Report) {
    for (number, database) in db.figures.databases() {
        let DatabaseFigures { keys, expires, expiring_hashes: hashes, .. } = database;
        let mean = database.mean_life();
        report.field(
            format_args!("db{number}"),
            format_args!("keys={keys},expires={expires},avg_ttl={mean},subexpiry={hashes}"),
        );
    }
}

/// Each worker owns the shard of its number, but may run commands on any shard that is free.
pub(super) fn shards(server: &Server, db: &Facts, report: &mut Report) {
    let clients = server.engine.clients.sorted();
    for (shard, stats) in db.figures.shards.iter().zip(server.engine.shared.stats()) {
        let (keys, expires, changes) = (shard.keys(), shard.expires(), shard.changes);
        let served = clients.iter().filter(|it| it.reference.worker as usize == shard.id).count();
        let busy: u64 = stats.commands.iter().map(|command| command.nanoseconds.get()).sum();
        report.field(
            format_args!("shard{}", shard.id),
            format_args!(
                "keys={keys},expires={expires},changes={changes},busy_usec={},offloaded_usec={}",
                shard.busy_nanoseconds / 1000,
                stats.offloaded_nanoseconds.get() / 1000
            ),
        );
        report.field(
            format_args!("worker{}", shard.id),
            format_args!(
                "clients={served},calls={},usec={},cpu_usec={}",
                stats.calls(),
                busy / 1000,
                stats.cpu_time().as_micros()
            ),
        );
    }
}
