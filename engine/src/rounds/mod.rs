//! Rounds, and what they pass through: the queues, the context of an op, commit and the mailboxes.
//!
//! These refer to each other because a round may hold a task, and a task may start another round.

mod barriers;
mod commit;
mod context;
mod engine;
mod host;
mod input;
mod joining;
mod mail;
mod op;
mod outbox;
mod pushes;
mod restart;
mod round;
mod scopes;

pub use commit::{AckPosition, Encoded, OrderedEffect, Sink};
pub use context::Context;
pub use engine::Engine;
pub use host::{Action, Host, Idle, MemcachedRequest, ScriptFlags, ScriptPlan, Trace, Translation};
pub(crate) use input::Input;
pub use mail::{Mail, Mailboxes};
pub use op::{Batch, Blocked};
pub(crate) use op::{Exec, Op, Scatter, Watched, Work};
pub use outbox::{Message, Outbox};
pub use pushes::{Audience, Pushes};
pub(crate) use restart::Guess;
pub use restart::Withdrawn;
pub(crate) use round::{Output, Plan, Replies};
pub use round::{Round, Task};
pub use scopes::{ControlContext, GlobalContext};
