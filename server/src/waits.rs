//! The connections in WAIT and WAITAOF.
//!
//! Invariant: a wait covers the writes before its own position, so it gets its offset at commit.
//! Each is answered once: when enough is acknowledged, at its deadline, or by CLIENT UNBLOCK.

use crate::durability::Durability;
use crate::repl::{Primary, Replication, StreamContext};
use ostraca_engine::Engine;
use ostraca_keyspace::client::ClientRef;
use ostraca_persistence::rdb::Needs;
use ostraca_runtime::{clock, lock};
use std::sync::{Arc, Mutex};

/// What a command waits for. It reaches commit as an `Effect::Control`.
pub struct AckWait {
    pub client: ClientRef,
    /// What a replica must have to be given the filters and sketches that the client has written.
    pub needs: Option<Needs>,
    pub kind: Ack,
    pub replicas: i64,
    /// Monotonic milliseconds.
    pub deadline: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ack {
    /// WAIT: replicas have the writes.
    Received,
    /// WAITAOF: replicas have synced them, and perhaps this server too.
    Synced { locally: bool },
}

/// A wait that has committed, and so knows which writes it covers.
pub struct Waiter {
    wait: AckWait,
    /// The end of the last earlier write, in the replication stream and in the AOF.
    offset: u64,
    position: u64,
}

pub struct Waits {
    engine: Arc<Engine>,
    durability: Arc<Durability>,
    replication: Arc<Replication>,
    waiting: Mutex<Vec<Waiter>>,
}

impl Waits {
    pub fn new(durability: &Arc<Durability>, replication: &Arc<Replication>) -> Arc<Self> {
        let waits = Arc::new(Self {
            engine: Arc::clone(&durability.engine),
            durability: Arc::clone(durability),
            replication: Arc::clone(replication),
            waiting: Mutex::default(),
        });
        let weak = Arc::downgrade(&waits);
        durability.after_each_sync(move || {
            if let Some(waits) = weak.upgrade() {
                waits.answer_due();
            }
        });
        waits
    }

    /// Notes where the writes so far end, and requests their ACKs. Commit calls this.
    pub fn begin(
        &self,
        wait: AckWait,
        primary: &mut Primary,
        stream: &mut StreamContext<'_>,
    ) -> Waiter {
        self.replication.forget_closed(primary);
        if wait.kind != Ack::Received
            || (primary.replicas_with_every_write(wait.needs) as i64) < wait.replicas
        {
            primary.request_acks(stream);
        }
        Waiter { wait, offset: primary.last_write(), position: 0 }
    }

    /// Takes what [`Self::begin`] made, once the stream is unlocked and the AOF has the round, and
    /// requests the fsync.
    #[inline]
    pub fn add(&self, waiters: Vec<Waiter>) {
        for mut waiter in waiters {
            let mut aof = self.durability.aof();
            waiter.position = aof.written();
            if waiter.wait.kind == (Ack::Synced { locally: true }) {
                aof.request_sync(&self.durability);
            }
            drop(aof);
            let mut waiting = lock(&self.waiting);
            if !self.try_answer(&waiter, false) {
                self.engine.clients.note_blocked(waiter.wait.client);
                waiting.push(waiter);
            }
        }
    }

    /// Answers the waits that are satisfied or overdue, and forgets those of closed connections.
    pub fn answer_due(&self) {
        let now = clock::monotonic();
        lock(&self.waiting).retain(|waiter| {
            let is_overdue = waiter.wait.deadline.is_some_and(|deadline| deadline <= now);
            self.engine.clients.contains(waiter.wait.client.id)
                && !self.try_answer(waiter, is_overdue)
        });
    }

    /// Ends a connection's wait with this error, or as if it had timed out.
    pub fn unblock(&self, client: u64, error: Option<&str>) -> bool {
        let found =
            lock(&self.waiting).extract_if(.., |waiter| waiter.wait.client.id == client).next();
        let Some(waiter) = found else { return false };
        match error {
            Some(error) => self.engine.mail.answer(waiter.wait.client, |reply| reply.error(error)),
            None => _ = self.try_answer(&waiter, true),
        }
        true
    }

    /// Answers the wait if it is satisfied, or in any case with `must_answer`. True if it did.
    fn try_answer(&self, waiter: &Waiter, must_answer: bool) -> bool {
        let Waiter { ref wait, offset, position } = *waiter;
        let is_durable = self.durability.aof().is_durable(position);
        let primary = self.replication.primary();
        let (replicas, lacks_disk) = match wait.kind {
            Ack::Received => (primary.replicas_with(offset, wait.needs), false),
            Ack::Synced { locally } => {
                (primary.replicas_with_durable(offset, wait.needs), locally && !is_durable)
            }
        };
        drop(primary);
        let is_over = must_answer || !lacks_disk && replicas as i64 >= wait.replicas;
        if is_over {
            self.engine.mail.answer(wait.client, |reply| {
                if wait.kind != Ack::Received {
                    reply.array(2);
                    reply.flag(is_durable);
                }
                reply.count(replicas);
            });
        }
        is_over
    }
}
