//! The thread that loads the data, and then runs every snapshot and rewrite: asked for, or due.

use super::recovery::{Reload, cannot_load, recover, reload};
use super::rewrite::{is_aof_active, note_redis_aof, rewrite, switch_aof_off};
use super::saving::{Capture, save};
use super::status::{Purpose, total_changes};
use super::{aof_fsync, with_everything};
use crate::client::ClientRef;
use crate::clock::Instant;
use crate::lock;
use crate::server::Server;
use crate::threads::{receive_within, spawn};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(100);
/// For checks that cost more: counting changes takes every shard, and Redis's files are read.
const SLOW_PERIOD: Duration = Duration::from_secs(1);
/// Connections wait this long for a load to end before they are told LOADING.
const QUIET_LOADING: Duration = Duration::from_millis(300);

pub enum Job {
    /// The snapshot is claimed, and has begun.
    Save { capture: Capture, waiting: Option<ClientRef> },
    /// SAVE found another snapshot running.
    SaveNext { waiting: Option<ClientRef> },
    /// The rewrite is claimed.
    Rewrite,
    /// Runs while no other snapshot does.
    Alone(Box<dyn FnOnce(&Server) + Send>),
    /// Replaces the data with what the files hold.
    Reload { kind: Reload, waiting: ClientRef },
}

/// Starts loading, which ends the process if it fails. The workers must be running.
pub fn start(server: &Server) -> Result<(), String> {
    with_everything(server, |db| db.change_regime(|regime| regime.loading = true));
    let (for_snapshots, for_fsync) = (server.share(), server.share());
    let (loaded, wait) = channel::<()>();
    let snapshotter = move || {
        let server = &for_snapshots;
        if let Err(error) = recover(server) {
            cannot_load(&*error);
        }
        drop(loaded);
        let jobs = lock(&server.persistence.unstarted).take().expect("there is one snapshotter");
        run(server, &jobs);
    };
    spawn("aof-fsync", move || aof_fsync::run(&for_fsync))
        .and_then(|()| spawn("snapshotter", snapshotter))
        .map_err(|error| format!("cannot start persistence: {error}"))?;
    receive_within(&wait, QUIET_LOADING);
    Ok(())
}

fn run(server: &Server, jobs: &Receiver<Job>) {
    let mut last_slow_check = Instant::now();
    loop {
        if let Some(job) = receive_within(jobs, PERIOD) {
            run_job(server, job);
        }
        cron(server);
        if last_slow_check.elapsed() >= SLOW_PERIOD {
            last_slow_check = Instant::now();
            check_save_rules(server);
            note_redis_aof(server);
        }
    }
}

fn claim(server: &Server, purpose: Purpose) -> bool {
    server.persistence.status().claim(purpose)
}

fn run_job(server: &Server, job: Job) {
    let (waiting, outcome) = match job {
        Job::Save { capture, waiting } => (waiting, save(server, Some(capture))),
        Job::SaveNext { waiting } if claim(server, Purpose::Save) => (waiting, save(server, None)),
        Job::Rewrite => (None, rewrite(server)),
        Job::Alone(work) if claim(server, Purpose::Other) => {
            work(server);
            return server.persistence.status().release();
        }
        Job::SaveNext { .. } | Job::Alone(_) => return server.persistence.send(job),
        Job::Reload { kind, waiting } => (Some(waiting), reload(server, kind)),
    };
    if let Some(client) = waiting {
        server.answer(client, if outcome.is_ok() { "+OK\r\n" } else { "-ERR\r\n" }.into());
    }
}

/// Starts what is due. Failures are logged where they happen.
fn cron(server: &Server) {
    let persistence = &server.persistence;
    if !server.regime.get().config.appendonly
        && is_aof_active(server)
        && claim(server, Purpose::Other)
    {
        switch_aof_off(server);
        persistence.status().release();
    }
    if is_rewrite_due(server) && claim(server, Purpose::Rewrite) {
        _ = rewrite(server);
    }
    let is_save_scheduled = persistence.status().is_save_scheduled;
    if is_save_scheduled && claim(server, Purpose::BackgroundSave) {
        _ = save(server, None);
    }
}

fn is_rewrite_due(server: &Server) -> bool {
    let (persistence, regime) = (&server.persistence, server.regime.get());
    let aof = persistence.aof();
    let size = aof.writer.as_ref().filter(|_| aof.is_whole()).map(|writer| writer.size());
    drop(aof);
    let status = persistence.status();
    let is_needed = regime.config.appendonly
        && size.is_none_or(|size| status.has_outgrown(&regime.config, size));
    status.is_rewrite_scheduled || is_needed && status.may_retry(Purpose::Rewrite)
}

fn check_save_rules(server: &Server) {
    let regime = server.regime.get();
    let status = server.persistence.status();
    let may_be_due =
        status.changes_to_save(&regime.config).is_some() && status.may_retry(Purpose::Save);
    drop(status);
    if may_be_due {
        // Not waited for: a BGSAVE that began just now could hold a shard up until it is written.
        server.run(server.sharding.data(), |db| {
            let mut status = db.server.persistence.status();
            let is_due = status
                .changes_to_save(db.config())
                .is_some_and(|enough| total_changes(db) >= enough);
            status.is_save_scheduled |= is_due && status.running().is_none();
        });
    }
}
