//! Scripts and functions, as commands of the engine. The Lua itself is in `ostraca_scripting`.
//!
//! Invariant: a script is one step. It starts only through [`admission::admit_script`], and each
//! of its commands runs only through [`admission::admit_call`].

mod admission;
mod busy;
mod cache;
mod functions;
mod run;

pub use busy::Language;
pub use functions::Functions;
pub use run::{Invocation, compile, run_function, run_script};

use crate::commands::{CommandError, error};
use ostraca_scripting::LogLevel;
use std::sync::atomic::AtomicUsize;

/// What all threads share about scripts.
#[derive(Default)]
pub struct Scripts {
    pub cache: cache::Cache,
    pub overdue: busy::Overdue,
    pub functions: functions::Catalogue,
    /// The memory of all workers' Lua states for EVAL.
    pub interpreter_bytes: AtomicUsize,
}

impl From<ostraca_scripting::Error> for CommandError {
    fn from(error: ostraca_scripting::Error) -> Self {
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
