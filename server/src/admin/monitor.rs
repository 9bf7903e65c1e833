//! MONITOR: all commands, as they run.

use crate::admin::prelude::*;
use ostraca_keyspace::client::CallerFlags;

pub(super) const COMMANDS: &[Command] = &[MONITOR];

const MONITOR: Command = Command {
    name: "monitor",
    summary: "Streams every command that the server runs.",
    arity: Exactly(1),
    flags: &[Admin, NoScript, Loading, Stale, Session],
    run: Run::Global(start_monitor),
    ..Command::DEFAULT
};

fn start_monitor(_: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    if db.is_nested() {
        return Err("ERR MONITOR isn't allowed for DENY BLOCKING client".into());
    }
    switch_monitor(db, true);
    reply.ok();
    Ok(())
}

/// Starts or ends the caller's feed of commands.
pub fn switch_monitor(db: &mut GlobalContext, is_on: bool) {
    let client = db.client().reference;
    db.client().session().flags.set(CallerFlags::MONITOR, is_on);
    if db.state().monitors.contains(&client) != is_on {
        db.change_state(|state| {
            let others = state.monitors.iter().copied().filter(|it| *it != client);
            state.monitors = others.chain(is_on.then_some(client)).collect();
        });
    }
}
