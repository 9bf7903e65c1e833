//! What the engine asks of the server around it.
//!
//! Invariant: the engine reaches admin commands, scripts and the memcached commands only through
//! these traits, so its tests run without a server.

use super::{Context, Round, Sink};
use ostraca_commands::{Registered, ShardScope};
use ostraca_keyspace::{Outcome, Position};
use ostraca_protocol::memcached::binary::Status;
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
    /// How to plan a request to run a script.
    fn script_plan(&self, command: &Registered, args: Args<'_>) -> ScriptPlan;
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
    /// The last request that is left of a batch has not run, and will be in a later round.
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
    /// Answer a binary request with this.
    Respond(Status, &'static str),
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

#[derive(Clone, Copy)]
pub struct ScriptPlan {
    /// The shards that are sure to be enough.
    pub scope: ShardScope,
    /// Fewer, which probably are. The script starts over if they are not.
    pub guess: Option<ShardScope>,
    /// It is likely to be offloaded, which only the last command of a batch can be.
    pub is_slow: bool,
}

impl ScriptPlan {
    pub const EVERYTHING: Self =
        Self { scope: ShardScope::Everything, guess: None, is_slow: false };
}

/// What the shebang of a script or function declares.
#[derive(Clone, Copy)]
pub struct ScriptFlags {
    pub no_writes: bool,
    pub allow_stale: bool,
    pub allow_oom: bool,
    pub no_cluster: bool,
    pub allow_cross_slot_keys: bool,
}
