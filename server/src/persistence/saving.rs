//! Takes a snapshot from its first ticket to the manifest, and switches the log at that ticket.
//!
//! Invariant: a failure at any point leaves the folder as loadable as it was. While the log is on,
//! the moment of a snapshot cannot be observed, so the keeper picks one when the files are ready.

use super::log::{LogOrder, Standing};
use super::snapshot::{Source, Style, function_libraries, write_held};
use super::status::{Purpose, total_changes};
use super::{Job, Outcome, in_parallel, syncer, with_everything};
use crate::client::ClientRef;
use crate::engine::{Effect, Keyspace};
use crate::lock;
use crate::server::Server;
use crate::threads::receive;
use ostraca_config::ShutdownOptions;
use ostraca_order::LaneSet;
use ostraca_persistence::log::LogWriter;
use ostraca_persistence::rdb::NEWEST_VERSION;
use ostraca_persistence::{DiskFile, FileSet};
use std::sync::mpsc::{Receiver, channel};

/// A snapshot that has begun.
pub struct Capture {
    /// One for each shard.
    sources: Vec<Source>,
    changes: u64,
}

impl Capture {
    fn begin(db: &mut Keyspace<'_>) -> Self {
        let lanes = db.server.sharding.data().iter();
        let sources = lanes.map(|lane| Source::begin(db, LaneSet::of(lane))).collect();
        Self { sources, changes: total_changes(db) }
    }
}

/// For a command that holds everything, and has claimed the snapshot.
pub fn begin_save(db: &mut Keyspace<'_>, waiting: Option<ClientRef>) {
    let is_logging = db.server.persistence.log().writer.is_some();
    let capture = (!is_logging).then(|| Capture::begin(db));
    db.server.persistence.send(Job::Save { capture, waiting });
}

/// Takes the snapshot that has been claimed, and gives the claim up.
pub fn save(server: &Server, mut capture: Option<Capture>, imported: &[String]) -> Outcome {
    let persistence = &server.persistence;
    let outcome = write_and_commit(server, &mut capture, imported);
    capture
        .into_iter()
        .flat_map(|capture| capture.sources)
        .for_each(|source| source.discard(server));
    persistence.log().is_sync_suspended = false;
    tidy(server);
    match &outcome {
        Ok(_) => log::info!("The snapshot is on disk"),
        Err(error) => log::warn!("The snapshot failed: {error}"),
    }
    let changes = outcome.as_ref().ok().copied();
    with_everything(server, move |db| {
        let purpose = db.server.persistence.status().finish(changes);
        let has_failed =
            changes.is_none() && (purpose == Purpose::BackgroundSave || db.regime().save_failed);
        if has_failed != db.regime().save_failed {
            db.change_regime(|regime| regime.save_failed = has_failed);
        }
    });
    outcome.map(drop)
}

/// Removes the files that nothing needs, and notes the size of those that stay.
pub fn tidy(server: &Server) {
    let persistence = &server.persistence;
    let (set, log_size) = {
        let log = persistence.log();
        (log.set(), log.writer.as_ref().map_or(0, LogWriter::size))
    };
    let found = lock(&persistence.folder)
        .as_ref()
        .map(|(_, it)| (it.leftovers(set), it.sizes(), it.log_count()));
    if let Some((remove_leftovers, (snapshot, logs), count)) = found {
        remove_leftovers();
        persistence.status().note_files(snapshot, logs.saturating_sub(log_size), count);
    }
}

/// Returns how many changes the snapshot holds.
fn write_and_commit(
    server: &Server,
    capture: &mut Option<Capture>,
    imported: &[String],
) -> Outcome<u64> {
    let (persistence, regime) = (&server.persistence, server.regime.get());
    let is_same_folder = persistence.enter(&regime.config.dir)?;
    let has_log = capture.is_none() && regime.config.appendonly;
    if !has_log {
        stop_log(server);
    }
    let (set, files, next_log) = persistence.with_folder(|folder| -> Outcome<_> {
        let set = folder.next_set(server.sharding.shards());
        Ok((
            set,
            folder.create_snapshot(set)?,
            has_log.then(|| folder.create_log(set)).transpose()?,
        ))
    })?;
    // Writes wait while the old log is closed, so most of it is synced beforehand.
    let continues = is_same_folder && sync_log(server).is_ok() && persistence.log().is_whole();
    let (Capture { sources, changes }, previous) = match capture.take() {
        Some(capture) => (capture, None),
        None => with_everything(server, move |db| {
            let standing = if continues { Standing::Switching } else { Standing::Starting };
            (Capture::begin(db), next_log.map(|next| switch_log(db, Some(next), standing)))
        }),
    };
    let write = |(source, file): (Source, Box<dyn DiskFile>)| -> Outcome {
        Ok(source.write(server, &*file, NEWEST_VERSION)?.sync()?)
    };
    in_parallel(sources.into_iter().zip(files), write, || {
        if let Some(previous) = previous {
            close_log(server, &previous, Some(set).filter(|_| continues));
            persistence.log().is_sync_suspended = regime.config.no_appendfsync_on_rewrite;
        }
        Ok(())
    })?;
    persistence.with_folder(|folder| folder.commit(set, has_log, imported))?;
    settle(server);
    Ok(changes)
}

/// Sends later writes to `next`. The step must hold everything.
pub fn switch_log(
    db: &mut Keyspace<'_>,
    next: Option<LogWriter>,
    standing: Standing,
) -> Receiver<Option<LogWriter>> {
    let (previous, receiver) = channel();
    db.change_regime(|regime| regime.recording = next.is_some());
    db.emit(|_| Effect::Log(Box::new(LogOrder::Switch { next, standing, previous })));
    receiver
}

/// Makes the log that was switched from durable, and names `next` as its sequel. Without one, or
/// after a failure, it is the snapshot that lets the next log count.
fn close_log(server: &Server, previous: &Receiver<Option<LogWriter>>, next: Option<FileSet>) {
    let persistence = &server.persistence;
    let Some(writer) = receive(previous).expect("every round retires") else { return };
    let turn = lock(&persistence.syncing);
    let synced = syncer::sync(writer.files());
    drop(turn);
    let Some(next) = next.filter(|_| persistence.log().breakage.is_none()) else { return };
    match synced.and_then(|()| {
        Ok(persistence.with_folder(|folder| folder.continue_log(writer.rounds(), next))?)
    }) {
        Ok(()) => settle(server),
        Err(error) => persistence.log().break_down(server, &error),
    }
}

fn settle(server: &Server) {
    server.persistence.log().settle(server);
    server.retirement.release(server);
}

pub fn stop_log(server: &Server) {
    if server.persistence.log().writer.is_some() {
        let previous = with_everything(server, |db| switch_log(db, None, Standing::Switching));
        close_log(server, &previous, None);
        settle(server);
        log::info!("The log is off");
    }
}

/// Forces every retired write to disk.
pub fn sync_log(server: &Server) -> Outcome {
    let persistence = &server.persistence;
    let _turn = lock(&persistence.syncing);
    let mut log = persistence.log();
    log.flush(server);
    let Some(files) = log.writer.as_ref().map(|writer| writer.files().clone()) else {
        return Ok(());
    };
    drop(log);
    syncer::sync(&files).inspect_err(|error| persistence.log().break_down(server, error))
}

/// Saves what a shutdown must. Returns whether the process may exit. The step holds everything.
pub fn before_exit(db: &mut Keyspace<'_>, options: ShutdownOptions) -> bool {
    let server = db.server;
    let is_log_lacking = db.config().appendonly && {
        let log = server.persistence.log();
        log.writer.is_none() || log.standing == Standing::Starting
    };
    let wants_snapshot = options.save.unwrap_or(!db.config().save.is_empty() || is_log_lacking);
    if let Err(error) = sync_log(server) {
        log::warn!("The log could not be synced: {error}");
    }
    if !wants_snapshot || db.regime().loading {
        return true;
    }
    log::info!("Saving the final snapshot");
    let outcome = save_held(db);
    outcome.inspect_err(|error| log::warn!("The final snapshot failed: {error}")).is_ok()
        || options.force
}

/// Keeps the folder to itself once it has succeeded, so that the keeper commits nothing older.
fn save_held(db: &mut Keyspace<'_>) -> Outcome {
    let (server, style, libraries) = (db.server, Style::of(db), function_libraries(db));
    server.persistence.enter(&db.config().dir)?;
    let mut guard = lock(&server.persistence.folder);
    let (_, folder) = guard.as_mut().expect("just entered");
    let set = folder.next_set(server.sharding.shards());
    let files = folder.create_snapshot(set)?;
    let write = |(shard, file): (&mut crate::engine::Shard, Box<dyn DiskFile>)| {
        let libraries = if shard.lane == 0 { &libraries[..] } else { &[] };
        Ok(write_held(shard, &*file, style, libraries)?.sync()?)
    };
    if let Err(error) = in_parallel(db.shards_mut().zip(files), write, || Ok(())) {
        folder.abandon_snapshot(set);
        return Err(error);
    }
    folder.commit(set, false, &[]).inspect_err(|error| {
        // The new manifest may be in place, and it names no log.
        let mut log = server.persistence.log();
        if log.writer.is_some() {
            log.break_down(server, error);
        }
    })?;
    folder.leftovers(None)();
    std::mem::forget(guard);
    Ok(())
}
