//! Numbers of lanes, and sets of them.

use std::ops::BitOrAssign;

/// The number of a queue and its shard.
pub type Lane = usize;

const WORDS: usize = 5;

/// A set of lanes below [`LaneSet::CAPACITY`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaneSet([u64; WORDS]);

impl LaneSet {
    pub const CAPACITY: usize = WORDS * 64;

    #[inline]
    pub fn of(lane: Lane) -> Self {
        Self::from_iter([lane])
    }

    #[inline]
    pub fn insert(&mut self, lane: Lane) {
        self.0[lane / 64] |= 1 << (lane % 64);
    }

    #[inline]
    pub fn contains(&self, lane: Lane) -> bool {
        self.0[lane / 64] >> (lane % 64) & 1 == 1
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

    /// The lanes in ascending order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Lane> + use<> {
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

impl BitOrAssign for LaneSet {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(ours, theirs)| *ours |= theirs);
    }
}

impl FromIterator<Lane> for LaneSet {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Lane>>(lanes: I) -> Self {
        let mut set = Self::default();
        lanes.into_iter().for_each(|lane| set.insert(lane));
        set
    }
}
