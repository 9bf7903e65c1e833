//! Commands about the whole server.

mod config;
mod databases;
mod debug;
mod info;
mod process;

use super::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "server",
    categories: Categories::empty(),
    files: &[
        config::COMMANDS,
        databases::COMMANDS,
        debug::COMMANDS,
        info::COMMANDS,
        process::COMMANDS,
    ],
};
