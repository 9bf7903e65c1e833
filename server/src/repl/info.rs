//! What INFO and ROLE say. Sentinel reads these fields.

use super::Replication;
use super::link::Stage;
use ostraca_keyspace::{Failover, Keyspace};
use ostraca_protocol::Reply;
use ostraca_replication::Phase;
use ostraca_runtime::{Instant, clock};
use std::fmt::Display;

pub fn info(
    replication: &Replication,
    db: &Keyspace<'_>,
    mut field: impl FnMut(&str, &dyn Display),
) {
    let config = db.config();
    let mut primary = replication.primary();
    replication.forget_closed(&mut primary);
    let backlog = primary.backlog();
    let link = replication.link();
    let now = Instant::now();
    field("role", &if db.state().is_replica() { "slave" } else { "master" });
    if let Some(address) = &config.replicaof {
        let is_up = link.stage == Stage::Up;
        let activity = link.client.as_ref().map(|client| &client.activity);
        let silence = activity
            .map_or(-1, |it| (clock::monotonic() - it.last_active.get() as i64).max(0) / 1000);
        let since_change = link.changed.map_or(-1, |at| (now - at).as_secs() as i64);
        field("master_host", &address.host.replace(char::is_control, " "));
        field("master_port", &address.port);
        field("master_link_status", &if is_up { "up" } else { "down" });
        field("master_last_io_seconds_ago", &if is_up { silence } else { -1 });
        field("master_sync_in_progress", &u8::from(link.stage == Stage::Syncing));
        field("slave_read_repl_offset", &backlog.offset());
        field("slave_repl_offset", &backlog.offset());
        field("master_current_sync_attempts", &link.attempts);
        if link.stage == Stage::Syncing {
            let (total, read) = link.sync_bytes;
            let percent = 100.0 * read.min(total) as f64 / total.max(1) as f64;
            field("master_sync_total_bytes", &total);
            field("master_sync_read_bytes", &read);
            field("master_sync_left_bytes", &total.saturating_sub(read));
            field("master_sync_perc", &format_args!("{percent:.2}"));
            field("master_sync_last_io_seconds_ago", &silence);
        }
        let name =
            if is_up { "master_link_up_since_seconds" } else { "master_link_down_since_seconds" };
        field(name, &since_change);
        // Sentinel never promotes a replica whose priority is 0.
        let is_emptied = db.state().role.is_emptied;
        field("slave_priority", &if is_emptied { 0 } else { config.replica_priority });
        field("ostraca_emptied_for_sync", &u8::from(is_emptied));
        field("slave_read_only", &u8::from(config.replica_read_only));
        field("replica_announced", &u8::from(config.replica_announced));
    }
    if let Some(failure) = &link.last_failed_command {
        field("ostraca_last_failed_command", failure);
    }
    if let Some(reason) = &primary.last_unfit() {
        field("ostraca_last_unfit_for_replica", reason);
    }
    field("connected_slaves", &primary.replicas().len());
    if config.min_replicas_to_write > 0 && config.min_replicas_max_lag > 0 {
        field("min_slaves_good_slaves", &db.state().role.healthy_replicas);
    }
    for (index, replica) in primary.replicas().iter().enumerate() {
        let (state, lag) = match replica.phase {
            Phase::Waiting => ("wait_bgsave", 0),
            Phase::Receiving | Phase::Loading => ("send_bulk", 0),
            Phase::Online => ("online", replica.lag(now).as_secs()),
        };
        let host = replica.host();
        let port = replica.conf.port;
        let offset = replica.acknowledged;
        let line = format!("ip={host},port={port},state={state},offset={offset},lag={lag}");
        field(&format!("slave{index}"), &line);
    }
    if let Some(slowest) = primary.online().map(|replica| replica.acknowledged).min() {
        let ages = primary.online().map(|replica| replica.lag(now).as_secs());
        field("ostraca_replica_lag_bytes", &backlog.offset().saturating_sub(slowest));
        field("ostraca_replica_lag_seconds", &ages.max().unwrap_or(0));
    }
    let failover = match db.state().role.failover {
        Failover::None | Failover::Leaving => "no-failover",
        Failover::CatchingUp => "waiting-for-sync",
        Failover::Switching => "failover-in-progress",
    };
    let (replid2, second_offset) = match backlog.replid2() {
        Some((replid2, end)) => (replid2.to_owned(), end as i64 + 1),
        None => ("0".repeat(40), -1),
    };
    let kept = backlog.histlen();
    field("master_failover_state", &failover);
    field("master_replid", &backlog.replid());
    field("master_replid2", &replid2);
    field("master_repl_offset", &backlog.offset());
    field("second_repl_offset", &second_offset);
    field("repl_backlog_active", &u8::from(kept.is_some()));
    field("repl_backlog_size", &config.repl_backlog_size);
    field("repl_backlog_first_byte_offset", &kept.map_or(0, |kept| backlog.offset() - kept + 1));
    field("repl_backlog_histlen", &kept.unwrap_or(0));
}

/// Replication's fields of the section on statistics.
pub fn stats(replication: &Replication, mut field: impl FnMut(&str, &dyn Display)) {
    let counts = &replication.primary().counts;
    field("total_net_repl_input_bytes", &counts.bytes_in);
    field("total_net_repl_output_bytes", &counts.bytes_out);
    field("sync_full", &counts.full_syncs);
    field("sync_partial_ok", &counts.partial_syncs);
    field("sync_partial_err", &counts.refused_partial_syncs);
    field("unexpected_error_replies", &counts.failed_commands);
    field("ostraca_unfit_for_replica", &counts.unfit_for_replica);
}

/// The bytes of the stream that are in memory. Each is counted once, however many need it.
pub struct StreamMemory {
    pub backlog: usize,
    /// What is older than the backlog, and kept for the slowest replica.
    pub for_replicas: usize,
    /// The sum of the online replicas' unsent output, which only refers to the other two.
    pub unsent: usize,
}

pub fn memory(replication: &Replication) -> StreamMemory {
    let mut primary = replication.primary();
    replication.forget_closed(&mut primary);
    let backlog = primary.backlog().histlen().unwrap_or(0) as usize;
    let unsent = || primary.online().map(|it| it.connection.client.activity.unsent_bytes.get());
    let pending = primary.replicas().iter().map(|replica| replica.pending_bytes() as u64);
    let slowest = unsent().chain(pending).max().unwrap_or(0) as usize;
    let for_replicas = slowest.saturating_sub(backlog);
    StreamMemory { backlog, for_replicas, unsent: unsent().sum::<u64>() as usize }
}

pub fn role(replication: &Replication, db: &Keyspace<'_>, reply: &mut Reply) {
    let mut primary = replication.primary();
    replication.forget_closed(&mut primary);
    let offset = primary.backlog().offset() as i64;
    if let Some(address) = &db.config().replicaof {
        let stage = replication.link().stage;
        reply.array(5);
        reply.bulk("slave");
        reply.bulk(&address.host);
        reply.integer(i64::from(address.port));
        reply.bulk(match stage {
            Stage::Down => "connect",
            Stage::Handshake => "handshake",
            Stage::Syncing => "sync",
            Stage::Up => "connected",
        });
        return reply.integer(if stage == Stage::Up { offset } else { -1 });
    }
    reply.array(3);
    reply.bulk("master");
    reply.integer(offset);
    reply.array(primary.online().count());
    for replica in primary.online() {
        reply.array(3);
        reply.bulk(replica.host());
        reply.bulk_integer(replica.conf.port);
        reply.bulk_integer(replica.acknowledged);
    }
}
