//! The contents of a round: ops, and the batches that tie them to connections.

use crate::Offloaded;
use ostraca_commands::{Merge, Registered, Routing};
use ostraca_keyspace::client::{Caller, Client};
use ostraca_order::ShardSet;
use ostraca_protocol::Span;
use std::any::Any;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Command(&'static Registered),
    /// The first sub-op of a scattered command, with an index into `Plan::scatters`.
    Scatter(&'static Registered, u32),
    /// A later sub-op.
    SubOp(&'static Registered),
    /// EXEC, with an index into `Plan::execs`.
    Exec(&'static Registered, u32),
    /// A task, by its index in `Plan::tasks`. It has no reply.
    Task(u32),
    /// Only prefetches a key for an op that follows. Has no reply.
    Hint,
    /// The planner wrote the reply.
    Answered,
}

impl Work {
    /// Whether it is a sub-op of a command whose last sub-op answers.
    #[inline]
    pub fn reports(self) -> bool {
        matches!(self, Self::Scatter(command, _) | Self::SubOp(command)
            if matches!(command.routing, Routing::EachShard(Merge::Last)))
    }
}

/// A transaction in a plan.
pub(crate) struct Exec {
    /// Its commands, as a range of `Plan::queued`.
    pub commands: Range<usize>,
    pub watched: Watched,
}

pub(crate) struct Scatter {
    pub merge: Merge,
    pub sub_ops: usize,
    /// Its first sub-op. The others follow at once.
    pub first_op: u32,
    /// The time that its sub-ops took, as far as it may matter to SLOWLOG.
    pub nanoseconds: AtomicU64,
    /// The whole request.
    pub spans: Range<u32>,
    /// What the sub-ops have left for the last one.
    pub parts: Mutex<Vec<Box<dyn Any + Send>>>,
}

pub(crate) struct Op {
    pub work: Work,
    /// The request's arguments, as a range of `Plan::spans`.
    pub spans: Range<u32>,
    /// A key on `shard_id`, to hash ahead and prefetch.
    pub key: Option<Span>,
    pub caller: Caller,
    /// An index into `Plan::batches`, unless the op is a task.
    pub batch: u16,
    pub shard_id: u16,
    /// The shard batch that has the op's output. Sealing sets it.
    pub shard_batch: u16,
    /// The op needs other shards besides `shard_id`, so it runs in a barrier.
    pub is_multi_shard: bool,
    /// The op may make a key ready for a waiter.
    pub wakes: bool,
    /// The op is too quick to be worth timing alone.
    pub is_brief: bool,
    /// The op is brief, has one leading key, holds one shard and never blocks.
    pub is_plain: bool,
    /// The op probably looks up one member of a collection, which is worth prefetching.
    pub visits_member: bool,
    /// The op runs after every earlier write of its batch, so it may be refused for memory.
    pub follows_writers: bool,
}

/// How a connection waits for a reply that its round did not bring.
#[derive(Clone, Copy)]
pub struct Blocked {
    /// The shards of a command that is blocked on keys. Otherwise the reply was deferred.
    pub shard_ids: Option<ShardSet>,
    /// Monotonic milliseconds.
    pub deadline: Option<i64>,
    /// CLIENT REPLY has turned the reply off.
    pub is_silent: bool,
    /// It is a held GET, whose wait ends as soon as its connection sends more.
    pub ends_at_input: bool,
}

/// The ops that one connection contributes to a round.
pub struct Batch {
    pub client: Arc<Client>,
    pub ops: Range<usize>,
    /// The reply bytes that the connection may still be given, by all shards together.
    pub(crate) output_budget: AtomicIsize,
    /// Set if the last command did not answer.
    pub blocked: OnceLock<Box<Blocked>>,
    /// The batch propagated a write. Commit sets this.
    pub(crate) has_written: AtomicBool,
    pub(crate) is_refused: AtomicBool,
    /// The op of a script that has missed, or `u32::MAX`. Neither it nor a later op counts.
    pub(crate) withdrawn_from: AtomicU32,
    /// The last command may have changed the session.
    pub changes_session: bool,
    /// The last command is a GET that may wait under `coalesce-misses`.
    pub(crate) may_hold_last: bool,
    /// What its only op did on the pool, if that is planned for the second time.
    pub(crate) offloaded: Option<Mutex<Option<Box<Offloaded>>>>,
}

impl Batch {
    pub(crate) fn may_hold(&self, op: u32) -> bool {
        self.may_hold_last && op as usize + 1 == self.ops.end
    }

    /// Whether it was answered BUSY while it waited. Its connection may since have gone on, or
    /// left.
    #[inline]
    pub fn is_refused(&self) -> bool {
        self.is_refused.load(Relaxed)
    }

    /// Whether the replies outgrew the connection's limit, and so are incomplete.
    pub fn overflowed(&self) -> bool {
        self.output_budget.load(Relaxed) < 0
    }
}

/// The keys that a connection watches, each with its database.
pub(crate) type Watched = BTreeSet<(u32, Box<[u8]>)>;
