//! The sections with a line for each command or error code.

use super::traffic::milliseconds;
use super::{Facts, Report};
use crate::admin::prelude::*;
use ostraca_keyspace::stats::{CommandStats, Counter, Histogram};
use ostraca_runtime::lock;
use std::collections::BTreeMap;

pub(super) fn commands(server: &Server, _: &Facts, report: &mut Report) {
    let slowlog = lock(&server.engine.observations.slowlog);
    for command in server.engine.commands.all() {
        let total = |counter: fn(&CommandStats) -> &Counter| {
            server
                .engine
                .shared
                .stats()
                .map(|stats| counter(&stats.commands[command.id]).get())
                .sum::<u64>()
        };
        let (calls, usec) = (total(|it| &it.calls), total(|it| &it.nanoseconds) / 1000);
        let (rejected, failed) = (total(|it| &it.rejected), total(|it| &it.failed));
        if calls + rejected + failed == 0 {
            continue;
        }
        let each = usec as f64 / calls.max(1) as f64;
        let mut line = format!(
            "calls={calls},usec={usec},usec_per_call={each:.2},\
            rejected_calls={rejected},failed_calls={failed}"
        );
        if let Some(slow) = slowlog.tallies.get(&command.id) {
            let [sum, most] = [slow.microseconds, slow.most_microseconds].map(milliseconds);
            line += &format!(
                ",slowlog_count={},slowlog_time_ms_sum={sum},slowlog_time_ms_max={most}",
                slow.count
            );
        }
        report.field(format_args!("cmdstat_{}", command.full_name), line);
    }
}

pub(super) fn errors(server: &Server, _: &Facts, report: &mut Report) {
    let mut totals = BTreeMap::<_, u64>::new();
    for stats in server.engine.shared.stats() {
        for (code, count) in &*lock(&stats.errors) {
            // A script chooses its own error codes, so a code may hold any bytes.
            let code = String::from_utf8_lossy(code).replace(['#', ':', '\r', '\n'], "_");
            *totals.entry(code).or_default() += count;
        }
    }
    for (code, count) in totals {
        report.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

pub(super) fn latencies(server: &Server, db: &Facts, report: &mut Report) {
    let config = db.config();
    for command in server.engine.commands.all().iter().filter(|_| config.latency_tracking) {
        let Some(histogram) =
            Histogram::sum(server.engine.shared.stats().map(|stats| &stats.commands[command.id]))
        else {
            continue;
        };
        let percentiles = config.latency_tracking_info_percentiles.iter().map(|percent| {
            format!("p{percent}={:.3}", histogram.percentile(*percent) as f64 / 1000.0)
        });
        report.field(
            format_args!("latency_percentiles_usec_{}", command.full_name),
            percentiles.collect::<Vec<_>>().join(","),
        );
    }
}

pub(super) fn hot_keys(_: &Server, db: &Facts, report: &mut Report) {
    if let Some(hot_keys) = &db.state().hot_keys {
        report.field("hotkeys-tracking-active", u8::from(hot_keys.is_active()));
    }
}

/// What has held every shard. The names are those of commands and functions, or digests.
pub(super) fn barriers(server: &Server, _: &Facts, report: &mut Report) {
    for (kind, names) in &*lock(&server.engine.observations.all_shards) {
        for (name, calls) in names {
            let name = String::from_utf8_lossy(name);
            report.field(format_args!("all_shards_{kind}_{name}"), format_args!("calls={calls}"));
        }
    }
}
