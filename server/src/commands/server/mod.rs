//! Commands about the whole server.

mod acl;
mod command;
mod config;
mod databases;
mod debug;
mod hot_keys;
mod info;
mod latency;
mod memory;
mod process;
mod slowlog;

pub use info::info_text;

use super::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "server",
    categories: Categories::empty(),
    files: &[
        acl::COMMANDS,
        command::COMMANDS,
        config::COMMANDS,
        databases::COMMANDS,
        debug::COMMANDS,
        hot_keys::COMMANDS,
        info::COMMANDS,
        latency::COMMANDS,
        memory::COMMANDS,
        process::COMMANDS,
        slowlog::COMMANDS,
    ],
};
