//! The sections about connections, and the running totals.

use super::{Facts, Report};
use crate::admin::prelude::*;

use ostraca_acl::Reason;
use ostraca_engine::observe::Tally;
use ostraca_keyspace::client::{CallerFlags, Client};
use ostraca_runtime::lock;
use std::sync::atomic::Ordering::Relaxed;

pub(super) fn clients(server: &Server, db: &Facts, report: &mut Report) {
    let clients = server.engine.clients.sorted();
    let count = |is_one: &dyn Fn(&Client) -> bool| clients.iter().filter(|it| is_one(it)).count();
    let with = |flag| count(&|client| client.session().flags.contains(flag));
    let most = |of: fn(&Client) -> u64| clients.iter().map(|it| of(it)).max().unwrap_or(0);
    report.field("connected_clients", clients.len());
    report.field("maxclients", db.config().maxclients);
    report.field("client_recent_max_input_buffer", most(|it| it.activity.unparsed_bytes.get()));
    report.field("client_recent_max_output_buffer", most(|it| it.activity.unsent_bytes.get()));
    report.field("blocked_clients", count(&|client| client.activity.blocked.get() > 0));
    let has_timeout =
        |it: &Client| it.activity.blocked.get() > 0 && it.activity.has_timeout.get() > 0;
    report.field("clients_in_timeout_table", count(&has_timeout));
    report.field("tracking_clients", with(CallerFlags::TRACKING));
    report.field("pubsub_clients", with(CallerFlags::SUBSCRIBED));
    report.field("watching_clients", count(&|client| client.activity.watched_keys.get() > 0));
    report.field("total_watched_keys", db.figures.total(|it| it.watched_keys));
    report.field("total_blocking_keys", db.figures.total(|it| it.awaited_keys));

    report.field("total_blocking_keys_on_nokey", db.figures.total(|it| it.keys_waking_on_removal));
}

pub(super) fn stats(server: &Server, db: &Facts, report: &mut Report) {
    let (server, workers) = (server, server.engine.shared.stats());
    let [commands, input, output] = lock(&server.engine.observations.rates).per_second();
    report.field("total_commands_processed", workers.clone().map(|it| it.calls()).sum::<u64>());
    report.field("instantaneous_ops_per_sec", commands as u64);
    report.field("instantaneous_input_kbps", format_args!("{:.2}", input / 1024.0));
    report.field("instantaneous_output_kbps", format_args!("{:.2}", output / 1024.0));
    report.field("rejected_connections", server.acceptor.rejected_connections.get());
    report.field("migrate_cached_sockets", server.migrations.len());
    // The server neither forks nor has threads for I/O alone, and monitoring agents read these.
    for name in [
        "latest_fork_usec",
        "total_forks",
        "io_threaded_reads_processed",
        "io_threaded_writes_processed",
    ] {
        report.field(name, 0);
    }
    let expiry_time: u64 = workers.clone().map(|stats| stats.expiry_nanoseconds.get()).sum();
    report.field("expire_cycle_cpu_milliseconds", expiry_time / 1_000_000);
    report.field("expired_stale_perc", format_args!("{:.2}", db.figures.stale_percentage()));
    report.field("slave_expires_tracked_keys", db.figures.total(|it| it.local_deadlines));
    for (index, (name, _)) in db.stats.counters.iter().enumerate() {
        let counters = workers.clone().filter_map(|stats| stats.counters.iter().nth(index));
        report.field(name, counters.map(|(_, counter)| counter.get()).sum::<u64>());
    }

    let slowlog = lock(&server.engine.observations.slowlog);
    let slow = slowlog.tallies.values().copied().fold(Tally::default(), Tally::plus);
    report.field("slowlog_commands_count", slow.count);
    report.field("slowlog_commands_time_ms_max", milliseconds(slow.most_microseconds));
    report.field("slowlog_commands_time_ms_sum", milliseconds(slow.microseconds));

    for (name, reason) in [
        ("auth", Reason::Auth),
        ("cmd", Reason::Command),
        ("key", Reason::Key),
        ("channel", Reason::Channel),
        ("tls_cert", Reason::TlsCertificate),
    ] {
        report.field(
            format_args!("acl_access_denied_{name}"),
            lock(&server.engine.observations.acl_log).total(reason),
        );
    }
}

pub(super) fn subscribers(server: &Server, db: &Facts, report: &mut Report) {
    let names = ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"];
    for (name, count) in names.into_iter().zip(db.figures.subscriptions) {
        report.field(name, count);
    }
    let tracked = &server.engine.shared.tracked;
    report.field("tracking_total_keys", tracked.keys.load(Relaxed));
    report.field("tracking_total_items", tracked.items.load(Relaxed));
    report.field("tracking_total_prefixes", server.pubsub.prefixes.get());
}

pub(super) fn milliseconds(microseconds: u64) -> String {
    format!("{:.2}", microseconds as f64 / 1000.0)
}
