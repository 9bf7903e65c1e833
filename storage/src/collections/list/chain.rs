//! The large form of a list.
//!
//! Invariant: no block is empty, and an item too large to share a block has one to itself, so
//! that changing its neighbours never copies it.

use super::End;
use super::block::Block;
use crate::collections::cow::{CowArc, Part, array_bytes};
use crate::collections::{Limits, chunks};
use crate::prefetch::{PrefetchMember, prefetch};
use std::collections::VecDeque;

/// The bytes of a listpack that are not items.
const LISTPACK_FRAME: usize = 7;
/// Room left for an item's lengths, so that a full block stays within its size class.
const ITEM_ALLOWANCE: usize = 11;

/// What `list-max-listpack-size` lets one block hold.
#[derive(Clone, Copy)]
pub struct Capacity {
    items: usize,
    bytes: usize,
}

impl Capacity {
    #[inline]
    pub fn new(limits: &Limits) -> Self {
        match limits.list_max_listpack_size {
            size @ ..0 => Self { items: usize::MAX, bytes: 2048 << size.unsigned_abs().min(5) },
            items => Self { items: items.max(1) as usize, bytes: 8192 },
        }
    }

    /// The size at which a list becomes a single block again. It is well below the limit, so that a
    /// list does not convert back and forth.
    pub fn halved(self) -> Self {
        match self.items {
            usize::MAX => Self { bytes: self.bytes / 2, ..self },
            items => Self { items: items / 2, ..self },
        }
    }

    /// Whether `block` stays within the capacity with this many more items and bytes.
    #[inline]
    pub fn holds(self, block: &Block, items: usize, bytes: usize) -> bool {
        block.len() + items <= self.items && LISTPACK_FRAME + block.weight() + bytes <= self.bytes
    }

    /// The allocation of a full block. Items take less here than in a listpack, and would leave the
    /// last eighth of a listpack's size empty.
    fn allocation(self) -> usize {
        self.bytes / 8 * 7
    }
}

#[derive(Clone, Default)]
pub struct Chain {
    pub blocks: VecDeque<CowArc<Block>>,
    pub len: usize,
}

impl Chain {
    pub fn of(block: Block) -> Self {
        let len = block.len();
        Self { blocks: (len > 0).then(|| CowArc::new(block)).into_iter().collect(), len }
    }

    #[inline]
    fn edge(&mut self, end: End) -> Option<&mut CowArc<Block>> {
        end.next(&mut self.blocks.iter_mut())
    }

    /// The block that holds an existing position, and the position within it.
    pub fn locate(&self, position: usize) -> (usize, usize) {
        let end = if position <= self.len / 2 { End::Front } else { End::Back };
        let mut skip = if end == End::Front { position } else { self.len - 1 - position };
        let mut blocks = self.blocks.iter().enumerate();
        loop {
            let (number, block) = end.next(&mut blocks).expect("a position within the list");
            if skip < block.len() {
                return (number, if end == End::Front { skip } else { block.len() - 1 - skip });
            }
            skip -= block.len();
        }
    }

    #[inline]
    pub fn push(&mut self, end: End, item: &[u8], capacity: Capacity) {
        self.len += 1;
        if let Some(block) = self.edge(end) {
            if capacity.holds(block, 1, item.len() + ITEM_ALLOWANCE)
                && block.size_with(item) <= capacity.allocation()
            {
                return CowArc::make_mut(block).push(end, item);
            }
            if let Some(block) = CowArc::get_mut(block) {
                block.seal();
            }
        }
        // A long list allocates a whole block at once: the spare room is small beside its full
        // blocks, and growing in steps would copy.
        let is_long = self.blocks.len() >= 4 && capacity.items == usize::MAX;
        let mut block = if is_long && item.len() < capacity.allocation() / 4 {
            Block::of_size(capacity.allocation(), end)
        } else {
            Block::default()
        };
        block.push(end, item);
        match end {
            End::Front => self.blocks.push_front(CowArc::new(block)),
            End::Back => self.blocks.push_back(CowArc::new(block)),
        }
    }

    /// Removes `count` items, which must exist. Without a visitor, whole blocks go unread.
    #[inline]
    pub fn pop(&mut self, end: End, mut count: usize, mut visit: Option<impl FnMut(&[u8])>) {
        self.len -= count;
        while count > 0 {
            let block = self.edge(end).expect("as many items as counted");
            if count < block.len() {
                let mut show = |item: &[u8]| {
                    if let Some(visit) = &mut visit {
                        visit(item);
                    }
                };
                CowArc::make_mut(block).pop(end, count, &mut show);
                break;
            }
            count -= block.len();
            if let Some(visit) = &mut visit {
                let mut items = block.iter();
                while let Some(item) = end.next(&mut items) {
                    visit(item);
                }
            }
            match end {
                End::Front => self.blocks.pop_front(),
                End::Back => self.blocks.pop_back(),
            };
            if self.blocks.len() * 4 + 8 < self.blocks.capacity() {
                self.blocks.shrink_to(self.blocks.len() * 2);
            }
        }
    }

    /// Puts `item` at an existing position, over the item there if `replace`.
    pub fn put(&mut self, position: usize, item: &[u8], replace: bool, capacity: Capacity) {
        let (number, position) = self.locate(position);
        let added = usize::from(!replace);
        self.len += added;
        let block = &mut self.blocks[number];
        let old = if replace { block.iter().nth(position).map_or(0, <[u8]>::len) } else { 0 };
        let bytes =
            if replace { item.len().saturating_sub(old) } else { item.len() + ITEM_ALLOWANCE };
        if capacity.holds(block, added, bytes) {
            return CowArc::make_mut(block).put(position, item, replace);
        }
        let new = CowArc::new(Block::of([item]));
        if position == 0 && !replace {
            self.blocks.insert(number, new);
        } else {
            let before = Block::of(block.iter().take(position));
            let after = Block::of(block.iter().skip(position + 1 - added));
            *block = new;
            for (at, part) in [(number + 1, after), (number, before)] {
                if part.len() > 0 {
                    self.blocks.insert(at, CowArc::new(part));
                }
            }
        }
        for left in (number.saturating_sub(1)..number + 3).rev() {
            self.join(left, capacity);
        }
    }

    /// Joins a block with the next, if one can hold both.
    fn join(&mut self, left: usize, capacity: Capacity) {
        let mut blocks = self.blocks.range_mut(left.min(self.blocks.len())..);
        if let Some((block, right)) = blocks.next().zip(blocks.next())
            && append(block, right, capacity)
        {
            self.blocks.remove(left + 1);
        }
    }

    /// Removes up to `budget` copies of `item`, nearest to `from` first. Returns how many.
    pub fn remove(&mut self, item: &[u8], from: End, budget: usize, capacity: Capacity) -> usize {
        let (mut removed, mut sparse) = (0, false);
        let mut blocks = self.blocks.iter_mut();
        while removed < budget
            && let Some(block) = from.next(&mut blocks)
        {
            let mut items = block.iter();
            if !std::iter::from_fn(|| from.next(&mut items)).any(|other| other == item) {
                continue;
            }
            if block.len() == 1 {
                *block = CowArc::default();
                removed += 1;
            } else {
                removed += CowArc::make_mut(block).remove(item, from, budget - removed);
            }
            sparse |= capacity.halved().holds(block, 0, 0);
        }
        // Only the blocks just searched are joined, so that a match near an end stays cheap.
        let (unseen, all) = (blocks.len(), self.blocks.len());
        let searched = if from == End::Front { 0..all - unseen } else { unseen..all };
        if sparse {
            let mut kept: Vec<CowArc<Block>> = Vec::new();
            for block in self.blocks.drain(searched) {
                let joined = |last| append(last, &block, capacity.halved());
                if block.len() > 0 && !kept.last_mut().is_some_and(joined) {
                    kept.push(block);
                }
            }
            match from {
                End::Front => {
                    for block in kept.into_iter().rev() {
                        self.blocks.push_front(block);
                    }
                }
                End::Back => self.blocks.extend(kept),
            }
        }
        self.len -= removed;
        removed
    }

    pub fn heap_bytes(&self) -> usize {
        let weigh = |i: usize| chunks::shared_bytes::<Block>() + self.blocks[i].0.heap_bytes();
        let frame = chunks::shared_bytes::<Self>() + self.blocks.capacity() * size_of::<usize>();
        frame + chunks::estimate(self.blocks.len(), weigh)
    }

    pub fn defragment(&mut self, cursor: u64) -> u64 {
        chunks::defragment(self.blocks.len(), cursor, |number| {
            if self.blocks[number].0.heap_bytes() <= chunks::LARGEST_MOVED {
                chunks::relocate(&mut self.blocks[number]);
            }
        })
    }
}

/// Adds the items of `right` to `left`, if they fit.
fn append(left: &mut CowArc<Block>, right: &Block, capacity: Capacity) -> bool {
    let fits = capacity.holds(left, right.len(), right.weight() + ITEM_ALLOWANCE);
    if fits {
        let left = CowArc::make_mut(left);
        for item in right.iter() {
            left.push(End::Back, item);
        }
    }
    fits
}

/// A list has no members to look for, so this prefetches both its ends.
impl PrefetchMember for Chain {
    #[inline]
    fn prefetch_member(&self, _: u32, level: u8) -> bool {
        for block in [self.blocks.front(), self.blocks.back()].into_iter().flatten() {
            match level {
                0 => prefetch(block),
                1 => prefetch(&**block),
                2 => block.0.prefetch_header(),
                _ => {
                    if let Some(byte) = block.iter().bytes.first() {
                        prefetch(byte);
                    }
                }
            }
        }
        level < 3
    }
}

impl Part for Block {
    fn own_bytes(&self) -> usize {
        array_bytes::<u8>(self.0.heap_bytes())
    }
}

impl Part for Chain {
    fn own_bytes(&self) -> usize {
        array_bytes::<usize>(self.blocks.capacity())
    }

    fn whole_bytes(&self) -> usize {
        self.heap_bytes()
    }
}
