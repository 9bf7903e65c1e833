//! A chain that is filled at one end and written out from the other.

use crate::{Chain, Part};
use std::io::IoSlice;

/// A chain with more copied bytes than this is moved into an empty queue instead of being copied.
const LARGEST_COPIED: usize = 64 * 1024;

#[derive(Debug, Default)]
pub struct Queue {
    chain: Chain,
    /// The copied bytes that have been written. Slices that have been written are gone.
    written: usize,
}

impl Queue {
    #[inline]
    pub fn len(&self) -> usize {
        self.chain.len() - self.written
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.chain.copied.is_empty()
    }

    /// The end to add to. Its offsets hold until the next [`Queue::advance`].
    #[inline]
    pub fn tail(&mut self) -> &mut Chain {
        &mut self.chain
    }

    #[inline]
    pub fn push(&mut self, part: Part<'_>) {
        if part.copied().len() != 1 || !self.join(part) {
            self.chain.append(part);
        }
    }

    /// Takes a part from [`Chain::share_anywhere`] that goes on where the last slice ends. So a
    /// queue has one slice for each block, however many pushes brought it.
    #[inline(never)]
    fn join(&mut self, part: Part<'_>) -> bool {
        let mark = self.chain.mark();
        let mut slices = part.all_slices().map(|(_, slice)| slice);
        let (Some((offset, last)), Some(next)) = (self.chain.slices.back_mut(), slices.next())
        else {
            return false;
        };
        if *offset != mark || !last.join(part.copied(), next) {
            return false;
        }
        self.chain.shared_bytes += 1 + next.len();
        for slice in slices {
            self.chain.share(slice.clone());
        }
        true
    }

    /// Adds all of `chain`, and empties it.
    pub fn take(&mut self, chain: &mut Chain) {
        if self.is_empty() && chain.mark() > LARGEST_COPIED {
            std::mem::swap(&mut self.chain, chain);
        } else {
            self.push(chain.whole());
        }
        chain.recycle();
    }

    /// Fills `out` with the first segments, up to `most` bytes. Returns those that it filled.
    pub fn front<'a, 'o>(
        &'a self,
        out: &'o mut [IoSlice<'a>],
        mut most: usize,
    ) -> &'o mut [IoSlice<'a>] {
        let Chain { copied, slices, .. } = &self.chain;
        let begun = slices.iter().take_while(|(offset, _)| *offset == self.written);
        let rest = self.chain.part(self.written..copied.len()).segments();
        let mut count = 0;
        for (segment, slot) in begun.map(|(_, slice)| &**slice).chain(rest).zip(&mut *out) {
            let length = segment.len().min(most);
            if length == 0 {
                break;
            }
            *slot = IoSlice::new(&segment[..length]);
            most -= length;
            count += 1;
        }
        &mut out[..count]
    }

    /// Drops the first `count` bytes, and with them the references to values that are written.
    pub fn advance(&mut self, mut count: usize) {
        let Chain { copied, slices, shared_bytes } = &mut self.chain;
        while let Some((offset, slice)) = slices.front_mut()
            && count > *offset - self.written
        {
            count -= *offset - std::mem::replace(&mut self.written, *offset);
            let taken = count.min(slice.len());
            slice.advance(taken);
            *shared_bytes -= taken;
            count -= taken;
            if slice.is_empty() {
                slices.pop_front();
            }
        }
        self.written += count;
        if self.written == copied.len() && slices.is_empty() {
            self.written = 0;
            copied.truncate(0);
        } else if self.written > copied.len() / 2 + 1 {
            // One written byte stays, so that a slice at the front still follows a byte.
            let dropped = std::mem::replace(&mut self.written, 1) - 1;
            copied.edit(|bytes| drop(bytes.drain(..dropped)));
            for (offset, _) in slices {
                *offset -= dropped;
            }
        }
    }

    /// Gives back the memory of an empty queue, but for `kept` bytes.
    pub fn shrink_to(&mut self, kept: usize) {
        if self.is_empty() {
            self.chain.copied.edit(|bytes| bytes.shrink_to(kept));
            self.chain.slices.shrink_to(16);
        }
    }
}
