//! Where the shards of a round meet.
//!
//! Invariant: a barrier is a range of ops, of which it runs those on its shards. The ranges ascend
//! and do not overlap, so every shard still sees its ops in order of position.

use super::Op;
use ostraca_order::{Phase, ShardId, ShardSet};
use std::ops::Range;

/// Meeting again costs about as much as running this many brief ops on one thread.
const BRIEF_OPS: usize = 32;

pub(crate) struct Barrier {
    range: Range<usize>,
    pub shards: ShardSet,
    /// Its ops, as a range of [`Barriers::ops`].
    ops: Range<usize>,
    /// The shard batch that takes its replies and effects: that of its lowest shard.
    pub shard_batch: usize,
}

#[derive(Default)]
pub(crate) struct Barriers {
    list: Vec<Barrier>,
    ops: Vec<u32>,
}

impl Barriers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.ops.clear();
    }

    pub fn get(&self, number: usize) -> &Barrier {
        &self.list[number]
    }

    pub fn ops_of(&self, number: usize) -> &[u32] {
        &self.ops[self.list[number].ops.clone()]
    }

    /// Has `ops[index]` run with `shards` held. Indexes must ascend. The op joins the last barrier
    /// if that keeps little from running in parallel.
    pub fn include(&mut self, ops: &[Op], index: usize, shards: ShardSet) {
        let are_cheap = |ops: &[Op]| ops.len() <= BRIEF_OPS && ops.iter().all(|op| op.is_brief);
        let can_join = |last: &&mut Barrier| {
            if last.shards == shards {
                are_cheap(&ops[last.range.end..index])
            } else {
                last.shards.intersects(&shards) && are_cheap(&ops[last.range.start..=index])
            }
        };
        if let Some(last) = self.list.last_mut().filter(can_join) {
            last.range.end = index + 1;
            last.shards |= shards;
        } else {
            self.list.push(Barrier { range: index..index + 1, shards, ops: 0..0, shard_batch: 0 });
        }
    }

    /// Lists each barrier's ops, and sends their output to its shard batch. They stay listed in their
    /// own shard batches too, where [`Self::part`] skips them.
    pub fn claim_ops(&mut self, ops: &mut [Op]) {
        for barrier in &mut self.list {
            barrier.shard_batch = barrier.shards.iter().next().expect("a barrier has shards");
            let first = self.ops.len();
            for index in barrier.range.clone() {
                if barrier.shards.contains(ops[index].shard_id.into()) {
                    ops[index].shard_batch = barrier.shard_batch as u16;
                    self.ops.push(index as u32);
                }
            }
            barrier.ops = first..self.ops.len();
        }
    }

    /// Every shard that meets another.
    pub fn shards(&self) -> impl Iterator<Item = ShardSet> {
        self.list.iter().map(|barrier| barrier.shards)
    }

    /// The shards that are held while the op of this index, which is on `shard_id`, runs.
    pub fn held_for(&self, index: usize, shard_id: ShardId) -> ShardSet {
        let barrier = self.list.get(self.list.partition_point(|it| it.range.end <= index));
        barrier
            .filter(|it| it.range.contains(&index) && it.shards.contains(shard_id))
            .map_or(ShardSet::of(shard_id), |it| it.shards)
    }

    #[inline]
    pub fn next(&self, shard_id: ShardId, phase: Phase) -> Option<usize> {
        let first = if let Phase::After(number) = phase { number + 1 } else { 0 };
        (first..self.list.len()).find(|number| self.list[*number].shards.contains(shard_id))
    }

    /// The part of a shard's `ops` that it runs alone in this phase.
    #[inline]
    pub fn part<'o>(&self, ops: &'o [u32], shard_id: ShardId, phase: Phase) -> &'o [u32] {
        let before = |index: usize| ops.partition_point(|op| (*op as usize) < index);
        let start = if let Phase::After(it) = phase { before(self.list[it].range.end) } else { 0 };
        let end =
            self.next(shard_id, phase).map_or(ops.len(), |it| before(self.list[it].range.start));
        &ops[start..end]
    }
}
