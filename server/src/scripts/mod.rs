//! Scripts and functions, as commands of the engine. The Lua itself is in `ostraca_lua`.
//!
//! Invariant: a script is one op. It starts only through `admit_script`, and each
//! of its commands runs only through `admit_call`.

mod busy;
mod cache;
mod catalogue;
mod functions;
mod guess;
mod heap;
mod pace;
mod run;

pub use busy::Language;
pub use functions::Functions;
pub use run::{Invocation, compile, flush_scripts, run_function, run_script};

use ostraca_commands::{Registered, ShardScope};
use ostraca_engine::Engine;
use ostraca_engine::{ScriptFlags, ScriptPlan};
use ostraca_keyspace::CommandError;
use ostraca_keyspace::stats::Account;

#[cfg(test)]
pub use {cache::forget_shortcuts, run::is_running};

use ostraca_lua::{CommandKeys, JsonSettings, LogLevel, Reach, Script};
use ostraca_protocol::Args;
use std::sync::Arc;

/// What all threads share about scripts.
#[derive(Default)]
pub struct Scripts {
    pub cache: cache::Cache,
    pub timed_out: busy::TimedOutScripts,
    epoch: busy::Epoch,
    /// The settings of `cjson` in all workers' Lua states for EVAL.
    json: Arc<JsonSettings>,
    pub functions: catalogue::Catalogue,
    /// The memory of all workers' Lua states for EVAL.
    pub eval_heaps: Arc<Account>,
    /// The memory of the Lua states for functions.
    pub function_heap: Arc<Account>,
}

pub fn lua_error(error: ostraca_lua::Error) -> CommandError {
    ostraca_keyspace::error!("{error}")
}

impl Scripts {
    /// The shards that a script or function needs. A script that is not cached now may be by the time
    /// its op runs, so it gets them all.
    pub fn plan(&self, engine: &Engine, command: &Registered, args: Args<'_>) -> ScriptPlan {
        if command.name.starts_with("fcall") {
            let Some(function) = self.functions.find(&args[1]) else {
                return ScriptPlan::EVERYTHING;
            };
            // The Lua state of a library that keeps something between calls is in the control shard.
            let scope = |reach| match reach {
                Reach::DeclaredKeys if function.library.is_stateless => ShardScope::Function,
                Reach::Anything => ShardScope::Everything,
                _ => ShardScope::FunctionAndControl,
            };
            let guess = function.guesser.guess(engine, args).map(scope);
            return ScriptPlan { scope: scope(function.library.reach), guess, is_slow: false };
        }
        let cached = if command.name.starts_with("evalsha") {
            self.cache.by_sha(&args[1])
        } else {
            self.cache.by_source(&args[1])
        };
        let scope = |reach| match reach {
            Reach::DeclaredKeys => ShardScope::Keys,
            Reach::DeclaredKeysAndChannels => ShardScope::KeysAndControl,
            Reach::Anything => ShardScope::Everything,
        };
        cached.map_or(ScriptPlan::EVERYTHING, |cached| ScriptPlan {
            scope: scope(cached.script.reach()),
            guess: cached.guesser.guess(engine, args).map(scope),
            is_slow: cached.pace.is_slow(),
        })
    }

    /// Whether the scripts that were running at the first call have ended, or one has timed out.
    /// `wait` holds the last epoch whose scripts the caller waits for.
    pub fn have_yielded(&self, engine: &Engine, wait: &mut Option<u64>) -> bool {
        let epoch = wait.take().unwrap_or_else(|| self.epoch.advance());
        let is_running =
            engine.shared.stats().any(|it| (1..=epoch).contains(&it.script_epoch.get()));
        if is_running && self.timed_out.first().is_none() {
            *wait = Some(epoch);
        }
        wait.is_none()
    }

    /// What the shebang says, if the request runs a script or function that has one.
    pub fn flags(&self, command: &Registered, args: Args<'_>) -> Option<ScriptFlags> {
        let flags = match command.name {
            "eval" => Script::new(&args[1], |_| CommandKeys::Other).ok()?.flags(),
            "evalsha" => self.cache.by_sha(&args[1])?.script.flags(),
            "fcall" => Some(self.functions.find(&args[1])?.flags),
            _ => None,
        };
        flags.map(run::declared)
    }
}

fn log_level(level: LogLevel) -> log::Level {
    match level {
        LogLevel::Debug => log::Level::Trace,
        LogLevel::Verbose => log::Level::Debug,
        LogLevel::Notice => log::Level::Info,
        LogLevel::Warning => log::Level::Warn,
    }
}

fn is_logged(level: LogLevel) -> bool {
    log::log_enabled!(log_level(level))
}

fn log(level: LogLevel, message: &[u8]) {
    log::log!(
        log_level(level),
        "{}",
        String::from_utf8_lossy(message).replace(char::is_control, " ")
    );
}
