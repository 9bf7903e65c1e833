//! Whether a script may start, and whether it may run a command. The checks go in Redis's order.

use super::run::Run;
use crate::access;
use crate::commands::{CommandError, Flag, Registered, error};
use crate::engine::{Keyspace, lanes_of};
use crate::memory::OUT_OF_MEMORY;
use crate::replication::STALE;
use ostraca_acl::Context;
use ostraca_lua::Flags;
use ostraca_protocol::Args;

/// `flags` is `None` for a script without a shebang. Returns whether the run may not write.
pub(super) fn admit_script(
    db: &mut Keyspace<'_>,
    flags: Option<Flags>,
    is_read_only_command: bool,
) -> Result<bool, CommandError> {
    let Some(flags) = flags else {
        return if db.regime().is_stale() { Err(STALE.into()) } else { Ok(is_read_only_command) };
    };
    let is_read_only = flags.contains(Flags::NO_WRITES);
    if is_read_only_command && !is_read_only {
        return Err("ERR Can not execute a script with write flag using *_ro command.".into());
    }
    if db.regime().is_stale() && !flags.contains(Flags::ALLOW_STALE) {
        return Err(
            "MASTERDOWN Link with MASTER is down, replica-serve-stale-data is set to 'no' \
            and 'allow-stale' flag is not set on the script."
                .into(),
        );
    }
    if !is_read_only && db.regime().is_read_only() && !db.is_replay() {
        return Err("READONLY Can not run script with write flag on readonly replica".into());
    }
    if !is_read_only {
        admit_first_write(db)?;
    }
    if db.is_out_of_memory && !is_read_only && !flags.contains(Flags::ALLOW_OOM) {
        return Err(OUT_OF_MEMORY.into());
    }
    Ok(is_read_only)
}

/// A script that has begun to write may finish, whatever happens meanwhile.
fn admit_first_write(db: &Keyspace<'_>) -> Result<(), CommandError> {
    db.regime()
        .disk_refusal()
        .or_else(|| db.regime().role_refusal().map(String::from))
        .filter(|_| !db.is_replay())
        .map_or(Ok(()), |refusal| Err(error!("{refusal}")))
}

/// Every `redis.call` of a known command with the right arity comes through here.
pub(super) fn admit_call(
    db: &mut Keyspace<'_>,
    run: &mut Run<'_>,
    command: &Registered,
    args: Args<'_>,
) -> Result<(), CommandError> {
    if command.is(Flag::NoScript) {
        return Err("ERR This Redis command is not allowed from script".into());
    }
    if db.regime().is_stale() && !command.is(Flag::Stale) {
        return Err("ERR Can not execute the command on a stale replica".into());
    }
    access::check(db, command, args, Context::Lua)
        .map_err(|denied| error!("ERR ACL failure in script: {}", denied.message()))?;
    if run.is_read_only && (command.is(Flag::Write) || command.is(Flag::MayReplicate)) {
        return Err("ERR Write commands are not allowed from read-only scripts.".into());
    }
    if !run.holds_everything && !db.holds(lanes_of(db.server, command, args)) {
        return Err("ERR Script attempted to access a key that it did not declare".into());
    }
    // A script that has written must be able to finish.
    if run.is_short_of_memory && command.is(Flag::DenyOom) && !run.has_written {
        return Err(OUT_OF_MEMORY.into());
    }
    if command.is(Flag::Write) && !run.has_written {
        admit_first_write(db)?;
        if run.overdue.as_ref().is_some_and(|overdue| !overdue.begin_writing()) {
            return Err("ERR Script killed by user with SCRIPT KILL...".into());
        }
        run.has_written = true;
    }
    Ok(())
}
