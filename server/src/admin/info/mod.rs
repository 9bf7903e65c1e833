//! INFO: what the server has measured, by section.
//!
//! Invariant: each shard gives its figures at INFO's position, so those about keys are all from one
//! instant, though no two shards are held together.

mod calls;
mod data;
mod key_sizes;
mod packing;
mod process;
mod traffic;

pub use packing::PackingBaseline;

use super::{Figures, sizes};
use crate::admin::prelude::*;
use crate::{durability, repl};
use std::fmt::{Display, Write};
use std::ops::Deref;

pub(super) const COMMANDS: &[Command] = &[INFO];

/// The text of INFO, as its sections write it.
#[derive(Default)]
pub struct Report(String);

impl Report {
    pub fn field(&mut self, name: impl Display, value: impl Display) {
        _ = write!(self.0, "{name}:{value}\r\n");
    }
}

/// What the sections are written from. The context may hold any shard, so it must not be asked
/// about keys.
struct Facts<'f, 'a> {
    db: &'f Context<'a>,
    figures: &'f Figures,
    /// The reader may see [sizes] that depend on compression.
    shows_sizes: bool,
}

impl<'a> Deref for Facts<'_, 'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        self.db
    }
}

type Writer = fn(&Server, &Facts, &mut Report);

/// Each section's title, and the functions that write its fields.
const SECTIONS: &[(&str, &[Writer])] = &[
    ("Server", &[process::server]),
    ("Clients", &[traffic::clients]),
    (
        "Memory",
        &[|server, db, report| {
            super::memory::info(server, db, db.figures, |n, v| report.field(n, v))
        }],
    ),
    ("Compression", &[packing::compression]),
    ("Tier", &[packing::tier]),
    (
        "Persistence",
        &[|server, db, report| {
            let changes = db.figures.shards.iter().map(|shard| shard.changes).sum();
            durability::info(&server.durability, db, changes, |n, v| report.field(n, v))
        }],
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
    ("Modules", &[process::modules]),
    ("Commandstats", &[calls::commands]),
    ("Errorstats", &[calls::errors]),
    ("Latencystats", &[calls::latencies]),
    (
        "Cluster",
        &[|_, db, report| {
            report
                .field("cluster_enabled", u8::from(super::cluster::mode(db.config()) == "cluster"));
            if db.config().cluster_emulation {
                report.field("ostraca_cluster_emulated", 1);
            }
        }],
    ),
    ("Keyspace", &[data::keyspace]),
    ("Keysizes", &[key_sizes::key_sizes]),
    ("Shards", &[data::shards]),
    ("Barriers", &[calls::barriers]),
];

/// The sections that must be asked for.
const NOT_DEFAULT: &[&str] = &["Commandstats", "Latencystats", "Shards", "Barriers"];

const INFO: Command = Command {
    name: "info",
    syntax: "[section ...]",
    summary: "Reports on the server, by section.",
    arity: AtLeast(1),
    // Counters would otherwise include later commands of the pipeline.
    flags: &[Loading, Stale, EndsBatch],
    categories: Categories::DANGEROUS,
    run: Run::EachShard(info),
    ..Command::DEFAULT
};

fn info(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let part = Figures::read(db);
    let Some(figures) = db.gather(part).map(Figures::join) else { return Ok(()) };
    let asks = |name| args.from(1).iter().any(|asked| is(asked, name));
    let (all, default) = (asks("all") || asks("everything"), args.len() == 1 || asks("default"));
    reply.verbatim(info_text(server, db, &figures, sizes::are_shown(db, args), |title| {
        all || default && !NOT_DEFAULT.contains(&title) || asks(title)
    }));
    Ok(())
}

/// The text of the sections whose titles are wanted.
pub fn info_text(
    server: &Server,
    db: &Context,
    figures: &Figures,
    shows_sizes: bool,
    is_wanted: impl Fn(&'static str) -> bool,
) -> String {
    let mut report = Report::default();
    for (title, writers) in SECTIONS {
        if is_wanted(title) {
            let gap = if report.0.is_empty() { "" } else { "\r\n" };
            _ = write!(report.0, "{gap}# {title}\r\n");
            for write in *writers {
                write(server, &Facts { db, figures, shows_sizes }, &mut report);
            }
        }
    }
    report.0
}
