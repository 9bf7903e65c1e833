//! Copied bytes, with slices of large values between them.
//!
//! Invariant: an offset counts copied bytes only, and a slice belongs with the byte before it. So
//! whoever shares a slice first writes at least one byte, such as the header of a bulk string.

use crate::{Buffer, Slice};
use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

#[derive(Debug, Default)]
pub struct Chain {
    pub(crate) copied: Buffer,
    /// Each slice, with the offset at which it stands.
    pub(crate) slices: VecDeque<(usize, Slice)>,
    pub(crate) shared_bytes: usize,
}

impl Chain {
    /// The bytes of the chain, shared ones included.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.copied.len() + self.shared_bytes
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn has_slices(&self) -> bool {
        self.shared_bytes > 0
    }

    /// The offset of the end.
    #[inline(always)]
    pub fn mark(&self) -> usize {
        self.copied.len()
    }

    /// The chain without its slices.
    #[inline(always)]
    pub fn copied(&self) -> &Buffer {
        &self.copied
    }

    /// The caller must not move or remove a byte that a slice follows.
    #[inline(always)]
    pub fn copied_mut(&mut self) -> &mut Buffer {
        &mut self.copied
    }

    #[inline(always)]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.copied.extend(bytes);
    }

    pub fn share(&mut self, slice: Slice) {
        if !slice.is_empty() {
            self.shared_bytes += slice.len();
            self.slices.push_back((self.mark(), slice));
        }
    }

    /// Like [`Self::share`], but copies the first byte if the chain has none for it to follow.
    pub fn share_anywhere(&mut self, mut slice: Slice) {
        if self.is_empty() && !slice.is_empty() {
            self.extend(&slice[..1]);
            slice.advance(1);
        }
        self.share(slice);
    }

    /// Copies the copied bytes of `part`, and shares its slices.
    #[inline]
    pub fn append(&mut self, part: Part<'_>) {
        if let Some(chain) = part.with_slices {
            let base = self.mark();
            for (offset, slice) in part.slices(chain) {
                self.shared_bytes += slice.len();
                self.slices.push_back((base + offset, slice.clone()));
            }
        }
        self.extend(part.copied);
    }

    #[inline]
    pub fn part(&self, range: Range<usize>) -> Part<'_> {
        let with_slices = self.has_slices().then_some(self);
        Part { start: range.start, copied: &self.copied[range], with_slices }
    }

    #[inline]
    pub fn whole(&self) -> Part<'_> {
        self.part(0..self.mark())
    }

    #[inline]
    pub fn truncate(&mut self, mark: usize) {
        if self.has_slices() {
            self.drop_slices_after(mark);
        }
        self.copied.truncate(mark);
    }

    #[inline(never)]
    fn drop_slices_after(&mut self, mark: usize) {
        while let Some((_, slice)) = self.slices.pop_back_if(|(offset, _)| *offset > mark) {
            self.shared_bytes -= slice.len();
        }
        if self.slices.is_empty() {
            self.slices.shrink_to(64);
        }
    }

    /// Moves the last `count` bytes, among which is no slice, to `mark`.
    pub fn move_tail(&mut self, count: usize, mark: usize) {
        self.copied[mark..].rotate_right(count);
        for (offset, _) in self.slices.iter_mut().rev().take_while(|(offset, _)| *offset > mark) {
            *offset += count;
        }
    }

    /// Empties the chain, and frees it if one large use made it grow.
    #[inline]
    pub fn recycle(&mut self) {
        self.truncate(0);
        self.copied.recycle();
    }
}

impl PartialEq for Chain {
    fn eq(&self, other: &Self) -> bool {
        self.whole().segments().flatten().eq(other.whole().segments().flatten())
    }
}

impl Eq for Chain {}

impl From<Vec<u8>> for Chain {
    fn from(bytes: Vec<u8>) -> Self {
        Self { copied: bytes.into(), ..Self::default() }
    }
}

/// A borrowed range of a chain, or plain bytes.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    copied: &'a [u8],
    /// The chain, if it has any slices, and where `copied` starts in it.
    with_slices: Option<&'a Chain>,
    start: usize,
}

impl<'a> Part<'a> {
    /// The slices, with their offsets in this part.
    fn slices(self, chain: &'a Chain) -> impl Iterator<Item = (usize, &'a Slice)> {
        let index = |mark| chain.slices.partition_point(|(offset, _)| *offset <= mark);
        let within = index(self.start)..index(self.start + self.copied.len());
        chain.slices.range(within).map(move |(offset, slice)| (offset - self.start, slice))
    }

    pub(crate) fn all_slices(self) -> impl Iterator<Item = (usize, &'a Slice)> {
        self.with_slices.into_iter().flat_map(move |chain| self.slices(chain))
    }

    /// The part without its slices.
    #[inline]
    pub fn copied(self) -> &'a [u8] {
        self.copied
    }

    #[inline]
    pub fn len(self) -> usize {
        let shared = |chain| self.slices(chain).map(|(_, slice)| slice.len()).sum();
        self.copied.len() + self.with_slices.map_or(0, shared)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.copied.is_empty()
    }

    /// Each run of copied bytes, which may be empty, with the slice that follows it.
    pub fn runs(self) -> impl Iterator<Item = (&'a [u8], Option<&'a Slice>)> {
        let mut start = 0;
        let slices = self.all_slices().map(|(offset, slice)| (offset, Some(slice)));
        slices
            .chain([(self.copied.len(), None)])
            .map(move |(end, slice)| (&self.copied[std::mem::replace(&mut start, end)..end], slice))
    }

    /// All the bytes in order, as runs that are not empty.
    pub fn segments(self) -> impl Iterator<Item = &'a [u8]> {
        self.runs()
            .flat_map(|(copied, slice)| [copied, slice.map_or(&[][..], |slice| slice)])
            .filter(|segment| !segment.is_empty())
    }

    /// All the bytes in one run, which takes a copy if there are slices.
    #[inline]
    pub fn contiguous(self) -> Cow<'a, [u8]> {
        if self.len() == self.copied.len() {
            return self.copied.into();
        }
        self.segments().collect::<Vec<_>>().concat().into()
    }
}

impl<'a> From<&'a [u8]> for Part<'a> {
    #[inline]
    fn from(copied: &'a [u8]) -> Self {
        Self { copied, with_slices: None, start: 0 }
    }
}
