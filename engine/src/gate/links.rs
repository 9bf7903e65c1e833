//! The shards that commands blocked on several keys have linked together.
//!
//! Invariant: while a command is blocked on keys of several shards, every later command that can
//! wake a waiter on one of them holds them all. The links change only under the ticket lock, which
//! rejects a round that was sealed under other links. All linked shards form one group, so links
//! are transitive.

use ostraca_order::ShardSet;
use std::sync::Arc;

/// Keeps the links alive, from the planning of a blocking command until its reply.
pub type LinkHold = Arc<()>;

#[derive(Default)]
pub struct Links {
    pub(crate) shards: ShardSet,
    holds: LinkHold,
    was_used: bool,
}

impl Links {
    pub(crate) fn hold(&mut self, shards: ShardSet) -> LinkHold {
        self.shards |= shards;
        self.was_used = true;
        Arc::clone(&self.holds)
    }

    /// Drops the links if nobody has used them since the last call, so a busy queue stays linked.
    pub(crate) fn expire(&mut self) {
        if !std::mem::take(&mut self.was_used) && Arc::strong_count(&self.holds) == 1 {
            self.shards = ShardSet::default();
        }
    }
}
