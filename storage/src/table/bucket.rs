//! Eight slots in one cache line, and the processor's help in searching them.
//!
//! Invariant: the full slots come first.
#![allow(unsafe_code)]

use super::slot::Slot;

pub const SLOTS: usize = 8;

#[derive(Default)]
#[repr(C, align(64))]
pub struct Bucket(pub [Slot; SLOTS]);

impl Bucket {
    pub const EMPTY: Self = Self([Slot::EMPTY; SLOTS]);

    #[inline]
    pub fn is_full(&self) -> bool {
        !self.0[SLOTS - 1].is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.iter().filter(|slot| !slot.is_empty()).count()
    }

    /// The indexes of the full slots with this tag.
    #[inline]
    pub fn matches(&self, tag: u16) -> impl Iterator<Item = usize> {
        let mut mask = self.tag_mask(tag);
        let indexes = std::iter::from_fn(move || {
            let index = (mask != 0).then(|| mask.trailing_zeros() as usize / 2 % SLOTS);
            mask &= mask.wrapping_sub(1);
            index
        });
        indexes.filter(|index| !self.0[*index].is_empty())
    }

    /// Has bit `2 * index + 1` set for each slot with this tag.
    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn tag_mask(&self, tag: u16) -> u32 {
        use std::arch::x86_64::*;
        // SAFETY: every x86-64 has SSE2, and a bucket is 64 aligned, initialised bytes.
        unsafe {
            let pairs: [__m128i; 4] = std::ptr::from_ref(self).cast::<[__m128i; 4]>().read();
            // A tag is the top of its slot: keep the top of each half, then of each pair of halves.
            let tops = |a, b| _mm_packs_epi32(_mm_srai_epi32::<16>(a), _mm_srai_epi32::<16>(b));
            let tags = tops(tops(pairs[0], pairs[1]), tops(pairs[2], pairs[3]));
            _mm_movemask_epi8(_mm_cmpeq_epi16(tags, _mm_set1_epi16(tag as i16))) as u32 & 0xaaaa
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    #[inline]
    fn tag_mask(&self, tag: u16) -> u32 {
        (0..SLOTS).map(|index| u32::from(self.0[index].tag() == tag) << (2 * index + 1)).sum()
    }

    /// Takes a full slot out, closing the gap with the last one.
    #[inline]
    pub fn remove(&mut self, index: usize) -> Slot {
        let last = self.len() - 1;
        self.0.swap(index, last);
        std::mem::take(&mut self.0[last])
    }
}
