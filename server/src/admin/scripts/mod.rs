//! Lua scripts and functions.

mod eval;
mod functions;

use crate::admin::prelude::*;
use crate::scripts::Invocation;

pub(super) const GROUP: Group = Group {
    name: "scripting",
    categories: Categories::SCRIPTING,
    files: &[eval::COMMANDS, functions::COMMANDS],
};

fn invocation(request: Args, keys: i64, is_read_only: bool) -> Result<Invocation, CommandError> {
    let keys = usize::try_from(keys).map_err(|_| "ERR Number of keys can't be negative")?;
    if keys > request.len() - 3 {
        return Err("ERR Number of keys can't be greater than number of args".into());
    }
    Ok(Invocation { request, keys, is_read_only })
}

/// Whether what follows FLUSH is at most one of ASYNC and SYNC.
fn is_flush_mode(options: Args) -> bool {
    options.len() <= 1 && options.iter().all(|mode| is(mode, "async") || is(mode, "sync"))
}
