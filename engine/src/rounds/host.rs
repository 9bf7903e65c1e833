//! What the engine asks of the server around it.
//!
//! Invariant: the engine reaches admin commands, scripts and the memcached commands only through
//! these traits, so its tests run without a server.

use super::{Context, Round, Sink};
use ostraca_commands::{Registered, ShardScope};
use ostraca_keyspace::{Outcome, Position};
use ostraca_protocol::{Args, Reply};

pub trait Host: Sink {
    /// Runs the command that has [`ostraca_commands::Handler::Admin`] with this number.
    fn call(
        &self,
        handler: usize,
        db: &mut Context<'_>,
        args: Args<'_>,
        reply: &mut Reply,
    ) -> Outcome;
    /// The shards that a request to run a script needs.
    fn script_scope(&self, command: &Registered, args: Args<'_>) -> ShardScope;
    /// What the shebang says, if the request runs a script or function that has one.
    fn script_flags(&self, command: &Registered, args: Args<'_>) -> Option<ScriptFlags>;
    /// Whether the scripts that were running at the first call have ended, or one has become busy.
    /// `wait` is kept by the connection, and is `None` before the first call and after the last.
    fn scripts_have_yielded(&self, wait: &mut Option<u64>) -> bool;
    /// Ends a connection's WAIT or WAITAOF with this error, or as if it had timed out.
    fn unblock(&self, client: u64, error: Option<&str>) -> bool;
    /// What to do with a request to the memcached port.
    fn translate(&self, request: MemcachedRequest<'_>) -> Translation;
    /// Ends the process, and saves nothing.
    fn exit(&self) -> !;
}

/// What a worker can still do while one of its ops takes very long.
pub trait Idle {
    /// Answers whatever its connections ask that needs no shard.
    fn serve_connections(&mut self);
}

/// Observes the order as it is made, so that a simulation can check it.
pub trait Trace: Send + Sync {
    /// A round has its ticket, or needs none.
    fn submitted(&self, round: &Round);
    /// A blocked command is answered without having been served.
    fn unblocked(&self, position: Position, client: u64);
    /// The last request of a batch has not run, and will be in a later round.
    fn withdrawn(&self, position: Position, client: u64);
}

pub enum MemcachedRequest<'a> {
    Whole(Args<'a>),
    /// The connection has yet to log in.
    Unauthenticated(Args<'a>),
    /// Its data is too large, and is skipped.
    Oversized(Args<'a>),
}

pub struct Translation {
    pub action: Action,
    /// The request ends in `noreply`.
    pub is_silent: bool,
}

/// What to do with a request.
pub enum Action {
    Answer(&'static str),
    Run(&'static Registered),
    /// Run it with this in place of its key, which came in base64.
    RunWithKey(&'static Registered, Vec<u8>),
    /// Run `each` for every key from `first_key` on but the last, for which run `last`. The
    /// arguments before `first_key` follow the key.
    ForEachKey {
        each: &'static Registered,
        last: &'static Registered,
        first_key: usize,
    },
}

/// What the shebang of a script or function declares.
#[derive(Clone, Copy)]
pub struct ScriptFlags {
    pub no_writes: bool,
    pub allow_stale: bool,
    pub allow_oom: bool,
}
