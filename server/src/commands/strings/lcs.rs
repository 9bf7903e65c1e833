use crate::commands::prelude::*;
pub(super) const COMMANDS: &[Command] = &[];
