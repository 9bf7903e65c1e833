//! The shards that blocked commands tie together.
//!
//! Invariant: while a command is blocked on keys of several shards, every later command that can
//! wake a waiter on one of them holds them all. The links change only under the ticket lock, where
//! a plan made under other links is found stale. All linked shards form one group, which makes
//! links transitive at no cost.

use ostraca_order::ShardSet;
use std::sync::Arc;

/// Keeps the links alive, from the planning of a blocking command until its reply.
pub type LinkHold = Arc<()>;

#[derive(Default)]
pub struct Links {
    pub(crate) shard_ids: ShardSet,
    holds: LinkHold,
    was_used: bool,
}

impl Links {
    pub(crate) fn hold(&mut self, shard_ids: ShardSet) -> LinkHold {
        self.shard_ids |= shard_ids;
        self.was_used = true;
        Arc::clone(&self.holds)
    }

    /// Drops links that have been idle since the last call, so that a busy queue keeps its own.
    pub(crate) fn expire(&mut self) {
        if !std::mem::take(&mut self.was_used) && Arc::strong_count(&self.holds) == 1 {
            self.shard_ids = ShardSet::default();
        }
    }
}
