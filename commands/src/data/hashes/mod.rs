//! Commands on hashes.

mod deadlines;
mod field_list;
mod reads;
pub(super) mod view;
mod writes;

use crate::prelude::*;

pub(super) const GROUP: Group = Group {
    name: "hash",
    categories: Categories::HASH,
    files: &[reads::COMMANDS, writes::COMMANDS, deadlines::COMMANDS],
};
