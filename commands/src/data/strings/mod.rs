//! Strings and counters.

mod bounded;
mod conditions;
mod counters;
mod get_set;
mod lcs;
mod multiple;
mod ranges;

pub use get_set::{SET_EVENT, propagate_as_set};

use crate::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "string",
    categories: Categories::STRING,
    files: &[
        bounded::COMMANDS,
        counters::COMMANDS,
        get_set::COMMANDS,
        lcs::COMMANDS,
        multiple::COMMANDS,
        ranges::COMMANDS,
    ],
};
