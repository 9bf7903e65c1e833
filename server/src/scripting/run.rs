//! One run of a script or function, on whichever thread holds its shards.
//!
//! Invariant: a run leaves its connection as it found it, whatever database or protocol it chose.

use super::admission::{admit_call, admit_script};
use super::busy::{Language, SlowScript};
use crate::client::CallerFlags;
use crate::commands::{CommandError, Reach, Registered};
use crate::engine::{Keyspace, recycle};
use crate::server::Server;
use ostraca_lua::{
    AclVerdict, Call, CommandKeys, DEFAULT_MEMORY_LIMIT, Flags, Host, Interpreter, LogLevel,
    Outcome, Resp, Script,
};
use ostraca_order::LaneSet;
use ostraca_protocol::{ArgBuffer, Args, Protocol, Reply};
use smallvec::SmallVec;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The most bytes in one command of a script, and in its reply.
const MAX_CALL_BYTES: usize = DEFAULT_MEMORY_LIMIT;
/// A buffer of arguments that has grown past this is not kept.
const KEPT_BYTES: usize = 1 << 20;
/// A smaller change in a Lua state's memory is not worth a write that all threads share.
const REPORTED_CHANGE: usize = 4096;

/// A request of the form `command script numkeys [key ...] [arg ...]`.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub request: Args<'a>,
    pub keys: usize,
    /// It is one of the `_RO` commands.
    pub is_read_only: bool,
}

/// What is known of a run when one of its commands is admitted.
pub(super) struct Run<'a> {
    language: Language,
    request: Args<'a>,
    started: Instant,
    pub is_read_only: bool,
    pub holds_everything: bool,
    pub has_written: bool,
    /// It has no shebang, and started with `maxmemory` used up.
    pub is_short_of_memory: bool,
    pub overdue: Option<Arc<SlowScript>>,
}

/// This thread's Lua state for EVAL.
struct Engine {
    interpreter: Interpreter,
    /// The cache's count when the state was made.
    flushes: u64,
}

#[derive(Default)]
struct Buffers {
    words: ArgBuffer,
    reply: Reply,
}

thread_local! {
    /// With the bytes that it has added to the server's total.
    static ENGINE: RefCell<(Option<Engine>, usize)> = RefCell::default();
    static BUFFERS: RefCell<Buffers> = RefCell::default();
}

/// Whether this thread is in the middle of a script.
#[cfg(test)]
pub fn is_running() -> bool {
    BUFFERS.with(|buffers| buffers.try_borrow_mut().is_err())
}

fn with_interpreter<T>(server: &Server, work: impl FnOnce(&mut Interpreter) -> T) -> T {
    ENGINE.with_borrow_mut(|(engine, reported)| {
        let flushes = server.scripts.cache.flushes();
        engine.take_if(|engine| engine.flushes != flushes);
        let create = || {
            let json = Arc::clone(&server.scripts.json);
            Engine { interpreter: Interpreter::sharing(DEFAULT_MEMORY_LIMIT, json), flushes }
        };
        let interpreter = &mut engine.get_or_insert_with(create).interpreter;
        let result = work(interpreter);
        let used = interpreter.memory_used();
        if used.abs_diff(*reported) >= REPORTED_CHANGE {
            let change = used.wrapping_sub(std::mem::replace(reported, used));
            server.scripts.interpreter_bytes.fetch_add(change, Relaxed);
        }
        result
    })
}

/// Forgets every script. A worker that runs none afterwards gives up its Lua state all the same.
pub fn flush_scripts(server: &Server) {
    server.scripts.cache.flush();
    server.scripts.json.reset();
    for lane in server.sharding.data().iter() {
        server.run(LaneSet::of(lane), |db| drop_stale_engine(db.server));
    }
}

fn drop_stale_engine(server: &Server) {
    super::cache::forget_shortcuts();
    ENGINE.with_borrow_mut(|(engine, reported)| {
        if engine.take_if(|engine| engine.flushes != server.scripts.cache.flushes()).is_some() {
            server.scripts.interpreter_bytes.fetch_sub(std::mem::take(reported), Relaxed);
        }
    });
}

/// Makes a script of a text that compiles.
pub fn compile(server: &Server, source: &[u8]) -> Result<Script, CommandError> {
    let keys_of = |name: &[u8]| server.commands.find(name).map_or(CommandKeys::Other, command_keys);
    let script = Script::new(source, keys_of)?;
    with_interpreter(server, |interpreter| interpreter.compile(&script))?;
    Ok(script)
}

fn command_keys(command: &Registered) -> CommandKeys {
    match command.reach {
        _ if command.has_one_leading_key => CommandKeys::First,
        _ if !command.subcommands.is_empty() || command.find_keys.is_some() => CommandKeys::Other,
        Reach::Keys | Reach::Connection if command.keys.is_empty() => CommandKeys::None,
        Reach::Keys | Reach::EachKey(_) => CommandKeys::All,
        _ => CommandKeys::Other,
    }
}

pub fn run_script(
    db: &mut Keyspace<'_>,
    script: &Script,
    invocation: Invocation<'_>,
    reply: &mut Reply,
) -> Result<(), CommandError> {
    let server = db.server;
    run(db, Language::Eval, script.flags(), invocation, reply, |call, host, out| {
        with_interpreter(server, |interpreter| interpreter.run(script, call, host, out))
    })
}

/// `invocation` is read only once the function is found, as in Redis.
pub fn run_function<'a>(
    db: &mut Keyspace<'_>,
    name: &[u8],
    invocation: Result<Invocation<'a>, CommandError>,
    reply: &mut Reply,
) -> Result<(), CommandError> {
    let libraries = &mut db.control().functions.0;
    let flags = libraries.as_ref().and_then(|libraries| Some(libraries.function(name)?.flags));
    let flags = flags.ok_or("ERR Function not found")?;
    let invocation = invocation?;
    let mut libraries = libraries.take().expect("the function was found");
    let result = run(db, Language::Function, Some(flags), invocation, reply, |call, host, out| {
        libraries.call(name, call, host, out)
    });
    db.control().functions.0 = Some(libraries);
    result
}

fn run(
    db: &mut Keyspace<'_>,
    language: Language,
    flags: Option<Flags>,
    Invocation { request, keys, is_read_only }: Invocation<'_>,
    reply: &mut Reply,
    execute: impl FnOnce(&Call<'_>, &mut dyn Host, &mut Vec<u8>) -> Outcome,
) -> Result<(), CommandError> {
    let mut run = Run {
        language,
        request,
        started: Instant::now(),
        is_read_only: admit_script(db, flags, is_read_only)?,
        holds_everything: db.holds_everything(),
        has_written: false,
        is_short_of_memory: db.is_out_of_memory && flags.is_none(),
        overdue: None,
    };
    let words: SmallVec<[&[u8]; 32]> = request.from(3).iter().collect();
    let (keys, args) = words.split_at(keys);
    let resp = if reply.is_resp3() { Resp::Three } else { Resp::Two };
    let call = Call { keys, args, resp, budget: reply.output_budget() };

    // Lua compares strings by the thread's locale.
    ostraca_text::use_locale(&db.config().locale_collate);
    let (caller, start) = (db.caller, reply.mark());
    db.caller.flags = (caller.flags - CallerFlags::SUBSCRIBED) | CallerFlags::SCRIPT;
    db.stats.script_epoch.set(db.server.scripts.epoch.current());
    let outcome = BUFFERS.with_borrow_mut(|buffers| {
        let outcome = db.nested(|db| {
            execute(&call, &mut Bridge { db, run: &mut run, buffers }, reply.bytes_mut())
        });
        recycle(buffers.reply.bytes_mut());
        outcome
    });
    db.stats.script_epoch.set(0);
    db.caller = caller;

    if let Some(script) = &run.overdue {
        db.server.scripts.overdue.remove(db.server, script);
    }
    match outcome {
        Outcome::Value => {}
        Outcome::TooLarge => reply.overflow(),
        Outcome::Error { counted } => {
            db.count_failure();
            if !counted {
                db.stats.count_error(&reply.bytes()[start..]);
            }
        }
    }
    Ok(())
}

/// The server, as a script sees it.
struct Bridge<'b, 'd, 'r> {
    db: &'b mut Keyspace<'d>,
    run: &'b mut Run<'r>,
    buffers: &'b mut Buffers,
}

impl Bridge<'_, '_, '_> {
    fn try_call(&mut self, args: &[&[u8]]) -> Result<(), CommandError> {
        let Self { db, run, buffers: Buffers { words, reply } } = self;
        if args.iter().map(|word| word.len()).sum::<usize>() > MAX_CALL_BYTES {
            return Err("ERR Command is too large for a script".into());
        }
        words.extend(args);
        let args = words.args();
        let stats = db.stats;
        let reject = |command: &Registered| stats.commands[command.id].rejected.add(1);
        let command = db.server.commands.resolve(args).map_err(|(command, _)| {
            match command.inspect(|command| reject(command)) {
                Some(_) => "ERR Wrong number of args calling Redis command from script",
                None => "ERR Unknown Redis command called from script",
            }
        })?;
        admit_call(db, run, command, args).inspect_err(|_| reject(command))?;
        db.call(command, args, reply);
        if reply.is_full() { Err("ERR Reply is too large for a script".into()) } else { Ok(()) }
    }

    #[cold]
    fn become_overdue(&mut self) {
        let Run { language, request, started, has_written, .. } = *self.run;
        log::warn!(
            "Slow script detected: still in execution after {} milliseconds",
            started.elapsed().as_millis()
        );
        let script = Arc::new(SlowScript::new(language, request.iter().collect(), started));
        if has_written {
            script.begin_writing();
        }
        self.db.server.scripts.overdue.add(self.db.server, &script);
        self.run.overdue = Some(script);
    }
}

impl Host for Bridge<'_, '_, '_> {
    fn call(&mut self, args: &[&[u8]], resp: Resp) -> &[u8] {
        let protocol = if resp == Resp::Three { Protocol::Resp3 } else { Protocol::Resp2 };
        self.db.caller.protocol = protocol;
        self.buffers.reply.truncate(0);
        self.buffers.reply.begin(protocol, MAX_CALL_BYTES);
        let result = self.try_call(args);
        let Buffers { words, reply } = self.buffers;
        if let Err(error) = result {
            reply.truncate(0);
            reply.error(error.text(None));
            self.db.stats.count_error(reply.bytes());
        }
        if words.size() > KEPT_BYTES {
            *words = ArgBuffer::default();
        }
        words.clear();
        reply.bytes()
    }

    fn acl_check_cmd(&mut self, args: &[&[u8]]) -> AclVerdict {
        if args.iter().map(|word| word.len()).sum::<usize>() > MAX_CALL_BYTES {
            return AclVerdict::Denied;
        }
        let words: ArgBuffer = args.iter().collect();
        match self.db.server.commands.resolve(words.args()) {
            Ok(command) if crate::access::would_allow(self.db, command, words.args()) => {
                AclVerdict::Allowed
            }
            Ok(_) => AclVerdict::Denied,
            Err((Some(_), _)) => AclVerdict::WrongArity,
            Err((None, _)) => AclVerdict::UnknownCommand,
        }
    }

    /// The log and the replicas get one stream, so a write goes to both or to neither.
    fn set_repl(&mut self, to_aof: bool, to_replicas: bool) {
        self.db.caller.flags.set(CallerFlags::UNLOGGED, !to_aof && !to_replicas);
    }

    fn log(&mut self, level: LogLevel, message: &[u8]) {
        super::log(level, message);
    }

    fn interrupted(&mut self) -> bool {
        let threshold = Duration::from_millis(self.db.config().busy_reply_threshold);
        if self.run.overdue.is_none()
            && !threshold.is_zero()
            && self.run.started.elapsed() >= threshold
        {
            self.become_overdue();
        }
        let overdue = &self.db.server.scripts.overdue;
        self.run.overdue.as_ref().is_some_and(|script| overdue.keep_serving(self.db, script))
    }
}
