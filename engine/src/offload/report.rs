//! A reply that an admin command leaves to the pool, such as a digest of all keys.
//!
//! Invariant: the command has taken all that the reply depends on, at its position.

use crate::{Context, Engine};
use ostraca_keyspace::offload::{Consumer, Feed};
use ostraca_protocol::Reply;
use std::sync::Arc;

impl Context<'_> {
    /// Has `write` make the reply at once, or on the pool if that costs too much.
    pub fn reply_at_cost(
        &self,
        cost: usize,
        reply: &mut Reply,
        write: impl FnOnce(&mut Reply) + Send + 'static,
    ) {
        if self.offload_read(cost, reply).is_ok() {
            write(reply);
        } else {
            self.reply_from_pool(reply, move |_, _, reply| write(reply));
        }
    }

    /// Leaves a pending reply, which `write` makes on the pool once its connection is ready for it.
    /// Call it only where [`ostraca_keyspace::Keyspace::offload_read`] would end the command.
    pub fn reply_from_pool(
        &self,
        reply: &mut Reply,
        write: impl FnOnce(&Engine, &Feed, &mut Reply) + Send + 'static,
    ) {
        self.stats.counters.ostraca_offloaded_reads.add(1);
        let feed = Feed::new(self.client(), self.engine.shared.waker());
        let (pool, protocol) = (Arc::clone(self.engine.pool()), reply.protocol());
        // A reply that is never sent may hold the last reference to a huge value.
        let (write, sink) = (self.engine.shared.lazyfree.guard(write), Arc::clone(&feed));
        let start = move || {
            pool.submit(move |engine, _| {
                let mut reply = Reply::new(protocol);
                write.into_inner()(engine, &sink, &mut reply);
                sink.finish(Some(std::mem::take(reply.chain_mut())));
            });
        };
        reply.add_pending(Consumer::of_reply(feed, start));
    }
}
