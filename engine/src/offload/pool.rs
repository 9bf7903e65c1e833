//! The threads that run slow commands, or read the disk tier. They start when needed, and end when idle.
//!
//! Invariant: a connection has a bounded number of replies and one write here, so `maxclients` bounds
//! the queue.

use crate::{Engine, Host};
use ostraca_order::JobQueue;
use ostraca_runtime::{Instant, threads};
use ostraca_storage::memory;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// Threads beyond one for each worker, since some only wait for a socket.
const SPARE_THREADS: usize = 8;
/// An SSD needs about this many reads at once to reach its speed.
const LEAST_READERS: usize = 32;
const IDLE_LIFE: Duration = Duration::from_secs(10);
/// An idle thread keeps the pages of the replies that it made, and readers are many.
const READER_IDLE_LIFE: Duration = Duration::from_millis(250);

type Job = Box<dyn FnOnce(&Engine, &dyn Host) + Send>;

pub(crate) struct Pool {
    engine: Weak<Engine>,
    host: Weak<dyn Host + Send>,
    name: &'static str,
    stack_size: usize,
    idle_life: Duration,
    jobs: JobQueue<Job>,
}

impl Pool {
    pub fn for_commands(
        engine: &Arc<Engine>,
        host: Weak<dyn Host + Send>,
        stack_size: usize,
    ) -> Arc<Self> {
        let jobs = JobQueue::new(engine.mail.workers() + SPARE_THREADS);
        Arc::new(Self {
            engine: Arc::downgrade(engine),
            host,
            name: "pool",
            stack_size,
            idle_life: IDLE_LIFE,
            jobs,
        })
    }

    pub fn for_tier(
        engine: &Arc<Engine>,
        host: Weak<dyn Host + Send>,
        stack_size: usize,
    ) -> Arc<Self> {
        let jobs = JobQueue::new(LEAST_READERS.max(2 * engine.mail.workers()));
        Arc::new(Self {
            engine: Arc::downgrade(engine),
            host,
            name: "tier-reader",
            stack_size,
            idle_life: READER_IDLE_LIFE,
            jobs,
        })
    }

    /// Whether a job waits for a thread. None should then wait for a socket.
    pub fn is_backed_up(&self) -> bool {
        self.jobs.is_backed_up()
    }

    pub fn submit(self: &Arc<Self>, job: impl FnOnce(&Engine, &dyn Host) + Send + 'static) {
        if !self.jobs.push(Box::new(job)) {
            return;
        }
        let thread = std::thread::Builder::new().name(self.name.into()).stack_size(self.stack_size);
        let pool = Arc::clone(self);
        if let Err(error) = threads::spawn_with(thread, move || pool.serve()) {
            log::warn!("Cannot start a {} thread: {error}", self.name);
            self.jobs.thread_failed();
        }
    }

    /// Tries again to start a thread, if the system had none to give.
    pub fn tick(self: &Arc<Self>) {
        if self.jobs.is_stranded() {
            self.submit(|_, _| {});
        }
    }

    fn serve(&self) {
        let mut idle_since = Instant::now();
        while let Some(job) = self
            .jobs
            .pop(|| (Instant::now() - idle_since < self.idle_life).then_some(self.idle_life))
        {
            if let Some((engine, host)) = self.engine.upgrade().zip(self.host.upgrade()) {
                job(&engine, &*host);
            }
            memory::publish();
            idle_since = Instant::now();
        }
        memory::collect_own(false);
    }
}
