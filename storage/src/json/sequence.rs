//! The items of a large array or object, in chunks.
//!
//! Invariant: no chunk is empty. A run has at most [`MAX_ITEMS`] items, and at most [`RUN_BYTES`]
//! unless it is one item.

use super::Json;
use super::node::{Children, Place};
use super::packed::MAX_ITEMS;
use crate::ValueType;
use crate::collections::cow::{CowArc, Part, array_bytes, shared_bytes};
use std::ops::Range;

pub const RUN_BYTES: usize = 4096;

/// A value with its name as that is stored. An array's elements have empty names.
pub type Item = (Vec<u8>, Json);

#[derive(Clone)]
pub struct Run(pub Box<[u8]>);

impl Part for Run {
    fn own_bytes(&self) -> usize {
        array_bytes::<u8>(self.0.len())
    }
}

#[derive(Clone)]
pub enum Chunk {
    Run(CowArc<Run>),
    /// One item that is or was large.
    Own(Box<[u8]>, Json),
}

impl Chunk {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Run(run) => shared_bytes::<Run>() + run.own_bytes(),
            Self::Own(name, value) => array_bytes::<u8>(name.len()) + value.heap_bytes(),
        }
    }
}

#[derive(Clone)]
pub struct Sequence {
    pub is_named: bool,
    chunks: Vec<Chunk>,
    /// For each chunk, the index after its last item.
    ends: Vec<usize>,
    /// The sum of the chunks' heap bytes.
    chunk_bytes: usize,
}

impl Sequence {
    pub fn new(is_named: bool) -> Self {
        Self { is_named, chunks: Vec::new(), ends: Vec::new(), chunk_bytes: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.start_of(self.ends.len())
    }

    #[inline]
    fn start_of(&self, chunk: usize) -> usize {
        chunk.checked_sub(1).map_or(0, |previous| self.ends[previous])
    }

    /// The chunk that holds an item, or the number of chunks if there is no such item.
    #[inline]
    fn chunk_of(&self, index: usize) -> usize {
        self.ends.partition_point(|end| *end <= index)
    }

    pub fn own_bytes(&self) -> usize {
        array_bytes::<Chunk>(self.chunks.capacity()) + array_bytes::<usize>(self.ends.capacity())
    }

    pub fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    #[inline]
    pub fn iter_from(&self, index: usize) -> Children<'_> {
        let chunk = self.chunk_of(index);
        Children::new(self.is_named, &[], &self.chunks[chunk..])
            .skipping(index - self.start_of(chunk))
    }

    fn push(&mut self, chunk: Chunk, count: usize) {
        self.chunk_bytes += chunk.heap_bytes();
        self.ends.push(self.len() + count);
        self.chunks.push(chunk);
    }

    pub fn push_run(&mut self, run: &[u8], count: usize) {
        if count > 0 {
            self.push(Chunk::Run(CowArc::new(Run(run.into()))), count);
        }
    }

    pub fn push_own(&mut self, name: &[u8], value: Json) {
        self.push(Chunk::Own(name.into(), value), 1);
    }

    pub fn shrink_to_fit(&mut self) {
        // A block that shrinks in place keeps its size, so these move instead.
        self.ends = self.ends.clone();
        let mut chunks = Vec::with_capacity(self.chunks.len());
        chunks.append(&mut self.chunks);
        self.chunks = chunks;
    }

    /// A copy that shares nothing.
    pub fn copy(&self) -> Self {
        let mut copy = Self::new(self.is_named);
        for (chunk, end) in self.chunks.iter().zip(&self.ends) {
            match chunk {
                Chunk::Run(run) => copy.push_run(&run.0, end - copy.len()),
                Chunk::Own(name, value) => copy.push_own(name, value.node().copy()),
            }
        }
        copy.shrink_to_fit();
        copy
    }

    /// Lets `edit` change the value of an item that exists.
    pub fn update(&mut self, index: usize, edit: impl FnOnce(&mut Json)) {
        let chunk = self.chunk_of(index);
        let skipped = index - self.start_of(chunk);
        let run = match &mut self.chunks[chunk] {
            Chunk::Run(run) => run,
            Chunk::Own(_, value) => {
                self.chunk_bytes -= value.heap_bytes();
                edit(value);
                self.chunk_bytes += value.heap_bytes();
                return;
            }
        };
        let mut items = Children::new(self.is_named, &run.0, &[]).skipping(skipped);
        let (name, old) = items.next().expect("the item exists");
        let end = run.0.len() - items.run.len();
        let (place, mut value) = (end - old.weight()..end, old.share());
        edit(&mut value);
        match value.node().0 {
            Place::Packed(bytes) if bytes.len() == place.len() => {
                CowArc::make_mut(run).0[place].copy_from_slice(bytes);
            }
            _ => {
                let item = (name.0.to_vec(), value);
                self.splice(index..index + 1, [item]);
            }
        }
    }

    /// Packs the items on either side anew with the new ones, so that short runs join.
    pub fn splice(&mut self, range: Range<usize>, items: impl IntoIterator<Item = Item>) {
        let first = self.chunk_of(range.start.saturating_sub(1));
        let last = self.chunks.len().min(self.chunk_of(range.end) + 1);
        let (base, old_end) = (self.start_of(first), self.start_of(last));
        self.chunk_bytes -= self.chunks[first..last].iter().map(Chunk::heap_bytes).sum::<usize>();

        let mut packer = Packer { done: Self::new(self.is_named), run: Vec::new(), count: 0 };
        if range.start > base {
            let count = self.ends[first] - base;
            packer.take(&mut self.chunks[first], 0..range.start - base, count);
        }
        for item in items {
            packer.push(item);
        }
        if range.end < old_end {
            let start = self.start_of(last - 1);
            let count = old_end - start;
            packer.take(&mut self.chunks[last - 1], range.end - start..count, count);
        }
        packer.flush();

        let Self { chunks, ends, chunk_bytes, .. } = packer.done;
        let new_end = base + ends.last().unwrap_or(&0);
        if new_end != old_end {
            for end in &mut self.ends[last..] {
                *end = *end - old_end + new_end;
            }
        }
        self.chunk_bytes += chunk_bytes;
        self.chunks.splice(first..last, chunks);
        self.ends.splice(first..last, ends.into_iter().map(|end| base + end));
        if self.chunks.len() < self.chunks.capacity() / 4 {
            self.shrink_to_fit();
        }
    }

    /// Moves one run. The cursor is a chunk's index, plus that chunk's own cursor times their number.
    pub fn defragment(&mut self, cursor: u64) -> u64 {
        let count = self.chunks.len() as u64;
        let Some(index) = cursor.checked_rem(count) else { return 0 };
        let chunk = &mut self.chunks[index as usize];
        self.chunk_bytes -= chunk.heap_bytes();
        let inner = match chunk {
            Chunk::Own(_, value) => value.defragment(cursor / count).filter(|next| *next != 0),
            Chunk::Run(shared) => {
                if let Some(run) = CowArc::get_mut(shared) {
                    *shared = CowArc::new(run.clone());
                }
                None
            }
        };
        self.chunk_bytes += chunk.heap_bytes();
        let within = inner.and_then(|inner| inner.checked_mul(count)?.checked_add(index));
        within.unwrap_or((index + 1) % count)
    }
}

/// Gathers items into chunks.
struct Packer {
    done: Sequence,
    run: Vec<u8>,
    count: usize,
}

impl Packer {
    fn flush(&mut self) {
        self.done.push_run(&self.run, self.count);
        self.run.clear();
        self.count = 0;
    }

    fn extend(&mut self, name: &[u8], bytes: &[u8], count: usize) {
        if self.count + count > MAX_ITEMS || self.run.len() + name.len() + bytes.len() > RUN_BYTES {
            self.flush();
        }
        self.run.reserve(RUN_BYTES.saturating_sub(self.run.len()));
        self.run.extend_from_slice(name);
        self.run.extend_from_slice(bytes);
        self.count += count;
    }

    fn push(&mut self, (name, value): Item) {
        if let Place::Packed(bytes) = value.node().0 {
            return self.extend(&name, bytes, 1);
        }
        self.flush();
        self.done.push_own(&name, value);
    }

    /// Adds a range, not empty, of the `count` items of a chunk that is about to be dropped.
    fn take(&mut self, chunk: &mut Chunk, range: Range<usize>, count: usize) {
        match chunk {
            Chunk::Own(name, value) => {
                self.push((std::mem::take(name).into(), std::mem::take(value)));
            }
            Chunk::Run(run) => {
                let items = Children::new(self.done.is_named, &run.0, &[]).skipping(range.start);
                let bytes = items.run;
                let left =
                    if range.end == count { 0 } else { items.skipping(range.len()).run.len() };
                self.extend(&[], &bytes[..bytes.len() - left], range.len());
            }
        }
    }
}
