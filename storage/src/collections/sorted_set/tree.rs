//! The large form of a sorted set.
//!
//! Invariant: each member is stored once, in a leaf, and has one slot in the index that pairs its
//! hash with that leaf's number. Whatever moves a member to another leaf updates its slot.
//!
//! ```text
//! by rank or score:  branches ──┐
//!                               ├──▶ leaves[number] ──▶ score, hash, member
//! by member:         index ─────┘
//! ```
//!
//! Leaves are referred to by number, so copying one on write does not change the index.

use super::branch::{Branch, Child};
use super::leaf::{Entry, Leaf};
use super::{Point, order, partition};
use crate::collections::chunks;
use crate::collections::cow::{CowArc, Part, array_bytes};
use crate::collections::index::Index;
use crate::collections::member::Hashed;
use crate::prefetch::{PrefetchMember, prefetch};
use std::ops::Range;

#[derive(Clone)]
pub struct Tree {
    root: Branch,
    leaves: Vec<Option<CowArc<Leaf>>>,
    unused_numbers: Vec<u32>,
    index: Index<()>,
}

impl Tree {
    /// Builds a tree from distinct members in order.
    pub fn build(members: &mut [(Hashed<'_>, f64)]) -> Self {
        let mut index = Index::with_capacity(members.len());
        let (mut leaves, mut children) = (Vec::new(), Vec::new());
        for (number, run) in (0..).zip(members.chunks_mut(Leaf::CAPACITY)) {
            let mut leaf = Leaf::sized_for(run.iter().map(|(member, _)| &*member.bytes));
            for (member, score) in run {
                leaf.insert(leaf.len(), member.hash(), &member.bytes, *score);
                index.insert(member.hash(), |()| number);
            }
            children.extend(leaf.summary(number));
            leaves.push(Some(CowArc::new(leaf)));
        }
        Self { root: Branch::root(children), leaves, unused_numbers: Vec::new(), index }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    fn leaf(&self, number: u32) -> &Leaf {
        self.leaves[number as usize].as_ref().expect("a leaf in use")
    }

    #[inline]
    fn leaf_mut(&mut self, number: u32) -> &mut Leaf {
        CowArc::make_mut(self.leaves[number as usize].as_mut().expect("a leaf in use"))
    }

    fn add_leaf(&mut self, leaf: Leaf) -> u32 {
        let number = self.unused_numbers.pop().unwrap_or_else(|| {
            self.leaves.push(None);
            self.leaves.len() as u32 - 1
        });
        self.leaves[number as usize] = Some(CowArc::new(leaf));
        number
    }

    fn take_leaf(&mut self, number: u32) -> CowArc<Leaf> {
        self.unused_numbers.push(number);
        self.leaves[number as usize].take().expect("a leaf in use")
    }

    /// Tells the branches that the leaf which held `rank` has changed.
    fn refresh(&mut self, number: u32, rank: usize) {
        self.root.replace(rank, [self.leaf(number).summary(number), None]);
    }

    /// The leaf that holds an existing rank, and the position within it.
    pub fn locate(&self, rank: usize) -> (&Leaf, usize) {
        let (number, position) = self.root.locate(rank);
        (self.leaf(number), position)
    }

    /// A member's leaf, and its position there.
    #[inline]
    fn find(&self, hash: u32, member: &[u8]) -> Option<(u32, usize)> {
        let mut found = None;
        self.index.segment(hash).find(hash, |number| {
            found = self.leaf(number).find(hash, member).map(|position| (number, position));
            found.is_some()
        });
        found
    }

    #[inline]
    pub fn score(&self, hash: u32, member: &[u8]) -> Option<f64> {
        self.find(hash, member).map(|(number, position)| self.leaf(number).entries[position].score)
    }

    /// The leaf that a point falls in, and the rank that leaf begins at.
    fn search(&self, point: Point<'_>) -> Option<(u32, usize)> {
        self.root.search(point.score, |child: &Child| {
            point.follows(child.score, || self.leaf(child.leaf).get(0).0)
        })
    }

    fn position(&self, number: u32, point: Point<'_>) -> usize {
        let leaf = self.leaf(number);
        let is_before = |entry: &Entry| point.follows(entry.score, || leaf.member(entry));
        partition(&leaf.entries, point.score, |entry| entry.score, is_before)
    }

    /// How many members lie before a point.
    pub fn count_before(&self, point: Point<'_>) -> usize {
        self.search(point).map_or(0, |(number, base)| base + self.position(number, point))
    }

    fn rank_at(&self, number: u32, position: usize) -> usize {
        let (member, score) = self.leaf(number).get(position);
        self.search(Point::after(member, score)).map_or(0, |(_, base)| base + position)
    }

    pub fn rank(&self, hash: u32, member: &[u8]) -> Option<(usize, f64)> {
        let (number, position) = self.find(hash, member)?;
        Some((self.rank_at(number, position), self.leaf(number).entries[position].score))
    }

    /// Lets `decide` turn a member's score, if it has one, into its new one. Returns the old.
    pub fn update(
        &mut self,
        hash: u32,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Option<f64> {
        let found = self.find(hash, member);
        let old = found.map(|(number, position)| self.leaf(number).entries[position].score);
        let Some(score) = decide(old).filter(|&score| Some(score) != old) else { return old };
        if let Some((number, position)) = found {
            let leaf = self.leaf(number);
            if (1..leaf.len() - 1).contains(&position)
                && order(leaf.get(position - 1), (member, score)).is_lt()
                && order((member, score), leaf.get(position + 1)).is_lt()
            {
                self.leaf_mut(number).entries[position].score = score;
                return old;
            }
            self.remove_at(number, position);
        }
        self.insert_new(hash, member, score);
        old
    }

    fn insert_new(&mut self, hash: u32, member: &[u8], score: f64) {
        let point = Point::after(member, score);
        let Some((number, base)) = self.search(point) else {
            *self = Self::build(&mut [(Hashed::new(member.into(), Some(hash)), score)]);
            return;
        };
        let position = self.position(number, point);
        if self.leaf(number).len() < Leaf::CAPACITY {
            self.leaf_mut(number).insert(position, hash, member, score);
            self.index.insert(hash, |()| number);
            self.refresh(number, base);
        } else if base + position == 0 || base + position == self.len() {
            // The split point is chosen so that members added in order fill their leaves
            // completely.
            let mut leaf = Leaf::default();
            leaf.insert(0, hash, member, score);
            let new = self.add_leaf(leaf);
            self.index.insert(hash, |()| new);
            let pair = if position == 0 { [new, number] } else { [number, new] };
            self.root.replace(base, pair.map(|number| self.leaf(number).summary(number)));
        } else {
            self.split(number, base);
            self.insert_new(hash, member, score);
        }
    }

    fn split(&mut self, number: u32, base: usize) {
        let whole = self.leaf(number);
        let [lower, upper] = [0..whole.len() / 2, whole.len() / 2..whole.len()].map(|positions| {
            let mut half = Leaf::default();
            half.extend(whole, positions);
            half
        });
        self.leaves[number as usize] = Some(CowArc::new(lower));
        let new = self.add_leaf(Leaf::default());
        self.reindex(&upper, number, new);
        *self.leaf_mut(new) = upper;
        self.root.replace(base, [number, new].map(|number| self.leaf(number).summary(number)));
    }

    fn slot(&self, hash: u32, number: u32) -> usize {
        self.index.segment(hash).find(hash, |leaf| leaf == number).expect("a slot for each member")
    }

    fn reindex(&mut self, moved: &Leaf, from: u32, to: u32) {
        for entry in &moved.entries {
            let place = self.slot(entry.hash, from);
            self.index.segment_mut(entry.hash).set_value(place, to);
        }
    }

    pub fn remove(&mut self, hash: u32, member: &[u8]) -> Option<f64> {
        let (number, position) = self.find(hash, member)?;
        let score = self.leaf(number).entries[position].score;
        self.remove_at(number, position);
        Some(score)
    }

    fn remove_at(&mut self, number: u32, position: usize) {
        let base = self.rank_at(number, position) - position;
        self.remove_from_leaf(number, base, position..position + 1);
    }

    /// The ranks must exist.
    pub fn remove_range(&mut self, ranks: Range<usize>) {
        let mut left = ranks.len();
        while left > 0 {
            let (number, position) = self.root.locate(ranks.start);
            let count = left.min(self.leaf(number).len() - position);
            self.remove_from_leaf(number, ranks.start - position, position..position + count);
            left -= count;
        }
    }

    fn remove_from_leaf(&mut self, number: u32, base: usize, positions: Range<usize>) {
        for position in positions.clone() {
            let hash = self.leaf(number).entries[position].hash;
            self.index.remove(hash, self.slot(hash, number), |_, _| {});
        }
        let left = self.leaf(number).len() - positions.len();
        if left == 0 {
            self.take_leaf(number);
            return self.root.replace(base, [None, None]);
        }
        self.leaf_mut(number).remove(positions);
        self.refresh(number, base);
        if left < Leaf::CAPACITY / 4 && !self.join(base) {
            self.join(base + left);
        }
    }

    /// Joins the leaf that begins at `rank` to the one before it, if they are sparse.
    fn join(&mut self, rank: usize) -> bool {
        if rank == 0 || rank == self.len() {
            return false;
        }
        let [left, right] = [rank - 1, rank].map(|rank| self.root.locate(rank).0);
        let sparse = self.leaf(left).len() + self.leaf(right).len() <= Leaf::CAPACITY * 3 / 4;
        if sparse {
            let moved = self.take_leaf(right);
            self.reindex(&moved, right, left);
            self.leaf_mut(left).extend(&moved, 0..moved.len());
            self.root.replace(rank, [None, None]);
            self.refresh(left, rank - 1);
        }
        sparse
    }

    /// Every member with its hash, in no order.
    pub fn hashed(&self) -> impl Iterator<Item = (Hashed<'_>, f64)> {
        self.leaves.iter().flatten().flat_map(|leaf| {
            leaf.entries.iter().map(|entry| {
                (Hashed::new(leaf.member(entry).into(), Some(entry.hash)), entry.score)
            })
        })
    }

    pub fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&'a [u8], f64),
    ) -> u64 {
        let mut slots = Vec::new();
        let next = self.index.scan(cursor, count, |(), slot| slots.push(slot));
        // Members of one leaf whose hashes collide have equal slots.
        slots.sort_unstable();
        slots.dedup();
        for slot in slots {
            let leaf = self.leaf(slot.value);
            let entries = leaf.entries.iter().filter(|entry| entry.hash == slot.hash);
            for entry in entries {
                visit(leaf.member(entry), entry.score);
            }
        }
        next
    }

    pub fn heap_bytes(&self) -> usize {
        let leaves = chunks::estimate(self.len(), |rank| {
            let (leaf, _) = self.locate(rank);
            leaf.heap_bytes().div_ceil(leaf.len())
        });
        chunks::shared_bytes::<Self>()
            + leaves
            + size_of_val(&*self.leaves)
            + self.index.heap_bytes()
    }

    pub fn defragment(&mut self, cursor: u64) -> u64 {
        let leaves = |cursor| {
            chunks::defragment(self.leaves.len(), cursor, |number| {
                if let Some(leaf) = self.leaves[number].as_mut().and_then(chunks::relocate) {
                    leaf.arena.defragment();
                }
            })
        };
        chunks::defragment_both(cursor, leaves, |cursor| self.index.defragment(cursor))
    }
}

impl PrefetchMember for Tree {
    #[inline]
    fn prefetch_member(&self, hash: u32, level: u8) -> bool {
        self.index.prefetch_member(hash, level, |(), number, level| {
            let leaf = || self.leaf(number);
            match level {
                0 => prefetch(&self.leaves[number as usize]),
                1 => prefetch(leaf()),
                _ => {
                    for entry in leaf().entries.iter().step_by(4).take(3) {
                        prefetch(entry);
                    }
                }
            }
            level < 2
        })
    }
}

impl Part for Tree {
    fn own_bytes(&self) -> usize {
        let numbers = array_bytes::<usize>(self.leaves.capacity())
            + array_bytes::<u32>(self.unused_numbers.capacity());
        self.root.own_bytes() + numbers + self.index.own_bytes()
    }

    fn whole_bytes(&self) -> usize {
        self.heap_bytes()
    }
}
