//! Snapshots, the AOF and loading, joined to the engine. `docs/persistence.md` has the promises.
//!
//! ```text
//! shards ──pieces──▶ a thread for each file ──▶ snapshot or AOF base ─┐
//! retirement ──frames──▶ AOF ◀── aof_fsync                            ├──▶ manifest
//! commands and the clock ──jobs──▶ snapshotter ───────────────────────┘
//! ```
//!
//! Invariant: one snapshot runs at a time, claimed in [`Status`]. The snapshotter waits for shards,
//! so it never does so with a lock that a step may want, nor without that claim: a snapshot that a
//! command began could hold a shard up until the snapshotter writes it.

mod aof;
mod aof_fsync;
mod aside;
mod check;
mod files;
mod instance;
mod load;
mod recovery;
mod replay;
mod rewrite;
mod saving;
mod snapshot;
mod snapshotter;
mod status;
mod tools;

pub use aof::{AckPosition, Aof, AofControl, SyncWaiter};
pub use aside::Aside;
pub use check::check;
pub use recovery::Reload;
pub use saving::{before_exit, begin_save, save_after_flush};
pub use snapshot::{Saving, Source, Walk};
pub use snapshotter::{Job, start};
pub use status::{Purpose, Status, info};
pub use tools::export;

use crate::client::{CallerFlags, Client, ClientRef, Peer, Session};
use crate::engine::Keyspace;
use crate::lock;
use crate::server::Server;
use crate::threads::{Signal, in_parallel, receive};
use files::Files;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};

/// Why something failed, in words for the server's log.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub struct Persistence {
    /// Set when loading begins.
    files: Mutex<Option<Files>>,
    aof: Mutex<Aof>,
    /// The aof_fsync thread has work.
    sync_wanted: Signal,
    /// Held while an AOF's files are being synced.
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
            files: Mutex::default(),
            aof: Mutex::default(),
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
    pub fn aof(&self) -> MutexGuard<'_, Aof> {
        lock(&self.aof)
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        lock(&self.status)
    }

    pub fn send(&self, job: Job) {
        self.jobs.send(job).expect("the snapshotter lives as long as the server");
    }

    fn with_files<T>(&self, work: impl FnOnce(&mut Files) -> T) -> T {
        let mut guard = lock(&self.files);
        let files = guard.as_mut().expect("loading has begun");
        let result = work(files);
        files.log_notices();
        result
    }
}

/// Runs `work` with every shard held, and waits for it. Not for a worker to call.
pub fn with_everything<T: Send + 'static>(
    server: &Server,
    work: impl FnOnce(&mut Keyspace<'_>) -> T + Send + 'static,
) -> T {
    let (sender, result) = channel();
    server.run(server.sharding.everything(), move |db| _ = sender.send(work(db)));
    receive(&result).expect("every task runs")
}
