//! Starts, rewrites and stops the AOF.
//!
//! Invariant: a failure at any point leaves the AOF as loadable as it was. The moment of a rewrite
//! cannot be observed, so the snapshotter picks one when the files are ready.

use super::aof::{AofControl, AofPhase};
use super::saving::{Capture, write_shard};
use super::{Outcome, aof_fsync, in_parallel, with_everything};
use crate::engine::{Effect, Keyspace};
use crate::lock;
use crate::server::Server;
use crate::threads::receive;
use ostraca_persistence::FileSet;
use ostraca_persistence::aof::AofWriter;
use std::sync::mpsc::{Receiver, channel};

/// Runs the rewrite that has been claimed, and gives the claim up.
pub fn rewrite(server: &Server) -> Outcome {
    let outcome = write_and_commit(server);
    server.persistence.aof().is_sync_suspended = false;
    tidy(server);
    match &outcome {
        Ok(()) => log::info!("The AOF has been rewritten"),
        Err(error) => log::warn!("The AOF rewrite failed: {error}"),
    }
    server.persistence.status().finish(outcome.is_ok());
    outcome
}

fn write_and_commit(server: &Server) -> Outcome {
    let (persistence, regime) = (&server.persistence, server.regime.get());
    let has_aof = regime.config.appendonly;
    if !has_aof {
        stop_aof(server);
    }
    let current = persistence.aof().set();
    let (set, base, next, is_listed) = persistence.with_files(|files| -> Outcome<_> {
        let store = files.for_rewrite(&regime.config)?.begin_rewrite()?;
        let is_listed = current.is_some_and(|current| store.is_appending_to(current));
        let set = store.next_set(server.sharding.shards());
        let base = store.create_snapshot(set)?;
        Ok((set, base, has_aof.then(|| store.create_aof(set)).transpose()?, is_listed))
    })?;
    // Writes wait while the old AOF is closed, so most of it is synced beforehand.
    let continues = is_listed && sync_aof(server).is_ok() && persistence.aof().is_whole();
    let phase = if continues { AofPhase::Switching } else { AofPhase::Starting };
    let (capture, previous) = with_everything(server, move |db| {
        (Capture::begin(db), next.map(|next| switch_aof(db, Some(next), phase)))
    });
    let write = |(source, file)| write_shard(server, source, file);
    in_parallel(capture.sources.into_iter().zip(base), write, || {
        if let Some(previous) = previous {
            close_aof(server, &previous, Some(set).filter(|_| continues));
            suspend_fsync(server);
        }
        Ok(())
    })?;
    persistence.with_files(|files| files.data.commit_rewrite(set, has_aof))?;
    settle(server);
    Ok(())
}

/// Removes the files that nothing needs, and notes the size of the AOF's.
pub fn tidy(server: &Server) {
    let persistence = &server.persistence;
    let (set, open_size) = {
        let aof = persistence.aof();
        (aof.set(), aof.writer.as_ref().map_or(0, AofWriter::size))
    };
    let (remove_snapshots, remove_aofs, (base, aofs), count) = persistence.with_files(|files| {
        let aof = files.data.aof();
        (files.data.snapshot_leftovers(), aof.leftovers(set), aof.sizes(), aof.aof_count())
    });
    remove_snapshots();
    remove_aofs();
    persistence.status().note_files(base, aofs.saturating_sub(open_size), count);
}

/// Sends later writes to `next`. The step must hold everything.
pub fn switch_aof(
    db: &mut Keyspace<'_>,
    next: Option<AofWriter>,
    phase: AofPhase,
) -> Receiver<Option<AofWriter>> {
    let (previous, receiver) = channel();
    db.change_regime(|regime| regime.recording = next.is_some());
    db.emit(|_| Effect::Aof(Box::new(AofControl::Switch { next, phase, previous })));
    receiver
}

/// Syncs the AOF that was switched from, and lists `next` after it. Without `next`, or after a
/// failure, the next AOF counts only once its base is committed.
fn close_aof(server: &Server, previous: &Receiver<Option<AofWriter>>, next: Option<FileSet>) {
    let persistence = &server.persistence;
    let Some(writer) = receive(previous).expect("every round retires") else { return };
    let turn = lock(&persistence.syncing);
    let synced = aof_fsync::sync(writer.files());
    drop(turn);
    let Some(next) = next.filter(|_| persistence.aof().breakage.is_none()) else { return };
    let listed = synced.and_then(|()| {
        Ok(persistence.with_files(|files| files.data.continue_aof(writer.rounds(), next))?)
    });
    match listed {
        Ok(()) => settle(server),
        Err(error) => persistence.aof().break_down(server, &error),
    }
}

/// Applies `no-appendfsync-on-rewrite`. Replies that waited for an fsync then need not.
pub fn suspend_fsync(server: &Server) {
    if server.regime.get().config.no_appendfsync_on_rewrite {
        server.persistence.aof().is_sync_suspended = true;
        server.retirement.release(server);
    }
}

fn settle(server: &Server) {
    server.persistence.aof().settle(server);
    server.retirement.release(server);
}

/// Whether there is an AOF to stop. One that could not be opened counts: it has writes refused.
pub fn is_aof_active(server: &Server) -> bool {
    let aof = server.persistence.aof();
    aof.writer.is_some() || aof.breakage.is_some()
}

pub fn stop_aof(server: &Server) {
    if is_aof_active(server) {
        let previous = with_everything(server, |db| switch_aof(db, None, AofPhase::Switching));
        close_aof(server, &previous, None);
        settle(server);
    }
}

/// Follows `CONFIG SET appendonly no`. With `save` rules a snapshot takes the AOF's place, and
/// until it is on disk the AOF stays the best that a restart can load.
pub fn switch_aof_off(server: &Server) {
    if server.regime.get().config.save.is_empty() {
        mark_aof_off(server);
        stop_aof(server);
    } else {
        stop_aof(server);
        server.persistence.status().is_save_scheduled = true;
    }
    log::info!("The AOF is off");
}

pub fn mark_aof_off(server: &Server) {
    if let Err(error) = server.persistence.with_files(|files| files.data.switch_aof_off()) {
        log::warn!("Cannot record that the AOF is off, so a restart may load it: {error}");
    }
}

/// So that a Redis that runs beside this server is not taken for a restore at the next start.
pub fn note_redis_aof(server: &Server) {
    if server.persistence.aof().is_whole()
        && let Err(error) = server.persistence.with_files(|files| files.data.note_redis_aof())
    {
        log::debug!("Cannot record the state of Redis's append-only files: {error}");
    }
}

/// Forces every retired write to disk.
pub fn sync_aof(server: &Server) -> Outcome {
    let persistence = &server.persistence;
    let _turn = lock(&persistence.syncing);
    let mut aof = persistence.aof();
    aof.flush(server);
    let Some(files) = aof.writer.as_ref().map(|writer| writer.files().clone()) else {
        return Ok(());
    };
    drop(aof);
    aof_fsync::sync(&files).inspect_err(|error| persistence.aof().break_down(server, error))
}

/// Waits for the writes that are under way to reach the AOF, and syncs it.
pub fn sync_retired(server: &Server) -> Outcome {
    let (retired, wait) = channel::<()>();
    with_everything(server, |db| db.emit(|_| Effect::Aof(Box::new(AofControl::Signal(retired)))));
    receive(&wait);
    sync_aof(server)
}
