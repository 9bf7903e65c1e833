//! The B+ tree behind an array, keyed by index. A write copies only the shared nodes on its path.
//!
//! Invariant: no node is empty between operations, all leaves are equally deep, and a branch's
//! totals are the sums over its children. Functions that take `low` and `high` include both.

use super::leaf::{Leaf, MOST_BYTES, MOST_ELEMENTS};
use crate::collections::End;
use crate::collections::cow::{CowArc, Part, array_bytes, shared_bytes};
use std::ops::Range;

const MOST_CHILDREN: usize = if cfg!(test) { 4 } else { 64 };

pub type Tree = CowArc<Node>;

#[derive(Clone)]
pub enum Node {
    Leaf(Leaf),
    Branch(Branch),
}

#[derive(Clone)]
pub struct Branch {
    /// Each with the lowest index that belongs in it. The first child takes all lower ones too.
    children: Vec<(u64, Tree)>,
    totals: Totals,
}

/// A number of elements, and of bytes.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub count: usize,
    pub bytes: usize,
}

impl Totals {
    fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes + other.bytes }
    }

    fn minus(self, other: Self) -> Self {
        Self { count: self.count - other.count, bytes: self.bytes - other.bytes }
    }
}

impl Part for Node {
    fn own_bytes(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.0.heap_bytes(),
            Self::Branch(branch) => array_bytes::<(u64, Tree)>(branch.children.capacity()),
        }
    }

    fn whole_bytes(&self) -> usize {
        self.totals().bytes - shared_bytes::<Self>()
    }
}

impl Branch {
    fn of(children: Vec<(u64, Tree)>) -> Self {
        let totals = children.iter().fold(Totals::default(), |sum, it| sum.plus(it.1.totals()));
        Self { children, totals }
    }

    #[inline]
    fn route(&self, index: u64) -> usize {
        self.children[1..].partition_point(|(lowest, _)| *lowest <= index)
    }

    fn children_in(&self, low: u64, high: u64) -> &[(u64, Tree)] {
        &self.children[self.route(low)..=self.route(high)]
    }

    /// Changes a child, and keeps the totals.
    #[inline]
    fn edit<R>(&mut self, at: usize, change: impl FnOnce(&mut Tree) -> R) -> R {
        let child = &mut self.children[at].1;
        let others = self.totals.minus(child.totals());
        let result = change(child);
        self.totals = others.plus(child.totals());
        result
    }

    fn take(&mut self, at: usize) -> (u64, Tree) {
        self.totals = self.totals.minus(self.children[at].1.totals());
        self.children.remove(at)
    }

    /// Joins the children at `at` and after it, if together they are at most half full.
    fn merge(&mut self, at: usize) {
        let Some([(_, lower), (_, upper)]) = self.children.get(at..at + 2) else { return };
        if lower.fill() + upper.fill() > MOST_BYTES / 2 {
            return;
        }
        let (lowest, mut upper) = self.take(at + 1);
        self.edit(at, |lower| match (CowArc::make_mut(lower), CowArc::make_mut(&mut upper)) {
            (Node::Leaf(lower), Node::Leaf(upper)) => {
                *lower =
                    Leaf::of(lower.elements(0..lower.len()).chain(upper.elements(0..upper.len())));
            }
            (Node::Branch(lower), Node::Branch(upper)) => {
                let seam = lower.children.len() - 1;
                upper.children[0].0 = lowest;
                lower.children.append(&mut upper.children);
                lower.totals = lower.totals.plus(upper.totals);
                lower.merge(seam);
            }
            _ => unreachable!("all leaves are equally deep"),
        });
    }
}

impl Node {
    /// Its elements, and all its memory.
    #[inline]
    pub fn totals(&self) -> Totals {
        let bytes = shared_bytes::<Self>() + self.own_bytes();
        match self {
            Self::Leaf(leaf) => Totals { count: leaf.len(), bytes },
            Self::Branch(branch) => branch.totals.plus(Totals { count: 0, bytes }),
        }
    }

    /// How full it is, where [`MOST_BYTES`] is full.
    fn fill(&self) -> usize {
        match self {
            Self::Leaf(leaf) => {
                leaf.value_bytes(0..leaf.len()).max(leaf.len() * MOST_BYTES / MOST_ELEMENTS)
            }
            Self::Branch(branch) => branch.children.len() * MOST_BYTES / MOST_CHILDREN,
        }
    }

    #[inline]
    pub fn get(&self, index: u64) -> Option<&[u8]> {
        match self {
            Self::Leaf(leaf) => Some(leaf.value(leaf.search(index).ok()?)),
            Self::Branch(branch) => branch.children[branch.route(index)].1.get(index),
        }
    }

    /// The lowest or the highest index.
    pub fn edge(&self, end: End) -> u64 {
        match self {
            Self::Leaf(leaf) => end.next(&mut (0..leaf.len())).map(|at| leaf.index(at)),
            Self::Branch(branch) => end.next(&mut branch.children.iter()).map(|it| it.1.edge(end)),
        }
        .expect("no node is empty")
    }

    pub fn lies_within(&self, low: u64, high: u64) -> bool {
        low <= self.edge(End::Front) && self.edge(End::Back) <= high
    }

    /// The leaf nearest to an end that has elements in a range, and their positions.
    pub fn seek(&self, low: u64, high: u64, from: End) -> Option<(&Leaf, Range<usize>)> {
        match self {
            Self::Leaf(leaf) => {
                Some((leaf, leaf.positions(low, high))).filter(|it| !it.1.is_empty())
            }
            Self::Branch(branch) => {
                let mut children = branch.children_in(low, high).iter();
                std::iter::from_fn(|| from.next(&mut children))
                    .find_map(|(_, child)| child.seek(low, high, from))
            }
        }
    }

    /// The elements in a range, and about their bytes. It descends only at the range's two ends.
    pub fn measure(&self, low: u64, high: u64) -> Totals {
        match self {
            Self::Leaf(leaf) => {
                let positions = leaf.positions(low, high);
                Totals { count: positions.len(), bytes: leaf.value_bytes(positions) }
            }
            Self::Branch(branch) => match branch.children_in(low, high) {
                [first, inner @ .., last] => {
                    let ends = first.1.measure(low, u64::MAX).plus(last.1.measure(0, high));
                    inner.iter().fold(ends, |sum, (_, child)| sum.plus(child.totals()))
                }
                only => only[0].1.measure(low, high),
            },
        }
    }
}

pub fn leaf_of(index: u64, value: &[u8]) -> Tree {
    CowArc::new(Node::Leaf(Leaf::of([(index, value)].into_iter())))
}

/// Puts a new branch above the root.
pub fn deepen(root: Tree) -> Tree {
    CowArc::new(Node::Branch(Branch::of(vec![(0, root)])))
}

/// Takes away the branches above the first node that has several children.
pub fn flatten(root: &mut Tree) {
    while matches!(&**root, Node::Branch(branch) if branch.children.len() == 1) {
        if let Node::Branch(branch) = CowArc::make_mut(root) {
            *root = branch.take(0).1;
        }
    }
}

/// Returns whether the index is new, or `None` if the node must be split first.
pub fn set(tree: &mut Tree, index: u64, value: &[u8]) -> Option<bool> {
    if let Node::Leaf(leaf) = &**tree {
        let place = leaf.search(index);
        if !leaf.has_room(place, value.len()) {
            return None;
        }
        if leaf.len() == usize::from(place.is_ok()) {
            // Nothing stays, so a huge value that a clone shares is not copied.
            *tree = leaf_of(index, value);
        } else if let Node::Leaf(leaf) = CowArc::make_mut(tree) {
            match place {
                Ok(position) => leaf.replace(position, value),
                Err(position) => leaf.insert(position, index, value),
            }
        }
        return Some(place.is_err());
    }
    let Node::Branch(branch) = CowArc::make_mut(tree) else { unreachable!("it is no leaf") };
    loop {
        let at = branch.route(index);
        let is_new = branch.edit(at, |child| set(child, index, value));
        if is_new.is_some() || branch.children.len() == MOST_CHILDREN {
            return is_new;
        }
        let upper = branch.edit(at, |child| split(child, index, value.len()));
        branch.totals = branch.totals.plus(upper.1.totals());
        branch.children.insert(at + 1, upper);
    }
}

/// Splits a node that has no room for a value, and returns the upper part with its lowest index. A
/// part is left empty only if `index` then belongs in it.
fn split(tree: &mut Tree, index: u64, length: usize) -> (u64, Tree) {
    let leaf = match &**tree {
        Node::Leaf(leaf) => leaf,
        Node::Branch(_) => {
            let Node::Branch(lower) = CowArc::make_mut(tree) else { unreachable!("it is no leaf") };
            let upper = Branch::of(lower.children.split_off(MOST_CHILDREN / 2));
            lower.children.shrink_to_fit();
            lower.totals = lower.totals.minus(upper.totals);
            return (upper.children[0].0, CowArc::new(Node::Branch(upper)));
        }
    };
    let (count, new) = (leaf.len(), |leaf| CowArc::new(Node::Leaf(leaf)));
    let cut = match leaf.search(index) {
        // Writes in order leave full leaves. The new leaf takes the whole gap beside the full one,
        // so that the next write there does not start yet another.
        Err(0) => return (leaf.index(0), std::mem::replace(tree, new(Leaf::default()))),
        Err(position) if position == count => {
            return (leaf.index(count - 1) + 1, new(Leaf::default()));
        }
        Ok(position) | Err(position) if length > MOST_BYTES / 2 => position.max(1),
        _ => count / 2,
    };
    let (lower, upper) = (Leaf::of(leaf.elements(0..cut)), Leaf::of(leaf.elements(cut..count)));
    *tree = new(lower);
    (upper.index(0), new(upper))
}

/// Removes a range from a node that has elements outside it.
pub fn remove(tree: &mut Tree, low: u64, high: u64) {
    match CowArc::make_mut(tree) {
        Node::Leaf(leaf) => leaf.remove(leaf.positions(low, high)),
        Node::Branch(branch) => {
            let (first, last) = (branch.route(low), branch.route(high));
            for at in (first..=last).rev() {
                let child = &branch.children[at].1;
                if first < at && at < last || child.lies_within(low, high) {
                    branch.take(at);
                } else if child.seek(low, high, End::Front).is_some() {
                    branch.edit(at, |child| remove(child, low, high));
                }
            }
            for at in (first.saturating_sub(1)..=first + 1).rev() {
                branch.merge(at);
            }
            if branch.children.len() * 4 <= branch.children.capacity() {
                branch.children.shrink_to_fit();
            }
        }
    }
}

/// Moves the leaf that `index` belongs in, unless a clone shares it, and each branch whose last
/// leaf that is. Returns the lowest index of the next leaf.
pub fn defragment(tree: &mut Tree, index: u64) -> Option<u64> {
    let node = CowArc::get_mut(tree)?;
    let moved = match node {
        Node::Leaf(leaf) => {
            leaf.0.defragment();
            Node::Leaf(std::mem::take(leaf))
        }
        Node::Branch(branch) => {
            let at = branch.route(index);
            let next = branch.edit(at, |child| defragment(child, index));
            if let Some(next) = next.or(branch.children.get(at + 1).map(|it| it.0)) {
                return Some(next);
            }
            let mut children = Vec::with_capacity(branch.children.len());
            children.append(&mut branch.children);
            Node::Branch(Branch { children, totals: branch.totals })
        }
    };
    *tree = CowArc::new(moved);
    None
}
