//! Where a key belongs, worked out ahead of its command.

use crate::Shard;
use ostraca_storage::{Entry, PrefetchHint, SlotId};

/// A key's shard and hash, and a hint at its slot.
#[derive(Clone, Copy)]
pub struct Located {
    /// An index into the held shards.
    pub shard: usize,
    pub hash: u64,
    /// The database to prefetch from. By default there is none.
    pub database: u32,
    pub hint: PrefetchHint,
}

impl Default for Located {
    fn default() -> Self {
        Self { shard: 0, hash: 0, database: Self::NOWHERE, hint: PrefetchHint::default() }
    }
}

impl Located {
    pub const NOWHERE: u32 = u32::MAX;

    #[inline(always)]
    pub fn of(key: &[u8], shard: usize, database: u32) -> Self {
        Self { shard, hash: ostraca_storage::hash(key), database, hint: PrefetchHint::default() }
    }

    #[inline(always)]
    pub(super) fn find<'t>(
        &self,
        shards: &'t [Box<Shard>],
        db: u32,
        key: &[u8],
    ) -> Option<(SlotId, Entry<'t>)> {
        shards[self.shard].table(db)?.find_hinted(&self.hint, self.hash, key)
    }
}
