//! Shard ids, and sets of them.

use std::ops::BitOrAssign;

/// A shard's index, which is also that of its queue.
pub type ShardId = usize;

const WORDS: usize = 5;

/// A set of shards below [`ShardSet::CAPACITY`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet([u64; WORDS]);

impl ShardSet {
    pub const CAPACITY: usize = WORDS * 64;

    #[inline]
    pub fn of(shard_id: ShardId) -> Self {
        Self::from_iter([shard_id])
    }

    #[inline]
    pub fn insert(&mut self, shard_id: ShardId) {
        self.0[shard_id / 64] |= 1 << (shard_id % 64);
    }

    #[inline]
    pub fn contains(&self, shard_id: ShardId) -> bool {
        self.0[shard_id / 64] >> (shard_id % 64) & 1 == 1
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0 == [0; WORDS]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.iter().filter(|word| **word != 0).map(|word| word.count_ones() as usize).sum()
    }

    #[inline]
    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).any(|(ours, theirs)| ours & theirs != 0)
    }

    #[inline]
    pub fn includes(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).all(|(ours, theirs)| theirs & !ours == 0)
    }

    /// The shards in ascending order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = ShardId> + use<> {
        let (mut words, mut at) = (self.0, 0);
        std::iter::from_fn(move || {
            while *words.get(at)? == 0 {
                at += 1;
            }
            let bit = words[at].trailing_zeros() as usize;
            words[at] &= words[at] - 1;
            Some(at * 64 + bit)
        })
    }
}

impl BitOrAssign for ShardSet {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        for (ours, theirs) in self.0.iter_mut().zip(other.0) {
            *ours |= theirs;
        }
    }
}

impl FromIterator<ShardId> for ShardSet {
    #[inline]
    fn from_iter<I: IntoIterator<Item = ShardId>>(shards: I) -> Self {
        let mut set = Self::default();
        for shard_id in shards {
            set.insert(shard_id);
        }
        set
    }
}
