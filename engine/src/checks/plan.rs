//! The checks on a well-formed request before it is planned.
//!
//! Invariant: they run in Redis's order, so a request that fails several gets Redis's error.

use super::cluster::{self, Router};
use super::rules::{Demands, Rule};
use crate::access::Guard;
use crate::{ConnectionState, Engine, Host};
use ostraca_acl::Context;
use ostraca_commands::{Flag, Registered, Routing, Verb};
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::{CommandError, RuntimeState, error};
use ostraca_protocol::{Args, Protocol};

pub(crate) enum Refusal {
    Error(CommandError),
    /// Leave the command unread until this time, or until the runtime state changes.
    Paused(i64),
    /// SHUTDOWN NOSAVE during a busy script: the process exits without waiting for a shard.
    Exit,
}

impl<E: Into<CommandError>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

/// A connection with any of these goes through [`admit`].
const RESTRICTED: CallerFlags = CallerFlags::SUBSCRIBED
    .union(CallerFlags::CACHING)
    .union(CallerFlags::ASKING)
    .union(CallerFlags::UNAUTHENTICATED)
    .union(CallerFlags::LIMITED)
    .union(CallerFlags::REPLICA)
    .union(CallerFlags::MONITOR);

/// Whether [`admit`] could refuse this command. If not, the planner skips it.
#[inline(always)]
pub(crate) fn is_needed(
    state: &RuntimeState,
    connection: &ConnectionState,
    command: &Registered,
) -> bool {
    state.fast.restricts_commands
        | connection.caller.flags.intersects(RESTRICTED)
        | command.is_guarded
        | connection.may_be_held
}

pub(crate) fn admit(
    engine: &Engine,
    host: &dyn Host,
    state: &RuntimeState,
    connection: &ConnectionState,
    command: &Registered,
    args: Args<'_>,
) -> Result<(), Refusal> {
    let caller = connection.caller;
    if caller.flags.contains(CallerFlags::REPLAY) {
        return Ok(());
    }
    if command.is(Flag::Protected)
        && !state.config.enable_debug_command.permits(connection.client.peer.is_local)
    {
        return Err("ERR DEBUG command not allowed. If the enable-debug-command option is set to \
            \"local\", you can run it from a local connection, otherwise you need to set this \
            option in the configuration file, and then restart the server."
            .into());
    }
    if caller.flags.contains(CallerFlags::UNAUTHENTICATED) && !command.is(Flag::NoAuth) {
        return Err("NOAUTH Authentication required.".into());
    }
    if connection.transaction.is_open() && command.is(Flag::NoMulti) {
        return Err("ERR Command not allowed inside a transaction".into());
    }
    if caller.flags.contains(CallerFlags::LIMITED) {
        let context =
            if connection.transaction.is_open() { Context::Multi } else { Context::TopLevel };
        let guard = Guard { engine, state, client: &connection.client };
        guard.check(connection.user.as_deref(), command, args, context).map_err(|it| it.error())?;
    }
    if let Some(router) = Router::new(state, host, caller) {
        let checked = router.check(connection.transaction.requests(command, args));
        checked.map_err(|redirect| router.error(redirect, &connection.client))?;
    } else if state.config.cluster_emulation {
        cluster::redirect_emulated(state, command, args)?;
    }
    let demands = Demands::of(connection.transaction.meant_by(command));
    // PING fails too, so that a health check notices.
    Rule::Disk
        .check(state, Demands { writes: demands.writes || command.name == "ping", ..demands })?;
    // During a failover, writes are paused below instead of being refused.
    if !state.role.holds_writes() {
        Rule::Replicas.check(state, demands)?;
        Rule::ReadOnly.check(state, demands)?;
    }
    if caller.flags.contains(CallerFlags::SUBSCRIBED)
        && caller.protocol == Protocol::Resp2
        && !command.is(Flag::WhileSubscribed)
    {
        return Err(error!(
            "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
            are allowed in this context",
            command.full_name
        )
        .into());
    }
    Rule::Stale.check(state, demands)?;
    Rule::Loading.check(state, demands)?;
    if let Some(error) = state.busy {
        return admit_while_busy(command, args, error);
    }
    let keyspace = [Flag::Write, Flag::ReadOnly, Flag::MayReplicate];
    if caller.flags.intersects(CallerFlags::MONITOR | CallerFlags::REPLICA)
        && keyspace.iter().any(|it| command.is(*it))
    {
        return Err("ERR Replica can't interact with the keyspace".into());
    }
    if let Some(pause) = state.active_pause()
        && !caller.flags.contains(CallerFlags::REPLICA)
    {
        let writes = |command: &Registered, args: Args<'_>| {
            command.is(Flag::Write)
                || command.is(Flag::MayReplicate)
                    && !host.script_flags(command, args).is_some_and(|flags| flags.no_writes)
        };
        if !pause.writes_only || connection.transaction.any(command, args, writes) {
            return Err(Refusal::Paused(pause.until));
        }
    }
    // A command that is only queued need not wait: its EXEC does.
    let is_queued = connection.transaction.is_open() && !command.is(Flag::NeverQueued);
    let is_held =
        |command: &Registered, args: Args<'_>| engine.holds.delay(host, caller.db, command, args);
    if connection.may_be_held && !is_queued && connection.transaction.any(command, args, is_held) {
        // The end of the hold wakes it.
        return Err(Refusal::Paused(i64::MAX));
    }
    Ok(())
}

/// While a script is past `busy-reply-threshold`, allows only commands that need no shard.
fn admit_while_busy(
    command: &Registered,
    args: Args<'_>,
    error: &'static str,
) -> Result<(), Refusal> {
    let says = |word: &str| args.iter().any(|arg| arg.eq_ignore_ascii_case(word.as_bytes()));
    match command.routing {
        Routing::Connection | Routing::Transaction(Verb::Multi | Verb::Discard | Verb::Unwatch)
            if command.is(Flag::AllowBusy) =>
        {
            Ok(())
        }
        _ if command.name == "shutdown" && says("nosave") && !says("save") && !says("abort") => {
            Err(Refusal::Exit)
        }
        _ => Err(error.into()),
    }
}

/// Refuses to queue a command in MULTI if it needs memory and `maxmemory` is reached.
pub(crate) fn admit_queued(
    state: &RuntimeState,
    grows: bool,
    is_full: bool,
) -> Result<(), CommandError> {
    Rule::Memory { is_full }.check(state, Demands { grows, ..Demands::default() })
}
