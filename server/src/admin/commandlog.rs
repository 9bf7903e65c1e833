//! COMMANDLOG and SLOWLOG: the commands that took long, or had a large request or reply.

use crate::admin::prelude::*;
use ostraca_engine::observe::Log;
use ostraca_runtime::lock;
use std::sync::Mutex;

pub(super) const COMMANDS: &[Command] = &[COMMANDLOG, SLOWLOG];

/// What all the subcommands have in common.
const SUBCOMMAND: Command =
    Command { flags: &[Admin, Loading, Stale, EndsBatch], ..Command::DEFAULT };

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
    run: Run::AfterShards(|server, _, args, reply| match args.len() {
        2 => get(&server.engine.observations.slowlog, 10, reply),
        3 => get(&server.engine.observations.slowlog, count(&args[2])?, reply),
        _ => Err(CommandError::subcommand_syntax(args)),
    }),
    ..SUBCOMMAND
};

const SLOWLOG_LEN: Command = Command {
    name: "len",
    summary: "Counts the entries.",
    arity: Exactly(2),
    run: Run::AfterShards(|server, _, _, reply| len(&server.engine.observations.slowlog, reply)),
    ..SUBCOMMAND
};

const SLOWLOG_RESET: Command = Command {
    name: "reset",
    summary: "Empties the slow log.",
    arity: Exactly(2),
    run: Run::AfterShards(|server, _, _, reply| reset(&server.engine.observations.slowlog, reply)),
    ..SUBCOMMAND
};

const COMMANDLOG: Command = Command {
    name: "commandlog",
    summary: "Reads the logs of slow commands, large requests and large replies.",
    arity: AtLeast(2),
    subcommands: &[COMMANDLOG_GET, COMMANDLOG_LEN, COMMANDLOG_RESET, HELP],
    ..Command::DEFAULT
};

const COMMANDLOG_GET: Command = Command {
    name: "get",
    syntax: "count <SLOW | LARGE-REQUEST | LARGE-REPLY>",
    summary: "Shows a log's latest commands, newest first.",
    arity: Exactly(4),
    run: Run::AfterShards(|server, _, args, reply| {
        let count = count(&args[2])?;
        get(named(server, &args[3])?, count, reply)
    }),
    ..SUBCOMMAND
};

const COMMANDLOG_LEN: Command = Command {
    name: "len",
    syntax: "<SLOW | LARGE-REQUEST | LARGE-REPLY>",
    summary: "Counts a log's entries.",
    arity: Exactly(3),
    run: Run::AfterShards(|server, _, args, reply| len(named(server, &args[2])?, reply)),
    ..SUBCOMMAND
};

const COMMANDLOG_RESET: Command = Command {
    name: "reset",
    summary: "Empties a log.",
    run: Run::AfterShards(|server, _, args, reply| reset(named(server, &args[2])?, reply)),
    ..COMMANDLOG_LEN
};

fn named<'s>(server: &'s Server, name: &[u8]) -> Result<&'s Mutex<Log>, CommandError> {
    let observations = &server.engine.observations;
    match &*Word::new(name) {
        b"slow" => Ok(&observations.slowlog),
        b"large-request" => Ok(&observations.large_requests),
        b"large-reply" => Ok(&observations.large_replies),
        _ => {
            Err("ERR type should be one of the following: slow, large-request, large-reply".into())
        }
    }
}

fn count(text: &[u8]) -> Result<usize, CommandError> {
    let count = integer_or(text, -1..=i64::MAX, "ERR count should be greater than or equal to -1")?;
    Ok(usize::try_from(count).unwrap_or(usize::MAX))
}

fn get(log: &Mutex<Log>, count: usize, reply: &mut Reply) -> Outcome {
    let log = lock(log);
    reply.array(log.entries.len().min(count));
    for (id, entry) in log.entries.iter().take(count) {
        reply.array(6);
        reply.integer(*id);
        reply.integer(entry.time);
        reply.integer(entry.amount as i64);
        reply.bulks(entry.arguments.iter());
        reply.bulk(&entry.address);
        reply.bulk(&entry.client_name);
    }
    Ok(())
}

fn len(log: &Mutex<Log>, reply: &mut Reply) -> Outcome {
    reply.count(lock(log).entries.len());
    Ok(())
}

fn reset(log: &Mutex<Log>, reply: &mut Reply) -> Outcome {
    lock(log).entries.clear();
    reply.ok();
    Ok(())
}
