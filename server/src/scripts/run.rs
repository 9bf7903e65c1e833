//! One run of a script or function, on whichever thread holds its shards.
//!
//! Invariant: a run leaves its connection as it found it, whatever database or protocol it chose.

use super::busy::{Language, SlowScript};
use super::cache::Cached;
use super::guess::{Guesser, Trial};
use super::pace::needs_only_keys;
use crate::scripts::{Functions, Scripts};
use ostraca_commands::{Begin, Find, Flag, Keys, Registered, Registry, Routing, ShardScope};
use ostraca_engine::checks::script::{Rights, admit_call, admit_script};
use ostraca_engine::{Context, Engine, ScriptFlags};
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::{CommandError, Targets};
use ostraca_lua::{
    AclVerdict, Call, CommandKeys, DEFAULT_MEMORY_LIMIT, Flags, Host, Interpreter, Libraries,
    LogLevel, Outcome, Reach, Resp, Script,
};
use ostraca_protocol::{ArgBuffer, Args, Protocol, Reply};
use smallvec::SmallVec;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The most bytes in one command of a script, and in its reply.
const MAX_CALL_BYTES: usize = DEFAULT_MEMORY_LIMIT;
/// A buffer of arguments that has grown past this is not kept.
const KEPT_BYTES: usize = 64 << 10;

/// What every call gets in a run that will be thrown away.
const STARTS_OVER: &str = "ERR The script starts over";

/// A request of the form `command script numkeys [key ...] [arg ...]`.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub request: Args<'a>,
    pub keys: usize,
    /// It is one of the `_RO` commands.
    pub is_read_only: bool,
}

/// What is known of a run when one of its commands is checked.
pub(super) struct Run<'a> {
    language: Language,
    request: Args<'a>,
    started: Instant,
    rights: Rights,
    pub timed_out: Option<Arc<SlowScript>>,
    trial: Option<Trial<'a>>,
}

/// What a run must know of its script or function.
struct Program<'a> {
    language: Language,
    flags: Option<Flags>,
    guesser: &'a Guesser,
}

impl Run<'_> {
    /// A script that has written cannot be killed, and one that has been killed cannot write.
    fn note_call(&mut self, command: &Registered) -> Result<(), CommandError> {
        if command.is(Flag::Write) && !self.rights.has_written {
            if self.timed_out.as_ref().is_some_and(|timed_out| !timed_out.begin_writing()) {
                return Err("ERR Script killed by user with SCRIPT KILL...".into());
            }
            self.rights.has_written = true;
        }
        Ok(())
    }
}

/// This thread's Lua state for EVAL.
struct LuaState {
    interpreter: Interpreter,
    /// The cache's count of flushes when the state was made. A later flush makes the state
    /// obsolete.
    flushes: u64,
}

#[derive(Default)]
struct Buffers {
    words: ArgBuffer,
    reply: Reply,
}

thread_local! {
    static LUA_STATE: RefCell<Option<LuaState>> = RefCell::default();
    static BUFFERS: RefCell<Buffers> = RefCell::default();
}

/// Whether this thread is in the middle of a script.
#[cfg(test)]
pub fn is_running() -> bool {
    BUFFERS.with(|buffers| buffers.try_borrow_mut().is_err())
}

fn with_interpreter<T>(scripts: &Scripts, work: impl FnOnce(&mut Interpreter) -> T) -> T {
    LUA_STATE.with_borrow_mut(|lua| {
        let flushes = scripts.cache.flushes();
        lua.take_if(|lua| lua.flushes != flushes);
        let create = || {
            let json = Arc::clone(&scripts.json);
            let mut interpreter = Interpreter::sharing(DEFAULT_MEMORY_LIMIT, json);
            interpreter.set_meter(super::heap::meter(&scripts.eval_heaps));
            LuaState { interpreter, flushes }
        };
        work(&mut lua.get_or_insert_with(create).interpreter)
    })
}

/// Forgets every script. A worker that runs none afterwards gives up its Lua state all the same.
pub fn flush_scripts(scripts: &Arc<Scripts>, engine: &Engine) {
    scripts.cache.flush();
    scripts.json.reset();
    for shard_id in engine.sharding().data().iter() {
        let scripts = Arc::clone(scripts);
        engine.run_on(shard_id, move |_| drop_stale_state(&scripts));
    }
}

fn drop_stale_state(scripts: &Scripts) {
    super::cache::forget_shortcuts();
    LUA_STATE.with_borrow_mut(|lua| lua.take_if(|lua| lua.flushes != scripts.cache.flushes()));
}

/// Makes a script of a text that compiles.
pub fn compile(
    scripts: &Scripts,
    commands: &Registry,
    source: &[u8],
) -> Result<Script, CommandError> {
    let script = Script::new(source, |name| keys_of(commands, name)).map_err(super::lua_error)?;
    with_interpreter(scripts, |interpreter| interpreter.compile(&script))
        .map_err(super::lua_error)?;
    Ok(script)
}

pub(super) fn declared(flags: Flags) -> ScriptFlags {
    ScriptFlags {
        no_writes: flags.contains(Flags::NO_WRITES),
        allow_stale: flags.contains(Flags::ALLOW_STALE),
        allow_oom: flags.contains(Flags::ALLOW_OOM),
        no_cluster: flags.contains(Flags::NO_CLUSTER),
        allow_cross_slot_keys: flags.contains(Flags::ALLOW_CROSS_SLOT_KEYS),
    }
}

pub(super) fn keys_of(commands: &Registry, name: &[u8]) -> CommandKeys {
    let Some(command) = commands.find(name) else { return CommandKeys::Other };
    match command.routing {
        _ if command.has_one_leading_key => CommandKeys::First,
        _ if !command.subcommands.is_empty() || command.find_keys.is_some() => CommandKeys::Other,
        Routing::Held(ShardScope::Keys) | Routing::Connection if command.keys.is_empty() => {
            CommandKeys::None
        }
        Routing::Held(ShardScope::KeysAndControl) if command.is(Flag::PubSub) => {
            CommandKeys::Channel
        }
        Routing::Held(ShardScope::Keys) if has_two_leading_keys(command) => CommandKeys::FirstTwo,
        Routing::Held(ShardScope::Keys) | Routing::EachKey(_) => CommandKeys::All,
        _ => CommandKeys::Other,
    }
}

fn has_two_leading_keys(command: &Registered) -> bool {
    let is_at = |keys: &Keys, index| {
        keys.begin == Begin::Index(index) && matches!(keys.find, Find::Range { last: 0, .. })
    };
    matches!(command.keys, [first, second] if is_at(first, 1) && is_at(second, 2))
}

pub fn run_script(
    scripts: &Scripts,
    db: &mut Context<'_>,
    Cached { script, pace, guesser, .. }: &Cached,
    invocation: Invocation<'_>,
    reply: &mut Reply,
) -> Result<(), CommandError> {
    pace.offload(db)?;
    if script.reach() == Reach::Anything && db.holds_everything() {
        db.engine.observations.note_all_shards("script", script.sha());
    }
    let program = Program { language: Language::Eval, flags: script.flags(), guesser };
    let started = ostraca_runtime::Instant::now();
    let outcome = run(scripts, db, program, invocation, reply, |call, host, out| {
        with_interpreter(scripts, |interpreter| interpreter.run(script, call, host, out))
    });
    pace.note_run(db, ostraca_runtime::Instant::now() - started);
    outcome
}

/// `invocation` is read only once the function is found, as in Redis.
pub fn run_function<'a>(
    scripts: &Scripts,
    db: &mut Context<'_>,
    name: &[u8],
    invocation: Result<Invocation<'a>, CommandError>,
    reply: &mut Reply,
) -> Result<(), CommandError> {
    let function = scripts.functions.find(name).ok_or("ERR Function not found")?;
    let invocation = invocation?;
    if function.library.reach == Reach::Anything && db.holds_everything() {
        db.engine.observations.note_all_shards("function", &name.to_ascii_lowercase());
    }
    let (flags, guesser) = (Some(function.flags), &function.guesser);
    let program = Program { language: Language::Function, flags, guesser };
    let call_in = |libraries: &mut Libraries, db: &mut Context<'_>| {
        run(scripts, db, program, invocation, reply, |call, host, out| {
            libraries.call(name, call, host, out)
        })
    };
    let Some(mut control) = db.as_control() else {
        let (catalogue, heap) = (&scripts.functions, &scripts.function_heap);
        return catalogue.with_copy(&function.library, heap, |copy| call_in(copy, db));
    };
    let mut libraries = control.control::<Functions>().0.take().expect("the function was found");
    let result = call_in(&mut libraries, &mut control);
    control.control::<Functions>().0 = Some(libraries);
    result
}

fn run(
    scripts: &Scripts,
    db: &mut Context<'_>,
    Program { language, flags, guesser }: Program<'_>,
    Invocation { request, keys, is_read_only }: Invocation<'_>,
    reply: &mut Reply,
    execute: impl FnOnce(&Call<'_>, &mut dyn Host, &mut Vec<u8>) -> Outcome,
) -> Result<(), CommandError> {
    let mut run = Run {
        language,
        request,
        started: Instant::now(),
        rights: admit_script(
            db,
            flags.map(declared),
            is_read_only,
            request.get(3).filter(|_| keys > 0),
        )?,
        timed_out: None,
        trial: guesser.trial(db.engine, request.from(3).iter().take(keys)),
    };
    let words: SmallVec<[&[u8]; 32]> = request.from(3).iter().collect();
    let (keys, args) = words.split_at(keys);
    let resp = if reply.is_resp3() { Resp::Three } else { Resp::Two };
    let call = Call { keys, args, resp, budget: reply.output_budget() };

    // Lua compares strings by the thread's locale.
    ostraca_text::use_locale(&db.config().locale_collate);
    let (caller, start) = (db.caller, reply.mark());
    db.caller.flags = (caller.flags - CallerFlags::SUBSCRIBED) | CallerFlags::SCRIPT;
    db.stats.script_epoch.set(scripts.epoch.current());
    if db.is_guessed() {
        db.begin_tentative();
    }
    let outcome = BUFFERS.with_borrow_mut(|buffers| {
        let outcome = db.nested(|db| {
            reply.write_with(|out| {
                execute(&call, &mut Bridge { scripts, db, run: &mut run, buffers }, out)
            })
        });
        buffers.reply.recycle();
        outcome
    });
    db.stats.script_epoch.set(0);
    db.caller = caller;
    db.targets = Targets::ALL;

    if let Some(script) = &run.timed_out {
        scripts.timed_out.remove(db.engine, script);
    }
    let verdict = if db.is_tentative() { db.end_tentative(keys) } else { Ok(()) };
    if let Some(trial) = run.trial {
        trial.end(verdict.is_err());
    }
    verdict?;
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
    scripts: &'b Scripts,
    db: &'b mut Context<'d>,
    run: &'b mut Run<'r>,
    buffers: &'b mut Buffers,
}

impl Bridge<'_, '_, '_> {
    fn try_call(&mut self, args: &[&[u8]]) -> Result<(), CommandError> {
        let Self { db, run, buffers: Buffers { words, reply }, .. } = self;
        if args.iter().map(|word| word.len()).sum::<usize>() > MAX_CALL_BYTES {
            return Err("ERR Command is too large for a script".into());
        }
        if db.has_missed() {
            return Err(STARTS_OVER.into());
        }
        words.extend(args);
        let args = words.args();
        let stats = db.stats;
        let reject = |command: &Registered| stats.commands[command.id].rejected.add(1);
        let command = db.engine.commands.resolve(args).map_err(|(command, _)| {
            let Some(command) = command else {
                return "ERR Unknown Redis command called from script";
            };
            reject(command);
            "ERR Wrong number of args calling Redis command from script"
        })?;
        let allowed =
            admit_call(db, &run.rights, command, args).and_then(|()| run.note_call(command));
        if let Some(trial) = run.trial.as_mut().filter(|_| allowed.is_ok()) {
            trial.note_call(db, command, args);
        }
        if db.has_missed() {
            return Err(STARTS_OVER.into());
        }
        if allowed.is_err() {
            reject(command);
            return allowed;
        }
        if db.is_sandboxed() && !needs_only_keys(command, args) {
            db.spoil();
            return Err(STARTS_OVER.into());
        }
        db.call(command, args, reply);
        if reply.is_full() { Err("ERR Reply is too large for a script".into()) } else { Ok(()) }
    }

    #[cold]
    fn time_out(&mut self) {
        let Run { language, request, started, .. } = *self.run;
        log::warn!(
            "Slow script detected: still in execution after {} milliseconds",
            started.elapsed().as_millis()
        );
        let script = Arc::new(SlowScript::new(language, request.iter().collect(), started));
        if self.run.rights.has_written {
            script.begin_writing();
        }
        self.scripts.timed_out.add(self.db.engine, &script);
        self.run.timed_out = Some(script);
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
            reply.error(error.text(""));
            if !self.db.has_missed() {
                self.db.stats.count_error(reply.bytes());
            }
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
        match self.db.engine.commands.resolve(words.args()) {
            Ok(command)
                if ostraca_commands::access::would_allow(self.db, command, words.args()) =>
            {
                AclVerdict::Allowed
            }
            Ok(_) => AclVerdict::Denied,
            Err((Some(_), _)) => AclVerdict::WrongArity,
            Err((None, _)) => AclVerdict::UnknownCommand,
        }
    }

    fn set_repl(&mut self, to_aof: bool, to_replicas: bool) {
        self.db.targets = Targets { aof: to_aof, replicas: to_replicas };
    }

    fn log(&mut self, level: LogLevel, message: &[u8]) {
        // A line cannot be taken back, so only a run that is sure to count may write one.
        if let Some(trial) = self.run.trial.as_mut().filter(|_| super::is_logged(level)) {
            trial.stray(self.db);
        }
        if !self.db.has_missed() {
            super::log(level, message);
        }
    }

    fn interrupted(&mut self) -> bool {
        let threshold = Duration::from_millis(self.db.config().busy_reply_threshold);
        let is_overdue = !threshold.is_zero() && self.run.started.elapsed() >= threshold;
        if self.db.is_sandboxed() {
            // Only a script that holds its shards can make others get BUSY, and be killed.
            if is_overdue {
                self.db.spoil();
            }
            return self.db.is_spoiled();
        }
        if self.db.has_missed() {
            return true;
        }
        if self.run.timed_out.is_none() && is_overdue {
            self.time_out();
        }
        let timed_out = &self.scripts.timed_out;
        self.run.timed_out.as_ref().is_some_and(|script| timed_out.keep_serving(self.db, script))
    }
}
