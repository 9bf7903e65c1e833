//! From a connection's bytes to its replies, without I/O.
//!
//! ```text
//! bytes ─▶ plan ─▶ coordinator ─▶ a round, with a ticket ─▶ execute ─▶ commit ─▶ reply ─▶ bytes
//! ```
//!
//! Invariant: every history is one that a single thread could have produced, by running the ops of
//! all rounds in order of position: by ticket, and then by index in the round.
//!
//! The engine starts no worker and owns no socket or file. A worker calls a [`Planner`], an
//! [`Executor`] and a [`Merger`] in turn. What needs the server goes through [`Host`] and [`Sink`].
//!
//! The `inline(always)` here, in `keyspace` and in `commands` are on the path of GET and SET.
//! Together they save 5% of its instructions at pipeline 64.

pub mod access;
pub mod checks;
pub mod client_eviction;
mod clients;
mod connection;
mod coordinator;
pub mod cron;
mod execute;
mod gate;
pub mod observe;
mod offload;
mod plan;
pub mod recorder;
mod reply;
mod rounds;
#[cfg(test)]
mod tests;
mod transaction;

pub use clients::Clients;
pub use connection::ConnectionState;
use coordinator::shards_of;
pub use execute::{
    Executor, ReplayBatch, Unblock, answer_once_in_force, has_uncommitted_writes, redirect_blocked,
    refuse_waiting_batches, time_out, unblock,
};
pub use offload::Offloaded;
pub use plan::{Planner, Stop};
pub use reply::Merger;
pub use rounds::{
    AckPosition, Action, Audience, Batch, Blocked, Context, ControlContext, Encoded, Engine,
    GlobalContext, Host, Idle, Mail, Mailboxes, MemcachedRequest, Message, OrderedEffect, Outbox,
    Pushes, Round, ScriptFlags, ScriptPlan, Sink, Task, Trace, Translation, Withdrawn,
};
