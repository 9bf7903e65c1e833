//! INFO: what the server has measured, by section.
//!
//! Invariant: INFO holds every shard, so its figures about keys are all from one instant.

mod calls;
mod data;
mod process;
mod traffic;

use crate::admin::prelude::*;
use crate::{durability, repl};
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

type Writer = fn(&Server, &mut GlobalContext, &mut Report);

/// Each section's title, and the functions that write its fields.
const SECTIONS: &[(&str, &[Writer])] = &[
    ("Server", &[process::server]),
    ("Clients", &[traffic::clients]),
    ("Memory", &[|server, db, report| super::memory::info(server, db, |n, v| report.field(n, v))]),
    (
        "Persistence",
        &[|server, db, report| durability::info(&server.durability, db, |n, v| report.field(n, v))],
    ),
    (
        "Stats",
        &[traffic::stats, traffic::subscribers, |server, _, report| {
            repl::stats(&server.replication, |n, v| report.field(n, v))
        }],
    ),
    (
        "Replication",
        &[|server, db, report| repl::info(&server.replication, db, |n, v| report.field(n, v))],
    ),
    ("CPU", &[process::cpu]),
    ("Hotkeys", &[calls::hot_keys]),
    ("Modules", &[]),
    ("Commandstats", &[calls::commands]),
    ("Errorstats", &[calls::errors]),
    ("Latencystats", &[calls::latencies]),
    ("Cluster", &[|_, _, report| report.field("cluster_enabled", 0)]),
    ("Keyspace", &[data::keyspace]),
    ("Shards", &[data::shards]),
];

/// The sections that must be asked for.
const NOT_DEFAULT: &[&str] = &["Commandstats", "Latencystats", "Shards"];

const INFO: Command = Command {
    name: "info",
    syntax: "[section ...]",
    summary: "Reports on the server, by section.",
    arity: AtLeast(1),
    flags: &[Loading, Stale],
    categories: Categories::DANGEROUS,
    run: Run::Global(info),
    ..Command::DEFAULT
};

fn info(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let asks = |name| args.from(1).iter().any(|asked| is(asked, name));
    let (all, default) = (asks("all") || asks("everything"), args.len() == 1 || asks("default"));
    reply.verbatim(info_text(server, db, |title| {
        all || default && !NOT_DEFAULT.contains(&title) || asks(title)
    }));
    Ok(())
}

/// The text of the sections whose titles are wanted.
pub fn info_text(
    server: &Server,
    db: &mut GlobalContext,
    is_wanted: impl Fn(&'static str) -> bool,
) -> String {
    let mut report = Report::default();
    for (title, writers) in SECTIONS {
        if is_wanted(title) {
            let gap = if report.0.is_empty() { "" } else { "\r\n" };
            _ = write!(report.0, "{gap}# {title}\r\n");
            for write in *writers {
                write(server, db, &mut report);
            }
        }
    }
    report.0
}
