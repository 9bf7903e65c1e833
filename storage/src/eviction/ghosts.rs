//! How much recently evicted keys had been used, in two bytes a key.
//!
//! Invariant: it is only a hint. A newer ghost overwrites an older one, and about one key in a
//! thousand is mistaken for a ghost.

use super::model::{WEIGHT, WEIGHT_BITS};

/// Each slot is a fingerprint above a weight, or zero.
#[derive(Default)]
pub struct Ghosts(Box<[u16]>);

impl Ghosts {
    /// The slots for each key in the cache.
    const SLOTS_PER_KEY: usize = 2;

    /// Starts afresh if the cache has grown or shrunk far from the size that this was made for.
    pub fn fit(&mut self, keys: usize) {
        let wanted = keys * Self::SLOTS_PER_KEY;
        if !(wanted / 2..=wanted * 2).contains(&self.0.len()) {
            self.0 = vec![0; wanted].into();
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// Slots lie in order of hash, as the keys do that eviction passes.
    #[inline]
    fn slot(&mut self, hash: u64) -> Option<&mut u16> {
        self.0.get_mut(((u128::from(hash) * self.0.len() as u128) >> 64) as usize)
    }

    #[inline]
    pub fn remember(&mut self, hash: u64, weight: u32) {
        if let Some(slot) = self.slot(hash) {
            *slot = (hash as u16) << WEIGHT_BITS | weight as u16;
        }
    }

    /// The weight that the key had when it was evicted, or zero.
    #[inline]
    pub fn recall(&mut self, hash: u64) -> u32 {
        let slot = self.slot(hash).filter(|slot| **slot >> WEIGHT_BITS == hash as u16 & 0x3ff);
        slot.map_or(0, |slot| u32::from(std::mem::take(slot)) & WEIGHT)
    }
}

const _: () = assert!(u16::MAX >> WEIGHT_BITS == 0x3ff);
