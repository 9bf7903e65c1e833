//! Carries a reply from the thread that makes it to its connection, chunk by chunk.
//!
//! Invariant: whatever a pending reply keeps alive is counted as pinned, for its connection and for
//! the server, until it is sent or the connection closes.

use crate::client::{Client, ClientRef};
use ostraca_buffers::{Chain, Queue};
use ostraca_order::Pipe;
use ostraca_protocol::{Count, Pending, Readiness};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A producer that can wait does so while this many chunks are unread.
const CHUNKS_AHEAD: usize = 2;

static PINNED: AtomicU64 = AtomicU64::new(0);

/// Tells a connection's worker that a pending reply has more.
pub type Waker = Arc<dyn Fn(ClientRef) + Send + Sync>;

/// Tells a producer that cannot wait to go on.
pub(crate) type Resume = Arc<dyn Fn() + Send + Sync>;

/// The bytes that all pending replies keep alive.
pub fn pinned_total() -> u64 {
    PINNED.load(Relaxed)
}

/// Counts bytes as pinned by a connection, until this is dropped.
pub(super) struct Pinned(Arc<Client>, u64);

impl Pinned {
    pub fn new(client: &Arc<Client>, bytes: usize) -> Self {
        client.activity.pinned_bytes.fetch_add(bytes as u64, Relaxed);
        PINNED.fetch_add(bytes as u64, Relaxed);
        Self(Arc::clone(client), bytes as u64)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.0.activity.pinned_bytes.fetch_sub(self.1, Relaxed);
        PINNED.fetch_sub(self.1, Relaxed);
    }
}

pub struct Feed {
    client: Arc<Client>,
    wake: Waker,
    pipe: Pipe<(Chain, Pinned), Readiness>,
}

impl Feed {
    pub fn new(client: &Arc<Client>, wake: &Waker) -> Arc<Self> {
        let (client, wake) = (Arc::clone(client), Arc::clone(wake));
        Arc::new(Self { client, wake, pipe: Pipe::default() })
    }

    /// Adds a chunk, without waking the connection.
    pub(super) fn add(&self, chunk: Chain) {
        let pinned = Pinned::new(&self.client, chunk.len());
        self.pipe.push((chunk, pinned));
    }

    pub(super) fn wake(&self) {
        (self.wake)(self.client.reference);
    }

    pub(super) fn unread_chunks(&self) -> usize {
        self.pipe.unread()
    }

    /// Adds a chunk, and waits for the connection to catch up for as long as `may_wait` says.
    /// Returns false if nobody will read it.
    pub fn send(&self, chunk: Chain, may_wait: impl Fn() -> bool) -> bool {
        const ASK_AGAIN: Duration = Duration::from_millis(20);
        self.add(chunk);
        self.wake();
        self.pipe.wait_for_room(CHUNKS_AHEAD, || may_wait().then_some(ASK_AGAIN));
        !self.is_cancelled()
    }

    /// Adds the last chunk, or with `None` says that the reply outgrew its limit.
    pub fn finish(&self, last: Option<Chain>) {
        let end = last.map_or(Readiness::Overflowed, |chunk| {
            self.add(chunk);
            Readiness::Done
        });
        self.pipe.finish(end);
        self.wake();
    }

    pub fn is_cancelled(&self) -> bool {
        self.pipe.is_cancelled()
    }
}

/// The connection's end of a feed.
pub struct Consumer {
    feed: Arc<Feed>,
    /// Starts the producer, at the first poll. So a connection has one reply in the making.
    start: Option<Box<dyn FnOnce() + Send>>,
    /// Its producer may start before that.
    is_eager: bool,
    count: Option<Count>,
    /// Called when a chunk is taken, and when no more will be.
    resume: Option<Resume>,
}

impl Consumer {
    /// A whole reply, whose producer `start` starts.
    pub fn of_reply(feed: Arc<Feed>, start: impl FnOnce() + Send + 'static) -> Self {
        Self { feed, start: Some(Box::new(start)), is_eager: false, count: None, resume: None }
    }

    /// For a short reply that waits for the disk, so that those of a pipeline wait together.
    pub(crate) fn eager(mut self) -> Self {
        self.is_eager = true;
        self
    }

    pub(super) fn of_elements(feed: Arc<Feed>, count: Count, resume: Resume) -> Self {
        Self { feed, start: None, is_eager: false, count: Some(count), resume: Some(resume) }
    }
}

impl Pending for Consumer {
    fn poll(&mut self, out: &mut Queue) -> Readiness {
        if let Some(start) = self.start.take() {
            start();
        }
        match self.feed.pipe.pop() {
            Ok((mut chunk, _pinned)) => {
                out.take(&mut chunk);
                if let Some(resume) = &self.resume {
                    resume();
                }
                Readiness::More
            }
            Err(None) => Readiness::Waiting,
            Err(Some(end)) => {
                self.resume = None;
                end
            }
        }
    }

    fn start_early(&mut self) {
        if let Some(start) = self.start.take_if(|_| self.is_eager) {
            start();
        }
    }

    fn count(&self) -> Option<Count> {
        self.count.clone()
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.feed.pipe.cancel();
        if let Some(resume) = &self.resume {
            resume();
        }
    }
}
