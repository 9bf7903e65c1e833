//! Every command: its declaration, and beside it its one handler.
//!
//! A file lists its commands in `COMMANDS`, and [`GROUPS`] lists the files.

mod arguments;
mod declaration;
mod error;
#[cfg(test)]
mod manual;
mod registry;

mod bitmaps;
mod bloom;
mod cache;
mod cluster;
mod collections;
mod connection;
mod dump;
mod geo;
mod hashes;
mod hyperloglog;
mod keys;
mod lists;
pub mod memcached;
mod persistence;
mod pubsub;
mod replication;
mod scripting;
mod server;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
mod transactions;

pub use declaration::{Access, Command, Flag, Merge, Need, Reach, Verb};
pub use error::CommandError;
pub(crate) use error::error;
pub use registry::{Registered, Registry};
pub use server::info_text;

use declaration::Group;

const GROUPS: &[Group] = &[
    bitmaps::GROUP,
    bloom::GROUP,
    cluster::GROUP,
    cache::GROUP,
    connection::GROUP,
    geo::GROUP,
    hashes::GROUP,
    hyperloglog::GROUP,
    keys::GROUP,
    lists::GROUP,
    persistence::GROUP,
    pubsub::GROUP,
    replication::GROUP,
    scripting::GROUP,
    server::GROUP,
    sets::GROUP,
    sort::GROUP,
    sorted_sets::GROUP,
    streams::GROUP,
    strings::GROUP,
    transactions::GROUP,
    // One line for each group.
];

/// What every file of commands needs.
mod prelude {
    pub(super) use super::arguments::*;
    pub(super) use super::declaration::Arity::{AtLeast, Exactly};
    pub(super) use super::declaration::Flag::*;
    pub(super) use super::declaration::{
        Access, Begin, Command, Find, Group, Keys, Merge, Need, Reach,
    };
    pub(super) use super::error::{CommandError, Outcome, error};
    pub(super) use crate::engine::{Deadline, Event, Keyspace};
    pub(super) use ostraca_acl::Categories;
    pub(super) use ostraca_protocol::{Args, Reply};
}
