//! The allocator, and the count of every byte that the process holds through it.
//!
//! Invariant: [`used`] differs from the truth by less than [`SLACK`] for each thread. A thread
//! counts in a cell of its own and publishes in steps, because one shared counter would put a
//! contended cache line in every allocation.
#![allow(unsafe_code)]

pub(crate) mod pages;
mod scratch;

pub use scratch::Scratch;

use mimalloc::MiMalloc;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, Ordering};

const SLACK: isize = 16 * 1024;
/// The smallest block that is worth a system call.
const LARGE_BLOCK: usize = 16 * 1024;
pub(crate) const HUGE_PAGE: usize = 2 << 20;
/// The start of mimalloc's first arena, which never gets huge pages: it has a few blocks of each size.
const SMALL_PAGED_BYTES: usize = 64 << 20;
/// The address space that mimalloc reserves at first.
const FIRST_ARENA_BYTES: usize = 1 << 30;

static USED: AtomicIsize = AtomicIsize::new(0);
static IS_FRUGAL: AtomicBool = AtomicBool::new(false);
static FORBIDS_HUGE_PAGES: AtomicBool = AtomicBool::new(false);
static ALWAYS_FORBIDS_HUGE_PAGES: AtomicBool = AtomicBool::new(false);
static FIRST_ARENA: AtomicPtr<u8> = AtomicPtr::new(std::ptr::null_mut());
static HEAP_HAS_HUGE_PAGES: AtomicBool = AtomicBool::new(false);

thread_local! {
    static UNPUBLISHED: Cell<isize> = const { Cell::new(0) };
}

/// The bytes in use, with the allocator's rounding, but without its free space.
#[inline]
pub fn used() -> usize {
    (USED.load(Ordering::Relaxed) + UNPUBLISHED.get()).max(0) as usize
}

/// Makes this thread's share of [`used`] exact. A thread calls it before it ends.
pub fn publish() {
    let change = UNPUBLISHED.replace(0);
    scratch::note(change);
    USED.fetch_add(change, Ordering::Relaxed);
}

/// Adds to [`used`] a change in memory that does not pass through [`Allocator`], such as Lua's.
pub fn count_external(change: isize) {
    USED.fetch_add(change, Ordering::Relaxed);
}

/// The bytes of the process that are in RAM, or 0 if the system does not say.
pub fn resident() -> usize {
    let text = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    text.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0) * page_size()
}

/// The size of the kernel's pages: 4 KiB on x86-64, and 4, 16 or 64 KiB on arm64.
pub(crate) fn page_size() -> usize {
    // SAFETY: the call only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// mimalloc's own statistics, as JSON.
pub fn allocator_report() -> String {
    mimalloc::stats_json().map(|report| report.as_str().into()).unwrap_or_default()
}

/// Returns free memory to the system. Unless `is_urgent`, mimalloc keeps what was freed in the last
/// seconds, and splits no huge page.
pub fn release_free(is_urgent: bool) {
    pages::release_free_pages(true);
    let may_split = is_urgent || FORBIDS_HUGE_PAGES.load(Ordering::Relaxed);
    let least_kibibytes = if may_split { 64 } else { 0 };
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, least_kibibytes);
    mimalloc::collect(is_urgent);
}

/// Also returns the few free pages that a steady churn would soon need again.
pub fn release_spares() {
    pages::release_free_pages(false);
}

/// Gives up the pages that this thread holds and others have emptied. If `is_thorough`, also those
/// that it keeps for reuse, and then waits while all that is free goes back to the system.
pub fn collect_own(is_thorough: bool) {
    mimalloc::collect(is_thorough);
}

/// Keeps huge pages out of the heap until [`choose_heap_pages`] allows them. Each thread's buffers
/// and its few blocks of each size lie far apart, so huge pages would be mostly empty: they cost
/// about 3 MB a thread. The program calls this first.
pub fn start_with_small_pages() {
    let probe = std::hint::black_box(Box::new(0_u8));
    let start = (&raw const *probe).cast_mut().map_addr(|address| address & !(HUGE_PAGE - 1));
    FIRST_ARENA.store(start, Ordering::Relaxed);
    advise_first_arena(0, libc::MADV_NOHUGEPAGE);
}

/// Has the C library return each large block to the system as it is freed. glibc would learn to keep
/// them, and so the 7 MB that zstd's trainer takes, for each thread that has ever trained.
pub fn keep_no_large_c_blocks() {
    // SAFETY: the call sets a parameter of the C allocator, under that allocator's lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 * 1024)
    };
}

/// Gives the heap huge pages while it holds `least_bytes` outside the tables' own pages, and until
/// it has shrunk to half of that.
pub fn choose_heap_pages(least_bytes: usize) {
    let has_huge_pages = HEAP_HAS_HUGE_PAGES.load(Ordering::Relaxed);
    let least_bytes = if has_huge_pages { least_bytes / 2 } else { least_bytes };
    let is_large = used().saturating_sub(pages::taken_bytes()) >= least_bytes;
    if HEAP_HAS_HUGE_PAGES.swap(is_large, Ordering::Relaxed) != is_large {
        let advice = if is_large { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        advise_first_arena(SMALL_PAGED_BYTES, advice);
    }
}

/// Says which size of pages the first arena should get, from `offset` on.
fn advise_first_arena(offset: usize, advice: libc::c_int) {
    let start = FIRST_ARENA.load(Ordering::Relaxed);
    if !start.is_null() {
        let (start, length) = (start.wrapping_add(offset), FIRST_ARENA_BYTES - offset);
        // SAFETY: advice about page sizes changes no contents, whatever the range holds.
        unsafe { libc::madvise(start.cast(), length, advice) };
    }
}

/// Keeps the kernel from backing new memory with transparent huge pages, or lets it again.
pub fn forbid_huge_pages(is_forbidden: bool) {
    let is_forbidden = is_forbidden || ALWAYS_FORBIDS_HUGE_PAGES.load(Ordering::Relaxed);
    if FORBIDS_HUGE_PAGES.swap(is_forbidden, Ordering::Relaxed) != is_forbidden {
        let (flag, unused): (libc::c_ulong, libc::c_ulong) = (is_forbidden.into(), 0);
        // SAFETY: the call sets a flag of the process, and touches no memory.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, flag, unused, unused, unused) };
    }
}

/// Forbids huge pages for good, whatever [`forbid_huge_pages`] is told later.
pub fn always_forbid_huge_pages() {
    ALWAYS_FORBIDS_HUGE_PAGES.store(true, Ordering::Relaxed);
    forbid_huge_pages(true);
}

/// While this is set, a large block's memory goes back to the system as it is freed. mimalloc would
/// keep it until its neighbours are free too, which is too late when values are getting smaller.
pub fn set_frugal(is_frugal: bool) {
    IS_FRUGAL.store(is_frugal, Ordering::Relaxed);
}

/// # Safety
/// The caller must own the `size` bytes at `block`, and have no more use for their contents.
#[cold]
unsafe fn discard_contents(block: *mut u8, size: usize) {
    let pages = whole_pages(block.addr()..block.addr() + size, page_size());
    if !pages.is_empty() {
        // SAFETY: the range is the whole pages within the block, which the call only zeroes.
        unsafe {
            libc::madvise(block.with_addr(pages.start).cast(), pages.len(), libc::MADV_DONTNEED)
        };
    }
}

/// The part of a range of addresses that is made of whole pages. It may be empty.
fn whole_pages(addresses: Range<usize>, page_size: usize) -> Range<usize> {
    addresses.start.next_multiple_of(page_size)..addresses.end / page_size * page_size
}

#[inline]
pub(crate) fn count(change: isize) {
    let unpublished = UNPUBLISHED.get() + change;
    UNPUBLISHED.set(unpublished);
    if unpublished.abs() >= SLACK {
        publish();
    }
}

/// What mimalloc really sets aside: multiples of 16, then four sizes for each doubling, then pages.
#[inline]
pub(crate) fn rounded(size: usize) -> usize {
    match size {
        0..=8 => 8,
        9..=128 => size.next_multiple_of(16),
        129..=0x8_0000 => {
            let step_mask = (1 << ((size - 1).ilog2() - 2)) - 1;
            (size + step_mask) & !step_mask
        }
        _ => size.next_multiple_of(page_size()),
    }
}

/// mimalloc, counted. The binary installs it as the global allocator.
pub struct Allocator;

// SAFETY: every method hands its arguments unchanged to `MiMalloc` and returns its result, so that
// allocator's guarantees hold. Counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(rounded(layout.size()) as isize);
        // SAFETY: the caller's contract is `MiMalloc`'s.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(rounded(layout.size()) as isize);
        // SAFETY: the caller's contract is `MiMalloc`'s.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(rounded(layout.size()) as isize));
        if layout.size() >= LARGE_BLOCK && IS_FRUGAL.load(Ordering::Relaxed) {
            // SAFETY: the caller is giving the block up, and mimalloc does not have it yet.
            unsafe { discard_contents(block, layout.size()) };
        }
        // SAFETY: the block came from `MiMalloc`, through one of the methods here.
        unsafe { MiMalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(rounded(size) as isize - rounded(layout.size()) as isize);
        // SAFETY: the block came from `MiMalloc`, through one of the methods here.
        unsafe { MiMalloc.realloc(block, layout, size) }
    }
}

#[test]
fn only_the_whole_pages_of_a_freed_block_are_discarded() {
    let block = 0x1_0800..0x3_8800;
    assert_eq!(whole_pages(block.clone(), 4 << 10), 0x1_1000..0x3_8000);
    assert_eq!(whole_pages(block.clone(), 16 << 10), 0x1_4000..0x3_8000);
    assert_eq!(whole_pages(block, 64 << 10), 0x2_0000..0x3_0000);
    assert!(whole_pages(0x1_0800..0x1_8800, 64 << 10).is_empty());
}
