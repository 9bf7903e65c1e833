//! SLOWLOG and MONITOR: the commands that took long, and all of them as they run.

pub(super) const COMMANDS: &[Command] = &[SLOWLOG, MONITOR];

use crate::admin::prelude::*;
use ostraca_keyspace::client::CallerFlags;
use ostraca_runtime::lock;

const SLOWLOG: Command = Command {
    name: "slowlog",
    summary: "Reads the slow log.",
    arity: AtLeast(2),
    subcommands: &[SLOWLOG_GET, SLOWLOG_LEN, SLOWLOG_RESET, HELP],
    ..Command::DEFAULT
};

const SLOWLOG_GET: Command = Command {
    name: "get",
    syntax: "[count]",
    summary: "Shows the latest slow commands, newest first.",
    arity: AtLeast(2),
    flags: &[Admin, Loading, Stale, EndsBatch],
    run: Run::AfterShards(slowlog_get),
    ..Command::DEFAULT
};

fn slowlog_get(server: &Server, _: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let error = "ERR count should be greater than or equal to -1";
    let count = match args.len() {
        2 => 10,
        3 => usize::try_from(integer_or(&args[2], -1..=i64::MAX, error)?).unwrap_or(usize::MAX),
        _ => return Err(CommandError::subcommand_syntax(args)),
    };
    let slowlog = lock(&server.engine.observations.slowlog);
    reply.array(slowlog.entries.len().min(count));
    for (id, entry) in slowlog.entries.iter().take(count) {
        reply.array(6);
        reply.integer(*id);
        reply.integer(entry.time);
        reply.integer(entry.microseconds as i64);
        reply.bulks(entry.arguments.iter());
        reply.bulk(&entry.address);
        reply.bulk(&entry.client_name);
    }
    Ok(())
}

const SLOWLOG_LEN: Command = Command {
    name: "len",
    summary: "Counts the entries.",
    arity: Exactly(2),
    flags: &[Admin, Loading, Stale, EndsBatch],
    run: Run::AfterShards(slowlog_len),
    ..Command::DEFAULT
};

fn slowlog_len(server: &Server, _: &mut Context, _: Args, reply: &mut Reply) -> Outcome {
    reply.count(lock(&server.engine.observations.slowlog).entries.len());
    Ok(())
}

const SLOWLOG_RESET: Command = Command {
    name: "reset",
    summary: "Empties the slow log.",
    arity: Exactly(2),
    flags: &[Admin, Loading, Stale, EndsBatch],
    run: Run::AfterShards(slowlog_reset),
    ..Command::DEFAULT
};

fn slowlog_reset(server: &Server, _: &mut Context, _: Args, reply: &mut Reply) -> Outcome {
    lock(&server.engine.observations.slowlog).entries.clear();
    reply.ok();
    Ok(())
}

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
