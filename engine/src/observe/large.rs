//! COMMANDLOG's logs of large requests and large replies.
//!
//! Invariant: sizes are compared for a whole batch or round first, so a command pays only if that
//! was large.

use super::Observations;
use super::slowlog::{Entry, Log};
use crate::Engine;
use ostraca_buffers::Queue;
use ostraca_commands::Registered;
use ostraca_keyspace::RuntimeState;
use ostraca_keyspace::client::Client;
use ostraca_protocol::{Args, Count, Limits, Parsed, Pending, Readiness, parse};
use ostraca_runtime::lock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// Logs the large ones among `requests`, which have just been planned.
#[cold]
pub(crate) fn note_requests(
    engine: &Engine,
    state: &RuntimeState,
    client: &Client,
    requests: &[u8],
    limits: Limits,
) {
    let note = |args: Args<'_>, bytes: usize| {
        if bytes > state.fast.large_request
            && !args.is_empty()
            && let Ok(command) = engine.commands.resolve(args)
        {
            let entry = Entry::new(&state.config, client, command, args, bytes as u64);
            let most = state.config.commandlog_large_request_max_len;
            lock(&engine.observations.large_requests).add(entry, most);
        }
    };
    let (mut at, mut spans) = (0, Vec::new());
    while at < requests.len() {
        spans.clear();
        at = match parse(requests, at, limits, &mut spans) {
            Ok(Parsed::Array { end }) => {
                note(Args::new(requests, &spans), end - at);
                end
            }
            Ok(Parsed::Inline { end, words }) => {
                let words: ostraca_protocol::ArgBuffer = words.iter().map(Vec::as_slice).collect();
                note(words.args(), end - at);
                end
            }
            Ok(Parsed::Incomplete) | Err(_) => return,
        };
    }
}

impl Observations {
    #[cold]
    pub(crate) fn note_large_reply(
        &self,
        state: &RuntimeState,
        client: &Client,
        command: &Registered,
        args: Args<'_>,
        bytes: usize,
    ) {
        let entry = Entry::new(&state.config, client, command, args, bytes as u64);
        lock(&self.large_replies).add(entry, state.config.commandlog_large_reply_max_len);
    }
}

/// Adds up a reply of which parts are pending, and logs it when the last is gone, if it was large.
pub(crate) struct PendingReply {
    entry: Option<Entry>,
    bytes: AtomicUsize,
    threshold: usize,
    most: usize,
    log: Arc<Mutex<Log>>,
}

impl PendingReply {
    pub fn new(
        observations: &Observations,
        state: &RuntimeState,
        client: &Client,
        command: &Registered,
        args: Args<'_>,
        bytes: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            entry: Some(Entry::new(&state.config, client, command, args, 0)),
            bytes: bytes.into(),
            threshold: state.fast.large_reply,
            most: state.config.commandlog_large_reply_max_len,
            log: Arc::clone(&observations.large_replies),
        })
    }

    /// Counts what the part sends, instead of the byte that holds its place.
    pub fn count(self: &Arc<Self>, part: Box<dyn Pending>) -> Box<dyn Pending> {
        self.bytes.fetch_sub(1, Relaxed);
        Box::new(Counted(part, Arc::clone(self)))
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        let bytes = *self.bytes.get_mut();
        if let Some(mut entry) = self.entry.take().filter(|_| bytes > self.threshold) {
            entry.amount = bytes as u64;
            lock(&self.log).add(entry, self.most);
        }
    }
}

struct Counted(Box<dyn Pending>, Arc<PendingReply>);

impl Pending for Counted {
    fn poll(&mut self, out: &mut Queue) -> Readiness {
        let before = out.len();
        let readiness = self.0.poll(out);
        self.1.bytes.fetch_add(out.len() - before, Relaxed);
        readiness
    }

    fn start_early(&mut self) {
        self.0.start_early();
    }

    fn count(&self) -> Option<Count> {
        self.0.count()
    }
}
