//! Small pages on which blocks of all sizes lie side by side.
//!
//! ```text
//! ┌───┬────────┬───────┬──────┬─────────────┬───────┬──────────────────┐
//! │ 0 │ header │ block │ hole │    block    │ block │       hole       │
//! └───┴────────┴───────┴──────┴─────────────┴───────┴──────────────────┘
//! ```
//!
//! A page is cut into *units* of eight bytes, and its header has a bit for each free one. A *hole*
//! is a run of free units, so a freed block joins its free neighbours by itself. A new block takes
//! the start of a hole from the smallest class that is large enough.
//!
//! Invariant: every hole of two units or more starts with a [`Link`], and is on the list of the
//! largest class that fits in it, unless its page is draining. The units before [`FIRST_UNIT`] are
//! never free, and the first of them is never written.
#![allow(unsafe_code)]

use super::{CANDIDATES, classes};
use crate::memory;
use crate::memory::pages::{SMALL_PAGE_SIZE, SMALL_PAGES, SmallPage};
use std::ops::Range;
use std::ptr::NonNull;

const UNIT: usize = 8;
const UNITS: usize = SMALL_PAGE_SIZE / UNIT;
const FIRST_UNIT: usize = 1 + size_of::<Header>().div_ceil(UNIT);
const CAPACITY: usize = (UNITS - FIRST_UNIT) * UNIT;
/// The bytes of a page that hold no blocks, which count as used while it is.
const OVERHEAD: isize = (FIRST_UNIT * UNIT) as isize;
/// The free units of a page that is worth emptying, and is not empty yet.
const SPARSE: Range<usize> = UNITS / 12..UNITS - FIRST_UNIT;

const _: () = assert!(classes::COUNT <= u128::BITS as usize);

struct Header {
    free: Bitmap,
    /// The page's index in `pages`.
    position: u32,
    free_units: u16,
    /// A block was freed here. Until then, moving the blocks would only pack them the same way.
    has_churned: bool,
    /// Its blocks are being moved out, so it takes no new ones.
    is_draining: bool,
}

#[derive(Clone, Copy)]
struct Link {
    previous: Option<NonNull<Link>>,
    next: Option<NonNull<Link>>,
}

pub struct MixedPages {
    pages: Vec<SmallPage>,
    /// For each class, the first hole of its list.
    holes: [Option<NonNull<Link>>; classes::COUNT],
    /// A bit for each list that is not empty.
    has_holes: u128,
    /// For each class, the bytes of its blocks here.
    class_bytes: [u32; classes::COUNT],
    free_bytes: usize,
    /// Varies the pages that [`Self::blocks_to_move`] compares.
    turn: usize,
}

// SAFETY: the pointers lead only into the pages that this owns.
unsafe impl Send for MixedPages {}

impl Default for MixedPages {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            holes: [None; classes::COUNT],
            has_holes: 0,
            class_bytes: [0; classes::COUNT],
            free_bytes: 0,
            turn: 0,
        }
    }
}

/// # Safety
/// The page must belong to a [`MixedPages`] that the caller has borrowed exclusively, and no other
/// reference to its header may be in use.
unsafe fn header<'a>(page: NonNull<u8>) -> &'a mut Header {
    // SAFETY: `add_page` initialised the header there, in the page and aligned.
    unsafe { page.add(UNIT).cast().as_mut() }
}

/// The start of the page, and the index of the unit, at an address.
///
/// # Safety
/// The address must lie in a small page.
unsafe fn locate(address: NonNull<u8>) -> (NonNull<u8>, usize) {
    let offset = address.addr().get() % SMALL_PAGE_SIZE;
    // SAFETY: a page is aligned to its size.
    (unsafe { address.sub(offset) }, offset / UNIT)
}

impl MixedPages {
    pub fn bytes_of(&self, class: usize) -> usize {
        self.class_bytes[class] as usize
    }

    /// The bytes of all holes.
    pub fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    /// A block of `size` bytes, which must be those of `class`. It is aligned to eight.
    pub fn allocate(&mut self, class: usize, size: usize) -> NonNull<u8> {
        if self.has_holes >> class == 0 {
            self.add_page();
        }
        let list = class + (self.has_holes >> class).trailing_zeros() as usize;
        let block = self.holes[list].expect("the list's bit is set").cast();
        let units = size.div_ceil(UNIT);
        // SAFETY: a listed hole lies in one of these pages, which is not draining. It has whole
        // units and room for a block of `list`, and so for `units`. What is left of it is a hole.
        unsafe {
            let (page, start) = locate(block);
            let header = header(page);
            let end = header.free.run_end(start);
            self.unlink(page, start..end);
            header.free.flip(start..start + units);
            header.free_units -= units as u16;
            self.link(page, start + units..end);
        }
        self.class_bytes[class] += size as u32;
        self.free_bytes -= units * UNIT;
        memory::count((units * UNIT) as isize);
        block
    }

    /// # Safety
    /// `block` must come from [`Self::allocate`] here, with the same `class` and `size`, and must
    /// not be used again.
    pub unsafe fn free(&mut self, block: NonNull<u8>, class: usize, size: usize) {
        let units = size.div_ceil(UNIT);
        self.class_bytes[class] -= size as u32;
        self.free_bytes += units * UNIT;
        memory::count(-((units * UNIT) as isize));
        // SAFETY: the block's units lie in one of these pages, and are no longer anybody's. The
        // runs beside them are holes or empty, and are listed unless the page is draining.
        unsafe {
            let (page, start) = locate(block);
            let (header, end) = (header(page), start + units);
            let hole = header.free.run_start(start)..header.free.run_end(end);
            header.free.flip(start..end);
            header.free_units += units as u16;
            header.has_churned = true;
            if !header.is_draining {
                self.unlink(page, hole.start..start);
                self.unlink(page, end..hole.end);
            }
            let (position, is_draining) = (header.position as usize, header.is_draining);
            // An empty page stays unless any block would fit elsewhere, or a key that comes and
            // goes would fetch one each time.
            let has_room = self.has_holes >> (classes::COUNT - 1) != 0;
            if hole == (FIRST_UNIT..UNITS) && (is_draining || has_room) {
                self.remove_page(position);
            } else if !is_draining {
                self.link(page, hole);
            }
        }
    }

    /// The blocks of a sparse page, or none. That page takes no more blocks, so moving these frees
    /// it. They fill holes elsewhere, and what fits in none starts a new page.
    ///
    /// # Safety
    /// `size_of` must give the size that a block was allocated with.
    pub unsafe fn blocks_to_move(
        &mut self,
        size_of: impl Fn(NonNull<u8>) -> usize,
    ) -> Vec<NonNull<u8>> {
        if self.free_bytes < 2 * CAPACITY {
            return Vec::new();
        }
        let stride = self.pages.len().div_ceil(CANDIDATES);
        self.turn += 1;
        let sparsest = (self.pages.iter().skip(self.turn % stride).step_by(stride))
            // SAFETY: the page is one of these, which are borrowed exclusively, and comes up once.
            .map(|page| (page.start(), unsafe { header(page.start()) }))
            .filter(|(_, header)| header.has_churned && SPARSE.contains(&header.free_units.into()))
            .max_by_key(|(_, header)| header.free_units);
        let Some((page, header)) = sparsest else { return Vec::new() };
        let was_draining = std::mem::replace(&mut header.is_draining, true);
        let (mut blocks, mut unit) = (Vec::new(), FIRST_UNIT);
        while unit < UNITS {
            let hole = unit..header.free.run_end(unit);
            unit = hole.end;
            if !was_draining {
                // SAFETY: the walk steps over whole holes and whole blocks, so this is a hole or
                // empty. The page was not draining, so its holes are listed.
                unsafe { self.unlink(page, hole) };
            }
            if unit < UNITS {
                // SAFETY: the unit lies in the page.
                let block = unsafe { page.add(unit * UNIT) };
                blocks.push(block);
                unit += size_of(block).div_ceil(UNIT);
            }
        }
        blocks
    }

    /// Puts a hole on its list, if it has room for a link.
    ///
    /// # Safety
    /// `hole` must be empty, or a hole of this page of ours that is on no list.
    #[inline]
    unsafe fn link(&mut self, page: NonNull<u8>, hole: Range<usize>) {
        let Some(list) = list_of(&hole) else { return };
        // SAFETY: the hole is free, aligned and large enough, and a listed hole holds a link.
        unsafe {
            let link = page.add(hole.start * UNIT).cast();
            let next = self.holes[list].replace(link);
            link.write(Link { previous: None, next });
            if let Some(mut next) = next {
                next.as_mut().previous = Some(link);
            }
        }
        self.has_holes |= 1 << list;
    }

    /// # Safety
    /// `hole` must be empty, or a hole of this page of ours that was last given to [`Self::link`].
    #[inline]
    unsafe fn unlink(&mut self, page: NonNull<u8>, hole: Range<usize>) {
        let Some(list) = list_of(&hole) else { return };
        // SAFETY: the hole is listed, and so are its neighbours on the list. Each holds a link.
        unsafe {
            let Link { previous, next } = page.add(hole.start * UNIT).cast().read();
            if let Some(mut next) = next {
                next.as_mut().previous = previous;
            }
            match previous {
                Some(mut previous) => previous.as_mut().next = next,
                None => self.holes[list] = next,
            }
        }
        if self.holes[list].is_none() {
            self.has_holes &= !(1 << list);
        }
    }

    #[cold]
    fn add_page(&mut self) {
        let page = SMALL_PAGES.take();
        let mut header = Header {
            free: Bitmap([0; _]),
            position: self.pages.len() as u32,
            free_units: (UNITS - FIRST_UNIT) as u16,
            has_churned: false,
            is_draining: false,
        };
        header.free.flip(FIRST_UNIT..UNITS);
        // SAFETY: the page is ours alone, writable and aligned. All after its header is one hole.
        unsafe {
            page.start().add(UNIT).cast().write(header);
            self.link(page.start(), FIRST_UNIT..UNITS);
        }
        self.pages.push(page);
        self.free_bytes += CAPACITY;
        memory::count(OVERHEAD);
    }

    /// # Safety
    /// The page must hold no block, and no list may lead into it.
    #[cold]
    unsafe fn remove_page(&mut self, position: usize) {
        SMALL_PAGES.give_back(self.pages.swap_remove(position));
        if let Some(moved) = self.pages.get(position) {
            // SAFETY: the page is one of these, which are borrowed exclusively.
            unsafe { header(moved.start()) }.position = position as u32;
        }
        self.free_bytes -= CAPACITY;
        memory::count(-OVERHEAD);
    }
}

impl Drop for MixedPages {
    fn drop(&mut self) {
        // A page with live blocks is leaked, never reused.
        if self.free_bytes == self.pages.len() * CAPACITY {
            for page in self.pages.drain(..) {
                SMALL_PAGES.give_back(page);
                memory::count(-OVERHEAD);
            }
        }
    }
}

#[inline]
fn list_of(hole: &Range<usize>) -> Option<usize> {
    let bytes = (hole.end - hole.start) * UNIT;
    (bytes >= size_of::<Link>()).then(|| classes::fitting_in(bytes))
}

/// A bit for each unit of a page.
struct Bitmap([u64; UNITS / 64]);

impl Bitmap {
    /// Inverts a range that is not empty.
    #[inline]
    fn flip(&mut self, units: Range<usize>) {
        let (first, last) = (units.start / 64, (units.end - 1) / 64);
        self.0[first] ^= u64::MAX << (units.start % 64);
        for word in first..last {
            self.0[word + 1] ^= u64::MAX;
        }
        self.0[last] ^= u64::MAX << 1 << ((units.end - 1) % 64);
    }

    /// The first clear bit from `start` on, or [`UNITS`].
    #[inline]
    fn run_end(&self, start: usize) -> usize {
        let mut wanted = u64::MAX << (start % 64);
        for index in start / 64..self.0.len() {
            let clear = !self.0[index] & wanted;
            if clear != 0 {
                return index * 64 + clear.trailing_zeros() as usize;
            }
            wanted = u64::MAX;
        }
        UNITS
    }

    /// One past the last clear bit before `end`, or 0.
    #[inline]
    fn run_start(&self, end: usize) -> usize {
        let mut wanted = !(u64::MAX << (end % 64));
        for index in (0..=end / 64).rev() {
            let clear = !self.0[index] & wanted;
            if clear != 0 {
                return (index + 1) * 64 - clear.leading_zeros() as usize;
            }
            wanted = u64::MAX;
        }
        0
    }
}
