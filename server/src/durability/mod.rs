//! Snapshots, the AOF and loading, joined to the engine. `docs/persistence.md` has the promises.
//!
//! ```text
//! shards ──pieces──▶ a thread for each file ──▶ snapshot or AOF base ─┐
//! commit ──frames──▶ AOF ◀── aof_fsync                                ├──▶ manifest
//! commands and cron ──jobs──▶ snapshotter ────────────────────────────┘
//! ```
//!
//! Invariant: one snapshot runs at a time, claimed in [`Status`]. The snapshotter waits for shards
//! only while it has that claim and holds no lock that an op may want. Otherwise it could deadlock:
//! a snapshot that a command began can stall a shard until the snapshotter writes it.

use crate::scripts::Scripts;
use files::Files;
use ostraca_engine::{Engine, GlobalContext};
use ostraca_keyspace::client::{CallerFlags, Client};
use ostraca_persistence::ResumePoint;
use ostraca_runtime::threads::Signal;
use ostraca_runtime::{lock, threads};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

mod aof;
mod aof_fsync;
mod aside;
mod cold_keys;
mod disk_signals;
mod files;
mod history;
pub mod load;
mod recovery;
mod replay;
mod rewrite;
mod saving;
mod snapshot;
mod snapshotter;
mod status;

pub use aof::{Aof, AofControl, Frames};
pub use aside::Aside;
pub use files::open_disk;
pub use recovery::Reload;
pub use saving::{before_exit, begin_save, save_after_flush};
pub use snapshot::{Source, function_libraries, style_of};
pub use snapshotter::{Job, start};
pub use status::{Purpose, Status, info};

/// Why something failed, in words for the server log.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

type Resume = dyn Fn(&mut GlobalContext<'_, '_>, ResumePoint) + Send + Sync;

pub struct Durability {
    me: Weak<Self>,
    pub engine: Arc<Engine>,
    scripts: Arc<Scripts>,
    after_sync: OnceLock<Box<dyn Fn() + Send + Sync>>,
    resume: OnceLock<Box<Resume>>,
    /// Set when loading begins.
    files: Mutex<Option<Files>>,
    aof: Mutex<Aof>,
    /// Wakes the `aof_fsync` thread.
    sync_wanted: Signal,
    /// Wakes a thread that waits for another's write.
    write_ended: Signal,
    /// Held while an AOF's files are being synced.
    syncing: Mutex<()>,
    status: Mutex<Status>,
    jobs: Sender<Job>,
    /// The other end of `jobs`, until the snapshotter takes it.
    job_queue: Mutex<Option<Receiver<Job>>>,
    /// The client that runs the AOF's commands during a load. It has no connection.
    replayer: Arc<Client>,
}

impl Durability {
    pub fn new(engine: &Arc<Engine>, scripts: &Arc<Scripts>) -> Arc<Self> {
        let (jobs, queue) = channel();
        Arc::new_cyclic(|me| Self {
            me: me.clone(),
            engine: Arc::clone(engine),
            scripts: Arc::clone(scripts),
            after_sync: OnceLock::new(),
            resume: OnceLock::new(),
            files: Mutex::default(),
            aof: Mutex::default(),
            sync_wanted: Signal::default(),
            write_ended: Signal::default(),
            syncing: Mutex::default(),
            status: Mutex::default(),
            jobs,
            job_queue: Mutex::new(Some(queue)),
            replayer: Arc::new(Client::internal(CallerFlags::REPLAY)),
        })
    }

    /// Has `report` called, with no lock held, whenever more of the AOF may have become durable.
    pub fn after_each_sync(&self, report: impl Fn() + Send + Sync + 'static) {
        self.after_sync.get_or_init(|| Box::new(report));
    }

    /// Has `resume` called as loading ends, if the data's place in a replication stream is known.
    pub fn on_resume(
        &self,
        resume: impl Fn(&mut GlobalContext<'_, '_>, ResumePoint) + Send + Sync + 'static,
    ) {
        self.resume.get_or_init(|| Box::new(resume));
    }

    /// Sends the replies that waited for the AOF. Call it when the AOF has advanced or failed.
    fn release_replies(&self) {
        self.engine.release_replies(|| self.ack_position());
        if let Some(report) = self.after_sync.get() {
            report();
        }
    }

    /// A handle for another thread to keep.
    fn share(&self) -> Arc<Self> {
        self.me.upgrade().expect("it is borrowed")
    }

    /// Runs `work` soon, with every shard held.
    fn run_global(&self, work: impl FnOnce(&Self, &mut GlobalContext<'_, '_>) + Send + 'static) {
        let this = self.share();
        self.engine.run_global(move |db| work(&this, db));
    }

    /// Like [`Self::run_global`], but waits for the result. A worker that called this would hang.
    fn run_global_and_wait<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut GlobalContext<'_, '_>) -> T + Send + 'static,
    ) -> T {
        let this = self.share();
        self.engine.run_named_and_wait("persistence", move |db| work(&this, db))
    }

    /// Runs `begin`, which starts a snapshot, with every shard held and no purge running: a snapshot
    /// must not hold purged keys. New purges wait meanwhile, or they could put it off for ever.
    pub fn between_purges<T: Send + 'static>(
        &self,
        mut begin: impl FnOnce(&Self, &mut GlobalContext<'_, '_>) -> T + Send + 'static,
    ) -> T {
        let purges = &self.engine.shared.purges;
        loop {
            let attempt = self.run_global_and_wait(|this, db| {
                let is_purging = db.is_purging();
                this.engine.shared.purges.set_closed(is_purging);
                if is_purging { Err(begin) } else { Ok(begin(this, db)) }
            });
            begin = match attempt {
                Ok(begun) => return begun,
                Err(begin) => begin,
            };
            while purges.running() > 0 {
                threads::sleep(Duration::from_millis(5));
            }
        }
    }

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

/// Like [`threads::in_parallel`], and counts what each thread allocated before it ends.
fn in_parallel<T: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Outcome + Sync,
    meanwhile: impl FnOnce() -> Outcome,
) -> Outcome {
    let counted = |item| {
        let outcome = work(item);
        ostraca_storage::memory::publish();
        outcome
    };
    threads::in_parallel(items, counted, meanwhile)
}
