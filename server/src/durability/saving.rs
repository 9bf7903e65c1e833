//! Saves a snapshot: the shards' files, and then `dbfilename` merged from them.
//!
//! Invariant: a failure at any point leaves the last snapshot loadable, and no snapshot replaces a
//! later one. A save never touches the AOF's data.

use super::aof::AofPhase;
use super::cold_keys;
use super::files::{Files, ensure_not_emptied};
use super::rewrite::{
    is_aof_active, mark_aof_off, note_redis_aof, suspend_fsync, sync_aof, sync_committed, tidy,
};
use super::snapshot::{Source, style_of, write_held};
use super::status::{Purpose, total_changes};
use super::{Job, Outcome, in_parallel};
use crate::durability::Durability;
use ostraca_config::ShutdownOptions;
use ostraca_engine::GlobalContext;
use ostraca_keyspace::client::ClientRef;
use ostraca_keyspace::offload::purge;
use ostraca_keyspace::snapshot::NeededVersion;
use ostraca_keyspace::{Keyspace, Shard};
use ostraca_order::ShardSet;
use ostraca_persistence::rdb::NEWEST_VERSION;
use ostraca_persistence::{AofState, DiskFile, Merged, Published, ResumePoint};
use ostraca_runtime::{Instant, lock};

/// A snapshot that has begun.
pub struct Capture {
    /// One for each shard.
    pub(super) sources: Vec<Source>,
    changes: u64,
    flush_saves: u64,
    aof: AofState,
    started: Instant,
}

fn aof_state(db: &Keyspace<'_>) -> AofState {
    if db.state().aof_enabled { AofState::On } else { AofState::Off }
}

impl Capture {
    pub(super) fn begin(durability: &Durability, db: &mut GlobalContext<'_, '_>) -> Self {
        let shard_ids = db.engine.sharding().data().iter();
        let ledger = durability.status().begin_ledger();
        let sources =
            shard_ids.map(|shard_id| Source::begin(db, &ledger, ShardSet::of(shard_id))).collect();
        let flush_saves = durability.status().flush_saves;
        Self {
            sources,
            changes: total_changes(db),
            flush_saves,
            aof: aof_state(db),
            started: Instant::now(),
        }
    }
}

/// Captures the data now, unless a purge is running, and has the snapshotter write it. The caller has
/// claimed the snapshot.
pub fn begin_save(
    durability: &Durability,
    db: &mut GlobalContext<'_, '_>,
    waiting: Option<ClientRef>,
) {
    let capture = (!db.is_purging()).then(|| Capture::begin(durability, db));
    durability.send(Job::Save { capture, waiting });
}

/// Takes the snapshot that has been claimed, and releases the claim. `cause` is for the server log.
pub fn save(durability: &Durability, capture: Option<Capture>, cause: &str) -> Outcome {
    log::info!("Saving a snapshot, for {cause}");
    let mut capture = capture.unwrap_or_else(|| durability.between_purges(Capture::begin));
    suspend_fsync(durability);
    let mut outcome = write_and_commit(durability, &mut capture);
    durability.aof().is_sync_suspended = false;

    for source in capture.sources {
        source.discard(durability);
    }
    // FLUSHALL has saved a later snapshot, and removed this one's files.
    if durability.status().flush_saves != capture.flush_saves {
        outcome = Ok(());
        if capture.aof == AofState::On {
            // The save still promises that a restart finds what came before it.
            _ = sync_committed(durability);
        }
    }
    super::history::review(durability, &outcome);
    tidy(durability);
    if let Err(error) = &outcome {
        log::warn!("The snapshot failed: {error}");
    }
    let has_succeeded = outcome.is_ok();
    let met_bad_value = outcome.as_ref().is_err_and(|error| cold_keys::is_cause_of(&**error));
    durability.run_global_and_wait(move |durability, db| {
        let purpose = durability.status().finish(has_succeeded);
        let has_failed =
            !has_succeeded && (purpose == Purpose::BackgroundSave || db.state().save_failed);
        let is_news = purpose == Purpose::BackgroundSave;
        let met_bad_value = if is_news { met_bad_value } else { db.state().save_met_bad_value };
        if (has_failed, met_bad_value) != (db.state().save_failed, db.state().save_met_bad_value) {
            db.change_state(|state| {
                state.save_failed = has_failed;
                state.save_met_bad_value = met_bad_value;
            });
        }
    });
    outcome
}

pub(super) fn write_shard(
    durability: &Durability,
    source: Source,
    file: Box<dyn DiskFile>,
) -> Outcome {
    Ok(source.write(durability, &*file, NEWEST_VERSION)?.sync()?)
}

fn write_and_commit(durability: &Durability, capture: &mut Capture) -> Outcome {
    let state = durability.engine.state();
    ensure_not_emptied(&state)?;
    let (shard_files, merge) = durability.with_files(|files| -> Outcome<_> {
        Ok(files
            .for_snapshot(&state.config)?
            .begin_snapshot(durability.engine.sharding().shards())?)
    })?;
    let versions: Vec<_> = capture.sources.iter().map(|source| source.version.clone()).collect();
    let write = |(source, file)| write_shard(durability, source, file);
    in_parallel(capture.sources.drain(..).zip(shard_files), write, || Ok(()))?;
    let merged = merge.run(versions.iter().map(NeededVersion::get).fold(0, u16::max))?;
    if capture.aof == AofState::On {
        // A restart loads the AOF, so it must not be behind. If the sync fails, writes stop.
        _ = sync_committed(durability);
    }
    durability.with_files(|files| {
        if durability.status().flush_saves != capture.flush_saves {
            return Ok(());
        }
        commit(durability, files, merged, capture.aof, capture.changes, capture.started)
    })
}

fn commit(
    durability: &Durability,
    files: &mut Files,
    merged: Merged,
    aof: AofState,
    changes: u64,
    started: Instant,
) -> Outcome {
    let bytes = merged.size();
    let published = files.data.commit_snapshot(merged, aof)?;
    files.log_notices();
    let name = &files.data.names().dbfilename;
    let seconds = started.elapsed().as_secs_f64();
    match published {
        Published::Yes => {
            log::info!("The snapshot is on disk, in {name}: {bytes} bytes in {seconds:.3} seconds")
        }
        Published::RdbIsForeign => log::warn!(
            "Someone else has changed {name}, so it was not replaced: only the shards' files were \
             saved. A restart without an AOF loads {name}. To go on with this server's data, move \
             {name} to another folder and save again"
        ),
    }
    durability.status().note_save(changes, published);
    Ok(())
}

/// Saves the data in `file_count` files, while nothing else runs. `db` must hold every data shard.
fn save_held(
    durability: &Durability,
    db: &mut Keyspace<'_>,
    files: &mut Files,
    file_count: usize,
    aof: AofState,
) -> Outcome {
    ensure_not_emptied(db.state())?;
    let (style, started) = (style_of(db), Instant::now());
    let changes = total_changes(db);
    // FLUSHALL does not hold the control shard.
    let libraries = durability.scripts.functions.sources();
    let version = NeededVersion::new(&libraries);
    let (shard_files, merge) = files.for_snapshot(db.config())?.begin_snapshot(file_count)?;
    let mut shards: Vec<_> = db.shards_mut().take(durability.engine.sharding().shards()).collect();
    let groups = shards.chunks_mut(durability.engine.sharding().shards() / file_count);
    let write = |(shards, file): (&mut [&mut Shard], Box<dyn DiskFile>)| -> Outcome {
        let libraries = if shards[0].id == 0 { &libraries[..] } else { &[] };
        Ok(write_held(&durability.engine.shared, shards, &*file, style, libraries, &version)?
            .sync()?)
    };
    let mut groups = groups.zip(shard_files);
    let first = groups.next().expect("there is a shard");
    in_parallel(groups, write, || write(first))?;
    commit(durability, files, merge.run(version.get())?, aof, changes, started)
}

/// Saves before FLUSHALL is answered. As in Redis, a failure does not fail the command. `db` holds
/// every data shard, but not the control shard.
pub fn save_after_flush(durability: &Durability, db: &mut Keyspace<'_>) {
    let mut guard = lock(&durability.files);
    // A server that only runs commands for a tool or a test has no files.
    let Some(files) = guard.as_mut() else { return };
    log::info!("Saving a snapshot, for FLUSHALL");
    match save_held(durability, db, files, 1, aof_state(db)) {
        Ok(()) => {
            durability.status().flush_saves += 1;
            files.data.snapshot_leftovers()();
        }
        Err(error) => {
            log::warn!("The snapshot after FLUSHALL failed: {error}");
            durability.status().schedule_save("FLUSHALL");
        }
    }
}

/// Saves what a shutdown must, and records that the data is at `point`. Returns whether the process
/// may exit.
pub fn before_exit(
    durability: &Durability,
    db: &mut GlobalContext<'_, '_>,
    options: ShutdownOptions,
    point: Option<ResumePoint>,
) -> bool {
    let appendonly = db.config().appendonly;
    if let Err(error) = sync_aof(durability) {
        log::warn!("The AOF could not be synced: {error}");
    }
    if db.state().role.is_emptied {
        log::warn!("Saving nothing: the files are from before a full sync that has not succeeded");
    }
    if db.state().loading || db.state().role.is_emptied {
        return true;
    }
    note_redis_aof(durability);
    let (is_unfinished, is_whole, is_refusing) = {
        let aof = durability.aof();
        let is_unfinished = aof.writer.is_none() || aof.phase == AofPhase::Starting;
        (is_unfinished, aof.is_whole(), aof.failure().is_some())
    };
    if let Some(point) = point.as_ref().filter(|_| is_whole && !is_refusing) {
        report_mark(durability.with_files(|files| files.data.mark_aof(point)));
    }
    // An AOF that has no base yet holds nothing, so a snapshot must keep the writes it accepted.
    let needs_snapshot = appendonly && is_unfinished && !is_refusing;
    if !options.save.unwrap_or(!db.config().save.is_empty() || needs_snapshot) {
        if !appendonly && is_aof_active(durability) && db.config().save.is_empty() {
            mark_aof_off(durability);
        }
        return true;
    }
    // A shutdown that could not be delayed may find a purge running. The AOF will lack these removals.
    let was_purging = db.is_purging();
    purge::finish(db);
    let aof = if !appendonly || is_unfinished {
        AofState::Off
    } else if is_whole && !is_refusing && !was_purging {
        AofState::Final
    } else {
        AofState::On
    };
    log::info!("Saving the final snapshot");
    let mut guard = lock(&durability.files);
    let files = guard.as_mut().expect("loading is over");
    if needs_snapshot {
        // An older AOF in the folder must not win over this snapshot at the next start.
        if let Ok(data) = files.for_rewrite(db.config()) {
            _ = data.begin_rewrite();
        }
    }
    let outcome = save_held(durability, db, files, durability.engine.sharding().shards(), aof);
    // After a failure the server goes on, and a running save still needs its files.
    if outcome.is_ok() || durability.status().running().is_none() {
        files.data.snapshot_leftovers()();
    }
    if let Err(error) = outcome {
        log::warn!("The final snapshot failed: {error}");
        return options.force;
    }
    if let Some(point) = &point {
        report_mark(files.data.mark_snapshot(point));
    }
    // The files stay locked, so that the snapshotter commits nothing older.
    std::mem::forget(guard);
    true
}

fn report_mark(outcome: Result<(), ostraca_persistence::Error>) {
    if let Err(error) = outcome {
        log::warn!(
            "Cannot record the replication offset, so the restart costs a full sync: {error}"
        );
    }
}
