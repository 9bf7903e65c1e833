//! EVAL, and the cache of its scripts.

use super::{invocation, is_flush_mode};
use crate::admin::prelude::*;
use crate::scripts::{Language, compile, run_script};
use ostraca_lua::Sha;

pub(super) const COMMANDS: &[Command] = &[EVAL, EVAL_RO, EVALSHA, EVALSHA_RO, SCRIPT];

const NO_SCRIPT: &str = "NOSCRIPT No matching script. Please use EVAL.";

const EVAL: Command = Command {
    name: "eval",
    syntax: "script numkeys [key ...] [arg ...]",
    summary: "Runs a Lua script, atomically.",
    arity: AtLeast(3),
    flags: &[NoScript, Stale, SkipMonitor, NoMandatoryKeys, MayReplicate, Offloads],
    keys: &[Keys::counted(2, Access::READS_AND_UPDATES)],
    run: Run::Script(eval::<false>),
    ..Command::DEFAULT
};

const EVAL_RO: Command = Command {
    name: "eval_ro",
    syntax: "script numkeys [key ...] [arg ...]",
    summary: "Runs a Lua script that may not write.",
    arity: AtLeast(3),
    flags: &[ReadOnly, NoScript, Stale, SkipMonitor, NoMandatoryKeys, Offloads],
    keys: &[Keys::counted(2, Access::READS)],
    run: Run::Script(eval::<true>),
    ..Command::DEFAULT
};

fn eval<const READ_ONLY: bool>(
    server: &Server,
    db: &mut Context,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    let invocation = invocation(args, integer(&args[2])?, READ_ONLY)?;
    let cache = &server.scripts.cache;
    let cached = match cache.by_source(&args[1]) {
        Some(cached) => {
            cache.note_use(&cached);
            cached
        }
        None => {
            // Redis 6 evicts no script, so its AOF and its stream may name any earlier one.
            let cached = cache.insert(
                compile(&server.scripts, &server.engine.commands, &args[1])?,
                !db.is_replay(),
            );
            if db.holds_everything() {
                db.stats.counters.evicted_scripts.add(cache.trim() as u64);
            }
            cached
        }
    };
    run_script(&server.scripts, db, &cached, invocation, reply)
}

const EVALSHA: Command = Command {
    name: "evalsha",
    syntax: "sha1 numkeys [key ...] [arg ...]",
    summary: "Runs a cached script, named by its SHA-1.",
    arity: AtLeast(3),
    flags: &[NoScript, Stale, SkipMonitor, NoMandatoryKeys, MayReplicate, Offloads],
    keys: &[Keys::counted(2, Access::READS_AND_UPDATES)],
    run: Run::Script(evalsha::<false>),
    ..Command::DEFAULT
};

const EVALSHA_RO: Command = Command {
    name: "evalsha_ro",
    syntax: "sha1 numkeys [key ...] [arg ...]",
    summary: "Runs a cached script that may not write.",
    arity: AtLeast(3),
    flags: &[ReadOnly, NoScript, Stale, SkipMonitor, NoMandatoryKeys, Offloads],
    keys: &[Keys::counted(2, Access::READS)],
    run: Run::Script(evalsha::<true>),
    ..Command::DEFAULT
};

fn evalsha<const READ_ONLY: bool>(
    server: &Server,
    db: &mut Context,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    if args[1].len() != size_of::<Sha>() {
        return Err(NO_SCRIPT.into());
    }
    let invocation = invocation(args, integer(&args[2])?, READ_ONLY)?;
    let cache = &server.scripts.cache;
    let cached = cache.by_sha(&args[1]).ok_or(NO_SCRIPT)?;
    cache.note_use(&cached);
    run_script(&server.scripts, db, &cached, invocation, reply)
}

const SCRIPT: Command = Command {
    name: "script",
    summary: "Manages the cache of scripts.",
    arity: AtLeast(2),
    subcommands: &[SCRIPT_LOAD, SCRIPT_EXISTS, SCRIPT_FLUSH, SCRIPT_KILL, SCRIPT_DEBUG, HELP],
    ..Command::DEFAULT
};

const SCRIPT_LOAD: Command = Command {
    name: "load",
    syntax: "script",
    summary: "Caches a script until the next flush, and tells its SHA-1.",
    arity: Exactly(3),
    flags: &[NoScript, Stale],
    run: Run::Global(script_load),
    ..Command::DEFAULT
};

fn script_load(server: &Server, _: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let cache = &server.scripts.cache;
    let cached = match cache.by_source(&args[2]) {
        Some(cached) => cached,
        None => cache.insert(compile(&server.scripts, &server.engine.commands, &args[2])?, false),
    };
    reply.bulk(cached.script.sha());
    Ok(())
}

const SCRIPT_EXISTS: Command = Command {
    name: "exists",
    syntax: "sha1 [sha1 ...]",
    summary: "Tells which of these scripts are cached.",
    arity: AtLeast(3),
    flags: &[NoScript],
    run: Run::Control(script_exists),
    ..Command::DEFAULT
};

fn script_exists(
    server: &Server,
    _: &mut ControlContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    reply.array(args.len() - 2);
    for sha in args.from(2).iter() {
        reply.flag(server.scripts.cache.by_sha(sha).is_some());
    }
    Ok(())
}

const SCRIPT_FLUSH: Command = Command {
    name: "flush",
    syntax: "[ASYNC | SYNC]",
    summary: "Empties the cache.",
    arity: AtLeast(2),
    flags: &[NoScript, EndsBatch],
    run: Run::Global(script_flush),
    ..Command::DEFAULT
};

fn script_flush(server: &Server, _: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    if !is_flush_mode(args.from(2)) {
        return Err("ERR SCRIPT FLUSH only support SYNC|ASYNC option".into());
    }
    crate::scripts::flush_scripts(&server.scripts, &server.engine);
    reply.ok();
    Ok(())
}

const SCRIPT_KILL: Command = Command {
    name: "kill",
    summary: "Ends a script that has run too long, unless it has written.",
    arity: Exactly(2),
    flags: &[NoScript, AllowBusy, AwaitsScripts],
    run: Run::Connection(script_kill),
    ..Command::DEFAULT
};

fn script_kill(server: &Server, _: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    server.scripts.timed_out.kill(&server.engine, Language::Eval)?;
    reply.ok();
    Ok(())
}

const SCRIPT_DEBUG: Command = Command {
    name: "debug",
    syntax: "<YES | SYNC | NO>",
    summary: "Accepts only NO, since there is no debugger.",
    arity: Exactly(3),
    flags: &[NoScript],
    run: Run::Connection(script_debug),
    ..Command::DEFAULT
};

fn script_debug(_: &Server, _: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    match &*Word::new(&args[2]) {
        b"no" => reply.ok(),
        b"yes" | b"sync" => return Err("ERR The Lua debugger is not supported".into()),
        _ => return Err("ERR Use SCRIPT DEBUG YES/SYNC/NO".into()),
    }
    Ok(())
}
