//! Ghost entries: how often each recently evicted key had been used, in two bytes a key. A key that
//! is written again starts from that weight.
//!
//! Invariant: it is only a hint. A newer ghost overwrites an older one, and about one key in a
//! thousand is mistaken for a ghost.

use super::model::{WEIGHT, WEIGHT_BITS};

const BLOCK: usize = 512;

/// Each slot is a fingerprint above a weight, or zero. A block is allocated when eviction first
/// reaches it, since all at once would be a stall, and a jump past the budget.
#[derive(Default)]
pub struct Ghosts {
    blocks: Box<[Option<Box<[u16; BLOCK]>>]>,
    allocated: usize,
}

impl Ghosts {
    /// The slots for each key in the cache.
    const SLOTS_PER_KEY: usize = 2;

    /// Forgets every ghost and resizes, if the number of keys has halved or doubled.
    pub fn fit(&mut self, keys: usize) {
        let wanted = (keys * Self::SLOTS_PER_KEY).div_ceil(BLOCK);
        if !(wanted.div_ceil(2)..=wanted * 2).contains(&self.blocks.len()) {
            *self = Self { blocks: vec![None; wanted].into(), allocated: 0 };
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.blocks) + self.allocated * size_of::<[u16; BLOCK]>()
    }

    /// A block, and a slot in it. Slots are in hash order, like eviction's walk over the keys, so
    /// consecutive victims touch nearby memory.
    #[inline]
    fn place(&self, hash: u64) -> (usize, usize) {
        let slot = ((u128::from(hash) * (self.blocks.len() * BLOCK) as u128) >> 64) as usize;
        (slot / BLOCK, slot % BLOCK)
    }

    #[inline]
    pub fn remember(&mut self, hash: u64, weight: u32) {
        let (block, slot) = self.place(hash);
        if let Some(block) = self.blocks.get_mut(block) {
            self.allocated += usize::from(block.is_none());
            let block = block.get_or_insert_with(|| Box::new([0; BLOCK]));
            block[slot] = (hash as u16) << WEIGHT_BITS | weight as u16;
        }
    }

    /// The weight that the key had when it was evicted, or zero.
    #[inline]
    pub fn recall(&mut self, hash: u64) -> u32 {
        let (block, slot) = self.place(hash);
        let slot = self.blocks.get_mut(block).and_then(|block| Some(&mut block.as_mut()?[slot]));
        let slot = slot.filter(|slot| **slot >> WEIGHT_BITS == hash as u16 & 0x3ff);
        slot.map_or(0, |slot| u32::from(std::mem::take(slot)) & WEIGHT)
    }
}

const _: () = assert!(u16::MAX >> WEIGHT_BITS == 0x3ff);
