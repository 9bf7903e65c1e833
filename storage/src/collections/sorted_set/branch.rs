//! The branches of a counted B+ tree, above leaves that it knows only by number.
//!
//! Invariant: all leaves are equally deep and none is empty. A child states how many members lie
//! under it, and the first leaf and lowest score among them.

use super::partition;
use crate::collections::cow::{CowArc, Part, array_bytes};

const FANOUT: usize = 32;

#[derive(Clone)]
pub struct Child {
    pub count: usize,
    pub score: f64,
    pub leaf: u32,
    /// `None` if this child is the leaf itself.
    branch: Option<CowArc<Branch>>,
}

impl Child {
    pub fn leaf(leaf: u32, count: usize, score: f64) -> Self {
        Self { count, score, leaf, branch: None }
    }

    fn above(children: Vec<Self>) -> Self {
        let mut child =
            Self { branch: Some(CowArc::new(Branch(children))), ..Self::leaf(0, 0, 0.0) };
        child.summarize();
        child
    }

    fn children(&self) -> &[Self] {
        self.branch.as_ref().map_or(&[], |branch| &branch.0)
    }

    fn summarize(&mut self) {
        self.count = self.children().iter().map(|child| child.count).sum();
        if let Some(first) = self.children().first() {
            (self.score, self.leaf) = (first.score, first.leaf);
        }
    }
}

#[derive(Clone, Default)]
pub struct Branch(Vec<Child>);

impl Branch {
    /// The root over these leaves.
    pub fn root(mut level: Vec<Child>) -> Self {
        while level.len() > FANOUT {
            level = level.chunks(FANOUT).map(|children| Child::above(children.to_vec())).collect();
        }
        Self(level)
    }

    /// The child that holds an existing rank, and the rank within it.
    #[inline]
    fn step(&self, mut rank: usize) -> (usize, usize) {
        let mut at = 0;
        while rank >= self.0[at].count {
            rank -= self.0[at].count;
            at += 1;
        }
        (at, rank)
    }

    /// The leaf that holds an existing rank, and the position within it.
    pub fn locate(&self, rank: usize) -> (u32, usize) {
        let (at, rank) = self.step(rank);
        let child = &self.0[at];
        child.branch.as_ref().map_or((child.leaf, rank), |branch| branch.locate(rank))
    }

    /// The last leaf that `begins_before` a point, or else the first, and the rank it begins at. If
    /// the point has a `score`, `begins_before` is called only for leaves that tie with it.
    pub fn search(
        &self,
        score: Option<f64>,
        begins_before: impl Fn(&Child) -> bool,
    ) -> Option<(u32, usize)> {
        let (mut children, mut base) = (&self.0, 0);
        loop {
            let at = partition(children.get(1..)?, score, |child| child.score, &begins_before);
            base += children[..at].iter().map(|child| child.count).sum::<usize>();
            match &children[at].branch {
                Some(branch) => children = &branch.0,
                None => return Some((children[at].leaf, base)),
            }
        }
    }

    /// Replaces the leaf that holds `rank` by up to two leaves. Call it on the root.
    pub fn replace(&mut self, rank: usize, leaves: [Option<Child>; 2]) {
        self.replace_below(rank, leaves);
        if self.0.len() > FANOUT {
            let upper = self.0.split_off(FANOUT / 2);
            self.0 = vec![Child::above(std::mem::take(&mut self.0)), Child::above(upper)];
        }
        while let [Child { branch: Some(only), .. }] = &self.0[..] {
            *self = Self::clone(only);
        }
    }

    fn replace_below(&mut self, rank: usize, leaves: [Option<Child>; 2]) {
        let (at, rank) = self.step(rank);
        let Some(branch) = &mut self.0[at].branch else {
            match leaves {
                [Some(leaf), None] => self.0[at] = leaf,
                _ => drop(self.0.splice(at..=at, leaves.into_iter().flatten())),
            }
            return;
        };
        let branch = CowArc::make_mut(branch);
        branch.replace_below(rank, leaves);
        let width = branch.0.len();
        if width > FANOUT {
            let upper = Child::above(branch.0.split_off(FANOUT / 2));
            branch.0.shrink_to(FANOUT);
            self.0.insert(at + 1, upper);
        }
        self.0[at].summarize();
        if width == 0 {
            self.0.remove(at);
        } else if width < FANOUT / 4 {
            self.join(at.saturating_sub(1));
        }
    }

    /// Joins a child with the next, if they are sparse.
    fn join(&mut self, at: usize) {
        if let [left, right, ..] = &self.0[at..]
            && left.children().len() + right.children().len() <= FANOUT * 3 / 4
        {
            self.0[at] = Child::above([left.children(), right.children()].concat());
            self.0.remove(at + 1);
        }
    }
}

impl Part for Branch {
    fn own_bytes(&self) -> usize {
        array_bytes::<Child>(self.0.capacity())
    }
}
