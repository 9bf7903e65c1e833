//! Blocks of buckets, cut from the same huge pages as the entries.
//!
//! With small pages, a random GET would walk the page table once more to find its bucket.
//! Invariant: a [`Block`] is the only handle to its bytes. A page stays out of the pool while any
//! of its blocks is in use, and is in `PARTIAL` while any is not.
#![allow(unsafe_code)]

use super::bucket::Bucket;
use crate::memory;
use crate::memory::pages::{PAGE_SIZE, PAGES, Page};
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard};

pub const BLOCK: usize = 32;
const BYTES: usize = size_of::<[Bucket; BLOCK]>();
const ALL_FREE: u16 = u16::MAX;
const _: () = assert!(PAGE_SIZE == BYTES * ALL_FREE.count_ones() as usize);

/// The partly used pages by address, each with a bit for each free block. The lowest is filled
/// first, so that the others can become empty.
static PARTIAL: Mutex<BTreeMap<usize, (Page, u16)>> = Mutex::new(BTreeMap::new());

fn partial() -> MutexGuard<'static, BTreeMap<usize, (Page, u16)>> {
    PARTIAL.lock().expect("a panic ends the process")
}

pub struct Block(NonNull<[Bucket; BLOCK]>);

// SAFETY: a block owns its buckets as a box would, and they are `Send`.
unsafe impl Send for Block {}

/// Whether enough pages have free blocks for moving some to be worth it.
pub fn are_scattered() -> bool {
    partial().len() > 16
}

impl Block {
    /// Moves to a lower page, if there is room in one and its own is partly free.
    pub fn sink(&mut self) {
        let page = self.0.addr().get() & !(PAGE_SIZE - 1);
        let partial = partial();
        if partial.contains_key(&page) && partial.keys().next() != Some(&page) {
            drop(partial);
            let mut lower = Self::default();
            lower.swap_with_slice(&mut **self);
            *self = lower;
        }
    }
}

impl Default for Block {
    fn default() -> Self {
        let mut partial = partial();
        let (page, free) = partial.pop_first().map_or_else(|| (PAGES.take(), ALL_FREE), |it| it.1);
        // SAFETY: a set bit stands for a whole block inside the page.
        let block = unsafe { page.start().add(free.trailing_zeros() as usize * BYTES) }.cast();
        if !free.is_power_of_two() {
            partial.insert(page.start().addr().get(), (page, free & (free - 1)));
        }
        drop(partial);
        memory::count(BYTES as isize);
        // SAFETY: the block is writable, aligned to its size, and nobody else's.
        unsafe { block.write([Bucket::EMPTY; BLOCK]) };
        Self(block)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        memory::count(-(BYTES as isize));
        let offset = self.0.addr().get() % PAGE_SIZE;
        // SAFETY: the block lies `offset` bytes into its aligned page.
        let start = unsafe { self.0.cast::<u8>().sub(offset) };
        let (address, mut partial) = (start.addr().get(), partial());
        // SAFETY: a page that is not in the map was full, and lost its handle when it filled. It is
        // given back only once every block of it has been dropped.
        let full = || (unsafe { Page::from_start(start) }, 0);
        let (page, free) = partial.remove(&address).unwrap_or_else(full);
        match free | 1 << (offset / BYTES) {
            ALL_FREE => PAGES.give_back(page),
            free => _ = partial.insert(address, (page, free)),
        }
    }
}

impl Deref for Block {
    type Target = [Bucket; BLOCK];

    #[inline]
    fn deref(&self) -> &Self::Target {
        // SAFETY: the buckets were initialised, and change only through `&mut self`.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        // SAFETY: as above, and the exclusive borrow rules out any other reference.
        unsafe { self.0.as_mut() }
    }
}
