//! The elements of one chunk, packed into one allocation.
//!
//! Invariant: an offset stays valid for the arena's life. Released elements stay as garbage until
//! the owner copies the live ones to a new arena.
//!
//! A short element is a length byte and its bytes. A long one is a marker and the number of a
//! shared allocation, so that copying a chunk costs the same however long its elements are.

use super::chunks::{LARGEST_MOVED, reserve, size_class};
use super::cow::{array_bytes, leave_behind};
use super::packed::read_u32;
use crate::prefetch::prefetch;
use triomphe::Arc;

const LONG: u8 = u8::MAX;
const LONG_SIZE: usize = 5;

#[derive(Clone, Default)]
pub struct Arena {
    bytes: Vec<u8>,
    long: Vec<Option<Arc<[u8]>>>,
    garbage: usize,
}

impl Arena {
    /// An empty arena with room for these elements.
    pub fn sized_for<'a>(elements: impl Iterator<Item = &'a [u8]>) -> Self {
        let size =
            |bytes: &[u8]| if bytes.len() < LONG.into() { 1 + bytes.len() } else { LONG_SIZE };
        Self { bytes: Vec::with_capacity(size_class(elements.map(size).sum())), ..Self::default() }
    }

    /// Appends a record, and returns its offset.
    #[inline]
    pub fn push(&mut self, record: &[&[u8]]) -> u32 {
        let offset = self.bytes.len() as u32;
        for &element in record {
            if element.len() < usize::from(LONG) {
                reserve(&mut self.bytes, 1 + element.len());
                self.bytes.push(element.len() as u8);
                self.bytes.extend_from_slice(element);
            } else {
                self.push_long(Some(element.into()));
            }
        }
        offset
    }

    fn push_long(&mut self, element: Option<Arc<[u8]>>) {
        reserve(&mut self.bytes, LONG_SIZE);
        self.bytes.push(LONG);
        self.bytes.extend((self.long.len() as u32).to_le_bytes());
        reserve(&mut self.long, 1);
        self.long.push(element);
    }

    /// The number of the long element at `at`, if it is one, and the room it takes here.
    #[inline]
    fn shape(&self, at: usize) -> (Option<usize>, usize) {
        match self.bytes[at] {
            LONG => (Some(read_u32(&self.bytes, at + 1)), LONG_SIZE),
            length => (None, 1 + usize::from(length)),
        }
    }

    /// The first `N` elements of a record.
    #[inline]
    pub fn get<const N: usize>(&self, offset: u32) -> [&[u8]; N] {
        let mut at = offset as usize;
        std::array::from_fn(|_| {
            let (long, size) = self.shape(at);
            at += size;
            match long {
                Some(number) => self.long[number].as_deref().expect("a live element"),
                None => &self.bytes[at - size + 1..at],
            }
        })
    }

    /// Prefetches as much as a short record takes, which may lie across two cache lines.
    #[inline]
    pub fn prefetch(&self, offset: u32) {
        for at in [offset as usize, offset as usize + 23] {
            if let Some(byte) = self.bytes.get(at) {
                prefetch(byte);
            }
        }
    }

    /// Overwrites a record's last element, if the new one is short and has the same length.
    pub fn overwrite(&mut self, offset: u32, width: usize, element: &[u8]) -> bool {
        let at = (1..width).fold(offset as usize, |at, _| at + self.shape(at).1);
        let fits = self.shape(at) == (None, 1 + element.len());
        if fits {
            self.bytes[at + 1..][..element.len()].copy_from_slice(element);
        }
        fits
    }

    /// Marks a record of `width` elements as garbage.
    pub fn release(&mut self, offset: u32, width: usize) {
        let mut at = offset as usize;
        for _ in 0..width {
            let (long, size) = self.shape(at);
            if let Some(element) = long.and_then(|number| self.long[number].take())
                && !element.is_unique()
            {
                leave_behind(|| size_class(8 + element.len()));
            }
            at += size;
        }
        self.garbage += at - offset as usize;
    }

    pub fn is_wasteful(&self) -> bool {
        self.garbage > 64 && self.garbage * 4 > self.bytes.len()
    }

    /// Copies the records at `offsets` from `source`, and updates each offset.
    pub fn adopt<'a>(
        &mut self,
        source: &Self,
        width: usize,
        offsets: impl Iterator<Item = &'a mut u32>,
    ) {
        self.bytes.reserve_exact(source.bytes.len() - source.garbage);
        for offset in offsets {
            let mut at = std::mem::replace(offset, self.bytes.len() as u32) as usize;
            for _ in 0..width {
                let (long, size) = source.shape(at);
                match long {
                    Some(number) => self.push_long(source.long[number].clone()),
                    None => self.bytes.extend_from_slice(&source.bytes[at..at + size]),
                }
                at += size;
            }
        }
        // Shrinking in place would keep the larger block.
        let mut fitted = Vec::with_capacity(size_class(self.bytes.len()));
        fitted.extend_from_slice(&self.bytes);
        self.bytes = fitted;
    }

    /// Keeps only the records at `offsets`, and updates each offset.
    pub fn compact<'a>(&mut self, width: usize, offsets: impl Iterator<Item = &'a mut u32>) {
        let old = std::mem::take(self);
        self.adopt(&old, width, offsets);
    }

    /// Moves the unshared long elements to fresh allocations.
    pub fn defragment(&mut self) {
        for element in self.long.iter_mut().flatten() {
            if element.len() <= LARGEST_MOVED / 16 && element.is_unique() {
                *element = Arc::from(&**element);
            }
        }
    }

    /// Its memory without the long elements, which a copy shares.
    pub fn own_bytes(&self) -> usize {
        array_bytes::<u8>(self.bytes.capacity()) + array_bytes::<Arc<[u8]>>(self.long.capacity())
    }

    pub fn heap_bytes(&self) -> usize {
        let long: usize = self.long.iter().flatten().map(|bytes| size_class(8 + bytes.len())).sum();
        self.bytes.capacity() + self.long.capacity() * size_of::<Arc<[u8]>>() + long
    }
}
