//! Commands on lists.

mod ends;
mod items;
mod moves;

use crate::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "list",
    categories: Categories::LIST,
    files: &[ends::COMMANDS, items::COMMANDS, moves::COMMANDS],
};
