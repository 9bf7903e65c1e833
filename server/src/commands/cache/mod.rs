//! ostraca's own commands, which protect the database behind the cache.

pub(super) mod jitter;
pub(super) mod leases;
pub(super) mod marks;

use super::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "cache",
    categories: Categories::STRING,
    files: &[leases::COMMANDS, marks::COMMANDS],
};
