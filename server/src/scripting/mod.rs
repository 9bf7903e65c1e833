//! Scripts and functions, as commands of the engine. The Lua itself is in `ostraca_lua`.
//!
//! Invariant: a script is one step. It starts only through [`admission::admit_script`], and each
//! of its commands runs only through [`admission::admit_call`].

mod admission;
mod busy;
mod cache;
mod functions;
mod run;

pub use busy::{Language, ScriptWait};
pub use functions::Functions;
pub use run::{Invocation, compile, flush_scripts, run_function, run_script};
#[cfg(test)]
pub use {cache::forget_shortcuts, run::is_running};

use crate::commands::{CommandError, Registered, error};
use ostraca_lua::{CommandKeys, Flags, JsonSettings, LogLevel, Script};
use ostraca_protocol::Args;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

/// What all threads share about scripts.
#[derive(Default)]
pub struct Scripts {
    pub cache: cache::Cache,
    pub overdue: busy::Overdue,
    epoch: busy::Epoch,
    /// The settings of `cjson` in all workers' Lua states for EVAL.
    json: Arc<JsonSettings>,
    pub functions: functions::Catalogue,
    /// The memory of all workers' Lua states for EVAL.
    pub interpreter_bytes: AtomicUsize,
}

impl Scripts {
    /// Whether a request runs a script or function that has the flag `no-writes`.
    pub fn promises_no_writes(&self, command: &Registered, args: Args<'_>) -> bool {
        let promises =
            |script: &Script| script.flags().is_some_and(|it| it.contains(Flags::NO_WRITES));
        match command.name {
            "eval" => Script::new(&args[1], |_| CommandKeys::Other).is_ok_and(|it| promises(&it)),
            "evalsha" => self.cache.by_sha(&args[1]).is_some_and(|cached| promises(&cached.script)),
            "fcall" => self.functions.summary().read_only.contains(&args[1].to_ascii_lowercase()),
            _ => false,
        }
    }
}

impl From<ostraca_lua::Error> for CommandError {
    fn from(error: ostraca_lua::Error) -> Self {
        error!("{error}")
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
