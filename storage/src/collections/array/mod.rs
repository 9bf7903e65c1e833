//! Arrays: strings at any indexes below `u64::MAX`, and a cursor for the next insertion.
//!
//! Invariant: memory and time follow the elements, never the indexes between them. A range is given
//! by its two ends, both included, in either order.

mod leaf;
mod numbers;
#[cfg(test)]
mod tests;
mod tree;

pub use numbers::Number;
pub use tree::Totals;

use super::End;
use crate::value_type::ValueType;
use leaf::Leaf;
use std::ops::Range;
use tree::{Node, Tree};

#[derive(Clone, Default)]
pub struct Array {
    root: Option<Tree>,
    cursor: u64,
}

impl Array {
    pub const LAST_INDEX: u64 = u64::MAX - 1;

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.root.as_ref().map_or(0, |root| root.totals().count)
    }

    /// One more than the highest index.
    pub fn end(&self) -> u64 {
        self.root.as_ref().map_or(0, |root| root.edge(End::Back) + 1)
    }

    /// The index of the next insertion. It is past [`Self::LAST_INDEX`] once there is none left.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    pub fn seek(&mut self, cursor: u64) {
        self.cursor = cursor;
    }

    #[inline]
    pub fn get(&self, index: u64) -> Option<&[u8]> {
        self.root.as_ref()?.get(index)
    }

    pub fn iter(&self) -> Elements<'_> {
        self.range(0, Self::LAST_INDEX)
    }

    /// The elements from one index to another, with their indexes.
    pub fn range(&self, from: u64, to: u64) -> Elements<'_> {
        let end = if from <= to { End::Front } else { End::Back };
        let rest = self.root.as_deref().map(|root| (root, from.min(to), from.max(to)));
        Elements { rest, end, leaf: None }
    }

    /// Each index from one to another, with its element if it has one.
    pub fn slots(&self, from: u64, to: u64) -> impl Iterator<Item = Option<&[u8]>> {
        let mut elements = self.range(from, to).peekable();
        (0..=from.abs_diff(to)).map(move |distance| {
            let found = elements.next_if(|(index, _)| index.abs_diff(from) == distance);
            found.map(|(_, value)| value)
        })
    }

    /// The elements in a range and about their bytes, in logarithmic time.
    pub fn measure(&self, from: u64, to: u64) -> Totals {
        let measure = |root: &Tree| root.measure(from.min(to), from.max(to));
        self.root.as_ref().map(measure).unwrap_or_default()
    }

    /// Returns whether the index was empty. It must be at most [`Self::LAST_INDEX`].
    pub fn set(&mut self, index: u64, value: &[u8]) -> bool {
        debug_assert!(index <= Self::LAST_INDEX);
        loop {
            let Some(root) = &mut self.root else {
                self.root = Some(tree::leaf_of(index, value));
                return true;
            };
            if let Some(is_new) = tree::set(root, index, value) {
                return is_new;
            }
            self.root = self.root.take().map(tree::deepen);
        }
    }

    /// Removes a range, and returns how many elements it had.
    pub fn remove(&mut self, from: u64, to: u64) -> usize {
        let (low, high, before) = (from.min(to), from.max(to), self.count());
        match &mut self.root {
            Some(root) if root.lies_within(low, high) => self.root = None,
            Some(root) if root.seek(low, high, End::Front).is_some() => {
                tree::remove(root, low, high);
                tree::flatten(root);
            }
            _ => {}
        }
        before - self.count()
    }

    /// Whether it must be laid out anew to serve as a ring of this size: it is longer, or it is
    /// shorter and has wrapped.
    pub fn misfits_ring(&self, size: u64) -> bool {
        let end = self.end();
        size < end || size > end && (1..end).contains(&self.cursor)
    }

    /// Its newest elements, up to `size` of them and up to the first gap, from index 0 on.
    pub fn unwound(&self, size: u64) -> Self {
        let end = self.end();
        let newest = self.cursor.checked_sub(1).map_or(end.saturating_sub(1), |it| it % end.max(1));
        let wrapped = (newest + 1 < end).then(|| self.slots(end - 1, newest + 1));
        let backwards = self.slots(newest, 0).chain(wrapped.into_iter().flatten());
        let kept = backwards.take(size as usize).take_while(Option::is_some).count() as u64;
        let before_wrap = kept.saturating_sub(newest + 1);
        let older = self.range(end - before_wrap, end);
        let newer = self.range((newest + 1).saturating_sub(kept), end);
        let mut ring = Self { root: None, cursor: kept };
        for (index, (_, value)) in (0..kept).zip(older.chain(newer)) {
            ring.set(index, value);
        }
        ring
    }
}

/// See [`Array::range`].
pub struct Elements<'a> {
    /// The tree, and the lowest and highest index beyond the current leaf.
    rest: Option<(&'a Node, u64, u64)>,
    end: End,
    leaf: Option<(&'a Leaf, Range<usize>)>,
}

impl Elements<'_> {
    fn next_leaf(&mut self) -> Option<()> {
        let (root, mut low, mut high) = self.rest.take()?;
        let (leaf, positions) = root.seek(low, high, self.end)?;
        let (first, last) = (leaf.index(positions.start), leaf.index(positions.end - 1));
        self.leaf = Some((leaf, positions));
        match self.end {
            End::Front if last < high => low = last + 1,
            End::Back if first > low => high = first - 1,
            _ => return Some(()),
        }
        self.rest = Some((root, low, high));
        Some(())
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = (u64, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some((leaf, positions)) = &mut self.leaf
                && let Some(position) = self.end.next(positions)
            {
                return Some((leaf.index(position), leaf.value(position)));
            }
            self.next_leaf()?;
        }
    }
}

impl ValueType for Array {
    const NAME: &str = "array";

    fn encoding(&self) -> &'static str {
        "sliced-array"
    }

    fn heap_bytes(&self) -> usize {
        self.root.as_ref().map_or(0, |root| root.totals().bytes)
    }

    /// The cursor is the lowest index of the next leaf, which is never 0.
    fn defragment(&mut self, mut cursor: u64) -> Option<u64> {
        let root = self.root.as_mut()?;
        for _ in 0..8 {
            let Some(next) = tree::defragment(root, cursor) else { return Some(0) };
            cursor = next;
        }
        Some(cursor)
    }

    #[inline]
    fn is_empty_value(&self) -> bool {
        self.root.is_none()
    }

    #[inline]
    fn ordered_len(&self) -> Option<usize> {
        Some(self.count())
    }
}
