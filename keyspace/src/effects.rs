//! What ops leave for commit to do outside the shards: the AOF, replication, pushes and answers.
//!
//! Invariant: commit applies effects in order of position, whichever threads made them.

use crate::client::ClientRef;
use crate::{Event, Uncounted};
use ostraca_buffers::{Chain, Slice};
use ostraca_config::KeyspaceEvents;

use ostraca_protocol::Names;
use smallvec::SmallVec;
use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

/// A recycled buffer counts against `maxmemory` again, so after evicting it keeps at most this.
const KEPT_AFTER_EVICTING: usize = 128 * 1024;

/// One thing for commit to do. Its ranges index the [`Effects::bytes`] of the same shard batch.
pub enum Effect {
    /// A command in RESP, for the AOF and the replicas.
    Write { targets: Targets, db: u32, command: Range<usize> },
    /// A command in RESP, for the replicas only.
    Relay { db: u32, command: Range<usize> },
    /// A message for a channel's subscribers.
    Publish { is_sharded: bool, channel: Range<usize>, message: Range<usize> },
    /// A connection that caches keys has read this one. The end of the op takes this out.
    Read { client: u64, key: Range<usize> },
    /// A key that these connections may cache has left the tracking table. `by` changed it.
    Invalidate { by: Option<u64>, key: Range<usize>, readers: SmallVec<[u64; 2]> },
    /// A rare change to the AOF, replication or subscriptions. Only the server knows its type.
    Control(Box<dyn Any + Send>),
    /// A blocked connection's reply.
    Answer { client: ClientRef, reply: Vec<u8> },
    /// A line of MONITOR.
    Monitor { monitors: Arc<[ClientRef]>, line: Range<usize> },
    /// A keyspace event. `fields` are those of a hash that it concerns.
    Event {
        db: u32,
        event: Event,
        channels: KeyspaceEvents,
        key: Range<usize>,
        fields: Option<Box<Names>>,
    },
    /// A change of one key, or of all if `key` is `None`. The end of the op tells the key's readers,
    /// and takes this out unless it is a flush or some connection tracks a prefix.
    Changed { by: Option<u64>, key: Option<Range<usize>> },
}

impl Effect {
    /// The bytes of an effect that a command on keys can have.
    fn range_on_keys(&mut self) -> Option<&mut Range<usize>> {
        match self {
            Self::Write { command: range, .. }
            | Self::Read { key: range, .. }
            | Self::Event { key: range, .. }
            | Self::Changed { key: Some(range), .. } => Some(range),
            _ => None,
        }
    }
}

/// The effects of one shard batch of a round.
#[derive(Default)]
pub struct Effects {
    /// Only the command of a write may hold a value by reference.
    pub bytes: Chain,
    /// Each with the index of its op, ascending.
    pub items: Vec<(u32, Effect)>,
    /// How many of `items` the shards' tracking tables have seen.
    pub(crate) applied_to_tracking: usize,
    /// The size of `items` when the shard batch first evicted, and its growth since.
    evicting: Option<(usize, Uncounted)>,
}

impl Effects {
    fn size(&self) -> usize {
        self.items.capacity() * size_of::<(u32, Effect)>()
    }

    /// Leaves further growth of `items` out of `maxmemory`. The effects of an eviction may be as
    /// large as the key was, so counting them could make eviction endless.
    #[inline]
    pub fn begin_evicting(&mut self) {
        if self.evicting.is_none() {
            self.evicting = Some((self.size(), Uncounted::default()));
        }
        self.recount();
    }

    #[inline]
    pub fn recount(&mut self) {
        let size = self.size();
        if let Some((counted, growth)) = &mut self.evicting {
            growth.raise_to(size - *counted);
        }
    }

    pub fn clear(&mut self) {
        if self.evicting.take().is_some() && self.size() > KEPT_AFTER_EVICTING {
            *self = Self::default();
        }
        self.applied_to_tracking = 0;
        self.bytes.recycle();
        recycle(&mut self.items);
    }

    /// Turns long writes into references to this buffer, if it is large. A slow command may propagate
    /// its whole result, and commit should not have to copy that.
    pub(crate) fn share_long_writes(&mut self) {
        const LARGE_BUFFER: usize = 256 * 1024;
        const LONG_WRITE: usize = 4 * 1024;
        if self.bytes.mark() < LARGE_BUFFER || self.bytes.has_slices() {
            return;
        }
        let old = Slice::from(std::mem::take(&mut self.bytes).copied_mut().edit(std::mem::take));
        for (_, effect) in &mut self.items {
            let is_write = matches!(effect, Effect::Write { .. });
            let Some(range) = effect.range_on_keys() else { continue };
            let start = self.bytes.mark();
            // A slice must follow a byte that is copied.
            let copied =
                if is_write && range.len() >= LONG_WRITE { range.start + 1 } else { range.end };
            self.bytes.extend(&old[range.start..copied]);
            self.bytes.share(old.part(copied..range.end));
            *range = start..self.bytes.mark();
        }
    }

    /// Takes over the effects of a run in a sandbox, as those of `op`.
    pub(crate) fn adopt(&mut self, other: &mut Self, op: u32) {
        let base = self.bytes.mark();
        if base == 0 {
            std::mem::swap(&mut self.bytes, &mut other.bytes);
        } else {
            self.bytes.append(other.bytes.whole());
        }
        for (_, mut effect) in other.items.drain(..) {
            let Some(range) = effect.range_on_keys() else {
                unreachable!("a command on keys has no such effect")
            };
            *range = base + range.start..base + range.end;
            self.items.push((op, effect));
        }
    }

    pub fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.bytes.mark();
        self.bytes.extend(bytes);
        start..self.bytes.mark()
    }
}

/// Empties a buffer, and frees it if one large request made it grow.
#[inline]
pub fn recycle<T>(buffer: &mut Vec<T>) {
    const KEPT_BYTES: usize = 1 << 20;
    if buffer.capacity() * size_of::<T>() > KEPT_BYTES {
        *buffer = Vec::new()
    } else {
        buffer.clear()
    }
}

/// Where a command's writes go. Only `redis.set_repl` narrows this.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Targets {
    pub aof: bool,
    pub replicas: bool,
}

impl Targets {
    pub const ALL: Self = Self { aof: true, replicas: true };
}
