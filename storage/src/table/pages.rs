//! Aligned pages for entries and buckets, straight from the system.
//!
//! They come from huge-page chunks, since a random GET otherwise spends a TLB miss on each entry.
//! Invariant: a [`Page`] is the only handle to its bytes, and chunks are never unmapped.
#![allow(unsafe_code)]

use std::alloc::{Layout, handle_alloc_error};
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard};

pub const PAGE_SIZE: usize = 32 * 1024;
const CHUNK_SIZE: usize = crate::memory::HUGE_PAGE;
/// Free pages that stay resident, so that a steady churn makes no system calls.
const SPARE_PAGES: usize = CHUNK_SIZE / PAGE_SIZE;
/// A slot keeps its tag above an address.
pub const ADDRESS_BITS: u32 = 48;

/// [`PAGE_SIZE`] writable bytes, aligned to their size.
pub struct Page(pub NonNull<u8>);

// SAFETY: a page is plain memory with one owner.
unsafe impl Send for Page {}

struct Pool {
    resident: Vec<Page>,
    released: Vec<Page>,
    is_used: bool,
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { resident: Vec::new(), released: Vec::new(), is_used: false });

fn pool() -> MutexGuard<'static, Pool> {
    POOL.lock().expect("a panic ends the process")
}

pub fn take() -> Page {
    let mut pool = pool();
    if let Some(page) = pool.resident.pop().or_else(|| pool.released.pop()) {
        return page;
    }
    // The first chunk has small pages, since a few keys would leave a huge one nearly empty.
    let chunk = map_chunk(std::mem::replace(&mut pool.is_used, true));
    // SAFETY: each offset is below `CHUNK_SIZE`, so it lies in the new mapping.
    let page = |index: usize| Page(unsafe { chunk.add(index * PAGE_SIZE) });
    pool.resident.extend((1..CHUNK_SIZE / PAGE_SIZE).rev().map(page));
    page(0)
}

pub fn give_back(page: Page) {
    pool().resident.push(page);
}

/// Returns the memory of the free pages to the system, apart from a few if it `keeps_spares`.
pub fn release_free_pages(keeps_spares: bool) {
    loop {
        let mut guard = pool();
        if guard.resident.len() <= if keeps_spares { SPARE_PAGES } else { 0 } {
            return;
        }
        let page = guard.resident.pop().expect("more than the spare pages");
        drop(guard);
        let chunk = page.0.as_ptr().map_addr(|address| address & !(CHUNK_SIZE - 1));
        // SAFETY: both ranges lie in a chunk of ours. The first call changes no contents: it keeps
        // the kernel from filling the hole again with a huge page. The second zeroes a page that
        // nobody else can reach. A failure only leaves the memory resident.
        unsafe {
            libc::madvise(chunk.cast(), CHUNK_SIZE, libc::MADV_NOHUGEPAGE);
            libc::madvise(page.0.as_ptr().cast(), PAGE_SIZE, libc::MADV_DONTNEED);
        }
        pool().released.push(page);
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
