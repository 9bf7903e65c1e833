//! A long array of bytes, copied on write a page at a time.
//!
//! Pages come in groups, so the first write after a clone copies one page and two short lists. That
//! keeps a script cheap, which clones what it may have to take back. A page that was never written
//! reads as zeros and takes no memory.

use crate::collections::chunks;
use crate::collections::cow::{CowArc, Part, array_bytes, leave_behind, shared_bytes};
use std::ops::Range;
use triomphe::Arc;

/// With its reference count a page fills an allocation exactly. No cell of 8 bytes spans two.
const PAGE: usize = 8 * 1024 - 8;
const GROUP: usize = 128;

static ZEROS: [u8; PAGE] = [0; PAGE];

#[derive(Clone)]
struct Page(Arc<[u8]>);

fn page_bytes(length: usize) -> usize {
    array_bytes::<u8>(size_of::<usize>() + length)
}

impl Drop for Page {
    fn drop(&mut self) {
        if !self.0.is_unique() {
            leave_behind(|| page_bytes(self.0.len()));
        }
    }
}

#[derive(Clone)]
struct Group(Box<[Option<Page>]>);

impl Part for Group {
    fn own_bytes(&self) -> usize {
        array_bytes::<Option<Page>>(self.0.len())
    }

    fn whole_bytes(&self) -> usize {
        let pages = self.0.iter().flatten().map(|page| page_bytes(page.0.len()));
        self.own_bytes() + pages.sum::<usize>()
    }
}

#[derive(Clone)]
pub struct Pages {
    length: usize,
    groups: Box<[CowArc<Group>]>,
}

impl Pages {
    pub fn zeros(length: usize) -> Self {
        let pages = length.div_ceil(PAGE);
        let group = |first: usize| CowArc::new(Group(vec![None; GROUP.min(pages - first)].into()));
        Self { length, groups: (0..pages).step_by(GROUP).map(group).collect() }
    }

    pub fn of(bytes: &[u8]) -> Self {
        let mut pages = Self::zeros(bytes.len());
        pages.write(0, bytes);
        pages
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.length
    }

    pub(super) fn page_count(&self) -> usize {
        self.length.div_ceil(PAGE)
    }

    #[inline]
    fn zeros_of(&self, index: usize) -> &'static [u8] {
        &ZEROS[..PAGE.min(self.length - index * PAGE)]
    }

    /// The bytes from `offset` to the end of its page.
    #[inline]
    fn rest_of_page(&self, offset: usize) -> &[u8] {
        let index = offset / PAGE;
        let page = self.groups[index / GROUP].0[index % GROUP].as_ref();
        &page.map_or_else(|| self.zeros_of(index), |page| &page.0)[offset % PAGE..]
    }

    #[inline]
    fn rest_of_page_mut(&mut self, offset: usize) -> &mut [u8] {
        let (index, zeros) = (offset / PAGE, self.zeros_of(offset / PAGE));
        let slot = &mut CowArc::make_mut(&mut self.groups[index / GROUP]).0[index % GROUP];
        let page = slot.get_or_insert_with(|| Page(zeros.into()));
        if !page.0.is_unique() {
            leave_behind(|| page_bytes(page.0.len()));
            page.0 = page.0[..].into();
        }
        &mut Arc::get_mut(&mut page.0).expect("it is unique")[offset % PAGE..]
    }

    #[inline]
    pub(super) fn byte(&self, offset: usize) -> u8 {
        self.rest_of_page(offset)[0]
    }

    #[inline]
    pub(super) fn byte_mut(&mut self, offset: usize) -> &mut u8 {
        &mut self.rest_of_page_mut(offset)[0]
    }

    /// Reads the array as little-endian numbers.
    #[inline]
    pub(super) fn number(&self, index: usize) -> u32 {
        u32::from_le_bytes(*self.rest_of_page(4 * index).first_chunk().expect("it is in one page"))
    }

    #[inline]
    pub(super) fn set_number(&mut self, index: usize, number: u32) {
        self.rest_of_page_mut(4 * index)[..4].copy_from_slice(&number.to_le_bytes());
    }

    /// A range of the bytes, in pieces of a few kilobytes.
    pub fn read(&self, Range { mut start, end }: Range<usize>) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let page = (start < end).then(|| self.rest_of_page(start))?;
            let piece = &page[..page.len().min(end - start)];
            start += piece.len();
            Some(piece)
        })
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.read(0..self.length)
    }

    /// The offsets of the pages that have been written. All other bytes are zeros.
    pub(super) fn written(&self) -> impl Iterator<Item = Range<usize>> {
        let pages = self.groups.iter().flat_map(|group| &group.0).zip((0..).step_by(PAGE));
        pages.filter_map(|(page, start)| Some(start..start + page.as_ref()?.0.len()))
    }

    /// Overwrites bytes, which must fit.
    pub(super) fn write(&mut self, mut offset: usize, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let old = self.rest_of_page(offset);
            let (piece, rest) = bytes.split_at(old.len().min(bytes.len()));
            if !old.starts_with(piece) {
                self.rest_of_page_mut(offset)[..piece.len()].copy_from_slice(piece);
            }
            (offset, bytes) = (offset + piece.len(), rest);
        }
    }

    /// What a clone allocates.
    pub(super) fn own_bytes(&self) -> usize {
        array_bytes::<CowArc<Group>>(self.groups.len())
    }

    /// Its memory with every page written.
    pub(super) fn whole_bytes(&self) -> usize {
        let lists = self.groups.len() * (size_of::<CowArc<Group>>() + shared_bytes::<Group>());
        lists + self.page_count() * (size_of::<Option<Page>>() + size_of::<usize>()) + self.length
    }

    /// Moves a few pages from the one at `cursor` on. Returns the next cursor, or 0.
    pub(super) fn defragment(&mut self, cursor: u64) -> u64 {
        chunks::defragment(self.page_count(), cursor, |index| {
            let shared = &mut self.groups[index / GROUP];
            let group = if index.is_multiple_of(GROUP) {
                chunks::relocate(shared)
            } else {
                CowArc::get_mut(shared)
            };
            let page = group.and_then(|group| group.0[index % GROUP].as_mut());
            if let Some(page) = page.filter(|page| page.0.is_unique()) {
                page.0 = page.0[..].into();
            }
        })
    }
}

/// Which of some arrays that lie end to end has the byte at `offset`, and where.
pub(super) fn locate<'a>(
    arrays: impl Iterator<Item = &'a Pages>,
    mut offset: usize,
) -> Option<(usize, usize)> {
    for (index, array) in arrays.enumerate() {
        if offset < array.length {
            return Some((index, offset));
        }
        offset -= array.length;
    }
    None
}
