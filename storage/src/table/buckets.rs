//! A segment's row of buckets, in blocks of one size.
//!
//! The segments of a table grow nearly in step. As whole arrays they would pass through the
//! allocator's size classes together, and leave each half empty behind them.
//!
//! Invariant: the blocks that are present come first. Without any, the row reads as one empty
//! bucket, so a database that was never written to costs nothing.

use super::blocks::{BLOCK, Block};
use super::bucket::Bucket;
use std::ops::{Index, IndexMut};

const BLOCKS: usize = 7;
pub const MAX_BUCKETS: usize = BLOCKS * BLOCK;

#[repr(C)]
pub struct Buckets {
    len: usize,
    blocks: [Option<Block>; BLOCKS],
}

impl Default for Buckets {
    fn default() -> Self {
        Self { len: 1, blocks: Default::default() }
    }
}

impl Buckets {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many buckets are allocated.
    #[inline]
    pub fn allocated(&self) -> usize {
        self.len / BLOCK * BLOCK
    }

    pub fn can_shrink(&self) -> bool {
        self.len > BLOCK
    }

    /// Keeps or adds blocks for at least `len` buckets, or the most there can be. All must be empty.
    pub fn resize(&mut self, len: usize) {
        let (kept, dropped) = self.blocks.split_at_mut(len.div_ceil(BLOCK).min(BLOCKS));
        for block in kept.iter_mut() {
            block.get_or_insert_default();
        }
        dropped.fill_with(|| None);
        self.len = (kept.len() * BLOCK).max(1);
    }

    /// See [`Block::sink`].
    pub fn sink(&mut self) {
        for block in self.blocks.iter_mut().flatten() {
            block.sink();
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&Bucket> {
        Some(&self.blocks.get(index / BLOCK)?.as_deref()?[index % BLOCK])
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Bucket> {
        self.blocks.iter_mut().flatten().flat_map(|block| block.iter_mut())
    }
}

impl Index<usize> for Buckets {
    type Output = Bucket;

    #[inline]
    fn index(&self, index: usize) -> &Bucket {
        self.get(index).unwrap_or(&Bucket::EMPTY)
    }
}

impl IndexMut<usize> for Buckets {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Bucket {
        &mut self.blocks[index / BLOCK].as_mut().expect("the bucket is allocated")[index % BLOCK]
    }
}
