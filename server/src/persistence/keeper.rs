//! The thread that loads the data, and then runs every snapshot: asked for, or due.

use super::log::{LogOrder, Standing};
use super::saving::{Capture, save, stop_log, switch_log, sync_log, tidy};
use super::status::{Purpose, total_changes};
use super::{Outcome, load, open_folder, syncer, with_everything};
use crate::client::ClientRef;
use crate::clock::Instant;
use crate::engine::Effect;
use crate::lock;
use crate::scripting::Functions;
use crate::server::Server;
use crate::threads::{receive, receive_within, spawn};
use ostraca_persistence::RedisNames;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(100);
/// Counting changes takes every shard, so `save` rules are looked at less often.
const RULES_PERIOD: Duration = Duration::from_secs(1);
/// Connections wait this long for a load to end before they are told LOADING.
const QUIET_LOADING: Duration = Duration::from_millis(300);

pub enum Job {
    /// The snapshot is claimed, and may have begun.
    Save { capture: Option<Capture>, waiting: Option<ClientRef> },
    /// SAVE found another snapshot running.
    SaveNext { waiting: Option<ClientRef> },
    /// Runs while no other snapshot does.
    Alone(Box<dyn FnOnce(&Server) + Send>),
    /// Replaces the data with what the folder holds.
    Reload { saves_first: bool, waiting: ClientRef },
}

/// Starts loading, which ends the process if it fails. The workers must be running.
pub fn start(server: &Server) -> Result<(), String> {
    with_everything(server, |db| db.change_regime(|regime| regime.loading = true));
    let (keeper, syncer, (loaded, wait)) = (server.share(), server.share(), channel::<()>());
    let keep = move || {
        if let Err(error) = recover(&keeper) {
            cannot_load(&*error);
        }
        drop(loaded);
        let jobs = lock(&keeper.persistence.unstarted).take().expect("there is one keeper");
        keep(&keeper, &jobs);
    };
    spawn("syncer", move || syncer::run(&syncer))
        .and_then(|()| spawn("keeper", keep))
        .map_err(|error| format!("cannot start persistence: {error}"))?;
    receive_within(&wait, QUIET_LOADING);
    Ok(())
}

fn cannot_load(error: &dyn std::error::Error) -> ! {
    if cfg!(test) {
        panic!("cannot load the data: {error}");
    }
    log::error!("Cannot load the data: {error}");
    std::process::exit(1)
}

fn recover(server: &Server) -> Outcome {
    let (persistence, regime) = (&server.persistence, server.regime.get());
    let config = &regime.config;
    let names = RedisNames {
        snapshot: config.dbfilename.clone(),
        log_folder: config.appenddirname.clone(),
        log: config.appendfilename.clone(),
    };
    let mut unlocked = open_folder(&config.dir, false)?;
    let has_data = unlocked.has_manifest() || unlocked.import(&names, config.appendonly)?.is_some();
    if has_data || config.appendonly || !config.save.is_empty() {
        persistence.enter(&config.dir)?;
        if let Some(import) =
            persistence.with_folder(|folder| folder.import(&names, config.appendonly))?
        {
            let originals = import.originals.clone();
            log::info!("Importing from Redis's {}", originals.join(" and "));
            load::import(server, import)?;
            persistence.status().claim(Purpose::Save);
            save(server, None, &originals)?;
        } else {
            resume(server)?;
        }
        for (old, new) in persistence.with_folder(|folder| folder.finish_import())? {
            log::warn!("Renamed {old} to {new}: the data is now in ostraca's own files");
        }
        tidy(server);
    }
    finish_loading(server);
    Ok(())
}

/// Loads ostraca's own files, and begins a log where they end.
fn resume(server: &Server) -> Outcome {
    let (persistence, regime) = (&server.persistence, server.regime.get());
    let saved = persistence.with_folder(|folder| folder.saved())?;
    let ending = load::own(server, saved, regime.config.appendonly)?;
    for file in ending.torn() {
        load::admit_torn(server, file)?;
        log::warn!(
            "Cutting {} from {} bytes back to {}, the end of its last whole round",
            file.name,
            file.size,
            file.kept
        );
    }
    persistence.with_folder(|folder| folder.close_log(&ending))?;
    if regime.config.appendonly {
        let writer = persistence.with_folder(|folder| {
            let set = folder.next_set(server.sharding.shards());
            folder.create_log(set).and_then(|writer| folder.continue_log(0, set).map(|()| writer))
        })?;
        receive(&with_everything(server, |db| switch_log(db, Some(writer), Standing::Settled)));
    }
    Ok(())
}

/// Waits for the writes that are under way to reach the log, and syncs it.
fn sync_retired_log(server: &Server) -> Outcome {
    let (retired, wait) = channel::<()>();
    with_everything(server, |db| db.emit(|_| Effect::Log(Box::new(LogOrder::Signal(retired)))));
    receive(&wait);
    sync_log(server)
}

fn finish_loading(server: &Server) {
    with_everything(server, |db| {
        db.server.persistence.status().saved_changes = total_changes(db);
        db.change_regime(|regime| regime.loading = false);
    });
}

fn keep(server: &Server, jobs: &Receiver<Job>) {
    let mut rules_seen = Instant::now();
    loop {
        let (waiting, outcome) = match receive_within(jobs, PERIOD) {
            Some(Job::Save { capture, waiting }) => (waiting, save(server, capture, &[])),
            Some(Job::SaveNext { waiting }) if server.persistence.status().claim(Purpose::Save) => {
                (waiting, save(server, None, &[]))
            }
            Some(Job::Alone(work)) if server.persistence.status().claim(Purpose::Replication) => {
                work(server);
                server.persistence.status().release();
                (None, Ok(()))
            }
            Some(job @ (Job::SaveNext { .. } | Job::Alone(_))) => {
                server.persistence.send(job);
                continue;
            }
            Some(Job::Reload { saves_first, waiting }) => {
                (Some(waiting), reload(server, saves_first))
            }
            None => (None, Ok(())),
        };
        if let Some(client) = waiting {
            server.answer(client, if outcome.is_ok() { "+OK\r\n" } else { "-ERR\r\n" }.into());
        }
        if let Some(purpose) = due(server, &mut rules_seen)
            && server.persistence.status().claim(purpose)
        {
            _ = save(server, None, &[]);
        }
    }
}

fn due(server: &Server, rules_seen: &mut Instant) -> Option<Purpose> {
    let (persistence, regime) = (&server.persistence, server.regime.get());
    let config = &regime.config;
    if !config.appendonly {
        stop_log(server);
    }
    let log = persistence.log();
    let log_size = log.writer.as_ref().filter(|_| log.is_whole()).map(|writer| writer.size());
    drop(log);
    let status = persistence.status();
    let needs_rewrite =
        config.appendonly && log_size.is_none_or(|size| status.has_outgrown(config, size));
    if status.is_rewrite_scheduled || needs_rewrite && status.may_retry() {
        return Some(Purpose::Rewrite);
    }
    if status.changes_to_save(config).is_some()
        && status.may_retry()
        && rules_seen.elapsed() >= RULES_PERIOD
    {
        *rules_seen = Instant::now();
        // Not waited for: a BGSAVE that began just now could hold a shard up until it is written.
        server.run(server.sharding.data(), |db| {
            let mut status = db.server.persistence.status();
            let is_due = status
                .changes_to_save(db.config())
                .is_some_and(|enough| total_changes(db) >= enough);
            status.is_save_scheduled |= is_due && status.running().is_none();
        });
    }
    status.is_save_scheduled.then_some(Purpose::BackgroundSave)
}

/// The regime says `loading` already, so only the keeper starts snapshots.
fn reload(server: &Server, saves_first: bool) -> Outcome {
    let persistence = &server.persistence;
    let saves = saves_first && persistence.status().claim(Purpose::Save);
    let is_ready = match saves_first {
        true if saves => save(server, None, &[]),
        true => Err("another snapshot was claimed".into()),
        false => sync_retired_log(server),
    };
    let saved = is_ready.and_then(|()| {
        persistence.enter(&server.regime.get().config.dir)?;
        Ok(persistence.with_folder(|folder| folder.saved())?)
    });
    let outcome = saved.map(|saved| {
        let was_recording = with_everything(server, |db| {
            let was_recording = db.regime().recording;
            db.change_regime(|regime| regime.recording = false);
            db.flush(None);
            Functions::flush(db, true);
            was_recording
        });
        if let Err(error) = load::own(server, saved, was_recording) {
            cannot_load(&*error);
        }
        with_everything(server, move |db| {
            db.change_regime(|regime| regime.recording = was_recording)
        });
    });
    finish_loading(server);
    outcome
}
