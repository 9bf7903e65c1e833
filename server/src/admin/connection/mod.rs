//! Commands about the connection itself.

mod basics;
mod client;
mod client_list;
mod modes;
mod tracking;

use crate::admin::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "connection",
    categories: Categories::CONNECTION,
    files: &[basics::COMMANDS, client::COMMANDS],
};
