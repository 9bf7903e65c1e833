//! `coalesce-misses`: after one GET has missed a key, those of other connections wait for its value.
//!
//! Invariant: a held GET has nothing behind it, and its connection is loading nothing. So holding it
//! only moves it to a later position, and no two connections can wait for each other.

use crate::rounds::{Plan, Work};
use crate::{Batch, Context};
use ostraca_commands::Flag;
use ostraca_commands::data::cache::leases::may_lease;
use ostraca_commands::data::keys::scan::Pattern;
use ostraca_config::Config;
use ostraca_keyspace::{Wait, loads};
use ostraca_protocol::Args;
use ostraca_storage::Kind;

/// The longest wait for this key, by the first rule that matches.
fn patience(config: &Config, key: &[u8]) -> Option<i64> {
    let rule = config.coalesce_misses.iter().find(|rule| Pattern(&rule.pattern).matches(key))?;
    Some(rule.milliseconds.into()).filter(|time| *time > 0)
}

/// Takes the matching GETs from op `first` on off the plain path, which never calls [`hold`]. Returns
/// whether the last op may be held. It may not after another such GET, which may be about to make the
/// connection a loader on another shard.
#[inline(never)]
pub(crate) fn mark(config: &Config, plan: &mut Plan, first: usize, ends_input: bool) -> bool {
    let (mut count, mut is_last) = (0, false);
    for op in &mut plan.ops[first..] {
        is_last = matches!(op.work, Work::Command(command) if command.is(Flag::Coalesces))
            && op.key.is_some_and(|key| patience(config, key.of(&plan.input)).is_some());
        op.is_plain &= !is_last;
        count += usize::from(is_last);
    }
    let may_wait = ends_input && is_last && count == 1;
    if may_wait && let Some(op) = plan.ops.last_mut() {
        // A held GET counts as a call when it is answered, which only works if it is timed alone.
        op.is_brief = false;
    }
    may_wait
}

/// Runs before a GET. If that will miss, it either blocks it and returns true, or may make its
/// connection the key's loader.
#[inline(never)]
pub(super) fn hold(db: &mut Context<'_>, batch: &Batch, args: Args<'_>) -> bool {
    let key = &args[1];
    let Some(patience) = patience(db.config(), key) else { return false };
    if db.peek(key).is_some() || db.state().is_replica() {
        return false;
    }
    let latest = db.now() + patience;
    let Some(deadline) = loads::awaited_until(db, key) else {
        if may_lease(db, args) {
            loads::begin_after_miss(db, key, latest);
        }
        return false;
    };
    let wait = Wait {
        request: args,
        keys: args.slice(1..2),
        kind: Kind::String,
        wakes_on_removal: true,
        deadline: Some(deadline.min(latest)),
    };
    let is_held =
        batch.may_hold(db.position().1) && !loads::is_loading(db.client()) && db.block(wait);
    db.stats.counters.cache_coalesced_gets.add(is_held.into());
    is_held
}

/// Whether a held GET that has been woken must go on waiting. It is also woken when an expired value
/// is removed, which ends no load.
pub(super) fn keeps_waiting(db: &Context<'_>, key: &[u8]) -> bool {
    let is_loaded = db.peek(key).is_some();
    db.stats.counters.cache_loads_saved.add(is_loaded.into());
    db.is_retry() && !is_loaded && loads::awaited_until(db, key).is_some()
}
