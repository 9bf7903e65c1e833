//! Scripts and functions, as commands of the engine. The Lua itself is in `ostraca_lua`.
//!
//! Invariant: a script is one op. It starts only through `admit_script`, and each
//! of its commands runs only through `admit_call`.

mod busy;
mod cache;
mod functions;
mod heap;
mod pace;
mod run;

pub use busy::Language;
pub use functions::Functions;
pub use run::{Invocation, compile, flush_scripts, run_function, run_script};

use ostraca_commands::{Registered, ShardScope};
use ostraca_engine::Engine;
use ostraca_engine::ScriptFlags;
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
    pub functions: functions::Catalogue,
    /// The memory of all workers' Lua states for EVAL.
    pub eval_heaps: Arc<Account>,
    /// The memory of the Lua state for functions.
    pub function_heap: Arc<Account>,
}

pub fn lua_error(error: ostraca_lua::Error) -> CommandError {
    ostraca_keyspace::error!("{error}")
}

impl Scripts {
    /// The shards that a script or function needs. A script that is not cached now may be by the time
    /// its op runs, so it gets them all.
    pub fn scope(&self, command: &Registered, args: Args<'_>) -> ShardScope {
        if command.name.starts_with("fcall") {
            let is_wide = self.function_reach(&args[1]) == Reach::Anything;
            return if is_wide { ShardScope::Everything } else { ShardScope::Function };
        }
        let cached = if command.name.starts_with("evalsha") {
            self.cache.by_sha(&args[1])
        } else {
            self.cache.by_source(&args[1])
        };
        match cached.map_or(Reach::Anything, |cached| cached.script.reach()) {
            Reach::DeclaredKeys => ShardScope::Keys,
            Reach::DeclaredKeysAndChannels => ShardScope::KeysAndControl,
            Reach::Anything => ShardScope::Everything,
        }
    }

    fn function_reach(&self, name: &[u8]) -> Reach {
        let reach = self.functions.summary().reaches.get(&name.to_ascii_lowercase()).copied();
        reach.unwrap_or(Reach::Anything)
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
            "fcall" => self.functions.summary().flags.get(&args[1].to_ascii_lowercase()).copied(),
            _ => None,
        };
        flags.map(run::declared)
    }
}

fn log(level: LogLevel, message: &[u8]) {
    let level = match level {
        LogLevel::Debug => log::Level::Trace,
        LogLevel::Verbose => log::Level::Debug,
        LogLevel::Notice => log::Level::Info,
        LogLevel::Warning => log::Level::Warn,
    };
    log::log!(level, "{}", String::from_utf8_lossy(message).replace(char::is_control, " "));
}
