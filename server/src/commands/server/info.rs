//! INFO: what the server has measured, by section.

use crate::commands::prelude::*;
use crate::startup::{REDIS_VERSION, VERSION};
use ostraca_storage::{Table, memory};
use std::fmt::{Display, Write};

pub(super) const COMMANDS: &[Command] = &[INFO];

/// The text of INFO, as its sections write it.
#[derive(Default)]
pub struct Report(String);

impl Report {
    pub fn field(&mut self, name: impl Display, value: impl Display) {
        _ = write!(self.0, "{name}:{value}\r\n");
    }
}

struct Section {
    title: &'static str,
    is_default: bool,
    write: fn(&mut Keyspace, &mut Report),
}

const SECTIONS: &[Section] = &[
    Section { title: "Server", is_default: true, write: server },
    Section { title: "Clients", is_default: true, write: clients },
    Section {
        title: "Memory",
        is_default: true,
        write: |_, report| report.field("used_memory", memory::used()),
    },
    Section {
        title: "Persistence",
        is_default: true,
        write: |db, report| crate::persistence::info(db, |name, value| report.field(name, value)),
    },
    Section { title: "Stats", is_default: true, write: stats },
    Section {
        title: "Replication",
        is_default: true,
        write: |_, report| report.field("role", "master"),
    },
    Section { title: "Keyspace", is_default: true, write: keyspace },
];

const INFO: Command = Command {
    name: "info",
    syntax: "[section ...]",
    summary: "Reports on the server, by section.",
    arity: AtLeast(1),
    flags: &[Loading, Stale],
    categories: Categories::DANGEROUS,
    reach: Reach::Everything,
    run: info,
    ..Command::DEFAULT
};

fn info(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let asks = |name| args.from(1).iter().any(|asked| is(asked, name));
    let (all, default) = (asks("all") || asks("everything"), args.len() == 1 || asks("default"));
    let mut report = Report::default();
    for section in SECTIONS
        .iter()
        .filter(|section| all || default && section.is_default || asks(section.title))
    {
        let gap = if report.0.is_empty() { "" } else { "\r\n" };
        _ = write!(report.0, "{gap}# {}\r\n", section.title);
        (section.write)(db, &mut report);
    }
    reply.verbatim(report.0);
    Ok(())
}

fn server(db: &mut Keyspace, report: &mut Report) {
    report.field("redis_version", REDIS_VERSION);
    report.field("ostraca_version", VERSION);
    report.field("ostraca_workers", db.server.workers.len());
    report.field("redis_mode", "standalone");
    report.field("process_id", std::process::id());
    report.field("run_id", &db.server.run_id);
    report.field("tcp_port", db.config().port);
    report.field("uptime_in_seconds", db.server.started.elapsed().as_secs());
}

fn clients(db: &mut Keyspace, report: &mut Report) {
    report.field("connected_clients", db.server.connection_count());
    report.field("maxclients", db.config().maxclients);
    let blocked = db.server.clients.iter().map(|client| client.activity.blocked.get());
    report.field("blocked_clients", blocked.sum::<u64>());
    report.field("total_watched_keys", db.shards().map(|shard| shard.watches.len()).sum::<usize>());
    report
        .field("total_blocking_keys", db.shards().map(|shard| shard.waiters.len()).sum::<usize>());
}

fn stats(db: &mut Keyspace, report: &mut Report) {
    let workers = db.server.stats();
    let calls =
        workers.clone().flat_map(|stats| &stats.commands).map(|command| command.calls.get());
    report.field("total_commands_processed", calls.sum::<u64>());
    report.field("rejected_connections", db.server.rejected_connections.get());
    for (index, (name, _)) in db.stats.counters.iter().enumerate() {
        let counters = workers.clone().filter_map(|stats| stats.counters.iter().nth(index));
        report.field(name, counters.map(|(_, counter)| counter.get()).sum::<u64>());
    }
}

fn keyspace(db: &mut Keyspace, report: &mut Report) {
    for number in 0..db.shards().map(|shard| shard.databases.len()).max().unwrap_or(0) {
        let databases = db.shards().filter_map(|shard| shard.databases.get(number));
        let total = |count: fn(&Table) -> usize| {
            databases.clone().map(|it| count(&it.table)).sum::<usize>()
        };
        let (keys, expires) = (total(Table::len), total(Table::volatile_len));
        if keys > 0 {
            report.field(format_args!("db{number}"), format_args!("keys={keys},expires={expires}"));
        }
    }
}
