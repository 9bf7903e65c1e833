//! Lists: one packed block, or a chain of them.
//!
//! Invariant: a list is a single block exactly when Redis would call it a listpack, but for the
//! few bytes by which their blocks' boundaries may differ. Positions count from the front, from 0.

mod block;
mod chain;
mod items;
#[cfg(test)]
mod tests;

use super::Limits;
use crate::collections::cow::CowArc;
use crate::prefetch::PrefetchMember;
use crate::value_type::ValueType;
use block::Block;
use chain::{Capacity, Chain};
use items::Items;
use std::ops::Range;

/// An end of a list or sorted set. The front is Redis's left, or the lowest score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

impl End {
    /// Takes the next item from this end.
    #[inline]
    pub fn next<I: DoubleEndedIterator>(self, items: &mut I) -> Option<I::Item> {
        match self {
            Self::Front => items.next(),
            Self::Back => items.next_back(),
        }
    }
}

#[derive(Clone)]
pub struct List(Form);

#[derive(Clone)]
enum Form {
    Small(Block),
    Large(CowArc<Chain>),
}

impl Default for List {
    fn default() -> Self {
        Self(Form::Small(Block::default()))
    }
}

impl List {
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Small(block) => block.len(),
            Form::Large(chain) => chain.len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, position: usize) -> Option<&[u8]> {
        self.range(position..position.saturating_add(1)).next()
    }

    /// The item at one end, in O(1).
    pub fn peek(&self, end: End) -> Option<&[u8]> {
        let block = match &self.0 {
            Form::Small(block) => block,
            Form::Large(chain) => &**end.next(&mut chain.blocks.iter())?,
        };
        end.next(&mut block.iter())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.range(0..usize::MAX)
    }

    /// The items at those of `positions` that exist.
    pub fn range(&self, positions: Range<usize>) -> impl DoubleEndedIterator<Item = &[u8]> {
        let (start, end) = (positions.start, positions.end.min(self.len()));
        let (head, middle, tail) = match &self.0 {
            _ if start >= end => Default::default(),
            Form::Small(block) => (slice(block, start..end), Default::default(), Items::default()),
            Form::Large(chain) => {
                let (first, from) = chain.locate(start);
                let head = &chain.blocks[first];
                if from + (end - start) <= head.len() {
                    (slice(head, from..from + (end - start)), Default::default(), Items::default())
                } else {
                    let (last, to) = chain.locate(end - 1);
                    let tail = slice(&chain.blocks[last], 0..to + 1);
                    (slice(head, from..head.len()), chain.blocks.range(first + 1..last), tail)
                }
            }
        };
        head.chain(middle.flat_map(|block| block.iter())).chain(tail)
    }

    /// Converts as Redis does before a command adds `items` items of `bytes` bytes in all. Only
    /// the encoding depends on it, and only commands that add several items need call it.
    #[inline]
    pub fn reserve(&mut self, items: usize, bytes: usize, limits: &Limits) {
        if let Form::Small(block) = &mut self.0
            && !Capacity::new(limits).holds(block, items, bytes)
        {
            self.0 = Form::Large(CowArc::new(Chain::of(std::mem::take(block))));
        }
    }

    #[inline]
    fn shrink(&mut self, limits: &Limits) {
        if let Form::Large(chain) = &self.0
            && chain.blocks.len() <= 1
            && chain.blocks.iter().all(|block| Capacity::new(limits).halved().holds(block, 0, 0))
        {
            self.0 = Form::Small(chain.blocks.front().map(|b| Block::clone(b)).unwrap_or_default());
        }
    }

    pub fn push(&mut self, end: End, item: &[u8], limits: &Limits) {
        self.reserve(1, item.len(), limits);
        match &mut self.0 {
            Form::Small(block) => block.push(end, item),
            Form::Large(chain) => CowArc::make_mut(chain).push(end, item, Capacity::new(limits)),
        }
    }

    /// Removes up to `count` items, showing each to `visit` as it goes. Returns how many.
    pub fn pop(
        &mut self,
        end: End,
        count: usize,
        limits: &Limits,
        visit: impl FnMut(&[u8]),
    ) -> usize {
        let count = count.min(self.len());
        self.take(end, count, Some(visit));
        self.shrink(limits);
        count
    }

    #[inline]
    fn take(&mut self, end: End, count: usize, mut visit: Option<impl FnMut(&[u8])>) {
        match &mut self.0 {
            _ if count == 0 => {}
            Form::Small(block) => {
                block.pop(end, count, &mut |item| {
                    if let Some(visit) = &mut visit {
                        visit(item);
                    }
                });
            }
            Form::Large(chain) => CowArc::make_mut(chain).pop(end, count, visit),
        }
    }

    /// Keeps only the items at `positions`.
    pub fn trim(&mut self, positions: Range<usize>, limits: &Limits) {
        self.take(End::Back, self.len().saturating_sub(positions.end), None::<fn(&[u8])>);
        self.take(End::Front, positions.start.min(self.len()), None::<fn(&[u8])>);
        self.shrink(limits);
    }

    /// Replaces an item. Returns whether the position exists.
    pub fn set(&mut self, position: usize, item: &[u8], limits: &Limits) -> bool {
        let exists = position < self.len();
        if exists {
            self.put(position, item, true, limits);
            self.shrink(limits);
        }
        exists
    }

    /// Inserts an item before `position`, or at the back if there is no such position.
    pub fn insert(&mut self, position: usize, item: &[u8], limits: &Limits) {
        if position < self.len() {
            self.put(position, item, false, limits);
        } else {
            self.push(End::Back, item, limits);
        }
    }

    fn put(&mut self, position: usize, item: &[u8], replace: bool, limits: &Limits) {
        self.reserve(1, item.len(), limits);
        match &mut self.0 {
            Form::Small(block) => block.put(position, item, replace),
            Form::Large(chain) => {
                CowArc::make_mut(chain).put(position, item, replace, Capacity::new(limits));
            }
        }
    }

    /// Removes up to `most` copies of `item`, nearest to `from` first. Returns how many.
    pub fn remove(&mut self, item: &[u8], from: End, most: usize, limits: &Limits) -> usize {
        let removed = match &mut self.0 {
            Form::Small(block) => block.remove(item, from, most),
            Form::Large(chain) => {
                CowArc::make_mut(chain).remove(item, from, most, Capacity::new(limits))
            }
        };
        if removed > 0 {
            self.shrink(limits);
        }
        removed
    }
}

fn slice(block: &Block, positions: Range<usize>) -> Items<'_> {
    block.iter().slice(positions, block.len())
}

impl ValueType for List {
    const NAME: &str = "list";

    #[inline]
    fn ordered_len(&self) -> Option<usize> {
        Some(self.len())
    }

    fn encoding(&self) -> &'static str {
        match &self.0 {
            Form::Small(_) => "listpack",
            Form::Large(_) => "quicklist",
        }
    }

    fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Small(block) => block.0.heap_bytes(),
            Form::Large(chain) => chain.heap_bytes(),
        }
    }

    fn defragment(&mut self, cursor: u64) -> Option<u64> {
        Some(match &mut self.0 {
            Form::Small(block) => block.0.defragment(),
            Form::Large(chain) => {
                CowArc::get_mut(chain).map_or(0, |chain| chain.defragment(cursor))
            }
        })
    }

    #[inline]
    fn is_empty_value(&self) -> bool {
        self.is_empty()
    }

    #[inline]
    fn prefetch_member(&self, hash: u32, level: u8) -> bool {
        match &self.0 {
            Form::Small(block) => block.0.prefetch_member(hash, level),
            Form::Large(chain) => chain.prefetch_member(hash, level),
        }
    }
}
