//! The commands on data. A file lists its commands in `COMMANDS`, and `GROUPS` lists the files.

mod arrays;
mod bitmaps;
pub mod cache;
mod collections;
mod geo;
mod hashes;
mod hyperloglog;
mod json;
pub mod keys;
mod lists;
mod sets;
pub mod sketches;
mod sorted_sets;
mod streams;
pub mod strings;
mod transactions;

use crate::{Group, Registered, Table};
use std::sync::LazyLock;

const GROUPS: &[Group] = &[
    arrays::GROUP,
    bitmaps::GROUP,
    cache::GROUP,
    geo::GROUP,
    hashes::GROUP,
    hyperloglog::GROUP,
    json::GROUP,
    keys::GROUP,
    keys::SORT_GROUP,
    keys::DATABASES_GROUP,
    lists::GROUP,
    sets::GROUP,
    sketches::BLOOM,
    sketches::COUNT_MIN,
    sketches::CUCKOO,
    sketches::T_DIGEST,
    sketches::TOP_K,
    sorted_sets::GROUP,
    streams::GROUP,
    strings::GROUP,
];

/// The commands on data and those of transactions. The server adds its own to a clone.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    for group in GROUPS {
        table.add_data(group);
    }
    transactions::add_to(&mut table);
    table
});

/// The command that a handler here is running as.
fn running(id: usize) -> &'static Registered {
    TABLE.all()[id]
}
