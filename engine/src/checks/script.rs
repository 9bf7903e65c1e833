//! Whether a script may start, and whether it may run a command.

use super::cluster::Router;
use super::rules::{Demands, Rule};
use crate::{Context, ScriptFlags, access};
use ostraca_commands::{Flag, Registered};
use ostraca_keyspace::{Call, CommandError, error, slot_of};
use ostraca_protocol::Args;
use std::cell::Cell;

/// What a running script may do.
pub struct Rights {
    is_read_only: bool,
    holds_everything: bool,
    /// The script has no shebang, and `maxmemory` was reached when it started.
    is_short_of_memory: bool,
    /// In a cluster, a script with a shebang must keep to one slot: that of its keys, or else the
    /// first that it uses.
    keeps_to_slot: bool,
    slot: Cell<Option<u16>>,
    /// Set by the caller. A script that has begun to write may finish, whatever happens meanwhile.
    pub has_written: bool,
}

/// Checks that a script may start. `declared` is `None` for a script without a shebang.
pub fn admit_script(
    db: &Context<'_>,
    declared: Option<ScriptFlags>,
    is_read_only_command: bool,
    first_key: Option<&[u8]>,
) -> Result<Rights, CommandError> {
    let state = db.state();
    let rights = |is_read_only| Rights {
        is_read_only,
        holds_everything: db.holds_everything(),
        is_short_of_memory: db.is_out_of_memory && declared.is_none(),
        keeps_to_slot: declared.is_some_and(|flags| !flags.allow_cross_slot_keys),
        slot: Cell::new(first_key.filter(|_| state.routes.is_some()).map(slot_of)),
        has_written: false,
    };
    let Some(ScriptFlags { no_writes, allow_stale, allow_oom, no_cluster, .. }) = declared else {
        Rule::Stale.check(state, Demands { needs_current_data: true, ..Demands::default() })?;
        return Ok(rights(is_read_only_command));
    };
    if no_cluster && state.routes.is_some() {
        return Err("ERR Can not run script on cluster, 'no-cluster' flag is set.".into());
    }
    if is_read_only_command && !no_writes {
        return Err("ERR Can not execute a script with write flag using *_ro command.".into());
    }
    let demands = Demands {
        writes: !no_writes && !db.is_replay(),
        grows: !no_writes && !allow_oom,
        needs_current_data: !allow_stale,
        needs_loaded_data: false,
    };
    if Rule::Stale.refuses(state, demands) {
        return Err(
            "MASTERDOWN Link with MASTER is down, replica-serve-stale-data is set to 'no' \
            and 'allow-stale' flag is not set on the script."
                .into(),
        );
    }
    if Rule::ReadOnly.refuses(state, demands) {
        return Err("READONLY Can not run script with write flag on readonly replica".into());
    }
    admit_first_write(db, demands)?;
    Rule::Memory { is_full: db.is_out_of_memory }.check(state, demands)?;
    Ok(rights(no_writes))
}

fn admit_first_write(call: &Call<'_>, demands: Demands) -> Result<(), CommandError> {
    if call.is_replay() {
        return Ok(());
    }
    [Rule::Disk, Rule::Replicas, Rule::ReadOnly]
        .into_iter()
        .try_for_each(|rule| rule.check(call.state(), demands))
}

/// Every `redis.call` of a known command with the right arity comes through here.
pub fn admit_call(
    db: &Context<'_>,
    rights: &Rights,
    command: &Registered,
    args: Args<'_>,
) -> Result<(), CommandError> {
    let demands = Demands::of([command]);
    if command.is(Flag::NoScript) {
        return Err("ERR This Redis command is not allowed from script".into());
    }
    if Rule::Stale.refuses(db.state(), demands) {
        return Err("ERR Can not execute the command on a stale replica".into());
    }
    access::check(db.engine, db, command, args, ostraca_acl::Context::Lua)
        .map_err(|denied| error!("ERR ACL failure in script: {}", denied.message()))?;
    if rights.is_read_only && (demands.writes || command.is(Flag::MayReplicate)) {
        return Err("ERR Write commands are not allowed from read-only scripts.".into());
    }
    // A sandbox notices an undeclared key itself.
    if !rights.holds_everything && !db.is_sandboxed() && !db.holds(db.shards_for(command, args)) {
        db.miss();
        return Err("ERR Script attempted to access a key that it did not declare".into());
    }
    if !rights.has_written {
        Rule::Memory { is_full: rights.is_short_of_memory }.check(db.state(), demands)?;
        admit_first_write(db, demands)?;
    }
    if let Some(router) = Router::new(db.state(), db.host, db.caller) {
        let checked = router.check_with_keys(db, std::iter::once((command, args)));
        let slot = checked.map_err(|redirect| redirect.in_script(command))?;
        rights.slot.set(rights.slot.get().or(slot));
        if rights.keeps_to_slot && slot.is_some() && slot != rights.slot.get() {
            return Err(
                "ERR Script attempted to access keys that do not hash to the same slot".into()
            );
        }
    }
    Ok(())
}
