//! The blocks that hold one table's entries.
//!
//! A general allocator rounds a 52-byte entry up to 64, frees slowly what another thread
//! allocated, and cannot say which of its pages are nearly empty. This one has sizes four bytes
//! apart, belongs to whoever holds the shard, and names the blocks worth moving.
//!
//! Invariant: a page holds blocks of one size after its header. Each block below `fresh` is either
//! handed out, and then its first byte is not [`FREE`], or on the page's free list. A page is in
//! its class's `partial` list exactly when it has a block to give.
#![allow(unsafe_code)]

use crate::memory;
use crate::memory::pages::{self, ADDRESS_BITS, PAGE_SIZE, Page};
use std::alloc::{self, Layout};
use std::ptr::NonNull;

/// The first byte of a free block. No entry starts with it.
const FREE: u8 = 0xff;
const LARGEST: usize = 1344;
const FIRST_BLOCK: usize = 16;
/// How many pages [`Slab::blocks_to_move`] compares.
const CANDIDATES: usize = 16;

/// For each multiple of four bytes, the class that holds it and that class's size. A size that is
/// a multiple of eight always gets a class that is one too, and so an aligned block.
static CLASSES: [(u8, u16); LARGEST / 4 + 1] = {
    let mut classes = [(0, 0); LARGEST / 4 + 1];
    let (mut index, mut class, mut size) = (0, 0, 8);
    while index < classes.len() {
        if index * 4 > size {
            class += 1;
            size += match size {
                0..64 => 4,
                64..192 => 8,
                192..384 => 16,
                384..768 => 32,
                _ => 64,
            };
        }
        classes[index] = (class, size as u16);
        index += 1;
    }
    classes
};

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
struct Class {
    partial: Vec<Page>,
    free_blocks: usize,
}

#[derive(Default)]
pub struct Slab {
    classes: Vec<Class>,
    pages: usize,
    live_bytes: usize,
}

/// # Safety
/// The page must belong to a slab that the caller has borrowed exclusively, and no other reference
/// to its header may be in use.
unsafe fn header<'a>(page: NonNull<u8>) -> &'a mut Header {
    // SAFETY: `add_page` initialised the header, and a page is aligned far beyond it.
    unsafe { page.cast().as_mut() }
}

fn blocks_per_page(block_size: usize) -> usize {
    (PAGE_SIZE - FIRST_BLOCK) / block_size
}

/// The bytes of a page that its blocks leave over, which count as used while it is.
fn overhead(block_size: u16) -> isize {
    (PAGE_SIZE - blocks_per_page(block_size.into()) * usize::from(block_size)) as isize
}

fn give_back(page: Page) {
    // SAFETY: the page has left its slab, so nobody else has its header.
    memory::count(-overhead(unsafe { header(page.start()) }.block_size));
    pages::give_back(page);
}

fn large_layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).expect("an entry is far smaller than the address space")
}

/// The bytes that a request for `size` really takes.
#[inline]
pub fn block_size(size: usize) -> usize {
    CLASSES.get(size.div_ceil(4)).map_or(size, |(_, size)| usize::from(*size))
}

impl Slab {
    /// The bytes of the blocks handed out.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    /// The bytes that this slab's pages hold without using them.
    pub fn idle_bytes(&self) -> usize {
        (self.pages * PAGE_SIZE).saturating_sub(self.live_bytes)
    }

    /// A block of `size` bytes, aligned to four, or to eight if `size` is a multiple of eight.
    ///
    /// # Safety
    /// From the next call on this slab until the block is freed, its first byte must be initialised,
    /// and not be [`FREE`]: [`Self::blocks_to_move`] reads it.
    #[inline]
    pub unsafe fn allocate(&mut self, size: usize) -> NonNull<u8> {
        let Some(&(class, block_size)) = CLASSES.get(size.div_ceil(4)) else {
            return self.allocate_large(size);
        };
        let class = usize::from(class);
        if self.classes.get(class).is_none_or(|class| class.partial.is_empty()) {
            self.add_page(class, block_size);
        }
        let class = &mut self.classes[class];
        let page = class.partial.last().expect("a page was just added").start();
        // SAFETY: the page is this slab's, which is borrowed exclusively. It is in `partial`, so
        // `free` or else `fresh` is the offset of a whole block inside it, and `Slab::free` left
        // the next offset in the third and fourth bytes of each free block.
        let block = unsafe {
            let header = header(page);
            let offset = if header.free == 0 { header.fresh } else { header.free };
            let block = page.add(offset.into());
            if header.free == 0 {
                header.fresh += block_size;
            } else {
                header.free = block.add(2).cast().read();
            }
            header.live += 1;
            if header.is_full() {
                class.partial.pop();
            }
            block
        };
        class.free_blocks -= 1;
        self.live_bytes += usize::from(block_size);
        memory::count(block_size as isize);
        block
    }

    /// # Safety
    /// `block` must come from `allocate` on this slab, for a size with the same [`block_size`] as
    /// `size`, and must not be used again.
    #[inline]
    pub unsafe fn free(&mut self, block: NonNull<u8>, size: usize) {
        let Some(&(class, block_size)) = CLASSES.get(size.div_ceil(4)) else {
            self.live_bytes -= size;
            // SAFETY: a block this large came from `allocate_large`, with this layout.
            return unsafe { alloc::dealloc(block.as_ptr(), large_layout(size)) };
        };
        let class = &mut self.classes[usize::from(class)];
        let offset = block.addr().get() % PAGE_SIZE;
        // SAFETY: the block lies `offset` bytes into one of this slab's aligned pages, is at least
        // eight bytes long, is aligned to four, and is no longer anybody's.
        let (page, header) = unsafe {
            let page = block.sub(offset);
            let header = header(page);
            block.write(FREE);
            block.add(2).cast().write(header.free);
            (page, header)
        };
        if header.is_full() {
            header.position = class.partial.len() as u32;
            // SAFETY: the page lost its handle in `allocate`, when it filled. It is given back only
            // once none of its blocks is handed out.
            class.partial.push(unsafe { Page::from_start(page) });
        }
        header.free = offset as u16;
        header.live -= 1;
        class.free_blocks += 1;
        self.live_bytes -= usize::from(block_size);
        memory::count(-(block_size as isize));
        // The last partial page stays, or a key that comes and goes would fetch one each time.
        if header.live == 0 && class.partial.len() > 1 {
            let position = header.position as usize;
            class.swap(position, class.partial.len() - 1);
            class.free_blocks -= blocks_per_page(block_size.into());
            self.pages -= 1;
            give_back(class.partial.pop().expect("more than one"));
        }
    }

    /// The live blocks of a sparse page that the other pages of its class have room for, or none.
    /// That page becomes the last to be allocated from, so moving the blocks frees it.
    pub fn blocks_to_move(&mut self) -> Vec<NonNull<u8>> {
        let spare_pages = |class: &Class| {
            // SAFETY: the page is this slab's, which is borrowed exclusively.
            let size = class.partial.first().map(|page| unsafe { header(page.start()) }.block_size);
            size.map_or(0, |size| class.free_blocks / blocks_per_page(size.into()))
        };
        let wasteful = self.classes.iter_mut().max_by_key(|class| spare_pages(class));
        let Some(class) = wasteful.filter(|class| spare_pages(class) >= 2) else {
            return Vec::new();
        };
        let stride = class.partial.len().div_ceil(CANDIDATES);
        let sparsest = (class.free_blocks % stride..class.partial.len())
            .step_by(stride)
            // SAFETY: as above.
            .min_by_key(|position| unsafe { header(class.partial[*position].start()) }.live);
        class.swap(0, sparsest.expect("a class with free blocks has a partial page"));
        let page = class.partial[0].start();
        // SAFETY: as above. Every block below `fresh` lies in the page and has its first byte set.
        unsafe {
            let header = header(page);
            if header.live == 0 {
                class.free_blocks -= blocks_per_page(header.block_size.into());
                class.swap(0, class.partial.len() - 1);
                self.pages -= 1;
                give_back(class.partial.pop().expect("it was just swapped there"));
                return self.blocks_to_move();
            }
            let offsets = (FIRST_BLOCK..header.fresh.into()).step_by(header.block_size.into());
            offsets.map(|offset| page.add(offset)).filter(|block| block.read() != FREE).collect()
        }
    }

    #[cold]
    fn add_page(&mut self, class: usize, block_size: u16) {
        if self.classes.len() <= class {
            self.classes.resize_with(class + 1, Class::default);
        }
        let page = pages::take();
        let header =
            Header { free: 0, fresh: FIRST_BLOCK as u16, live: 0, block_size, position: 0 };
        // SAFETY: the page is ours alone, writable and aligned.
        unsafe { page.start().cast().write(header) };
        self.classes[class].partial.push(page);
        self.classes[class].free_blocks += blocks_per_page(block_size.into());
        self.pages += 1;
        memory::count(overhead(block_size));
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

impl Class {
    fn swap(&mut self, one: usize, other: usize) {
        self.partial.swap(one, other);
        for position in [one, other] {
            // SAFETY: the page is this class's, which is borrowed exclusively.
            unsafe { header(self.partial[position].start()) }.position = position as u32;
        }
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        // A page with live blocks is leaked, never reused.
        if self.live_bytes == 0 {
            for page in self.classes.drain(..).flat_map(|class| class.partial) {
                give_back(page);
            }
        }
    }
}
