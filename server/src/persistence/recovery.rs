//! Loads the chosen data at start, and again for DEBUG RELOAD.
//!
//! Invariant: only a failure to read ends the process. If the folder cannot be written, the server
//! serves reads, and refuses writes for as long as the AOF cannot take them.

use super::aof::AofPhase;
use super::files::Files;
use super::rewrite::{rewrite, stop_aof, switch_aof, sync_retired, tidy};
use super::saving::save;
use super::status::{Purpose, total_changes};
use super::{Outcome, load, with_everything};
use crate::lock;
use crate::scripting::Functions;
use crate::server::Server;
use crate::threads::receive;
use ostraca_persistence::aof::Ending;
use ostraca_persistence::{Choice, Origin};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reload {
    AfterSave,
    Rdb,
    Aof,
}

pub fn cannot_load(error: &dyn std::error::Error) -> ! {
    if cfg!(test) {
        panic!("cannot load the data: {error}");
    }
    log::error!("Cannot load the data: {error}");
    std::process::exit(1)
}

pub fn recover(server: &Server) -> Outcome {
    let (persistence, regime) = (&server.persistence, server.regime.get());
    let config = &regime.config;
    let mut files = Files::new(config)?;
    let Choice { origin, reason } = files.data.start(config.appendonly, !config.save.is_empty())?;
    log::info!("{reason}");
    if !config.appendonly && files.data.has_aof() {
        log::warn!("The AOF in {} is not loaded, because appendonly is no", config.appenddirname);
    }
    *lock(&persistence.files) = Some(files);

    let ending = load_from(server, origin)?;
    if let Err(error) = persistence.with_files(|files| files.data.loaded(origin, ending)) {
        log::warn!("The data is loaded, but its folder cannot be written: {error}");
    }
    if config.appendonly {
        if let Err(error) = start_aof(server, origin) {
            persistence.aof().break_down(server, &error);
        }
        // The files of version 1 were also the last snapshot.
        persistence.status().is_save_scheduled =
            origin == Origin::Version1 && !config.save.is_empty();
    } else if origin == Origin::Version1 && persistence.status().claim(Purpose::Save) {
        // After a failure, which is logged, the old files stay until a later save succeeds.
        _ = save(server, None);
    }
    tidy(server);
    finish_loading(server);
    Ok(())
}

fn load_from(server: &Server, origin: Origin) -> Outcome<Ending> {
    let persistence = &server.persistence;
    let load = |origin| {
        let data = persistence.with_files(|files| files.data.open(origin))?;
        load::data(server, data, origin == Origin::Aof)
    };
    let is_rdb_current = || persistence.with_files(|files| files.data.is_rdb_current());
    match load(origin) {
        Err(error) if origin == Origin::Snapshot && is_rdb_current() => {
            log::warn!("{error}. Loading dbfilename instead, which holds the same data");
            load(Origin::Rdb)
        }
        outcome => outcome,
    }
}

/// Data that came from anywhere but the AOF needs a base first.
fn start_aof(server: &Server, origin: Origin) -> Outcome {
    let persistence = &server.persistence;
    if !matches!(origin, Origin::Aof | Origin::Nothing) {
        assert!(persistence.status().claim(Purpose::Rewrite), "nothing saves while loading");
        return rewrite(server);
    }
    let writer = persistence.with_files(|files| files.data.resume_aof(server.sharding.shards()))?;
    receive(&with_everything(server, |db| switch_aof(db, Some(writer), AofPhase::Settled)));
    Ok(())
}

fn finish_loading(server: &Server) {
    with_everything(server, |db| {
        db.server.persistence.status().saved_changes = total_changes(db);
        db.change_regime(|regime| regime.loading = false);
    });
}

/// `loading` is set already, so only the snapshotter starts snapshots.
pub fn reload(server: &Server, kind: Reload) -> Outcome {
    let outcome = try_reload(server, kind);
    if let Err(error) = &outcome {
        log::warn!("The data was not reloaded: {error}");
    }
    finish_loading(server);
    outcome
}

fn try_reload(server: &Server, kind: Reload) -> Outcome {
    let (persistence, regime) = (&server.persistence, server.regime.get());
    let origin = match kind {
        Reload::AfterSave => {
            if !persistence.status().claim(Purpose::Save) {
                return Err("another snapshot is running".into());
            }
            save(server, None)?;
            Origin::Snapshot
        }
        Reload::Rdb => persistence.with_files(|files| -> Outcome<_> {
            Ok(files.for_snapshot(&regime.config)?.choose_again()?)
        })?,
        Reload::Aof => {
            sync_retired(server)?;
            if !persistence.aof().is_whole() {
                return Err("the AOF is not being written".into());
            }
            Origin::Aof
        }
    };
    let data = persistence.with_files(|files| files.data.open(origin))?;
    if kind == Reload::Rdb {
        // The AOF will not match the data. The snapshotter begins another.
        stop_aof(server);
    }
    let was_recording = with_everything(server, |db| {
        let was_recording = db.regime().recording;
        db.change_regime(|regime| regime.recording = false);
        db.flush(None);
        Functions::flush(db, true);
        was_recording
    });
    if let Err(error) = load::data(server, data, was_recording) {
        cannot_load(&*error);
    }
    with_everything(server, move |db| db.change_regime(|regime| regime.recording = was_recording));
    Ok(())
}
