//! The pages of one size class.
//!
//! Invariant: a page holds blocks of one size after its header. Each block below `fresh` is either
//! handed out, and then its first byte is not [`FREE`], or on the page's free list. A page is in
//! the `partial` list exactly when it has a block to give and is not draining.
#![allow(unsafe_code)]

use super::CANDIDATES;
use crate::memory;
use crate::memory::pages::{PAGE_SIZE, PAGES, Page};
use std::ptr::NonNull;

/// The first byte of a free block. No entry starts with it.
pub const FREE: u8 = 0xff;
const FIRST_BLOCK: usize = 16;
/// In place of a position: the page's blocks are being moved out, so it takes no new ones.
const DRAINING: u32 = u32::MAX;
/// A class's last page is half empty on average. That much counts as used.
const RESERVE: usize = PAGE_SIZE / 2;

#[repr(C)]
struct Header {
    /// The offset of the first free block, or 0.
    free: u16,
    /// The offset of the first block never handed out.
    fresh: u16,
    live: u16,
    block_size: u16,
    /// The page's index in `partial`.
    position: u32,
}

const _: () = assert!(size_of::<Header>() <= FIRST_BLOCK);

impl Header {
    fn is_full(&self) -> bool {
        self.free == 0 && usize::from(self.fresh + self.block_size) > PAGE_SIZE
    }
}

#[derive(Default)]
pub struct UniformPages {
    partial: Vec<Page>,
    /// The bytes of all blocks, and of those that are handed out.
    capacity: usize,
    live_bytes: usize,
}

/// # Safety
/// The page must belong to a class that the caller has borrowed exclusively, and no other reference
/// to its header may be in use.
unsafe fn header<'a>(page: NonNull<u8>) -> &'a mut Header {
    // SAFETY: `add_page` initialised the header, and a page is aligned far beyond it.
    unsafe { page.cast().as_mut() }
}

/// The bytes of a page's blocks. What they leave over counts as used while the page is.
fn page_capacity(block_size: u16) -> usize {
    (PAGE_SIZE - FIRST_BLOCK) / usize::from(block_size) * usize::from(block_size)
}

/// # Safety
/// As for [`header`].
unsafe fn live_blocks(page: NonNull<u8>) -> Vec<NonNull<u8>> {
    // SAFETY: every block below `fresh` lies in the page and has its first byte set.
    unsafe {
        let header = header(page);
        let offsets = (FIRST_BLOCK..header.fresh.into()).step_by(header.block_size.into());
        offsets.map(|offset| page.add(offset)).filter(|block| block.read() != FREE).collect()
    }
}

impl UniformPages {
    pub fn has_pages(&self) -> bool {
        self.capacity > 0
    }

    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    /// The bytes of the free blocks, beyond the page that is being filled.
    pub fn idle_bytes(&self) -> usize {
        (self.capacity - self.live_bytes).saturating_sub(PAGE_SIZE)
    }

    /// A block, if a page has room. See [`super::Slab::allocate`] for what it must then hold.
    #[inline]
    pub fn allocate(&mut self) -> Option<NonNull<u8>> {
        let page = self.partial.last()?.start();
        // SAFETY: the page is this class's, which is borrowed exclusively. It is in `partial`, so
        // `free` or else `fresh` is the offset of a whole block inside it, and `Self::free` left
        // the next offset in the third and fourth bytes of each free block.
        unsafe {
            let header = header(page);
            let offset = if header.free == 0 { header.fresh } else { header.free };
            let block = page.add(offset.into());
            if header.free == 0 {
                header.fresh += header.block_size;
            } else {
                header.free = block.add(2).cast().read();
            }
            header.live += 1;
            if header.is_full() {
                self.partial.pop();
            }
            self.live_bytes += usize::from(header.block_size);
            memory::count(header.block_size as isize);
            Some(block)
        }
    }

    /// # Safety
    /// `block` must come from [`Self::allocate`] on this class, and must not be used again.
    #[inline]
    pub unsafe fn free(&mut self, block: NonNull<u8>) {
        let offset = block.addr().get() % PAGE_SIZE;
        // SAFETY: the block lies `offset` bytes into one of this class's aligned pages, is at least
        // eight bytes long, is aligned to four, and is no longer anybody's.
        let (page, header) = unsafe {
            let page = block.sub(offset);
            let header = header(page);
            block.write(FREE);
            block.add(2).cast().write(header.free);
            (page, header)
        };
        if header.is_full() {
            header.position = self.partial.len() as u32;
            // SAFETY: the page lost its handle in `allocate`, when it filled. It is given back only
            // once none of its blocks is handed out.
            self.partial.push(unsafe { Page::from_start(page) });
        }
        header.free = offset as u16;
        header.live -= 1;
        self.live_bytes -= usize::from(header.block_size);
        memory::count(-(header.block_size as isize));
        if header.live > 0 {
            return;
        }
        match header.position {
            // SAFETY: the page lost its handle in `drain_page`, and none of its blocks is in use.
            DRAINING => self.give_back(unsafe { Page::from_start(page) }),
            // The last partial page stays, or a key that comes and goes would fetch one each time.
            _ if self.partial.len() == 1 && self.live_bytes > 0 => {}
            position => self.remove_page(position as usize),
        }
    }

    /// The live blocks of a sparse page that the other pages have room for, or none. That page
    /// becomes the last to be allocated from, so moving the blocks frees it.
    pub fn blocks_to_move(&mut self) -> Vec<NonNull<u8>> {
        while self.idle_bytes() >= PAGE_SIZE && !self.partial.is_empty() {
            let stride = self.partial.len().div_ceil(CANDIDATES);
            let sparsest = (self.live_bytes / 8 % stride..self.partial.len())
                .step_by(stride)
                // SAFETY: the page is this class's, which is borrowed exclusively.
                .min_by_key(|position| unsafe { header(self.partial[*position].start()) }.live);
            self.swap(0, sparsest.expect("the first position is below the length"));
            // SAFETY: as above.
            let blocks = unsafe { live_blocks(self.partial[0].start()) };
            if !blocks.is_empty() {
                return blocks;
            }
            self.remove_page(0);
        }
        Vec::new()
    }

    /// The live blocks of a partial page, or none. That page takes no more blocks, and is freed
    /// with the last of these.
    pub fn drain_page(&mut self) -> Vec<NonNull<u8>> {
        while let Some(page) = self.partial.pop() {
            // SAFETY: the page is this class's, which is borrowed exclusively.
            let blocks = unsafe {
                header(page.start()).position = DRAINING;
                live_blocks(page.start())
            };
            if !blocks.is_empty() {
                return blocks;
            }
            self.give_back(page);
        }
        Vec::new()
    }

    /// `block_size` must be the same for every page.
    #[cold]
    pub fn add_page(&mut self, block_size: u16) {
        let (page, position) = (PAGES.take(), self.partial.len() as u32);
        let header = Header { free: 0, fresh: FIRST_BLOCK as u16, live: 0, block_size, position };
        // SAFETY: the page is ours alone, writable and aligned.
        unsafe { page.start().cast().write(header) };
        self.partial.push(page);
        memory::count(self.overhead(block_size));
        self.capacity += page_capacity(block_size);
    }

    #[cold]
    fn remove_page(&mut self, position: usize) {
        self.swap(position, self.partial.len() - 1);
        let page = self.partial.pop().expect("it was just swapped there");
        self.give_back(page);
    }

    /// The page must be an empty one of this class.
    #[cold]
    fn give_back(&mut self, page: Page) {
        // SAFETY: the page has left the list, so nobody else has its header.
        let block_size = unsafe { header(page.start()) }.block_size;
        self.capacity -= page_capacity(block_size);
        memory::count(-self.overhead(block_size));
        PAGES.give_back(page);
    }

    /// What one more page adds to the bytes in use.
    fn overhead(&self, block_size: u16) -> isize {
        let reserve = if self.has_pages() { 0 } else { RESERVE };
        (PAGE_SIZE - page_capacity(block_size) + reserve) as isize
    }

    fn swap(&mut self, one: usize, other: usize) {
        self.partial.swap(one, other);
        for position in [one, other] {
            // SAFETY: the page is this class's, which is borrowed exclusively.
            unsafe { header(self.partial[position].start()) }.position = position as u32;
        }
    }
}

impl Drop for UniformPages {
    fn drop(&mut self) {
        // A page with live blocks is leaked, never reused.
        while self.live_bytes == 0
            && let Some(page) = self.partial.pop()
        {
            self.give_back(page);
        }
    }
}
