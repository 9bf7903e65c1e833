//! The latest bytes of the stream, kept once for the backlog and for every replica.
//!
//! Small writes are copied into blocks, and a large value stays in the buffer that it came in. A
//! replica gets references, so a block lives until the backlog and the slowest replica are past it.

use ostraca_buffers::{Block, Chain, LARGE_VALUE, Part, Slice};
use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

/// Blocks double from the first size to the second, so that a quiet stream takes little memory.
const BLOCK_BYTES: (usize, usize) = (256, 64 * 1024);
/// A buffer larger than this is not kept for the sake of its last part.
const MOST_PINNED: usize = 1 << 20;
/// Beside an edit, fewer bytes than this are copied, so that a socket's writes stay large.
const LEAST_SHARED: usize = 1024;

/// Bytes that take the place of as many in the stream, from this offset on.
pub type Edit = (u64, Slice);

#[derive(Default)]
pub struct Stream {
    /// Each with the offset of its end. None is empty.
    segments: VecDeque<(u64, Slice)>,
    block: Option<Block>,
    block_bytes: usize,
    end: u64,
}

impl Stream {
    pub fn starting_at(offset: u64) -> Self {
        Self { end: offset, ..Self::default() }
    }

    /// References to the bytes that are kept now, which another thread can read.
    pub fn view(&self) -> Self {
        Self { segments: self.segments.clone(), ..Self::starting_at(self.end) }
    }

    /// The offset of the first byte that is kept.
    pub fn start(&self) -> u64 {
        self.segments.front().map_or(self.end, |(end, slice)| end - slice.len() as u64)
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn append(&mut self, part: Part<'_>) {
        for (copied, shared) in part.runs() {
            self.copy(copied);
            match shared {
                // A small share of a buffer would keep all of it alive.
                Some(slice) if slice.len() >= LARGE_VALUE.max(slice.allocated() / 2) => {
                    slice.abandon_unless_stored();
                    self.push(slice.clone());
                }
                Some(slice) => self.copy(slice),
                None => {}
            }
        }
    }

    fn copy(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            self.block.take_if(|block| block.room() == 0);
            let block = self.block.get_or_insert_with(|| {
                self.block_bytes = (2 * self.block_bytes).clamp(BLOCK_BYTES.0, BLOCK_BYTES.1);
                Block::new(self.block_bytes)
            });
            let copy = block.append(bytes);
            bytes = &bytes[copy.len()..];
            self.push(copy);
        }
    }

    fn push(&mut self, slice: Slice) {
        self.end += slice.len() as u64;
        if let Some((end, last)) = self.segments.back_mut()
            && last.join(&[], &slice)
        {
            *end = self.end;
        } else {
            self.segments.push_back((self.end, slice));
        }
    }

    /// Keeps at most `capacity` bytes. A huge value goes as a whole once its start has to, since no
    /// replica resumes in the middle of a command.
    pub fn trim(&mut self, capacity: usize) {
        let start = self.end.saturating_sub(capacity as u64);
        while self.start() < start {
            let excess = (start - self.start()) as usize;
            let (_, first) = &mut self.segments[0];
            if excess < first.len() && first.allocated() <= MOST_PINNED {
                first.advance(excess);
            } else {
                self.segments.pop_front();
            }
        }
    }

    /// The segments that `range` touches, each with its share of the range.
    fn within(&self, range: Range<u64>) -> impl Iterator<Item = (&Slice, Range<usize>)> {
        let first = self.segments.partition_point(|(end, _)| *end <= range.start);
        self.segments.range(first..).map_while(move |(end, slice)| {
            let start = end - slice.len() as u64;
            let (from, to) = (range.start.max(start), range.end.min(*end));
            (from < to).then(|| (slice, (from - start) as usize..(to - start) as usize))
        })
    }

    /// The bytes from `offset` to the end of its segment.
    pub fn run_at(&self, offset: u64) -> &[u8] {
        self.within(offset..self.end).next().map_or(&[], |(slice, part)| &slice[part])
    }

    /// Copies only if the range spans several segments.
    pub fn read(&self, range: Range<u64>) -> Cow<'_, [u8]> {
        match self.run_at(range.start).get(..(range.end - range.start) as usize) {
            Some(bytes) => bytes.into(),
            None => {
                let runs: Vec<_> = self.within(range).map(|(slice, part)| &slice[part]).collect();
                runs.concat().into()
            }
        }
    }

    /// Appends references to everything from `offset` on, as `edits` change it.
    pub fn share(&self, mut offset: u64, edits: &[Edit], out: &mut Chain) {
        let least = if edits.is_empty() { 0 } else { LEAST_SHARED };
        for (at, replacement) in edits {
            for (slice, part) in self.within(offset..*at) {
                put(out, slice, part, least);
            }
            put(out, replacement, 0..replacement.len(), least);
            offset = at + replacement.len() as u64;
        }
        for (slice, part) in self.within(offset..self.end) {
            put(out, slice, part, least);
        }
    }
}

/// Shares a part of `slice` that has `least` bytes or more, and copies a shorter one.
fn put(out: &mut Chain, slice: &Slice, part: Range<usize>, least: usize) {
    if part.len() < least {
        out.extend(&slice[part]);
    } else {
        out.share_anywhere(slice.part(part));
    }
}
