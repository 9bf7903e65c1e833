//! Jobs for a pool of threads that start when needed and end when idle.
//!
//! Invariant: a queued job has a thread that will take it: one that is awake, one that has been
//! woken, or one that the caller of [`JobQueue::push`] has been told to start.

use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Mutex, Signal, lock};
use std::collections::VecDeque;
use std::time::Duration;

pub struct JobQueue<T> {
    most_threads: usize,
    state: Mutex<State<T>>,
    work: Signal,
    is_backed_up: AtomicBool,
}

struct State<T> {
    jobs: VecDeque<T>,
    threads: usize,
    idle: usize,
}

impl<T> JobQueue<T> {
    pub fn new(most_threads: usize) -> Self {
        Self {
            most_threads,
            state: Mutex::new(State { jobs: VecDeque::new(), threads: 0, idle: 0 }),
            work: Signal::default(),
            is_backed_up: AtomicBool::new(false),
        }
    }

    /// Whether a job waits for a thread to finish another.
    pub fn is_backed_up(&self) -> bool {
        self.is_backed_up.load(Relaxed)
    }

    /// Returns true if the caller must start a thread, or call [`Self::thread_failed`].
    #[must_use]
    pub fn push(&self, job: T) -> bool {
        let mut state = lock(&self.state);
        state.jobs.push_back(job);
        if state.jobs.len() <= state.idle {
            drop(state);
            self.work.notify_one();
            return false;
        }
        if state.threads == self.most_threads {
            self.is_backed_up.store(true, Relaxed);
            return false;
        }
        state.threads += 1;
        true
    }

    pub fn thread_failed(&self) {
        lock(&self.state).threads -= 1;
        self.is_backed_up.store(true, Relaxed);
    }

    /// Whether jobs are left without any thread, because none could be started.
    pub fn is_stranded(&self) -> bool {
        self.is_backed_up() && lock(&self.state).threads == 0
    }

    /// Waits for a job for as long as `patience` gives a time. After `None`, the thread must end.
    pub fn pop(&self, mut patience: impl FnMut() -> Option<Duration>) -> Option<T> {
        loop {
            let timeout = patience();
            let mut state = lock(&self.state);
            if let Some(timeout) = timeout
                && state.jobs.is_empty()
            {
                state.idle += 1;
                state = self.work.wait(&self.state, state, timeout);
                state.idle -= 1;
                if state.jobs.is_empty() {
                    continue;
                }
            }
            let job = state.jobs.pop_front();
            state.threads -= usize::from(job.is_none());
            self.is_backed_up.store(state.jobs.len() > state.idle, Relaxed);
            return job;
        }
    }
}
