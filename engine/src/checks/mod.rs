//! Whether a command may run. Each rule is written once, in `rules`, and applied at three points:
//!
//! - `plan`, when a request is read, against the planners' copy of the runtime state;
//! - `execute`, on the shard, for what depends on the op's position;
//! - [`script`], when a script starts and at each of its calls.
//!
//! Each point applies its rules in Redis's order, so that a client gets Redis's error.

pub(crate) mod cluster;
pub(crate) mod execute;
pub(crate) mod plan;
mod rules;
pub mod script;

pub(crate) use rules::needs_memory;
