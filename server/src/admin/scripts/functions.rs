//! FCALL, and the libraries of its functions.

use super::{invocation, is_flush_mode};
use crate::admin::prelude::*;
use crate::scripts::{Functions, Language, run_function};
use ostraca_lua::{Library, RestorePolicy};
use ostraca_persistence::rdb::{PayloadError, dump_functions, restore_functions};
use ostraca_text::glob_match_ignoring_case;

pub(super) const COMMANDS: &[Command] = &[FCALL, FCALL_RO, FUNCTION];

const FCALL: Command = Command {
    name: "fcall",
    syntax: "function numkeys [key ...] [arg ...]",
    summary: "Calls a function, atomically.",
    arity: AtLeast(3),
    flags: &[NoScript, Stale, SkipMonitor, NoMandatoryKeys, MayReplicate],
    keys: &[Keys::counted(2, Access::READS_AND_UPDATES)],
    run: Run::Script(fcall::<false>),
    ..Command::DEFAULT
};

const FCALL_RO: Command = Command {
    name: "fcall_ro",
    syntax: "function numkeys [key ...] [arg ...]",
    summary: "Calls a function that declares no-writes.",
    arity: AtLeast(3),
    flags: &[ReadOnly, NoScript, Stale, SkipMonitor, NoMandatoryKeys],
    keys: &[Keys::counted(2, Access::READS)],
    run: Run::Script(fcall::<true>),
    ..Command::DEFAULT
};

fn fcall<const READ_ONLY: bool>(
    server: &Server,
    db: &mut Context,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    let keys = integer_or(&args[2], i64::MIN..=i64::MAX, "ERR Bad number of keys provided");
    run_function(
        &server.scripts,
        db,
        &args[1],
        keys.and_then(|keys| invocation(args, keys, READ_ONLY)),
        reply,
    )
}

const FUNCTION: Command = Command {
    name: "function",
    summary: "Manages libraries of functions.",
    arity: AtLeast(2),
    subcommands: &[
        FUNCTION_LOAD,
        FUNCTION_DELETE,
        FUNCTION_FLUSH,
        FUNCTION_LIST,
        FUNCTION_DUMP,
        FUNCTION_RESTORE,
        FUNCTION_KILL,
        FUNCTION_STATS,
        HELP,
    ],
    ..Command::DEFAULT
};

const FUNCTION_LOAD: Command = Command {
    name: "load",
    syntax: "[REPLACE] function-code",
    summary: "Adds a library, and tells its name.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, NoScript, EndsBatch],
    run: Run::Global(function_load),
    ..Command::DEFAULT
};

fn function_load(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    let (options, source) = (args.slice(2..args.len() - 1), &args[args.len() - 1]);
    if let Some(unknown) = options.iter().find(|option| !is(option, "replace")) {
        return Err(CommandError::quoting("ERR Unknown option given: ", unknown, ""));
    }
    reply.bulk(
        Functions::load(&server.scripts, db, source, !options.is_empty())
            .map_err(crate::scripts::lua_error)?,
    );
    db.mark_dirty();
    Ok(())
}

const FUNCTION_DELETE: Command = Command {
    name: "delete",
    syntax: "library-name",
    summary: "Removes a library.",
    arity: Exactly(3),
    flags: &[Write, NoScript, EndsBatch],
    run: Run::Global(function_delete),
    ..Command::DEFAULT
};

fn function_delete(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    Functions::delete(&server.scripts, db, &args[2]).map_err(crate::scripts::lua_error)?;
    db.mark_dirty();
    reply.ok();
    Ok(())
}

const FUNCTION_FLUSH: Command = Command {
    name: "flush",
    syntax: "[ASYNC | SYNC]",
    summary: "Removes every library.",
    arity: AtLeast(2),
    flags: &[Write, NoScript, EndsBatch],
    run: Run::Global(function_flush),
    ..Command::DEFAULT
};

fn function_flush(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    if args.len() > 3 {
        return Err(CommandError::subcommand_syntax(args));
    }
    if !is_flush_mode(args.from(2)) {
        return Err("ERR FUNCTION FLUSH only supports SYNC|ASYNC option".into());
    }
    Functions::flush(&server.scripts, db, args.get(2).is_some_and(|mode| is(mode, "async")));
    db.mark_dirty();
    reply.ok();
    Ok(())
}

const FUNCTION_LIST: Command = Command {
    name: "list",
    syntax: "[LIBRARYNAME library-name-pattern] [WITHCODE]",
    summary: "Describes the libraries and their functions.",
    arity: AtLeast(2),
    flags: &[NoScript],
    run: Run::Control(function_list),
    ..Command::DEFAULT
};

fn function_list(_: &Server, db: &mut ControlContext, args: Args, reply: &mut Reply) -> Outcome {
    let (mut options, mut with_code, mut pattern) = (Options::new(args, 2), false, None);
    while let Some(word) = options.word() {
        match &*word {
            b"withcode" if !with_code => with_code = true,
            b"libraryname" if pattern.is_none() => {
                let missing = "ERR library name argument was not given";
                pattern = Some(options.value().map_err(|_| missing)?);
            }
            _ => return Err(CommandError::quoting("ERR Unknown argument ", options.last(), "")),
        }
    }
    let is_wanted = |library: &&Library| {
        pattern.is_none_or(|pattern| glob_match_ignoring_case(pattern, library.name.as_bytes()))
    };
    let libraries: Vec<_> = db.control::<Functions>().list().filter(is_wanted).collect();
    reply.array(libraries.len());
    for library in libraries {
        describe(library, with_code, reply);
    }
    Ok(())
}

fn describe(library: &Library, with_code: bool, reply: &mut Reply) {
    reply.map(3 + usize::from(with_code));
    for text in ["library_name", &library.name, "engine", "LUA", "functions"] {
        reply.bulk(text);
    }
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        for text in ["name", &function.name, "description"] {
            reply.bulk(text);
        }
        reply.bulk_or_null(function.description.as_ref());
        reply.bulk("flags");
        reply.set(function.flags.names().count());
        for name in function.flags.names() {
            reply.status(name);
        }
    }
    if with_code {
        reply.bulk("library_code");
        reply.bulk(&library.source);
    }
}

const FUNCTION_DUMP: Command = Command {
    name: "dump",
    summary: "Serialises every library, for FUNCTION RESTORE.",
    arity: Exactly(2),
    flags: &[NoScript],
    run: Run::Control(function_dump),
    ..Command::DEFAULT
};

fn function_dump(_: &Server, db: &mut ControlContext, _: Args, reply: &mut Reply) -> Outcome {
    reply.bulk(dump_functions(db.control::<Functions>().list().map(|library| &library.source)));
    Ok(())
}

const FUNCTION_RESTORE: Command = Command {
    name: "restore",
    syntax: "serialized-value [FLUSH | APPEND | REPLACE]",
    summary: "Adds the libraries of a FUNCTION DUMP, all or none.",
    arity: AtLeast(3),
    flags: &[Write, DenyOom, NoScript, EndsBatch],
    run: Run::Global(function_restore),
    ..Command::DEFAULT
};

fn function_restore(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    let policy = match args.get(3).map(Word::new).as_deref() {
        _ if args.len() > 4 => return Err(CommandError::subcommand_syntax(args)),
        None | Some(b"append") => RestorePolicy::Append,
        Some(b"replace") => RestorePolicy::Replace,
        Some(b"flush") => RestorePolicy::Flush,
        Some(_) => {
            return Err("ERR Wrong restore policy given, value should be either FLUSH, APPEND or \
                REPLACE."
                .into());
        }
    };
    let sources = restore_functions(&args[2]).map_err(|error| match error {
        PayloadError::Footer => "ERR DUMP payload version or checksum are wrong",
        PayloadError::Body => "ERR given type is not a function",
    })?;
    Functions::restore(&server.scripts, db, &sources, policy).map_err(crate::scripts::lua_error)?;
    db.mark_dirty();
    reply.ok();
    Ok(())
}

const FUNCTION_KILL: Command = Command {
    name: "kill",
    summary: "Ends a function that has run too long, unless it has written.",
    arity: Exactly(2),
    flags: &[NoScript, AllowBusy, AwaitsScripts],
    run: Run::Connection(function_kill),
    ..Command::DEFAULT
};

fn function_kill(server: &Server, _: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    server.scripts.timed_out.kill(&server.engine, Language::Function)?;
    reply.ok();
    Ok(())
}

const FUNCTION_STATS: Command = Command {
    name: "stats",
    summary: "Counts the functions, and shows one that has run too long.",
    arity: Exactly(2),
    flags: &[NoScript, AllowBusy, AwaitsScripts],
    run: Run::Connection(function_stats),
    ..Command::DEFAULT
};

fn function_stats(server: &Server, _: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    reply.map(2);
    reply.bulk("running_script");
    match server.scripts.timed_out.first() {
        None => reply.null(),
        Some(script) if script.language == Language::Eval => {
            return Err(Language::Eval.busy_error().into());
        }
        Some(script) => {
            let request = script.request.args();
            reply.map(3);
            reply.bulk("name");
            reply.bulk(&request[1]);
            reply.bulk("command");
            reply.bulks(request.iter());
            reply.bulk("duration_ms");
            reply.integer(script.started.elapsed().as_millis() as i64);
        }
    }
    let summary = server.scripts.functions.summary();
    reply.bulk("engines");
    reply.map(1);
    reply.bulk("LUA");
    reply.map(2);
    reply.bulk("libraries_count");
    reply.count(summary.libraries);
    reply.bulk("functions_count");
    reply.count(summary.functions);
    Ok(())
}
