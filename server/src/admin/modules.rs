//! The modules of Redis that are built in. Client libraries look here before they use one.

use crate::admin::prelude::*;

pub(super) const COMMANDS: &[Command] = &[MODULE];

/// Each module's name in Redis, and its group of commands.
pub(super) const MODULES: [(&str, &str); 2] = [("bf", "bf"), ("ReJSON", "json")];
/// That of the modules in Redis 8.8.0.
pub(super) const VERSION: i64 = 80_800;

const MODULE: Command = Command {
    name: "module",
    summary: "Answers about the modules that are built in. No other can be loaded.",
    arity: AtLeast(2),
    subcommands: &[MODULE_LIST, HELP],
    ..Command::DEFAULT
};

const MODULE_LIST: Command = Command {
    name: "list",
    summary: "Lists the modules that are built in.",
    arity: Exactly(2),
    flags: &[Admin, NoScript],
    run: Run::Keys(|_, _, _, reply| {
        list(reply);
        Ok(())
    }),
    ..Command::DEFAULT
};

/// As in Redis, a module that is built in has no path.
pub(super) fn list(reply: &mut Reply) {
    reply.array(MODULES.len());
    for (name, _) in MODULES {
        reply.map(4);
        for text in ["name", name, "ver"] {
            reply.bulk(text);
        }
        reply.integer(VERSION);
        for text in ["path", "", "args"] {
            reply.bulk(text);
        }
        reply.array(0);
    }
}

pub(super) fn has_group(module: &[u8], group: &str) -> bool {
    MODULES.iter().any(|(name, own)| name.as_bytes() == module && *own == group)
}
