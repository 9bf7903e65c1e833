//! Commands that work on a key of any type.

mod basics;
mod databases;
mod dump;
pub mod expiry;
mod moves;
pub(super) mod object;
pub mod scan;
mod sort;

pub use object::encoding;

use crate::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "generic",
    categories: Categories::KEYSPACE,
    files: &[
        basics::COMMANDS,
        dump::COMMANDS,
        expiry::COMMANDS,
        moves::COMMANDS,
        object::COMMANDS,
        scan::COMMANDS,
    ],
};

pub(super) const SORT_GROUP: Group = sort::GROUP;

pub(super) const DATABASES_GROUP: Group =
    Group { name: "server", categories: Categories::empty(), files: &[databases::COMMANDS] };
