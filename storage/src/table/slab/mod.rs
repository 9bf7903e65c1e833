//! The blocks that hold one table's entries.
//!
//! A general allocator rounds a 52-byte entry up to 64, frees slowly what another thread
//! allocated, and cannot say which of its pages are nearly empty. This one has sizes four bytes
//! apart, belongs to whoever holds the shard, and names the blocks worth moving.
//!
//! There is a table for each shard and database, so a slab must cost little when it holds little.
//! All its size classes start on the same small pages ([`mixed`]). Only a class that has
//! [`MIXED_BYTES`] there gets pages of its own ([`uniform`]), which are faster and tighter. So a
//! slab's fixed cost is the rest of one small page, and of one page for each such class. Its mean
//! counts as used, and none of it as idle.
//!
//! Invariant: a block lies on a uniform page exactly when the word at the multiple of
//! [`PAGE_SIZE`] below it is not zero. There a uniform page has its block size, and a small page,
//! whoever owns it, a word that is never written.
#![allow(unsafe_code)]

mod classes;
mod mixed;
#[cfg(test)]
mod tests;
mod uniform;

pub use classes::block_size;

use crate::memory;
use crate::memory::pages::{ADDRESS_BITS, PAGE_SIZE, SMALL_PAGE_SIZE};
use mixed::MixedPages;
use std::alloc::{self, Layout};
use std::ptr::NonNull;
use uniform::UniformPages;

/// What a class puts on mixed pages before it takes its own. A page is then an eighth of the class.
const MIXED_BYTES: usize = 8 * PAGE_SIZE;
/// How many pages are compared to find a sparse one.
const CANDIDATES: usize = 16;
/// The last mixed page is half empty on average. That much counts as used.
const MIXED_RESERVE: usize = SMALL_PAGE_SIZE / 2;

#[derive(Default)]
pub struct Slab {
    /// By class, up to the highest that has had pages of its own.
    uniform: Vec<UniformPages>,
    mixed: Option<Box<MixedPages>>,
    live_bytes: usize,
}

fn large_layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).expect("an entry is far smaller than the address space")
}

impl Slab {
    /// The bytes of the blocks handed out.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    /// The bytes that this slab's pages hold without using them, beyond its fixed cost.
    pub fn idle_bytes(&self) -> usize {
        let mixed = self.mixed.as_ref().map_or(0, |mixed| mixed.free_bytes());
        let uniform: usize = self.uniform.iter().map(UniformPages::idle_bytes).sum();
        mixed.saturating_sub(SMALL_PAGE_SIZE) + uniform
    }

    /// A block of `size` bytes, aligned to four, or to eight if `size` is a multiple of eight.
    ///
    /// # Safety
    /// From the next call on this slab until the block is freed, its first byte must be initialised,
    /// and not be [`uniform::FREE`]: [`Self::blocks_to_move`] reads it.
    #[inline]
    pub unsafe fn allocate(&mut self, size: usize) -> NonNull<u8> {
        let Some((class, block_size)) = classes::holding(size) else {
            return self.allocate_large(size);
        };
        self.live_bytes += usize::from(block_size);
        let block = self.uniform.get_mut(class).and_then(UniformPages::allocate);
        block.unwrap_or_else(|| self.allocate_elsewhere(class, block_size))
    }

    /// For a class that has no room on pages of its own.
    #[inline(never)]
    fn allocate_elsewhere(&mut self, class: usize, block_size: u16) -> NonNull<u8> {
        let mixed = self.mixed.get_or_insert_with(|| {
            memory::count(MIXED_RESERVE as isize);
            Box::default()
        });
        if mixed.bytes_of(class) < MIXED_BYTES {
            return mixed.allocate(class, block_size.into());
        }
        if self.uniform.len() <= class {
            self.uniform.resize_with(class + 1, UniformPages::default);
        }
        self.uniform[class].add_page(block_size);
        self.uniform[class].allocate().expect("a page was just added")
    }

    /// # Safety
    /// `block` must come from `allocate` on this slab, for a size with the same [`block_size`] as
    /// `size`, and must not be used again.
    #[inline]
    pub unsafe fn free(&mut self, block: NonNull<u8>, size: usize) {
        let Some((class, block_size)) = classes::holding(size) else {
            self.live_bytes -= size;
            // SAFETY: a block this large came from `allocate_large`, with this layout.
            return unsafe { alloc::dealloc(block.as_ptr(), large_layout(size)) };
        };
        self.live_bytes -= usize::from(block_size);
        // SAFETY: the aligned word lies in the block's chunk, which stays mapped. It is in this
        // slab's own page, or else is never written. So it tells which pages the block came from.
        unsafe {
            // The word may share a cache line with another thread's data, so it is read last.
            if let Some(pages) = self.uniform.get_mut(class)
                && pages.has_pages()
                && block.sub(block.addr().get() % PAGE_SIZE).cast::<u64>().read() != 0
            {
                return pages.free(block);
            }
            let mixed = self.mixed.as_mut().expect("the block is on a mixed page");
            mixed.free(block, class, block_size.into());
        }
    }

    /// The live blocks of a sparse page, or none. Moving the blocks frees that page.
    ///
    /// # Safety
    /// `size_of` must give the [`block_size`] of a block that is handed out.
    pub unsafe fn blocks_to_move(
        &mut self,
        size_of: impl Fn(NonNull<u8>) -> usize,
    ) -> Vec<NonNull<u8>> {
        let Some(mixed) = &mut self.mixed else { return Vec::new() };
        // A class that has shrunk returns to the mixed pages, and so stops costing a page.
        for (class, pages) in self.uniform.iter_mut().enumerate() {
            if pages.has_pages() && pages.live_bytes() + mixed.bytes_of(class) < MIXED_BYTES / 2 {
                let blocks = pages.drain_page();
                if !blocks.is_empty() {
                    return blocks;
                }
            }
        }
        let wasteful = self.uniform.iter_mut().max_by_key(|pages| pages.idle_bytes());
        let blocks = wasteful.map(UniformPages::blocks_to_move).unwrap_or_default();
        // SAFETY: the caller's promise.
        if blocks.is_empty() { unsafe { mixed.blocks_to_move(size_of) } } else { blocks }
    }

    #[cold]
    fn allocate_large(&mut self, size: usize) -> NonNull<u8> {
        let layout = large_layout(size);
        self.live_bytes += size;
        // SAFETY: the size is not zero.
        let block = NonNull::new(unsafe { alloc::alloc(layout) });
        let block = block.filter(|block| block.addr().get() >> ADDRESS_BITS == 0);
        block.unwrap_or_else(|| alloc::handle_alloc_error(layout))
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        if self.mixed.is_some() {
            memory::count(-(MIXED_RESERVE as isize));
        }
    }
}
