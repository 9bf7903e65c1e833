//! Commands that work on a key of any type.

mod basics;
pub(super) mod expiry;
mod moves;
pub(super) mod object;
pub(super) mod scan;

use super::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "generic",
    categories: Categories::KEYSPACE,
    files: &[
        basics::COMMANDS,
        super::dump::COMMANDS,
        expiry::COMMANDS,
        moves::COMMANDS,
        object::COMMANDS,
        scan::COMMANDS,
    ],
};
