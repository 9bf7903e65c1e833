//! The shards, and the view of them that a command gets. Knows nothing of rounds or sockets.
//!
//! A [`Shard`] holds keys, with their watches and waiters. A [`Keyspace`] shows the shards that a
//! thread holds as one database, and every change passes its write hooks. The [`Call`] inside it
//! says who is asking and when. What must happen outside the shards is left as an [`Effect`].
//!
//! Invariant: a shard is used only by the thread that holds it, so keys need no lock. What all
//! shards share is in [`Shared`].

pub mod budget;
mod call;
pub mod client;
pub mod cron;
mod database;
pub mod defrag;
mod effects;
mod error;
mod event;
pub mod eviction;
pub mod hit_curve;
pub mod hot_keys;
mod large_keys;
mod lazyfree;
mod memory_state;
pub mod offload;
pub mod packing;
pub mod routes;
mod shard;
mod shard_sizes;
mod sharding;
mod shared;
pub mod snapshot;
mod state;
pub mod stats;
mod threshold;
mod uncounted;
pub mod usage;
mod victims;
mod view;
mod waiters;
mod watches;

pub use call::{Call, Origin, Scratch, Suspension, Wait};
pub use database::{Database, index_slots};
pub use effects::{Effect, Effects, Targets, recycle};
pub use error::{CommandError, Outcome, UNREADABLE, until_nul};
pub use event::Event;
pub use lazyfree::Garbage;
use lazyfree::Lazyfree;
use memory_state::MemoryState;
pub use shard::Shard;
pub use sharding::{Sharding, has_hash_tag, slot_of};
pub use shared::{Job, Shared};
pub use state::{Failover, Pause, READ_ONLY, RoleState, RuntimeState};
pub use uncounted::Uncounted;
pub use view::{Deadline, Edit, Keyspace, Located, OpenKey, StoredString, databases, loads, notes};
pub use waiters::{Position, Waiter};

/// The most that the setting `databases` may be.
pub const MAX_DATABASES: usize = 65_536;

/// State that a higher layer keeps here, one value of each type.
pub type Attachments = anymap3::Map<dyn std::any::Any + Send>;
