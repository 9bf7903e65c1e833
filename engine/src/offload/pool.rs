//! The threads that run slow commands. They start when needed, and end when idle.
//!
//! Invariant: a connection has at most one reply and one write here, so `maxclients` bounds the
//! queue.

use crate::{Engine, Host};
use ostraca_runtime::threads::{self, Signal};
use ostraca_runtime::{Instant, lock};
use ostraca_storage::memory;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// Threads beyond one for each worker, since some only wait for a socket.
const SPARE_THREADS: usize = 8;
const IDLE_LIFE: Duration = Duration::from_secs(10);

type Job = Box<dyn FnOnce(&Engine, &dyn Host) + Send>;

pub(crate) struct Pool {
    engine: Weak<Engine>,
    host: Weak<dyn Host + Send>,
    most_threads: usize,
    stack_size: usize,
    state: Mutex<State>,
    work: Signal,
    is_backed_up: AtomicBool,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

impl Pool {
    pub fn new(engine: &Arc<Engine>, host: Weak<dyn Host + Send>, stack_size: usize) -> Arc<Self> {
        Arc::new(Self {
            engine: Arc::downgrade(engine),
            host,
            most_threads: engine.mail.workers() + SPARE_THREADS,
            stack_size,
            state: Mutex::default(),
            work: Signal::default(),
            is_backed_up: AtomicBool::new(false),
        })
    }

    /// Whether a job waits for a thread. None should then wait for a socket.
    pub fn is_backed_up(&self) -> bool {
        self.is_backed_up.load(Relaxed)
    }

    pub fn submit(self: &Arc<Self>, job: impl FnOnce(&Engine, &dyn Host) + Send + 'static) {
        let mut state = lock(&self.state);
        state.queue.push_back(Box::new(job));
        if state.queue.len() <= state.idle {
            drop(state);
            return self.work.notify_one();
        }
        if state.threads == self.most_threads {
            return self.is_backed_up.store(true, Relaxed);
        }
        state.threads += 1;
        drop(state);
        let thread = std::thread::Builder::new().name("pool".into()).stack_size(self.stack_size);
        let pool = Arc::clone(self);
        if let Err(error) = threads::spawn_with(thread, move || pool.serve()) {
            log::warn!("Cannot start a thread for slow commands: {error}");
            lock(&self.state).threads -= 1;
            self.is_backed_up.store(true, Relaxed);
        }
    }

    /// Starts a thread if jobs were left without one, because the system had none to give.
    pub fn tick(self: &Arc<Self>) {
        if self.is_backed_up() && lock(&self.state).threads == 0 {
            self.submit(|_, _| {});
        }
    }

    fn serve(&self) {
        while let Some(job) = self.next_job() {
            if let Some((engine, host)) = self.engine.upgrade().zip(self.host.upgrade()) {
                job(&engine, &*host);
            }
            memory::publish();
        }
        memory::collect_own(false);
    }

    fn next_job(&self) -> Option<Job> {
        let (mut state, since) = (lock(&self.state), Instant::now());
        while state.queue.is_empty() && Instant::now() - since < IDLE_LIFE {
            state.idle += 1;
            state = self.work.wait(&self.state, state, IDLE_LIFE);
            state.idle -= 1;
        }
        let job = state.queue.pop_front();
        state.threads -= usize::from(job.is_none());
        self.is_backed_up.store(state.queue.len() > state.idle, Relaxed);
        job
    }
}
