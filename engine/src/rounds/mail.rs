//! What one thread can ask of a worker.

use super::{Round, Task};
use crossbeam_utils::CachePadded;
use ostraca_buffers::{Chain, Part};
use ostraca_keyspace::client::ClientRef;
use ostraca_order::{Mailbox, ShardId};
use ostraca_protocol::Reply;
use std::ops::Range;
use std::sync::Arc;

pub enum Mail {
    /// The listener has queued new connections for this worker.
    Accepted,
    /// The shard has queued work that no other thread will run.
    Drain(ShardId),
    Tasks(Vec<Task>),
    /// This worker's round is ready to be answered, with the pushes that it caused.
    Done(Arc<Round>, Pushes),
    /// The pushes of a round that has no replies left for this worker.
    Pushes(Pushes),
    /// The reply that a blocked connection has been waiting for.
    Answer(ClientRef, Vec<u8>),
    /// The BUSY replies to a batch that will not run. Its round still comes back as `Done`.
    Refused(ClientRef, Vec<u8>),
    Disconnect(ClientRef),
    /// Connections that a pause held back may try again.
    StateChanged,
    /// The worker should give up the allocator pages that other threads have emptied.
    CollectMemory,
}

pub struct Push {
    pub client: ClientRef,
    /// The push follows this op's reply.
    pub op: u32,
    pub(super) bytes: Range<usize>,
}

/// The pushes that one round makes for one worker's connections, in order of position.
#[derive(Default)]
pub struct Pushes {
    /// What the round pushes to anyone, so that a message for many workers is kept once.
    pub(super) bytes: Option<Arc<Chain>>,
    pub items: Vec<Push>,
    /// The connections for which the round had more than their output limit. They must be closed.
    pub overflowed: Vec<ClientRef>,
}

impl Pushes {
    /// Bytes for one connection, which belong to no round.
    pub fn single(client: ClientRef, bytes: impl Into<Chain>) -> Self {
        let bytes = bytes.into();
        let items = vec![Push { client, op: 0, bytes: 0..bytes.mark() }];
        Self { items, bytes: Some(Arc::new(bytes)), overflowed: Vec::new() }
    }

    #[inline]
    pub fn bytes_of(&self, push: &Push) -> Part<'_> {
        self.bytes.as_ref().expect("sent pushes have bytes").part(push.bytes.clone())
    }
}

/// Wakes a worker that has parked its mailbox.
type Waker = Box<dyn Fn() + Send + Sync>;

/// A mailbox for each worker.
pub struct Mailboxes(Box<[(CachePadded<Mailbox<Mail>>, Waker)]>);

impl Mailboxes {
    pub fn new(wakers: impl IntoIterator<Item = Waker>) -> Self {
        Self(wakers.into_iter().map(|waker| (CachePadded::default(), waker)).collect())
    }

    pub fn workers(&self) -> usize {
        self.0.len()
    }

    /// The mailbox from which `worker` collects.
    #[inline]
    pub fn of(&self, worker: usize) -> &Mailbox<Mail> {
        &self.0[worker].0
    }

    /// Returns whether the worker had to be woken.
    pub fn send(&self, worker: usize, mail: Mail) -> bool {
        let (mailbox, wake) = &self.0[worker];
        let was_asleep = mailbox.send(mail);
        if was_asleep {
            wake();
        }
        was_asleep
    }

    /// Gives a task to the owner of its lowest shard.
    pub(crate) fn send_task(&self, task: Task) {
        self.send(task.lowest_shard() % self.workers(), Mail::Tasks(vec![task]));
    }

    /// Sends the reply that a command deferred. `write` gets RESP2, so it must write what both
    /// protocols share.
    pub fn answer(&self, client: ClientRef, write: impl FnOnce(&mut Reply)) {
        let mut reply = Reply::default();
        write(&mut reply);
        self.send(client.worker as usize, Mail::Answer(client, reply.into_bytes()));
    }

    /// Closes a connection, whatever it is doing.
    pub fn disconnect(&self, client: ClientRef) {
        self.send(client.worker as usize, Mail::Disconnect(client));
    }
}
