//! Aligned pages for entries and buckets, straight from the system.
//!
//! They come from huge-page chunks, since a random GET otherwise spends a TLB miss on each entry.
//! There are two sizes, each with chunks of its own: [`PAGE_SIZE`], and [`SMALL_PAGE_SIZE`] for
//! tables that hold little.
//!
//! The kernel takes memory back only in whole pages of its own, which on arm64 are often 64 KiB, and
//! rounds a shorter range up. So pages are released in *groups*: all that share one kernel page.
//! Where the kernel's pages are no larger than ours, a group is one page.
//!
//! Invariant: a [`Page`] is the only handle to its bytes, and chunks are never unmapped.
#![allow(unsafe_code)]

use crate::memory;
use std::alloc::{Layout, handle_alloc_error};
use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard};

pub const PAGE_SIZE: usize = 32 * 1024;
pub const SMALL_PAGE_SIZE: usize = 8 * 1024;
const CHUNK_SIZE: usize = memory::HUGE_PAGE;
/// The free pages of each size that stay resident, so that a steady churn makes no system calls.
const SPARE_BYTES: usize = CHUNK_SIZE;
/// A slot keeps its tag above an address.
pub const ADDRESS_BITS: u32 = 48;

/// `SIZE` writable bytes of a chunk, aligned to their size. Dropping one leaks it.
///
/// A page holds zeroes, or what its earlier owners wrote. It never changes its size.
pub struct Page<const SIZE: usize = PAGE_SIZE>(NonNull<u8>);

pub type SmallPage = Page<SMALL_PAGE_SIZE>;

// SAFETY: a page is plain memory with one owner.
unsafe impl<const SIZE: usize> Send for Page<SIZE> {}

impl<const SIZE: usize> Page<SIZE> {
    /// Makes a handle again for a page whose handle was dropped.
    ///
    /// # Safety
    /// `start` must be the [`Page::start`] of a page of this size that has no other handle. Nothing
    /// may use the page's bytes once the handle is passed to [`Pool::give_back`].
    pub unsafe fn from_start(start: NonNull<u8>) -> Self {
        Self(start)
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.0
    }
}

pub static PAGES: Pool<PAGE_SIZE> = Pool::new();
pub static SMALL_PAGES: Pool<SMALL_PAGE_SIZE> = Pool::new();

/// The free pages of one size.
pub struct Pool<const SIZE: usize>(Mutex<FreePages<SIZE>>);

struct FreePages<const SIZE: usize> {
    resident: Vec<Page<SIZE>>,
    /// Those that cannot be released while another page of their group is in use, by the group's
    /// address. No list here is empty.
    partial: BTreeMap<usize, Vec<Page<SIZE>>>,
    /// The first page of each released group, which stands for the whole group.
    released: Vec<Page<SIZE>>,
    is_used: bool,
    /// How many pages are out of the pool.
    taken: usize,
}

/// The bytes of the pages that are in use.
pub fn taken_bytes() -> usize {
    let bytes = PAGES.lock().taken * PAGE_SIZE;
    bytes + SMALL_PAGES.lock().taken * SMALL_PAGE_SIZE
}

/// Returns the memory of the free pages to the system, apart from a few if it `keeps_spares`.
pub fn release_free_pages(keeps_spares: bool) {
    let spare_bytes = if keeps_spares { SPARE_BYTES } else { 0 };
    PAGES.release(spare_bytes);
    SMALL_PAGES.release(spare_bytes);
}

impl<const SIZE: usize> Pool<SIZE> {
    const fn new() -> Self {
        Self(Mutex::new(FreePages {
            resident: Vec::new(),
            partial: BTreeMap::new(),
            released: Vec::new(),
            is_used: false,
            taken: 0,
        }))
    }

    fn lock(&self) -> MutexGuard<'_, FreePages<SIZE>> {
        self.0.lock().expect("a panic ends the process")
    }

    /// The bytes of a group: a power of two that divides [`CHUNK_SIZE`].
    fn group_size() -> usize {
        let size = memory::page_size().max(SIZE);
        assert!(
            CHUNK_SIZE.is_multiple_of(size),
            "the system's pages of {size} bytes are too large"
        );
        size
    }

    pub fn take(&self) -> Page<SIZE> {
        let mut pool = self.lock();
        pool.taken += 1;
        if let Some(page) = pool.resident.pop() {
            return page;
        }
        if let Some((_, mut pages)) = pool.partial.pop_first() {
            let page = pages.pop().expect("no list is empty");
            pool.resident.append(&mut pages);
            return page;
        }
        let (start, size) = match pool.released.pop() {
            Some(first) => (first.0, Self::group_size()),
            // The first chunk is no huge page, since a few keys would leave that nearly empty.
            None => (map_chunk(std::mem::replace(&mut pool.is_used, true)), CHUNK_SIZE),
        };
        // SAFETY: each offset is below `size`, so it lies in the released group or the new mapping,
        // of whose pages none has a handle.
        let page = |index: usize| Page(unsafe { start.add(index * SIZE) });
        pool.resident.extend((1..size / SIZE).rev().map(page));
        page(0)
    }

    pub fn give_back(&self, page: Page<SIZE>) {
        let mut pool = self.lock();
        pool.taken -= 1;
        pool.resident.push(page);
    }

    fn release(&self, spare_bytes: usize) {
        let size = Self::group_size();
        loop {
            // The lock is not held across the system calls.
            let Some(first) = self.lock().take_free_group(size, spare_bytes / SIZE) else { return };
            let chunk = first.0.as_ptr().map_addr(|address| address & !(CHUNK_SIZE - 1));
            // SAFETY: both ranges lie in a chunk of ours, and are whole pages of the kernel's, so it
            // rounds neither. The first call changes no contents: it keeps the kernel from filling
            // the hole again with a huge page. The second zeroes a group whose pages were all free
            // and have left the pool, so nobody else uses them. A failure only leaves them resident.
            unsafe {
                libc::madvise(chunk.cast(), CHUNK_SIZE, libc::MADV_NOHUGEPAGE);
                libc::madvise(first.0.as_ptr().cast(), size, libc::MADV_DONTNEED);
            }
            self.lock().released.push(first);
        }
    }
}

impl<const SIZE: usize> FreePages<SIZE> {
    /// Takes out a group of `size` bytes whose pages are all free, and returns its first page. The
    /// last `spares` resident pages are left alone.
    fn take_free_group(&mut self, size: usize, spares: usize) -> Option<Page<SIZE>> {
        while self.resident.len() > spares {
            let page = self.resident.pop()?;
            let group = page.0.addr().get() & !(size - 1);
            let mut pages = self.partial.remove(&group).unwrap_or_default();
            pages.push(page);
            if pages.len() * SIZE == size {
                return pages.into_iter().min_by_key(Page::start);
            }
            self.partial.insert(group, pages);
        }
        None
    }
}

fn map_chunk(is_huge: bool) -> NonNull<u8> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: a fresh anonymous mapping aliases nothing.
    let mapping = unsafe { libc::mmap(ptr::null_mut(), 2 * CHUNK_SIZE, access, kind, -1, 0) };
    if mapping == libc::MAP_FAILED || (mapping.addr() + 2 * CHUNK_SIZE) >> ADDRESS_BITS != 0 {
        handle_alloc_error(Layout::new::<[u8; CHUNK_SIZE]>());
    }
    // The highest aligned chunk, so that it adjoins the one before and the kernel merges them.
    let before = CHUNK_SIZE - mapping.addr() % CHUNK_SIZE;
    let chunk = mapping.wrapping_byte_add(before);
    let advice = if is_huge { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
    // SAFETY: the three ranges partition the mapping, and only the middle one is kept. The last
    // may be empty, which `munmap` refuses harmlessly.
    unsafe {
        libc::munmap(mapping, before);
        libc::munmap(chunk.wrapping_byte_add(CHUNK_SIZE), CHUNK_SIZE - before);
        libc::madvise(chunk, CHUNK_SIZE, advice);
    }
    chunk.expose_provenance();
    NonNull::new(chunk.cast()).expect("a mapping is not null")
}
