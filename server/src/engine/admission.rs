//! Whether a well-formed command may run now. The checks go in Redis's order.

use super::{Dialogue, Regime};
use crate::access::Guard;
use crate::client::CallerFlags;
use crate::commands::{CommandError, Flag, Reach, Registered, Verb, error};
use crate::server::Server;
use ostraca_acl::Context;
use ostraca_protocol::{Args, Protocol};

pub(super) enum Refusal {
    Error(CommandError),
    /// Leave the command unread until this time, or until the regime changes.
    Postponed(i64),
    /// SHUTDOWN NOSAVE, which cannot wait for an overdue script.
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
    .union(CallerFlags::UNAUTHENTICATED)
    .union(CallerFlags::LIMITED)
    .union(CallerFlags::REPLICA)
    .union(CallerFlags::MONITOR);

/// Whether [`admit`] could refuse.
#[inline(always)]
pub(super) fn is_needed(regime: &Regime, dialogue: &Dialogue, command: &Registered) -> bool {
    regime.derived.restricts_commands
        | dialogue.caller.flags.intersects(RESTRICTED)
        | command.is_guarded
}

pub(super) fn admit(
    server: &Server,
    regime: &Regime,
    dialogue: &Dialogue,
    command: &Registered,
    args: Args<'_>,
    now: i64,
) -> Result<(), Refusal> {
    let caller = dialogue.caller;
    if caller.flags.contains(CallerFlags::REPLAY) {
        return Ok(());
    }
    if command.is(Flag::Protected)
        && !regime.config.enable_debug_command.permits(dialogue.client.peer.is_local)
    {
        return Err("ERR DEBUG command not allowed. If the enable-debug-command option is set to \
            \"local\", you can run it from a local connection, otherwise you need to set this \
            option in the configuration file, and then restart the server."
            .into());
    }
    if caller.flags.contains(CallerFlags::UNAUTHENTICATED) && !command.is(Flag::NoAuth) {
        return Err("NOAUTH Authentication required.".into());
    }
    if dialogue.transaction.is_open() && command.is(Flag::NoMulti) {
        return Err("ERR Command not allowed inside a transaction".into());
    }
    if caller.flags.contains(CallerFlags::LIMITED) {
        let context =
            if dialogue.transaction.is_open() { Context::Multi } else { Context::TopLevel };
        let guard = Guard { server, regime, client: &dialogue.client };
        guard.check(dialogue.user.as_deref(), command, args, context).map_err(|it| it.error())?;
    }
    if let Some(refusal) = regime.disk_refusal()
        && (dialogue.transaction.any_is(command, Flag::Write) || command.name == "ping")
    {
        return Err(error!("{refusal}").into());
    }
    if let Some(refusal) = regime.role_refusal()
        && !regime.replication.holds_writes()
        && dialogue.transaction.any_is(command, Flag::Write)
    {
        return Err(refusal.into());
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
    if regime.is_stale() && !dialogue.transaction.all_are(command, Flag::Stale) {
        return Err(crate::replication::STALE.into());
    }
    if regime.loading && !dialogue.transaction.all_are(command, Flag::Loading) {
        return Err("LOADING Redis is loading the dataset in memory".into());
    }
    if let Some(error) = regime.busy {
        return admit_while_busy(command, args, error);
    }
    let keyspace = [Flag::Write, Flag::ReadOnly, Flag::MayReplicate];
    if caller.flags.intersects(CallerFlags::MONITOR | CallerFlags::REPLICA)
        && keyspace.iter().any(|it| command.is(*it))
    {
        return Err("ERR Replica can't interact with the keyspace".into());
    }
    if let Some(pause) = regime.pause_at(crate::clock::now())
        && !caller.flags.contains(CallerFlags::REPLICA)
    {
        let writes = |command: &Registered, args: Args<'_>| {
            command.is(Flag::Write)
                || command.is(Flag::MayReplicate)
                    && !server.scripts.promises_no_writes(command, args)
        };
        if !pause.writes_only || dialogue.transaction.any(command, args, writes) {
            return Err(Refusal::Postponed(now.saturating_add(pause.until - crate::clock::now())));
        }
    }
    Ok(())
}

/// Lets through only what needs no shard.
fn admit_while_busy(
    command: &Registered,
    args: Args<'_>,
    error: &'static str,
) -> Result<(), Refusal> {
    let says = |word: &str| args.iter().any(|arg| arg.eq_ignore_ascii_case(word.as_bytes()));
    match command.reach {
        Reach::Connection | Reach::Transaction(Verb::Multi | Verb::Discard | Verb::Unwatch)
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
