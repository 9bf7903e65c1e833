//! Commands on sets.

mod algebra;
mod members;

use crate::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "set",
    categories: Categories::SET,
    files: &[members::COMMANDS, algebra::COMMANDS],
};
