//! Carries a reply from the thread that makes it to its connection, chunk by chunk.
//!
//! Invariant: whatever a pending reply keeps alive is counted as pinned, for its connection and for
//! the server, until it is sent or the connection closes.

use crate::client::{Client, ClientRef};
use ostraca_buffers::{Chain, Queue};
use ostraca_protocol::{Count, Pending, Readiness};
use ostraca_runtime::lock;
use ostraca_runtime::threads::Signal;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A producer that can wait does so while this many chunks are unread.
const CHUNKS_AHEAD: usize = 2;

static PINNED: AtomicU64 = AtomicU64::new(0);

/// Tells a connection's worker that a pending reply has more.
pub type Waker = Arc<dyn Fn(ClientRef) + Send + Sync>;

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
    state: Mutex<State>,
    room: Signal,
}

#[derive(Default)]
struct State {
    chunks: VecDeque<(Chain, Pinned)>,
    /// How it ends, once the producer has finished.
    end: Option<Readiness>,
    is_cancelled: bool,
}

impl Feed {
    pub fn new(client: &Arc<Client>, wake: &Waker) -> Arc<Self> {
        let (client, wake) = (Arc::clone(client), Arc::clone(wake));
        Arc::new(Self { client, wake, state: Mutex::default(), room: Signal::default() })
    }

    /// Adds a chunk, without waking the connection. Returns false if nobody will read it.
    pub(super) fn add(&self, chunk: Chain) -> bool {
        let pinned = Pinned::new(&self.client, chunk.len());
        let mut state = lock(&self.state);
        if !state.is_cancelled {
            state.chunks.push_back((chunk, pinned));
        }
        !state.is_cancelled
    }

    /// Adds a chunk, and waits for the connection to catch up for as long as `may_wait` says.
    /// Returns false if nobody will read it.
    pub fn send(&self, chunk: Chain, may_wait: impl Fn() -> bool) -> bool {
        const ASK_AGAIN: Duration = Duration::from_millis(20);
        self.add(chunk);
        (self.wake)(self.client.reference);
        let mut state = lock(&self.state);
        while state.chunks.len() >= CHUNKS_AHEAD && may_wait() {
            state = self.room.wait(&self.state, state, ASK_AGAIN);
        }
        !state.is_cancelled
    }

    /// Adds the last chunk, or with `None` says that the reply outgrew its limit.
    pub fn finish(&self, last: Option<Chain>) {
        let end = last.map_or(Readiness::Overflowed, |chunk| {
            self.add(chunk);
            Readiness::Done
        });
        lock(&self.state).end = Some(end);
        (self.wake)(self.client.reference);
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.state).is_cancelled
    }
}

/// The connection's end of a feed.
pub struct Consumer {
    feed: Arc<Feed>,
    /// Starts the producer, at the first poll. So a connection has one reply in the making.
    start: Option<Box<dyn FnOnce() + Send>>,
    count: Option<Count>,
}

impl Consumer {
    /// A whole reply, whose producer `start` starts.
    pub fn of_reply(feed: Arc<Feed>, start: impl FnOnce() + Send + 'static) -> Self {
        Self { feed, start: Some(Box::new(start)), count: None }
    }

    pub(super) fn of_elements(feed: Arc<Feed>, count: Count) -> Self {
        Self { feed, start: None, count: Some(count) }
    }
}

impl Pending for Consumer {
    fn poll(&mut self, out: &mut Queue) -> Readiness {
        if let Some(start) = self.start.take() {
            start();
        }
        let mut state = lock(&self.feed.state);
        let Some((mut chunk, _pinned)) = state.chunks.pop_front() else {
            return state.end.unwrap_or(Readiness::Waiting);
        };
        drop(state);
        self.feed.room.notify_one();
        out.take(&mut chunk);
        Readiness::More
    }

    fn count(&self) -> Option<Count> {
        self.count.clone()
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let mut state = lock(&self.feed.state);
        state.is_cancelled = true;
        let _unread = std::mem::take(&mut state.chunks);
        drop(state);
        self.feed.room.notify_one();
    }
}
