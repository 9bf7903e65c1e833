//! Loads the chosen data at start, and again for DEBUG RELOAD.
//!
//! Invariant: only a failure to read ends the process. If the folder cannot be written, the
//! server serves reads, and refuses writes for as long as the AOF cannot take them.

use super::aof::AofPhase;
use super::files::Files;
use super::rewrite::{rewrite, stop_aof, switch_aof, sync_committed, tidy};
use super::saving::save;
use super::status::{Purpose, total_changes};
use super::{Outcome, load};
use crate::durability::Durability;
use crate::scripts::Functions;
use ostraca_keyspace::databases;
use ostraca_persistence::aof::Ending;
use ostraca_persistence::{Choice, Origin, ResumePoint};
use ostraca_runtime::lock;
use ostraca_runtime::threads::receive;

const CONVERSION: &str = "the conversion of the folder";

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

pub fn recover(durability: &Durability) -> Outcome {
    let state = durability.engine.state();
    let config = &state.config;
    let mut files = Files::new(config)?;
    let Choice { origin, reason } = files.data.start(config.appendonly, !config.save.is_empty())?;
    log::info!("{reason}");
    if !config.appendonly && files.data.has_aof() {
        log::warn!("The AOF in {} is not loaded, because appendonly is no", config.appenddirname);
    }
    let point = files.data.resume_point(origin);
    *lock(&durability.files) = Some(files);

    let ending = load_from(durability, origin, origin == Origin::Aof || point.is_some())?;
    let point = point.filter(|_| ending.emptied.is_empty() && ending.torn().next().is_none());
    if let Err(error) = durability.with_files(|files| files.data.loaded(origin, ending)) {
        log::warn!("The data is loaded, but its folder cannot be written: {error}");
    }
    if config.appendonly {
        if let Err(error) = start_aof(durability, origin) {
            durability.aof().mark_broken(durability, &error);
        }
        // The files of version 1 were also the last snapshot.
        if origin == Origin::Version1 && !config.save.is_empty() {
            durability.status().schedule_save(CONVERSION);
        }
    } else if origin == Origin::Version1 && durability.status().claim(Purpose::Save) {
        // After a failure, which is logged, the old files stay until a later save succeeds.
        _ = save(durability, None, CONVERSION);
    }
    tidy(durability);
    finish_loading(durability, point);
    Ok(())
}

fn load_from(durability: &Durability, origin: Origin, is_continued: bool) -> Outcome<Ending> {
    let load = |origin| {
        let data = durability.with_files(|files| files.data.open(origin))?;
        load::data(durability, data, is_continued)
    };
    let is_rdb_current = || durability.with_files(|files| files.data.is_rdb_current());
    match load(origin) {
        Err(error) if origin == Origin::Snapshot && is_rdb_current() => {
            log::warn!("{error}. Loading dbfilename instead, which holds the same data");
            load(Origin::Rdb)
        }
        outcome => outcome,
    }
}

/// Data that came from anywhere but the AOF needs a base first.
fn start_aof(durability: &Durability, origin: Origin) -> Outcome {
    if !matches!(origin, Origin::Aof | Origin::Nothing) {
        assert!(durability.status().claim(Purpose::Rewrite), "nothing saves while loading");
        return rewrite(durability, "its first base");
    }
    let writer = durability
        .with_files(|files| files.data.resume_aof(durability.engine.sharding().shards()))?;
    let switched =
        durability.engine.run_global_and_wait(|db| switch_aof(db, Some(writer), AofPhase::Settled));
    receive(&switched);
    Ok(())
}

fn finish_loading(durability: &Durability, point: Option<ResumePoint>) {
    durability.run_global_and_wait(|durability, db| {
        durability.status().saved_changes = total_changes(db);
        if let Some((resume, point)) = durability.resume.get().zip(point) {
            resume(db, point);
        }
        db.change_state(|state| state.loading = false);
    });
}

/// Runs DEBUG RELOAD or DEBUG LOADAOF. The caller has set `loading`, so no command can start a
/// snapshot meanwhile.
pub fn reload(durability: &Durability, kind: Reload) -> Outcome {
    let outcome = try_reload(durability, kind);
    if let Err(error) = &outcome {
        log::warn!("The data was not reloaded: {error}");
    }
    finish_loading(durability, None);
    outcome
}

fn try_reload(durability: &Durability, kind: Reload) -> Outcome {
    let state = durability.engine.state();
    let origin = match kind {
        Reload::AfterSave => {
            if !durability.status().claim(Purpose::Save) {
                return Err("another snapshot is running".into());
            }
            save(durability, None, "DEBUG RELOAD")?;
            Origin::Snapshot
        }
        Reload::Rdb => durability.with_files(|files| -> Outcome<_> {
            Ok(files.for_snapshot(&state.config)?.choose_again()?)
        })?,
        Reload::Aof => {
            sync_committed(durability)?;
            if !durability.aof().is_whole() {
                return Err("the AOF is not being written".into());
            }
            Origin::Aof
        }
    };
    let data = durability.with_files(|files| files.data.open(origin))?;
    if kind == Reload::Rdb {
        // The AOF will not match the data. The snapshotter begins another.
        stop_aof(durability);
    }
    let was_aof_enabled = durability.run_global_and_wait(|durability, db| {
        let was_aof_enabled = db.state().aof_enabled;
        db.change_state(|state| {
            state.aof_enabled = false;
            state.role.may_differ = true;
        });
        databases::flush(db, None);
        Functions::flush(&durability.scripts, db, true);
        was_aof_enabled
    });
    if let Err(error) = load::data(durability, data, was_aof_enabled) {
        cannot_load(&*error);
    }
    durability.engine.run_global_and_wait(move |db| {
        db.change_state(|state| state.aof_enabled = was_aof_enabled)
    });
    Ok(())
}
