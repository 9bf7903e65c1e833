//! Commands about the connection itself.

mod basics;
mod client;
mod modes;
mod roster;
mod tracking;

use super::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "connection",
    categories: Categories::CONNECTION,
    files: &[basics::COMMANDS, client::COMMANDS],
};
