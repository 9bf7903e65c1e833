//! The keyspace's side of slow commands, which run away from their shards.
//!
//! A handler says what its work will cost, before it changes anything. If that is too much, it
//! returns with [`CommandError::OffloadRead`] or [`CommandError::OffloadWrite`], and the engine
//! calls it again on another thread, in a [`Sandbox`] that has copy-on-write clones of its keys. So
//! each command is still written once. KEYS and DEBUG DIGEST have no keys to clone, and walk the
//! tables in slices.
//!
//! A cost is in elements: one is about the work of copying a short member into a reply.

mod cursor;
mod feed;
mod keys_walk;
mod observers;
pub mod purge;
mod sandbox;
mod values_walk;

pub use feed::{Consumer, Feed, Waker, pinned_total};
pub use keys_walk::{walk_entries, walk_keys};
pub use sandbox::{Clones, Outcome as SandboxOutcome, Sandbox};
pub use values_walk::{ValueVisitor, ValuesReader, WalkId};

pub(crate) use keys_walk::walk_slice;
pub(crate) use observers::{Observers, forget_finished, note_change};
pub(crate) use sandbox::{Detached, Limits as SandboxLimits};

use crate::{CommandError, Keyspace, Outcome};
use ostraca_protocol::Reply;
use ostraca_runtime::clock;
use ostraca_storage::ValueType;

/// The cost of a command that is offloaded under any threshold.
pub const SLOW: usize = usize::MAX - 1;
/// Reading this many bytes in a row costs as much as one element.
const BYTES_PER_ELEMENT: usize = 256;
/// After a slow write with commands behind it, a connection's batches end at each command that may
/// be one, for this many milliseconds.
const CAUTION: i64 = 60_000;

/// Whether the running command may be offloaded as a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteOffload {
    Never,
    /// Not now, since later commands of its connection are under way.
    NotLast,
    Allowed,
}

/// The cost of a pass over this many bytes.
#[inline]
pub fn bytes_cost(bytes: usize) -> usize {
    bytes / BYTES_PER_ELEMENT
}

/// The cost of visiting `count` of the `length` elements of a collection, whatever their sizes.
#[inline]
pub fn elements_cost(collection: &impl ValueType, count: usize, length: usize) -> usize {
    let each = if count > 1 { bytes_cost(collection.heap_bytes() / length.max(1)) } else { 0 };
    count.saturating_mul(1 + each).min(SLOW)
}

impl Keyspace<'_> {
    /// Ends a read that costs too much to run on its shard. The handler must have looked up all its
    /// keys, and may use no others.
    #[inline]
    pub fn offload_read(&self, cost: usize, reply: &Reply) -> Outcome {
        if self.is_costly(cost) && reply.accepts_pending() && self.shared.has_pool() {
            return Err(CommandError::OffloadRead);
        }
        Ok(())
    }

    /// Ends a write that costs too much to run on its shards. The handler must have changed nothing
    /// yet, may use only its declared keys, and needs the flag `Offloads`.
    #[inline]
    pub fn offload_write(&self, cost: usize) -> Outcome {
        match self.write_offload {
            WriteOffload::Never => {}
            _ if !self.is_costly(cost) || self.is_nested() => {}
            WriteOffload::Allowed => return Err(CommandError::OffloadWrite),
            WriteOffload::NotLast => {
                self.client().activity.cautious_until.set((clock::monotonic() + CAUTION) as u64);
            }
        }
        Ok(())
    }

    /// [`Self::offload_write`] if the command `writes`, and otherwise [`Self::offload_read`].
    pub fn offload(&self, cost: usize, writes: bool, reply: &Reply) -> Outcome {
        if writes { self.offload_write(cost) } else { self.offload_read(cost, reply) }
    }

    #[inline]
    pub fn is_costly(&self, cost: usize) -> bool {
        cost >= self.state().fast.offload_from
    }

    /// The cost of up to `most` items, which are counted only as far as it matters.
    pub fn count_cost(&self, most: usize, items: impl Iterator) -> usize {
        if !self.is_costly(most) || self.is_sandboxed() {
            return 0;
        }
        items.take(self.state().fast.offload_from).count()
    }
}
