//! DEBUG: what tests need of a server, behind `enable-debug-command`.

use crate::commands::persistence::debug_reload;
use crate::commands::prelude::*;

pub(super) const COMMANDS: &[Command] = &[DEBUG];

const DEBUG: Command = Command {
    name: "debug",
    syntax: "RELOAD [NOSAVE] | LOADAOF",
    summary: "Exercises the server, for tests.",
    arity: AtLeast(2),
    flags: &[Admin, NoScript, Loading, Stale, Protected, EndsBatch],
    reach: Reach::Everything,
    run: debug,
    ..Command::DEFAULT
};

fn debug(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    match &*Word::new(&args[1]) {
        b"reload" | b"loadaof" => debug_reload(db, args, reply),
        _ => Err(CommandError::subcommand_syntax(args)),
    }
}
