//! Commands about the connection itself.

use crate::admin::prelude::*;

mod basics;
mod client;
mod client_list;
mod modes;
mod tracking;

pub(super) const GROUP: Group = Group {
    name: "connection",
    categories: Categories::CONNECTION,
    files: &[basics::COMMANDS, client::COMMANDS],
};
