//! A shard's background work: expiry, packing, eviction and defragmentation, in short slices.
//!
//! Invariant: a shard has at most one slice of each [`Job`] queued. A slice that leaves work asks
//! for another, which takes a later ticket, so commands run in between.

use crate::offload;
use crate::{Job, Keyspace, defrag, eviction, hit_curve, notes, packing};
use ostraca_protocol::Names;
use ostraca_runtime::Instant;
use ostraca_storage::memory;
use std::sync::atomic::Ordering::Relaxed;

/// The entries or fields that one slice looks at: about a fifth of a millisecond's worth.
const EFFORT: usize = 1000;

/// Runs ten times a second on each shard. The first shard also measures the whole process.
pub fn tick(db: &mut Keyspace<'_>) {
    let (shared, limit) = (db.shared, db.config().maxmemory as usize);
    if !shared.is_queued(db.home().id, Job::Expire) {
        expiry_slice(db);
    }
    db.home().snapshot_cron(shared);
    memory::publish();
    if db.home().id == 0 {
        let used = shared.memory.note_peak(db.now());
        let growth = used.saturating_sub(shared.memory.last_used.swap(used, Relaxed));
        eviction::pass_time(shared, growth, limit.max(used));
        defrag::release(shared, limit);
    }
    if db.home().has_observers {
        offload::forget_finished(db.home());
    }
    if db.is_purging() && !shared.is_queued(db.home().id, Job::Purge) {
        offload::purge::slice(db);
    }
    db.trim_tracked(db.config().tracking_table_max_keys, EFFORT);
    hit_curve::cron(db);
    packing::cron(db);
    eviction::cron(db);
    defrag::cron(db);
}

pub fn run_slice(db: &mut Keyspace<'_>, job: Job) {
    db.shared.begin_slice(db.home().id, job);
    match job {
        Job::Expire => expiry_slice(db),
        Job::Evict => eviction::slice(db),
        Job::Defragment => defrag::slice(db),
        Job::Pack => packing::slice(db),
        Job::Walk => offload::walk_slice(db),
        Job::Purge => offload::purge::slice(db),
    }
}

fn expiry_slice(db: &mut Keyspace<'_>) {
    if db.state().may_remove_keys() {
        for (number, key) in std::mem::take(&mut db.home().waiters.polled) {
            db.mark_ready(number, &key);
        }
    }
    let started = Instant::now();
    let has_more = db.state().expires_actively && db.state().may_remove_keys() && expire(db);
    db.stats.expiry_nanoseconds.add(Instant::now().nanoseconds_since(started));
    db.stats.counters.expired_time_cap_reached_count.add(has_more.into());
    let has_more = has_more | expire_local(db) | (db.home().has_notes && notes::expire_some(db));

    if has_more {
        db.shared.request_slice(db.home().id, Job::Expire);
    }
}

/// Removes some of the due keys that a replica's own clients wrote. Returns whether more may be.
fn expire_local(db: &mut Keyspace<'_>) -> bool {
    let (now, mut effort) = (db.now() as u64, EFFORT);
    let (is_replica, is_paused) = (db.state().is_replica(), db.state().active_pause().is_some());
    for number in 0..db.home().databases.len() {
        db.caller.db = number as u32;
        db.home().databases[number].local_deadlines.take_if(|all| !is_replica || all.is_empty());
        while effort > 0
            && !is_paused
            && let Some(deadlines) = &mut db.home().databases[number].local_deadlines
            && let Some(key) = deadlines.first_due(now.saturating_sub(1))
        {
            deadlines.set(&key, None);
            if db.stored(number as u32, &key).is_some_and(|entry| !db.is_live(entry)) {
                db.expire(&key);
            }
            effort -= 1;
        }
    }
    effort == 0
}

/// Removes a slice of the selected database's due keys on each held shard, so that a count of keys
/// leaves out those that a read has just found missing.
pub fn expire_before_counting(db: &mut Keyspace<'_>) {
    if !db.state().expires_actively || !db.state().may_remove_keys() {
        return;
    }
    let (now, number, mut due) = (db.now(), db.caller.db as usize, Names::default());
    for database in db.shards_mut().filter_map(|shard| shard.databases.get_mut(number)) {
        database.table.report_due(now, EFFORT, |key| due.push(key));
    }
    for key in due.iter() {
        db.expire(key);
    }
}

/// Removes all keys and hash fields of the home shard that are due, before time goes back.
pub fn expire_all(db: &mut Keyspace<'_>) {
    if db.state().may_remove_keys() {
        while expire(db) {}
    }
    while db.home().has_notes && notes::expire_some(db) {}
}

/// Removes some of the keys and hash fields that are due. Returns whether more are.
fn expire(db: &mut Keyspace<'_>) -> bool {
    let (now, mut effort) = (db.now(), EFFORT);
    let mut due = Names::default();
    for number in 0..db.home().databases.len() {
        db.caller.db = number as u32;
        due.clear();
        db.home().databases[number].table.report_due(now, EFFORT, |key| due.push(key));
        for key in due.iter() {
            db.expire(key);
        }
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
