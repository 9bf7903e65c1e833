//! Starts, rewrites and stops the AOF.
//!
//! Invariant: a failure at any point leaves the AOF as loadable as it was. No client can observe
//! the moment that a rewrite captures, so the snapshotter picks it once the files are ready.

use super::aof::{AofControl, AofPhase};
use super::files::ensure_not_emptied;
use super::saving::{Capture, write_shard};
use super::{Outcome, history, in_parallel};
use crate::durability::Durability;
use ostraca_engine::GlobalContext;
use ostraca_keyspace::Effect;
use ostraca_persistence::FileSet;
use ostraca_persistence::aof::AofWriter;
use ostraca_runtime::threads::receive;
use ostraca_runtime::{Instant, lock};
use std::sync::mpsc::{Receiver, channel};

/// Runs the rewrite that has been claimed, and releases the claim. `cause` is for the server log.
pub fn rewrite(durability: &Durability, cause: &str) -> Outcome {
    log::info!("Rewriting the AOF, for {cause}");
    let started = Instant::now();
    let outcome = write_and_commit(durability);
    durability.aof().is_sync_suspended = false;
    history::review(durability, &outcome);
    tidy(durability);
    match &outcome {
        Ok(()) => {
            let (bytes, seconds) =
                (durability.status().base_size(), started.elapsed().as_secs_f64());
            log::info!("The AOF has been rewritten: {bytes} bytes in {seconds:.3} seconds");
        }
        Err(error) => log::warn!("The AOF rewrite failed: {error}"),
    }
    durability.status().finish(outcome.is_ok());
    outcome
}

fn write_and_commit(durability: &Durability) -> Outcome {
    let state = durability.engine.state();
    ensure_not_emptied(&state)?;
    let has_aof = state.config.appendonly;
    if !has_aof {
        stop_aof(durability);
    }
    let current = durability.aof().set();
    let (set, base, next, is_listed) = durability.with_files(|files| -> Outcome<_> {
        let store = files.for_rewrite(&state.config)?.begin_rewrite()?;
        let is_listed = current.is_some_and(|current| store.is_appending_to(current));
        let set = store.next_set(durability.engine.sharding().shards());
        let base = store.create_snapshot(set)?;
        Ok((set, base, has_aof.then(|| store.create_aof(set)).transpose()?, is_listed))
    })?;
    // Writes wait while the old AOF is closed, so most of it is synced beforehand.
    let continues = is_listed && sync_aof(durability).is_ok() && durability.aof().is_whole();
    let phase = if continues { AofPhase::Switching } else { AofPhase::Starting };
    let (capture, previous) = durability.between_purges(move |durability, db| {
        (Capture::begin(durability, db), next.map(|next| switch_aof(db, Some(next), phase)))
    });
    let write = |(source, file)| write_shard(durability, source, file);
    in_parallel(capture.sources.into_iter().zip(base), write, || {
        if let Some(previous) = previous {
            close_aof(durability, &previous, Some(set).filter(|_| continues));
            suspend_fsync(durability);
        }
        Ok(())
    })?;
    history::keep(durability, set);
    durability.with_files(|files| files.data.commit_rewrite(set, has_aof))?;
    settle(durability);
    Ok(())
}

/// Removes the files that nothing needs, and records the AOF's size for INFO and auto-rewrite.
pub fn tidy(durability: &Durability) {
    let (set, open_size) = {
        let aof = durability.aof();
        (aof.set(), aof.writer.as_ref().map_or(0, AofWriter::size))
    };
    let (remove_snapshots, remove_aofs, (base, aofs), count) = durability.with_files(|files| {
        let aof = files.data.aof();
        (files.data.snapshot_leftovers(), aof.leftovers(set), aof.sizes(), aof.aof_count())
    });
    remove_snapshots();
    remove_aofs();
    durability.status().note_files(base, aofs.saturating_sub(open_size), count);
}

/// Sends later writes to `next`. The previous AOF arrives on the returned channel at commit.
pub fn switch_aof(
    db: &mut GlobalContext<'_, '_>,
    next: Option<AofWriter>,
    phase: AofPhase,
) -> Receiver<Option<AofWriter>> {
    let (previous, receiver) = channel();
    let next = next.map(Box::new);
    db.change_state(|state| state.aof_enabled = next.is_some());
    db.emit(|_| Effect::Control(Box::new(AofControl::Switch { next, phase, previous })));
    receiver
}

/// Syncs the AOF that was switched from, and lists `next` after it. Without `next`, or after a
/// failure, the next AOF counts only once its base is committed.
fn close_aof(
    durability: &Durability,
    previous: &Receiver<Option<AofWriter>>,
    next: Option<FileSet>,
) {
    let Some(writer) = receive(previous).expect("every round commits") else { return };
    let turn = lock(&durability.syncing);
    let synced: Outcome = durability.timed_fsync(|| writer.files().sync()).map_err(Into::into);
    drop(turn);
    let Some(next) = next.filter(|_| durability.aof().breakage.is_none()) else { return };
    let listed = synced.and_then(|()| {
        Ok(durability.with_files(|files| files.data.continue_aof(writer.rounds(), next))?)
    });
    match listed {
        Ok(()) => settle(durability),
        Err(error) => durability.aof().mark_broken(durability, &error),
    }
}

/// Applies `no-appendfsync-on-rewrite`. That releases the replies which wait for an fsync.
pub fn suspend_fsync(durability: &Durability) {
    if durability.engine.state().config.no_appendfsync_on_rewrite {
        durability.aof().is_sync_suspended = true;
        durability.release_replies();
    }
}

fn settle(durability: &Durability) {
    durability.aof().settle(durability);
    durability.release_replies();
}

/// Whether there is an AOF to stop. One that failed to open counts, since it blocks writes.
pub fn is_aof_active(durability: &Durability) -> bool {
    let aof = durability.aof();
    aof.writer.is_some() || aof.breakage.is_some()
}

pub fn stop_aof(durability: &Durability) {
    if is_aof_active(durability) {
        let previous =
            durability.engine.run_global_and_wait(|db| switch_aof(db, None, AofPhase::Switching));
        close_aof(durability, &previous, None);
        settle(durability);
    }
}

/// Follows `CONFIG SET appendonly no`. With `save` rules a snapshot takes the AOF's place, and
/// until it is on disk the AOF stays the best that a restart can load.
pub fn switch_aof_off(durability: &Durability) {
    if durability.engine.state().config.save.is_empty() {
        mark_aof_off(durability);
        stop_aof(durability);
    } else {
        stop_aof(durability);
        durability.status().schedule_save("the end of the AOF");
    }
    log::info!("The AOF is off");
}

pub fn mark_aof_off(durability: &Durability) {
    if let Err(error) = durability.with_files(|files| files.data.switch_aof_off()) {
        log::warn!("Cannot record that the AOF is off, so a restart may load it: {error}");
    }
}

/// Records the state of Redis's own AOF. Otherwise the next start would take the writes of a Redis
/// that shares the folder for a restored backup.
pub fn note_redis_aof(durability: &Durability) {
    if durability.aof().is_whole()
        && let Err(error) = durability.with_files(|files| files.data.note_redis_aof())
    {
        log::debug!("Cannot record the state of Redis's append-only files: {error}");
    }
}

/// Forces every committed write to disk.
pub fn sync_aof(durability: &Durability) -> Outcome {
    let _turn = lock(&durability.syncing);
    durability.flush_aof();
    let Some(files) = durability.aof().writer.as_ref().map(|writer| writer.files().clone()) else {
        return Ok(());
    };
    let outcome = durability.timed_fsync(|| files.sync());
    Ok(outcome.inspect_err(|error| durability.aof().mark_broken(durability, error))?)
}

/// Waits for the writes that are under way to reach the AOF, and syncs it.
pub fn sync_committed(durability: &Durability) -> Outcome {
    let (committed, wait) = channel::<()>();
    durability.engine.run_global_and_wait(|db| {
        db.emit(|_| Effect::Control(Box::new(AofControl::Signal(committed))))
    });
    receive(&wait);
    sync_aof(durability)
}
