//! ostraca's own commands, which protect the database behind the cache.

pub mod jitter;
pub mod leases;
pub mod marks;

use crate::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "cache",
    categories: Categories::STRING,
    files: &[leases::COMMANDS, marks::COMMANDS],
};
