//! Frees large values on the `lazyfree` thread, so that no command waits for that.
//!
//! Invariant: the queue is bounded. When it is full, the caller frees its own garbage.

use ostraca_runtime::threads;
use ostraca_storage::{Value, memory};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};

/// Past this many waiting jobs, the caller does the work.
const BACKLOG: usize = 4096;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct LazyfreeCounts {
    pub pending: AtomicU64,
    pub(crate) pending_bytes: AtomicU64,
    pub freed: AtomicU64,
}

pub struct Lazyfree {
    jobs: SyncSender<Job>,
    pub counts: Arc<LazyfreeCounts>,
}

impl Lazyfree {
    /// A value of this size takes longer to free than to hand over.
    pub(crate) const LARGE: usize = 256 * 1024;

    /// A string is one block, and the thread that frees it can reuse it while it is in the cache.
    const LARGE_STRING: usize = 4 << 20;

    pub(crate) fn start() -> Self {
        let (jobs, queue) = sync_channel::<Job>(BACKLOG);
        let work = move || {
            while let Some(job) = threads::receive(&queue) {
                job();
            }
        };
        threads::spawn("lazyfree", work).expect("a thread can start");
        Self { jobs, counts: Arc::default() }
    }

    #[inline]
    pub(crate) fn discard_value(&self, value: Option<Value>) {
        if let Some(value) = value {
            if matches!(&value, Value::String(string) if string.abandon()) {
                // A reply or the AOF still holds it, and frees it.
                return;
            }
            let bytes = value.heap_bytes();
            // `heap_bytes` only samples consumer groups, which are many small blocks and slow to
            // free.
            let has_groups = matches!(&value, Value::Stream(it) if it.groups().next().is_some());
            let large =
                if matches!(value, Value::String(_)) { Self::LARGE_STRING } else { Self::LARGE };
            if bytes >= large || has_groups {
                self.discard(value, 1, bytes);
            }
        }
    }

    /// Frees `garbage` in the background. `values` and `bytes` are its share of INFO's pending
    /// counts.
    pub fn discard(&self, garbage: impl Send + 'static, values: usize, bytes: usize) {
        let (counts, values, bytes) = (Arc::clone(&self.counts), values as u64, bytes as u64);
        counts.pending.fetch_add(values, Relaxed);
        counts.pending_bytes.fetch_add(bytes, Relaxed);
        self.then(move || {
            drop(garbage);
            memory::publish();
            counts.freed.fetch_add(values, Relaxed);
            counts.pending_bytes.fetch_sub(bytes, Relaxed);
            counts.pending.fetch_sub(values, Relaxed);
        });
    }

    /// Has `value` freed in the background, wherever it is dropped.
    pub fn guard<T: Send + 'static>(&self, value: T) -> Garbage<T> {
        Garbage { value: Some(value), jobs: self.jobs.clone() }
    }

    /// Runs `job` once all that was discarded before is free, or at once if the backlog is full.
    pub fn then(&self, job: impl FnOnce() + Send + 'static) {
        if let Err(TrySendError::Full(job) | TrySendError::Disconnected(job)) =
            self.jobs.try_send(Box::new(job))
        {
            job();
        }
    }
}

/// A value that may be slow to free. See [`Lazyfree::guard`].
pub struct Garbage<T: Send + 'static> {
    value: Option<T>,
    jobs: SyncSender<Job>,
}

const IS_THERE: &str = "the value leaves only with its guard";

impl<T: Send + 'static> Garbage<T> {
    pub fn into_inner(mut self) -> T {
        self.value.take().expect(IS_THERE)
    }
}

impl<T: Send + 'static> Deref for Garbage<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect(IS_THERE)
    }
}

impl<T: Send + 'static> DerefMut for Garbage<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect(IS_THERE)
    }
}

impl<T: Send + 'static> Drop for Garbage<T> {
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            // If the backlog is full, the job is dropped here, and the value with it.
            _ = self.jobs.try_send(Box::new(move || {
                drop(value);
                memory::publish();
            }));
        }
    }
}
