//! The engine's periodic work, like Redis's `serverCron`.
//!
//! Invariant: whatever touches a shard runs as a task, so it has a position like any command.

use crate::{Engine, Mail, Task};
use ostraca_keyspace::cron;
use ostraca_keyspace::defrag::CollectionSchedule;
use ostraca_order::ShardSet;
use ostraca_runtime::clock;
use std::time::Duration;

/// How often [`tick`] must be called.
pub const PERIOD: Duration = Duration::from_millis(100);

/// Returns false if it skipped its work because a script is busy: tasks would only pile up.
pub fn tick(engine: &Engine) -> bool {
    engine.observations.sample_rates(&engine.shared);
    if engine.state().busy.is_some() {
        return false;
    }
    engine.sequencer.with_gate(|gate| gate.links.expire());
    for pool in [&engine.pool, &engine.readers].into_iter().filter_map(|pool| pool.get()) {
        pool.tick();
    }
    start_slices(engine);
    end_stale_features(engine);
    true
}

/// Has the workers give up their empty allocator pages, when that is due. It is no part of [`tick`],
/// because it follows the RSS of the real process, which a simulation cannot replay.
pub fn collect_memory(engine: &Engine, schedule: &mut CollectionSchedule) {
    if schedule.is_due(&engine.shared) {
        for worker in 0..engine.mail.workers() {
            engine.mail.send(worker, Mail::CollectMemory);
        }
    }
}

/// Runs cron on every shard. The tasks share one round, so an idle server wakes one worker.
pub fn start_slices(engine: &Engine) {
    let start = |shard| Task::new(ShardSet::of(shard), |db| cron::tick(db)).named("cron");
    engine.mail.send(0, Mail::Tasks(engine.sharding().data().iter().map(start).collect()));
}

/// Clears an ended pause, HOTKEYS session or MONITOR, so that commands return to the fast path.
fn end_stale_features(engine: &Engine) {
    let (state, now) = (engine.state(), clock::now());
    if let Some(session) = state.hot_keys.as_ref().filter(|session| session.is_due(now)) {
        session.stop(now);
    }
    let has_stale_session = state.fast.tracks_hot_keys
        && state.hot_keys.as_ref().is_none_or(|session| !session.is_active());
    let has_stale_monitor = state.monitors.iter().any(|it| !engine.clients.contains(it.id));
    let has_stale_pause = state.pause.is_some_and(|pause| pause.until <= clock::monotonic());
    if has_stale_session || has_stale_monitor || has_stale_pause {
        engine.run_global(|db| {
            let clients = &db.engine.clients;
            db.change_state(|state| {
                state.pause.take_if(|pause| pause.until <= clock::monotonic());
                state.monitors =
                    state.monitors.iter().copied().filter(|it| clients.contains(it.id)).collect();
            });
        });
    }
}
