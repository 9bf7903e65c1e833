//! Rounds, shards and the coordinator: from a connection's bytes to its replies, without sockets.
//!
//! Invariant: every history is one that a single thread could have produced, by running the steps
//! of all rounds in order of (ticket, step).
//!
//! [`Planner`] turns bytes into a [`Plan`], [`Executor`] runs its parts through a [`Keyspace`],
//! [`Merger`] puts the replies back in request order, and [`Retirement`] acts on the effects.

mod admission;
mod desk;
mod disposal;
mod effects;
mod executor;
mod gate;
pub mod housekeeping;
mod keyspace;
mod links;
mod lookahead;
mod mail;
mod memcached;
mod merger;
mod openings;
mod plan;
mod planner;
mod rationing;
mod refusal;
mod regime;
mod retirement;
mod routing;
mod shard;
mod sharding;
mod stepping;
mod timing;
mod transaction;
pub mod usage;
mod vetting;
mod waiters;
mod watches;

pub use disposal::Disposal;
pub use effects::Effect;
pub use executor::{Executor, Idle};
pub use gate::Gate;
pub use keyspace::{
    Deadline, Edit, Editable, Event, Keyspace, OpenKey, Recording, Unblock, Wait, describe,
};
pub use keyspace::{Note, unique_number};
use links::Links;
pub use mail::{Mail, Pushes};
pub use merger::Merger;
pub use plan::{Batch, Parked, Plan, Round, Task, recycle};
pub use planner::{Dialogue, Planner, Stop};
pub use regime::{Pause, Published, Regime};
pub use retirement::{Outbox, Retirement};
pub use routing::lanes_of;
pub use shard::{Database, Shard};
pub use sharding::Sharding;
