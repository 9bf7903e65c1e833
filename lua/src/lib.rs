//! Lua 5.1 scripts and functions, as Redis runs them.
//!
//! Invariant: a script reaches the world only through its [`Host`]. This crate knows nothing of
//! keys, shards or sockets.
//!
//! A [`Script`] is immutable and shared by all threads. Each thread runs scripts in an
//! [`Interpreter`] of its own. [`Libraries`] holds functions, in one Lua state.

mod api;
mod declared_keys;
mod from_resp;
mod functions;
mod host;
mod interpreter;
mod lasting_state;
mod libraries;
mod registration;
mod run;
mod sandbox;
mod script;
mod to_resp;
mod tokens;
mod vm;

pub use declared_keys::{CommandKeys, Reach};
pub use functions::{Function, Libraries, Library, RestorePolicy};
pub use host::{AclVerdict, Host, LogLevel, Resp};
pub use interpreter::Interpreter;
pub use libraries::cjson::JsonSettings;
pub use run::{Call, Outcome};
pub use script::{Error, Flags, Script, Sha, sha1_hex};
pub use vm::Meter;

/// The stack that a thread needs to run scripts: Lua nests up to 200 C calls with large frames.
pub const THREAD_STACK_BYTES: usize = 8 << 20;

/// The usual bound on the memory of one Lua state.
pub const DEFAULT_MEMORY_LIMIT: usize = 1 << 30;
