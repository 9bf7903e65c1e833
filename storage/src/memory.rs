//! The allocator, and the count of every byte that the process holds through it.
//!
//! Invariant: [`used`] differs from the truth by less than [`SLACK`] for each thread. A thread
//! counts in a cell of its own and publishes in steps, because one shared counter would put a
//! contended cache line in every allocation.
#![allow(unsafe_code)]

use mimalloc::MiMalloc;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};

const SLACK: isize = 16 * 1024;

static USED: AtomicIsize = AtomicIsize::new(0);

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
    USED.fetch_add(UNPUBLISHED.replace(0), Ordering::Relaxed);
}

/// Returns free memory to the system.
pub fn release_free() {
    crate::table::release_free_pages();

    mimalloc::collect(false);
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
        _ => size.next_multiple_of(4096),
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
