//! Frees what is large on a thread of its own, so that no command waits for it.

use ostraca_runtime::threads;
use ostraca_storage::{Value, memory};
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
    pub pending_bytes: AtomicU64,
    pub freed: AtomicU64,
}

pub struct Lazyfree {
    jobs: SyncSender<Job>,
    pub counts: Arc<LazyfreeCounts>,
}

impl Lazyfree {
    /// A value of this size takes longer to free than to hand over.
    pub const LARGE: usize = 256 * 1024;

    pub fn start() -> Self {
        let (jobs, queue) = sync_channel::<Job>(BACKLOG);
        let work = move || std::iter::from_fn(|| threads::receive(&queue)).for_each(|job| job());
        threads::spawn("lazyfree", work).expect("a thread can start");
        Self { jobs, counts: Arc::default() }
    }

    #[inline]
    pub fn discard_value(&self, value: Option<Value>) {
        if let Some(value) = value {
            let bytes = value.heap_bytes();
            // The size of consumer groups is only sampled, and they are many small blocks.
            let has_groups = matches!(&value, Value::Stream(it) if it.groups().next().is_some());
            if bytes >= Self::LARGE || has_groups {
                self.discard(value, 1, bytes);
            }
        }
    }

    /// `garbage` holds so many values and about so many bytes.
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

    /// Runs `job` once all that was discarded before is free, or at once if the backlog is full.
    pub fn then(&self, job: impl FnOnce() + Send + 'static) {
        if let Err(TrySendError::Full(job) | TrySendError::Disconnected(job)) =
            self.jobs.try_send(Box::new(job))
        {
            job();
        }
    }
}
