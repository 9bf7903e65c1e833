//! The thread that loads the data, and then runs every snapshot and AOF rewrite.

use super::aof_fsync;
use super::recovery::{Reload, cannot_load, recover, reload};
use super::rewrite::{is_aof_active, note_redis_aof, rewrite, switch_aof_off};
use super::saving::{Capture, save};
use super::status::{Purpose, total_changes};
use crate::durability::Durability;
use ostraca_engine::{Mail, Task};
use ostraca_keyspace::client::ClientRef;
use ostraca_order::ShardSet;
use ostraca_runtime::threads::receive_within;
use ostraca_runtime::{Instant, lock, threads};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(100);
/// The period of the costly checks: one holds every shard, and the other reads Redis's files.
const SLOW_PERIOD: Duration = Duration::from_secs(1);
/// Connections wait this long for a load to end before they are told LOADING.
const QUIET_LOADING: Duration = Duration::from_millis(300);

pub enum Job {
    /// The snapshot is claimed, and has begun unless it waits for a purge.
    Save { capture: Option<Capture>, waiting: Option<ClientRef> },
    /// SAVE found another snapshot running.
    SaveNext { waiting: Option<ClientRef> },
    /// The rewrite is claimed.
    Rewrite,
    /// Runs while no other snapshot does.
    Alone(Box<dyn FnOnce() + Send>),
    /// Replaces the data with what the files hold.
    Reload { kind: Reload, waiting: ClientRef },
}

/// Starts loading, which ends the process if it fails. The workers must be running.
pub fn start(durability: &Durability) -> Result<(), String> {
    durability.engine.run_global_and_wait(|db| db.change_state(|state| state.loading = true));
    let (for_snapshots, for_fsync) = (durability.share(), durability.share());
    let (loaded, wait) = channel::<()>();
    let snapshotter = move || {
        let durability = &for_snapshots;
        if let Err(error) = recover(durability) {
            cannot_load(&*error);
        }
        drop(loaded);
        let jobs = lock(&durability.job_queue).take().expect("there is one snapshotter");
        run(durability, &jobs);
    };
    threads::spawn("aof-fsync", move || aof_fsync::run(&for_fsync))
        .and_then(|()| threads::spawn("snapshotter", snapshotter))
        .map_err(|error| format!("cannot start persistence: {error}"))?;
    receive_within(&wait, QUIET_LOADING);
    Ok(())
}

fn run(durability: &Durability, jobs: &Receiver<Job>) {
    let mut last_slow_check = Instant::now();
    loop {
        if let Some(job) = receive_within(jobs, PERIOD) {
            run_job(durability, job);
        }
        if durability.engine.state().role.is_emptied {
            continue;
        }
        cron(durability);
        if last_slow_check.elapsed() >= SLOW_PERIOD {
            last_slow_check = Instant::now();
            check_save_rules(durability);
            note_redis_aof(durability);
            super::history::trim(durability);
        }
    }
}

fn claim(durability: &Durability, purpose: Purpose) -> bool {
    durability.status().claim(purpose)
}

fn run_job(durability: &Durability, job: Job) {
    let (waiting, outcome) = match job {
        Job::Save { capture, waiting } => {
            let is_background = durability.status().running() == Some(Purpose::BackgroundSave);
            (waiting, save(durability, capture, if is_background { "BGSAVE" } else { "SAVE" }))
        }
        Job::SaveNext { waiting } if claim(durability, Purpose::Save) => {
            (waiting, save(durability, None, "SAVE"))
        }
        Job::Rewrite => (None, rewrite(durability, "BGREWRITEAOF")),
        Job::Alone(work) if claim(durability, Purpose::Other) => {
            work();
            return durability.status().release();
        }
        Job::SaveNext { .. } | Job::Alone(_) => return durability.send(job),
        Job::Reload { kind, waiting } => (Some(waiting), reload(durability, kind)),
    };
    if let Some(client) = waiting {
        durability
            .engine
            .mail
            .answer(client, |reply| if outcome.is_ok() { reply.ok() } else { reply.error("ERR") });
    }
}

/// Starts what is due. Failures are logged where they happen.
fn cron(durability: &Durability) {
    if !durability.engine.state().config.appendonly
        && is_aof_active(durability)
        && claim(durability, Purpose::Other)
    {
        switch_aof_off(durability);
        durability.status().release();
    }
    if let Some(cause) = due_rewrite(durability)
        && claim(durability, Purpose::Rewrite)
    {
        _ = rewrite(durability, cause);
    }
    let scheduled_save = durability.status().scheduled_save.clone();
    if let Some(cause) = scheduled_save
        && claim(durability, Purpose::BackgroundSave)
    {
        _ = save(durability, None, &cause);
    }
}

/// What a rewrite is due for, if one is.
fn due_rewrite(durability: &Durability) -> Option<&'static str> {
    let state = durability.engine.state();
    let aof = durability.aof();
    let size = aof.writer.as_ref().filter(|_| aof.is_whole()).map(|writer| writer.size());
    drop(aof);
    let status = durability.status();
    match size {
        _ if status.is_rewrite_scheduled => Some("BGREWRITEAOF"),
        _ if !state.config.appendonly || !status.may_retry(Purpose::Rewrite) => None,
        Some(size) => status.has_outgrown(&state.config, size).then_some("its growth"),
        None => Some("a new base, after a full sync, a failure or CONFIG SET appendonly"),
    }
}

fn check_save_rules(durability: &Durability) {
    let state = durability.engine.state();
    let status = durability.status();
    let may_be_due =
        status.changes_to_save(&state.config).is_some() && status.may_retry(Purpose::Save);
    drop(status);
    if may_be_due {
        // Waiting for this could deadlock: a new BGSAVE can stall a shard until this thread writes.
        let engine = &durability.engine;
        let sum = Arc::new(AtomicU64::new(0));
        let add_shard = |shard_id| {
            let (durability, sum) = (durability.share(), Arc::clone(&sum));
            Task::new(ShardSet::of(shard_id), move |db| {
                let own = total_changes(db);
                // The sum only grows, so a rule that a part of it meets is met.
                let changes = sum.fetch_add(own, Relaxed) + own;
                let mut status = durability.status();
                if let Some((enough, rule)) = status.changes_to_save(db.config())
                    && changes >= enough
                    && status.running().is_none()
                {
                    status
                        .schedule_save(format!("the save rule {} {}", rule.seconds, rule.changes));
                }
            })
        };
        engine.mail.send(0, Mail::Tasks(engine.sharding().data().iter().map(add_shard).collect()));
    }
}
