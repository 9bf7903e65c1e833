//! The work that no client asks for, done in short slices that take tickets like any command.
//!
//! Invariant: a shard has at most one chain of slices going. A slice that leaves work posts the
//! next to the shard's owner, who looks at its sockets in between.

use super::{Keyspace, Mail, Task};
use crate::server::Server;
use ostraca_order::LaneSet;
use ostraca_protocol::Names;
use std::time::Duration;

/// How often [`tick`] is called.
pub const PERIOD: Duration = Duration::from_millis(100);
/// The entries or fields that one slice looks at: about a fifth of a millisecond's worth.
const EFFORT: usize = 1000;

/// Starts a slice on every shard, in one round, so that an idle server wakes one worker.
pub fn tick(server: &Server) {
    if server.regime.get().busy.is_some() {
        // The slices would only pile up behind the script.
        return;
    }
    crate::commands::memcached::flush_when_due(server);
    server.sequencer.with_gate(|gate| gate.links.expire());
    let start = |lane| {
        Task::new(LaneSet::of(lane), |db| {
            if !db.home().is_sweeping {
                sweep(db);
            }
            crate::memory::tend(db);
        })
    };
    server.send(0, Mail::Tasks(server.sharding.data().iter().map(start).collect()));
}

fn sweep(db: &mut Keyspace<'_>) {
    if db.regime().may_remove_keys(db.now()) {
        for (number, key) in std::mem::take(&mut db.home().waiters.polled) {
            db.mark_ready(number, &key);
        }
    }
    let has_more =
        db.regime().expires_actively && db.regime().may_remove_keys(db.now()) && expire(db);
    let has_more = has_more | (db.home().has_notes && db.sweep_notes());
    db.home().is_sweeping = has_more;
    if has_more {
        db.server.run(LaneSet::of(db.home().lane), sweep);
    }
}

/// Removes all keys and hash fields of the home shard that are due, before time goes back.
pub(super) fn expire_all(db: &mut Keyspace<'_>) {
    if db.regime().may_remove_keys(db.now()) {
        while expire(db) {}
    }
    while db.home().has_notes && db.sweep_notes() {}
}

/// Removes some of the keys and hash fields that are due. Returns whether more are.
fn expire(db: &mut Keyspace<'_>) -> bool {
    let (now, mut effort) = (db.now(), EFFORT);
    let mut due = Names::default();
    for number in 0..db.home().databases.len() {
        db.caller.db = number as u32;
        due.clear();
        db.home().databases[number].table.report_due(now, EFFORT, |key| due.push(key));
        due.iter().for_each(|key| db.expire(key));
        effort = effort.saturating_sub(due.len());
        while effort > 0
            && let Some(key) = db.home().databases[number].field_deadlines.first_due(now as u64)
        {
            effort = effort.saturating_sub(1 + db.expire_fields(&key, effort));
        }
        if effort == 0 || db.home().databases[number].table.earliest_deadline() < now {
            return true;
        }
    }
    false
}
