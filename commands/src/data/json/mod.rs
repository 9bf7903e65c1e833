//! JSON documents, with RedisJSON's commands.
//!
//! A path that starts with `$` is answered with an array, which has a null for each match of the
//! wrong type. A *legacy* path is answered with one value, or an error. The order of the checks and
//! the words of each error are RedisJSON's, so several errors have no code.

mod arrays;
mod edits;
mod get;
mod inspect;
mod matches;
mod removal;
mod replies;
mod scalars;
mod set;

use crate::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "json",
    categories: Categories::JSON,
    files: &[
        arrays::COMMANDS,
        get::COMMANDS,
        inspect::COMMANDS,
        removal::COMMANDS,
        scalars::COMMANDS,
        set::COMMANDS,
    ],
};

/// What the declarations of reads share.
const READ: Command = Command {
    syntax: "key [path]",
    flags: &[ReadOnly, Module],
    keys: &[Keys::at(1, Access::READS)],
    ..Command::DEFAULT
};

/// The same for writes that a full server still takes.
const WRITE: Command = Command {
    syntax: "key [path]",
    flags: &[Write, Module, Offloads],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    ..Command::DEFAULT
};

/// The same for writes that add data, once for each match.
const ADD: Command =
    Command { flags: &[Write, DenyOom, Module, Offloads], growth: Growth::Unbounded, ..WRITE };
