//! The commands that need more than keys: a connection, the settings, scripts, files or replicas.
//!
//! A file lists its commands in `COMMANDS`, and [`GROUPS`] lists the files.

mod acl;
mod cluster;
mod command;
mod commandlog;
mod config;
mod connection;
mod debug;
mod debug_values;
mod figures;
mod flush;
mod functions_rdb;
mod hot_keys;
mod info;
mod latency;
mod memory;
mod migrate;
mod modules;
mod monitor;
mod process;
mod pubsub;
mod replicas;
mod saving;
mod scripts;
mod sizes;

pub use cluster::figures as cluster_figures;
pub use figures::{Figures, ShardFigures};
pub use info::{PackingBaseline, info_text};
pub use prelude::Command;

use prelude::{Categories, Group};

pub const GROUPS: &[Group] = &[
    cluster::GROUP,
    connection::GROUP,
    migrate::GROUP,
    pubsub::GROUP,
    replicas::GROUP,
    saving::GROUP,
    scripts::GROUP,
    SERVER,
];

const SERVER: Group = Group {
    name: "server",
    categories: Categories::empty(),
    files: &[
        acl::COMMANDS,
        command::COMMANDS,
        commandlog::COMMANDS,
        config::COMMANDS,
        debug::COMMANDS,
        flush::COMMANDS,
        hot_keys::COMMANDS,
        info::COMMANDS,
        latency::COMMANDS,
        memory::COMMANDS,
        modules::COMMANDS,
        process::COMMANDS,
        monitor::COMMANDS,
    ],
};

/// What every file of admin commands needs.
pub mod prelude {
    pub use crate::host::{Run, Server};
    pub use ostraca_commands::prelude::*;
    pub use ostraca_engine::{Context, ControlContext, GlobalContext};
    pub use ostraca_keyspace::Call;

    pub type Command = ostraca_commands::Declaration<Run, ()>;
    pub type Group = ostraca_commands::Group<Command>;

    /// The HELP subcommand, which lists its siblings' declarations.
    pub const HELP: Command = Command {
        name: "help",
        summary: "Lists the subcommands.",
        arity: Exactly(2),
        flags: &[Loading, Stale],
        run: Run::Help,
        ..Command::DEFAULT
    };
}
