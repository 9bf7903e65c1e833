//! Walking a range of ranks from either end.

use super::leaf::Leaf;
use super::tree::Tree;
use super::{Form, small};
use crate::collections::packed::{Packed, read_element};
use std::ops::Range;

pub struct Entries<'a> {
    ranks: Range<usize>,
    walk: Walk<'a>,
}

enum Walk<'a> {
    /// Records read only forwards, so going backwards lists them first.
    Small { packed: &'a Packed, offset: usize, listed: Vec<(&'a [u8], f64)> },
    /// The leaf last read, and the rank it begins at.
    Large { tree: &'a Tree, current: Option<(&'a Leaf, usize)> },
}

impl<'a> Entries<'a> {
    /// The ranks must exist.
    pub(super) fn new(form: &'a Form, ranks: Range<usize>) -> Self {
        let walk = match form {
            Form::Small(packed) => Walk::Small {
                packed,
                offset: small::offset(packed, ranks.start),
                listed: Vec::new(),
            },
            Form::Large(tree) => Walk::Large { tree, current: None },
        };
        Self { ranks, walk }
    }
}

#[inline]
fn read<'a>(
    tree: &'a Tree,
    current: &mut Option<(&'a Leaf, usize)>,
    rank: usize,
) -> (&'a [u8], f64) {
    current.take_if(|(leaf, base)| rank.wrapping_sub(*base) >= leaf.len());
    let (leaf, base) = *current.get_or_insert_with(|| {
        let (leaf, position) = tree.locate(rank);
        (leaf, rank - position)
    });
    leaf.get(rank - base)
}

impl<'a> Iterator for Entries<'a> {
    type Item = (&'a [u8], f64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next()?;
        Some(match &mut self.walk {
            Walk::Small { packed, offset, .. } => {
                let member = read_element(packed.payload(), offset);
                (member, small::decode(read_element(packed.payload(), offset)))
            }
            Walk::Large { tree, current } => read(tree, current, rank),
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }
}

impl DoubleEndedIterator for Entries<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next_back()?;
        match &mut self.walk {
            Walk::Small { packed, listed, .. } => {
                if listed.is_empty() {
                    listed.reserve_exact(self.ranks.len() + 1);
                    listed.extend(small::entries(packed).take(rank + 1).skip(self.ranks.start));
                }
                listed.pop()
            }
            Walk::Large { tree, current } => Some(read(tree, current, rank)),
        }
    }
}

impl ExactSizeIterator for Entries<'_> {}
