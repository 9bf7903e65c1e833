//! DEBUG: what tests need of a server, behind `enable-debug-command`.

use super::cluster::{debug_drop_packets, debug_kill_links};
use super::debug_values::{digest, digest_value, object};
use super::saving::debug_reload;
use crate::admin::prelude::*;
use crate::service;
use ostraca_engine::recorder;
use ostraca_storage::Content;
use std::ops::RangeInclusive;
use std::time::Duration;

pub(super) const COMMANDS: &[Command] = &[DEBUG];

type Handler = fn(&Server, &mut GlobalContext, Args, &mut Reply) -> Outcome;

/// Redis does not make these subcommands, so neither COMMAND nor an ACL category knows of them.
struct Action {
    /// The subcommand's name, and then its arguments.
    syntax: &'static str,
    summary: &'static str,
    /// How many arguments follow the name.
    arguments: RangeInclusive<usize>,
    run: Handler,
}

const fn action(
    syntax: &'static str,
    summary: &'static str,
    arguments: RangeInclusive<usize>,
    run: Handler,
) -> Action {
    Action { syntax, summary, arguments, run }
}

const ACTIONS: &[Action] = &[
    action(
        "CLUSTERLINK KILL <TO | FROM | ALL> node-id",
        "Drops links of the bus.",
        3..=3,
        debug_kill_links,
    ),
    action(
        "DROP-CLUSTER-PACKET-FILTER type",
        "Ignores one type of packet, or none if -1.",
        1..=1,
        debug_drop_packets,
    ),
    action("DIGEST", "Gives a digest of all keys and values.", 0..=0, digest),
    action("DIGEST-VALUE [key ...]", "Gives a digest of each value.", 0..=usize::MAX, digest_value),
    action("ERROR text", "Answers with this error.", 1..=1, |_, _, args, _| {
        Err(CommandError::Text(args[2].to_vec()))
    }),
    action("LOADAOF", "Empties the server and loads its AOF.", 0..=0, debug_reload),
    action("LOG message", "Writes a line in the server log.", 1..=1, write_log),
    action("OBJECT key", "Tells how a value is stored.", 1..=1, object),
    action("POPULATE count [prefix] [size]", "Adds numbered strings.", 1..=3, populate),
    action("RECORD <START | STOP>", "Records the CPU time of the workers' work.", 1..=1, record),
    action("RELOAD [NOSAVE]", "Saves, empties the server and loads again.", 0..=3, debug_reload),
    action("SET-ACTIVE-EXPIRE <0 | 1>", "Switches the removal of expired keys.", 1..=1, expiry),
    action("SLEEP seconds", "Holds every shard for a while.", 1..=1, sleep),
    action("HELP", "Lists the subcommands.", 0..=0, help),
];

const DEBUG: Command = Command {
    name: "debug",
    summary: "Exercises the server, for tests.",
    arity: AtLeast(2),
    flags: &[Admin, NoScript, Loading, Stale, Protected, EndsBatch],
    syntax: "subcommand [arg ...]",
    run: Run::Global(debug),
    ..Command::DEFAULT
};

fn debug(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let is_called = |action: &&Action| {
        action.syntax.split(' ').next().is_some_and(|word| is(&args[1], word))
            && action.arguments.contains(&(args.len() - 2))
    };
    let action = ACTIONS.iter().find(is_called);
    (action.ok_or_else(|| CommandError::subcommand_syntax(args))?.run)(server, db, args, reply)
}

fn help(_: &Server, _: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    reply.array(1 + 2 * ACTIONS.len());
    reply.status("DEBUG <subcommand> [<arg> [value] [opt] ...]. Subcommands are:");
    for Action { syntax, summary, .. } in ACTIONS {
        reply.status(syntax);
        reply.status(&format!("    {summary}"));
    }
    Ok(())
}

fn write_log(_: &Server, _: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    log::warn!("DEBUG LOG: {}", args[2].escape_ascii());
    reply.ok();
    Ok(())
}

/// A key that exists is left alone.
fn populate(_: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let positive =
        |text| integer_or(text, 0..=i64::MAX, "ERR value is out of range, must be positive");
    let (count, size) = (positive(&args[2])?, args.get(4).map_or(Ok(0), positive)? as usize);
    if size > db.config().proto_max_bulk_len {
        return Err("ERR string exceeds maximum allowed size (proto-max-bulk-len)".into());
    }
    for number in 0..count {
        let key = [args.get(3).unwrap_or(b"key"), format!(":{number}").as_bytes()].concat();
        let mut value = format!("value:{number}").into_bytes();
        if size > 0 {
            value.resize(size, 0);
        }
        let mut open = db.lookup_write(&key);
        if !open.exists() {
            open.set(Content::String(&value), Deadline::Clear, Event::NONE);
            open.propagate([b"SET", &key[..], &value]);
        }
    }
    reply.ok();
    Ok(())
}

fn record(_: &Server, _: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    if is(&args[2], "start") {
        recorder::start();
        reply.ok();
    } else if is(&args[2], "stop") {
        reply.bulk(recorder::stop().ok_or("ERR no record was started, or it outgrew 64 MB")?);
    } else {
        return Err(CommandError::Syntax);
    }
    Ok(())
}

fn expiry(_: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let is_on = integer(&args[2])? != 0;
    db.change_state(|state| state.expires_actively = is_on);
    reply.ok();
    Ok(())
}

fn sleep(server: &Server, _: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let duration = Duration::try_from_secs_f64(float(&args[2])?).unwrap_or_default();
    // The bus stops too, so that tests can make a node look dead.
    let _bus = server.cluster.get().map(|member| member.lock());
    service::excuse(|| std::thread::sleep(duration));
    reply.ok();
    Ok(())
}
