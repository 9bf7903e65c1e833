//! Snapshots, the log and loading, joined to the engine. `docs/persistence.md` has the promises.
//!
//! ```text
//! shards ──pieces──▶ a thread for each file ──▶ snapshot ─┐
//! retirement ──frames──▶ log ◀── syncer                   ├──▶ manifest
//! commands and the clock ──jobs──▶ keeper ────────────────┘
//! ```
//!
//! Invariant: one snapshot runs at a time, claimed in [`Status`]. The keeper waits for shards, so
//! it never does so with a lock that a step may want.

mod aside;
mod keeper;
mod load;
mod log;
mod replay;
mod saving;
mod snapshot;
mod status;
mod syncer;
mod tools;

pub use aside::Aside;
pub use keeper::{Job, start};
pub use log::{Clearance, Log, LogOrder, SyncWaiter};
pub use saving::{before_exit, begin_save};
pub use snapshot::{Saving, Source, Walk};
pub use status::{Purpose, Status, info};
pub use tools::{check, export};

use crate::client::{CallerFlags, Client, ClientRef, Peer, Session};
use crate::engine::Keyspace;
use crate::lock;
use crate::server::Server;
use crate::threads::{Signal, in_parallel, receive};
use ostraca_persistence::{Folder, LocalDisk};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};

/// Why something failed, in words for the server's log.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub struct Persistence {
    /// Locked against other servers, from the first need of it.
    folder: Mutex<Option<(PathBuf, Folder)>>,
    log: Mutex<Log>,
    /// The syncer has something to do with the log.
    sync_wanted: Signal,
    /// Held while a log's files are being synced.
    syncing: Mutex<()>,
    status: Mutex<Status>,
    jobs: Sender<Job>,
    unstarted: Mutex<Option<Receiver<Job>>>,
    /// Stands for the source of replayed commands. It has no connection.
    replayer: Arc<Client>,
}

impl Default for Persistence {
    fn default() -> Self {
        let (jobs, queue) = channel();
        let reference = ClientRef { id: u64::MAX, worker: 0, slot: u32::MAX };
        let session = Session { flags: CallerFlags::REPLAY, ..Session::default() };
        Self {
            folder: Mutex::default(),
            log: Mutex::default(),
            sync_wanted: Signal::default(),
            syncing: Mutex::default(),
            status: Mutex::default(),
            jobs,
            unstarted: Mutex::new(Some(queue)),
            replayer: Arc::new(Client::new(reference, Peer::default(), session, 0)),
        }
    }
}

impl Persistence {
    pub fn log(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        lock(&self.status)
    }

    pub fn send(&self, job: Job) {
        self.jobs.send(job).expect("the keeper lives as long as the server");
    }

    /// Takes the folder `dir`, unless it is taken already. Returns whether it was.
    fn enter(&self, dir: &Path) -> Outcome<bool> {
        let mut folder = lock(&self.folder);
        let was_there = folder.as_ref().is_some_and(|(path, _)| path == dir);
        if !was_there {
            *folder = Some((dir.into(), open_folder(dir, true)?));
        }
        Ok(was_there)
    }

    fn with_folder<T>(&self, work: impl FnOnce(&mut Folder) -> T) -> T {
        work(&mut lock(&self.folder).as_mut().expect("the folder was entered").1)
    }
}

fn open_folder(dir: &Path, to_write: bool) -> Outcome<Folder> {
    #[cfg(test)]
    if let Some(disk) = crate::simulation::mounted_disk() {
        return Ok(Folder::open(disk)?);
    }
    let disk = LocalDisk::new(dir).and_then(|disk| {
        if to_write {
            disk.lock()?;
        }
        Ok(disk)
    });
    Ok(Folder::open(Arc::new(disk.map_err(|error| format!("{}: {error}", dir.display()))?))?)
}

/// Runs `work` with every shard on loan, and waits for it. Not for a worker to call.
pub fn with_everything<T: Send + 'static>(
    server: &Server,
    work: impl FnOnce(&mut Keyspace<'_>) -> T + Send + 'static,
) -> T {
    let (sender, result) = channel();
    server.run(server.sharding.everything(), move |db| _ = sender.send(work(db)));
    receive(&result).expect("every task runs")
}
