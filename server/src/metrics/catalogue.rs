//! Which metrics there are. A field of INFO becomes one by a line in [`FROM_INFO`].
//!
//! Invariant: the figures about keys are all from one instant.

use super::families::{Distribution, Families};
use crate::admin::{Figures, ShardFigures, info_text};
use crate::host::Server;
use crate::version::VERSION;
use ostraca_engine::{Mail, Task};
use ostraca_keyspace::hit_curve;
use ostraca_keyspace::stats::{CommandStats, Counter, Histogram};
use ostraca_order::ShardSet;
use ostraca_runtime::lock;

use prometheus::proto::MetricFamily;
use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const INFO_SECTIONS: &[&str] = &[
    "Server",
    "Clients",
    "Memory",
    "Compression",
    "Tier",
    "Persistence",
    "Stats",
    "Replication",
    "CPU",
];

/// The field, the metric and its help. While INFO lacks a field, the metric is absent.
#[rustfmt::skip]
const FROM_INFO: &[(&str, &str, &str)] = &[
    ("uptime_in_seconds", "uptime_seconds", "Time since the start."),
    ("loading", "loading", "1 while the data is being loaded."),
    ("used_cpu_user", "cpu_user_seconds_total", "Processor time in the server."),
    ("used_cpu_sys", "cpu_system_seconds_total", "Processor time in the kernel."),
    ("connected_clients", "clients", "Open connections."),
    ("blocked_clients", "blocked_clients", "Connections that wait in a blocking command."),
    ("maxclients", "max_clients", "The setting maxclients."),
    ("total_connections_received", "connections_total", "Connections served."),
    ("rejected_connections", "rejected_connections_total", "Connections turned away."),
    ("total_net_input_bytes", "received_bytes_total", "Bytes read from clients."),
    ("total_net_output_bytes", "sent_bytes_total", "Bytes written to clients."),
    ("keyspace_hits", "keyspace_hits_total", "Reads that found their key."),
    ("keyspace_misses", "keyspace_misses_total", "Reads that did not."),
    ("expired_keys", "expired_keys_total", "Keys removed at their deadline."),
    ("evicted_keys", "evicted_keys_total", "Keys removed to stay within maxmemory."),
    ("used_memory", "memory_used_bytes", "Memory in use."),
    ("used_memory_rss", "memory_resident_bytes", "Memory that the process holds."),
    ("compressed_values", "compressed_values", "Strings that are compressed in memory."),
    ("compressed_plain_bytes", "compressed_plain_bytes", "Their length."),
    ("compressed_bytes", "compressed_bytes", "Their compressed size."),
    ("compression_dictionaries", "compression_dictionaries", "Dictionaries in use."),
    ("compression_dictionary_bytes", "compression_dictionary_bytes", "Their memory."),
    ("compression_hopeless_families", "compression_hopeless_families", "Families that do not shrink."),
    ("compression_trainings", "compression_trainings_total", "Dictionaries trained."),
    ("compression_promotions", "compression_promotions_total", "Strings that reads made plain again."),
    ("tier_status", "tier_ok", "0 while the disk tier cannot write."),
    ("tier_values", "tier_values", "Strings in the disk tier."),
    ("tier_plain_bytes", "tier_plain_bytes", "Their length."),
    ("tier_live_bytes", "tier_live_bytes", "What they take there."),
    ("tier_capacity_bytes", "tier_capacity_bytes", "The most that they may take."),
    ("tier_staged_bytes", "tier_staged_bytes", "What waits in memory to be written."),
    ("tier_hit_ratio", "tier_hit_ratio", "The share of recent reads whose value was on disk."),
    ("tier_reads", "tier_reads_total", "Reads of the tier's disk."),
    ("tier_read_bytes", "tier_read_bytes_total", "Bytes read from it."),
    ("tier_read_errors", "tier_read_errors_total", "Reads that failed, or failed their checksum."),
    ("tier_writes", "tier_writes_total", "Writes to the tier's disk."),
    ("tier_written_bytes", "tier_written_bytes_total", "Bytes written to it."),
    ("tier_write_errors", "tier_write_errors_total", "Writes that failed."),
    ("tier_admitted_bytes", "tier_admitted_bytes_total", "Bytes of the strings that moved there."),
    ("tier_compacted_bytes", "tier_compacted_bytes_total", "Bytes that compaction wrote again."),
    ("tier_promotions", "tier_promotions_total", "Strings that reads brought back to memory."),
    ("rdb_changes_since_last_save", "unsaved_changes", "Changes since the last snapshot."),
    ("rdb_last_save_time", "last_save_timestamp_seconds", "When the last snapshot ended."),
    ("rdb_bgsave_in_progress", "save_in_progress", "1 during a background save."),
    ("rdb_last_bgsave_status", "last_save_ok", "0 if the last background save failed."),
    ("rdb_saves", "saves_total", "Saves begun."),
    ("aof_enabled", "aof_enabled", "1 if appendonly is on."),
    ("aof_current_size", "aof_size_bytes", "The size of the AOF, with its base."),
    ("aof_last_write_status", "aof_write_ok", "0 while the AOF cannot be written."),
    ("aof_last_bgrewrite_status", "aof_rewrite_ok", "0 if the last rewrite failed."),
    ("aof_delayed_fsync", "aof_delayed_fsyncs_total", "Fsyncs that took over 2 seconds."),
    ("ostraca_aof_unsynced_seconds", "aof_unsynced_seconds", "The oldest unsynced write's age."),
    ("acl_access_denied_auth", "failed_logins_total", "Logins that were refused."),
    ("slowlog_commands_count", "slow_commands_total", "Commands that entered SLOWLOG."),
    ("ostraca_offloaded_reads", "offloaded_reads_total", "Slow reads that ran on the pool."),
    ("ostraca_offloaded_writes", "offloaded_writes_total", "Slow writes that ran on the pool."),
    ("cache_leases_granted", "cache_leases_total", "Leases that CACHE.GET granted."),
    ("cache_waits", "cache_waits_total", "Calls of CACHE.GET that waited for a lease's holder."),
    ("cache_busy_answers", "cache_busy_answers_total", "Those that got no value and no lease."),
    ("cache_stale_answers", "cache_stale_answers_total", "Those that got a stale value."),
    ("cache_absent_answers", "cache_absent_answers_total", "Those that found a noted absence."),
    ("cache_failed_answers", "cache_failed_answers_total", "Those that found a back-off."),
    ("cache_refused_stores", "cache_refused_stores_total", "Stores whose lease had ended."),
    ("cache_coalesced_gets", "cache_coalesced_gets_total", "GETs that waited for another's load."),
    ("cache_loads_saved", "cache_loads_saved_total", "Those that then found a value."),
    ("cache_purged_keys", "cache_purged_keys_total", "Keys that purges removed."),
    ("role", "is_replica", "1 on a replica."),
    ("ostraca_emptied_for_sync", "replica_emptied", "1 from dropping the data until a full sync."),
    ("master_sync_in_progress", "full_sync_in_progress", "1 while this replica takes a full sync."),
    ("sync_partial_ok", "partial_resyncs_total", "Partial resyncs given to replicas."),
    ("sync_partial_err", "refused_resyncs_total", "Partial resyncs that became full syncs."),
    ("repl_backlog_histlen", "replication_backlog_bytes", "What the backlog holds."),
    ("total_net_repl_input_bytes", "replication_received_bytes_total", "Bytes from the primary."),
    ("total_net_repl_output_bytes", "replication_sent_bytes_total", "Bytes for replicas."),
    ("connected_slaves", "replicas", "Connected replicas."),
    ("master_repl_offset", "replication_offset_bytes", "The length of the stream of writes."),
    ("ostraca_replica_lag_bytes", "replication_lag_bytes", "What the slowest replica lacks."),
    ("ostraca_replica_lag_seconds", "replication_lag_seconds", "The oldest acknowledgement's age."),
    ("master_link_status", "primary_link_up", "1 while this replica follows its primary."),
    ("master_last_io_seconds_ago", "primary_silence_seconds", "Time since the primary spoke."),
    ("sync_full", "full_syncs_total", "Full syncs given to replicas."),
    ("unexpected_error_replies", "replication_errors_total", "A primary's commands that failed."),
    ("ostraca_unfit_for_replica", "replication_refusals_total", "Data that a replica cannot take."),
];

/// The same for the fields of CLUSTER INFO, in cluster mode.
#[rustfmt::skip]
const FROM_CLUSTER_INFO: &[(&str, &str, &str)] = &[
    ("cluster_slots_assigned", "cluster_slots_assigned", "Slots that have an owner."),
    ("cluster_slots_pfail", "cluster_slots_suspected", "Slots whose owner does not answer."),
    ("cluster_slots_fail", "cluster_slots_failed", "Slots whose owner has failed."),
    ("cluster_known_nodes", "cluster_nodes", "Known nodes, with this one."),
    ("cluster_size", "cluster_primaries", "Primaries that have slots."),
    ("cluster_current_epoch", "cluster_epoch", "The current epoch, which each election raises."),
    ("ostraca_cluster_failing_nodes", "cluster_failing_nodes", "Nodes suspected or failed."),
    ("ostraca_cluster_my_slots", "cluster_own_slots", "Slots that this node owns."),
    ("ostraca_cluster_open_slots", "cluster_open_slots", "Slots that it is migrating or importing."),
    ("cluster_stats_messages_sent", "cluster_sent_packets_total", "Packets sent on the bus."),
    ("cluster_stats_messages_received", "cluster_received_packets_total", "Packets received."),
    ("ostraca_cluster_bytes_sent", "cluster_sent_bytes_total", "Bytes sent on the bus."),
    ("ostraca_cluster_bytes_received", "cluster_received_bytes_total", "Bytes received."),
    ("total_cluster_links_buffer_limit_exceeded", "cluster_overflowed_links_total", "Links dropped for not reading."),
    ("ostraca_cluster_bad_links", "cluster_bad_links_total", "Links dropped for a bad packet."),
    ("ostraca_cluster_dropped_messages", "cluster_dropped_messages_total", "Pub/Sub messages that found a queue full."),
];

/// A label, a metric and its help, and then the field of INFO for each value of the label.
type Labelled = (&'static str, &'static str, &'static str, &'static [(&'static str, &'static str)]);

#[rustfmt::skip]
const LABELLED_FROM_INFO: &[Labelled] = &[
    ("limit", "clients_closed_total", "Connections closed at a limit.", &[
        ("query_buffer", "client_query_buffer_limit_disconnections"),
        ("output_buffer", "client_output_buffer_limit_disconnections"),
        ("memory", "evicted_clients"),
    ]),
    ("reason", "acl_denials_total", "Requests that a user's rules refused.", &[
        ("command", "acl_access_denied_cmd"),
        ("key", "acl_access_denied_key"),
        ("channel", "acl_access_denied_channel"),
        ("certificate", "acl_access_denied_tls_cert"),
    ]),
    ("certificate", "tls_certificate_validity_seconds", "The time until it expires.", &[
        ("server", "tls_server_cert_expires_in_seconds"),
        ("client", "tls_client_cert_expires_in_seconds"),
        ("ca", "tls_ca_cert_expires_in_seconds"),
    ]),
];

/// The metric, its help, and how a shard gives its figure.
type ShardFigure = (&'static str, &'static str, fn(&ShardFigures) -> u64);

const FROM_SHARDS: [ShardFigure; 4] = [
    ("shard_keys", "Keys.", |shard| shard.keys() as u64),
    ("shard_expiring_keys", "Keys with a deadline.", |shard| shard.expires() as u64),
    ("shard_steps_total", "Commands and tasks that held the shard.", |shard| shard.ops),
    ("shard_changes_total", "Changes to keys.", |shard| shard.changes),
];

/// None if the shards do not answer in time.
pub fn collect(server: &Arc<Server>, patience: Duration) -> Option<Vec<MetricFamily>> {
    let (info, figures) = read_shards(server, patience)?;

    let mut out = Families::default();
    out.by("version", "build_info", "Always 1.", [(VERSION, 1.0)]);
    let fields: HashMap<_, _> = info.lines().filter_map(|line| line.split_once(':')).collect();
    for (field, name, help) in FROM_INFO {
        if let Some(value) = fields.get(field).and_then(|text| number(text)) {
            out.single(name, help, value);
        }
    }
    for (label, name, help, sources) in LABELLED_FROM_INFO {
        let figure = |(value, field): &(_, _)| Some((*value, number(fields.get(field)?)?));
        out.by(label, name, help, sources.iter().filter_map(figure));
    }
    let limit = server.engine.state().config.maxmemory as f64;
    out.single("memory_max_bytes", "The setting maxmemory. 0 means no limit.", limit);
    let (hits, misses) = (
        server.engine.shared.total(|it| &it.keyspace_hits),
        server.engine.shared.total(|it| &it.keyspace_misses),
    );
    let ratio = hits as f64 / (hits + misses).max(1) as f64;
    out.single("keyspace_hit_ratio", "The share of all reads so far that found their key.", ratio);
    for (name, help, figure) in FROM_SHARDS {
        out.by("shard", name, help, figures.shards.iter().map(|it| figure(it) as f64).enumerate());
    }
    cluster(server, &mut out);
    load(server, &figures, &mut out);
    commands(server, &mut out);
    errors(server, &mut out);
    expected_hit_ratios(server, &mut out);
    Some(out.0)
}

/// The tasks share a round, and the last of them writes the text of INFO.
fn read_shards(server: &Arc<Server>, patience: Duration) -> Option<(String, Figures)> {
    let (sender, answer) = channel();
    let (shards, parts) = (server.engine.sharding().everything(), Arc::new(Mutex::new(Vec::new())));
    let read = |shard_id| {
        let (server, parts, sender) = (Arc::clone(server), Arc::clone(&parts), sender.clone());
        Task::new(ShardSet::of(shard_id), move |db| {
            let part = Figures::read(db);
            let mut parts = lock(&parts);
            parts.push(part);
            if parts.len() == shards.len() {
                let figures = Figures::join(std::mem::take(&mut parts));
                let info =
                    info_text(&server, db, &figures, true, |title| INFO_SECTIONS.contains(&title));
                _ = sender.send((info, figures));
            }
        })
    };
    server.engine.mail.send(0, Mail::Tasks(shards.iter().map(read).collect()));
    answer.recv_timeout(patience).ok()
}

fn number(text: &str) -> Option<f64> {
    match text {
        "ok" | "up" | "slave" => Some(1.0),
        "err" | "down" | "master" => Some(0.0),
        _ => text.parse().ok(),
    }
}

fn cluster(server: &Server, out: &mut Families) {
    let Some((is_up, figures)) = crate::admin::cluster_figures(server) else { return };
    out.single("cluster_up", "1 while cluster_state is ok.", u8::from(is_up).into());
    for (field, name, help) in FROM_CLUSTER_INFO {
        if let Some((_, value)) = figures.iter().find(|(own, _)| own == field) {
            out.single(name, help, *value as f64);
        }
    }
}

/// Where the time goes. Each worker has the number of the shard that it owns.
fn load(server: &Server, figures: &Figures, out: &mut Families) {
    let workers = server.engine.shared.stats();
    let seconds = workers.clone().map(|stats| stats.cpu_time().as_secs_f64()).enumerate();
    out.by("worker", "worker_busy_seconds_total", "Processor time, with system calls.", seconds);
    let seconds = figures.shards.iter().map(|it| it.busy_nanoseconds as f64 / 1e9).enumerate();
    out.by("shard", "shard_busy_seconds_total", "Time for which the shard was held.", seconds);
    let seconds = workers.map(|stats| stats.offloaded_nanoseconds.get() as f64 / 1e9).enumerate();
    let help = "Time on the pool, in slow commands on the shard's keys.";
    out.by("shard", "shard_offloaded_seconds_total", help, seconds);
}

fn commands(server: &Server, out: &mut Families) {
    let total = |id: usize, counter: fn(&CommandStats) -> &Counter| {
        server.engine.shared.stats().map(|stats| counter(&stats.commands[id]).get()).sum::<u64>()
            as f64
    };
    let used =
        server.engine.commands.all().iter().filter(|it| total(it.id, |stats| &stats.calls) > 0.0);
    let used: Vec<_> = used.map(|command| (&command.full_name, command.id)).collect();
    let calls = used.iter().map(|&(name, id)| (name, total(id, |stats| &stats.calls)));
    out.by("command", "commands_total", "Commands run.", calls);
    let durations = used.iter().map(|&(name, id)| {
        (name, durations(server, id, total(id, |stats| &stats.nanoseconds) / 1e9))
    });
    out.histograms(
        "command",
        "command_duration_seconds",
        "The time that a command ran.",
        durations,
    );
}

/// Joins the fine buckets into one for each factor of four, from a microsecond to four seconds.
fn durations(server: &Server, id: usize, sum: f64) -> Distribution {
    let histogram = Histogram::sum(server.engine.shared.stats().map(|stats| &stats.commands[id]))
        .unwrap_or_default();
    let (mut buckets, mut count) = (Vec::new(), 0);
    for (limit, calls) in histogram.buckets() {
        count += calls;
        let bound = limit + 1;
        if bound == 1024 << (2 * buckets.len()) && bound <= 1 << 32 {
            buckets.push((bound as f64 / 1e9, count));
        }
    }
    Distribution { buckets, count, sum }
}

fn errors(server: &Server, out: &mut Families) {
    let mut counts = BTreeMap::<String, f64>::new();
    for stats in server.engine.shared.stats() {
        for (code, count) in lock(&stats.errors).iter() {
            *counts.entry(String::from_utf8_lossy(code).into()).or_default() += *count as f64;
        }
    }
    out.by("code", "error_replies_total", "Error replies, by their first word.", counts);
}

fn expected_hit_ratios(server: &Server, out: &mut Families) {
    let config = &server.engine.state().config;
    if config.hit_curve {
        let points = hit_curve::estimate(&server.engine.shared, config);
        let ratios = points.map(|(_, ratio)| ratio.unwrap_or(f64::NAN));
        let help = "The share of reads that would hit, with this multiple of the memory.";
        out.by("memory", "expected_hit_ratio", help, hit_curve::FACTORS.into_iter().zip(ratios));
    }
}
