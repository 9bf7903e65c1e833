//! What one thread can ask of a worker.

use super::{Pushes, Round, Task};
use crate::Offloaded;
use crossbeam_utils::CachePadded;

use ostraca_keyspace::client::ClientRef;
use ostraca_order::{Mailbox, ShardId};
use ostraca_protocol::Reply;

use std::sync::Arc;

pub enum Mail {
    /// The listener has queued new connections for this worker.
    Accepted,
    /// The shard has queued work that no other thread will run.
    Drain(ShardId),
    Tasks(Vec<Task>),
    /// A round of this worker is ready to commit, and the last committer has left it over.
    Commit,
    /// This worker's round is ready to be answered, with the pushes that it caused.
    Done(Arc<Round>, Pushes),
    /// The pushes of a round that has no replies left for this worker.
    Pushes(Pushes),
    /// The reply that a blocked connection has been waiting for.
    Answer(ClientRef, Vec<u8>),
    /// The BUSY replies to a batch that will not run. Its round still comes back as `Done`.
    Refused(ClientRef, Vec<u8>),
    Disconnect(ClientRef),
    /// A pending reply has more to send.
    MoreOutput(ClientRef),
    /// A slow write has run ahead, and its connection must plan it again.
    Offloaded(ClientRef, Box<Offloaded>),
    /// Connections that a pause held back may try again.
    StateChanged,
    /// The worker should give up the allocator pages that other threads have emptied.
    CollectMemory,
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
            crate::recorder::omit(wake);
        }
        was_asleep
    }

    /// Gives a task to the owner of its lowest shard.
    pub fn send_task(&self, task: Task) {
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
