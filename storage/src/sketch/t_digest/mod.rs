//! t-digests (Dunning and Ertl, 2019): a distribution as weighted means, finest at its two ends.
//!
//! Invariant: the first `merged` centroids are in order, and those behind them are still to be merged.
//! Estimates read only the former, so [`Digest::merge_pending`] must come first.

mod estimates;

use super::{Contents, Pages, Refusal, check_room};
use crate::collections::cow::{Part, array_bytes};
use std::f64::consts::PI;

/// Up to so many centroids are sorted so that equal means lie as in the module.
const MOST_SORTED_ALIKE: usize = 2048;

#[derive(Clone, Copy)]
pub struct Centroid {
    pub mean: f64,
    pub weight: u64,
}

/// The total weight would not fit in an `i64`.
#[derive(Debug, PartialEq, Eq)]
pub struct Overflow;

#[derive(Clone)]
pub struct Digest {
    compression: u64,
    min: f64,
    max: f64,
    centroids: Vec<Centroid>,
    merged: usize,
    merged_weight: u64,
    weight: u64,
    merges: u64,
}

fn capacity(compression: u64) -> u64 {
    compression.saturating_mul(6).saturating_add(10)
}

impl Digest {
    /// Takes the bytes that it may use once it is full.
    pub fn new(compression: u64, room: u64) -> Result<Self, Refusal> {
        check_room(capacity(compression).saturating_mul(size_of::<Centroid>() as u64), 0, room)?;
        Ok(Self::empty(compression))
    }

    fn empty(compression: u64) -> Self {
        Self {
            compression,
            min: f64::MAX,
            max: f64::MIN,
            centroids: Vec::new(),
            merged: 0,
            merged_weight: 0,
            weight: 0,
            merges: 0,
        }
    }

    /// `None` unless they make a digest. The centroids count as merged.
    pub fn from_parts(
        compression: u64,
        (min, max): (f64, f64),
        merges: u64,
        centroids: Vec<Centroid>,
    ) -> Option<Self> {
        let empty = Self::new(compression, u64::MAX).ok()?;
        let weight = centroids.iter().try_fold(0u64, |sum, it| sum.checked_add(it.weight))?;
        let merged = centroids.len();
        // A stored weight is rounded, so the total may be a little above what `add` allows.
        let is_valid = compression > 0 && merged <= empty.capacity();
        let merged_weight = weight;
        is_valid.then_some(Self {
            min,
            max,
            centroids,
            merged,
            merged_weight,
            weight,
            merges,
            ..empty
        })
    }

    pub fn reset(&mut self) {
        *self = Self::empty(self.compression);
    }

    pub fn add(&mut self, centroid: Centroid) -> Result<(), Overflow> {
        if self.centroids.len() + 1 >= self.capacity() {
            self.merge_pending();
        }
        let weight = self.weight.saturating_add(centroid.weight);
        if self.centroids.len() >= self.capacity() || weight > i64::MAX as u64 {
            return Err(Overflow);
        }
        if centroid.mean < self.min {
            self.min = centroid.mean;
        }
        if centroid.mean > self.max {
            self.max = centroid.mean;
        }
        if self.centroids.len() == self.centroids.capacity() {
            let length = self.centroids.len();
            self.centroids.reserve_exact(length.max(4).min(self.capacity() - length));
        }
        self.weight = weight;
        self.centroids.push(centroid);
        Ok(())
    }

    /// Adds the centroids of another digest, which should have none pending.
    pub fn absorb(&mut self, other: &Self) -> Result<(), Overflow> {
        self.merge_pending();
        other.centroids.iter().try_for_each(|centroid| self.add(*centroid))
    }

    /// Joins neighbours, as far as the limit on a centroid's weight at their quantile allows.
    pub fn merge_pending(&mut self) {
        if self.pending() == 0 {
            return;
        }
        if self.centroids.len() <= MOST_SORTED_ALIKE {
            quicksort(&mut self.centroids);
        } else {
            self.centroids.sort_by(|a, b| a.mean.total_cmp(&b.mean));
        }
        let total = self.weight as f64;
        let scale = self.compression as f64 / (2.0 * PI * total * total.ln());
        let mut before = 0.0;
        self.centroids.dedup_by(|next, kept| {
            let joint = kept.weight as f64 + next.weight as f64;
            let allows = |rank: f64| joint * scale <= rank / total * (1.0 - rank / total);
            let joins = allows(before) && allows(before + joint);
            if joins {
                kept.weight += next.weight;
                kept.mean += (next.mean - kept.mean) * next.weight as f64 / kept.weight as f64;
            } else {
                before += kept.weight as f64;
            }
            joins
        });
        self.merged = self.centroids.len();
        self.merged_weight = self.weight;
        self.merges = self.merges.wrapping_add(1);
    }

    pub fn compression(&self) -> u64 {
        self.compression
    }

    /// The most centroids that it holds.
    pub fn capacity(&self) -> usize {
        capacity(self.compression) as usize
    }

    /// The least and the greatest value. They mean nothing while it is empty.
    pub fn range(&self) -> (f64, f64) {
        (self.min, self.max)
    }

    pub fn merged(&self) -> &[Centroid] {
        &self.centroids[..self.merged]
    }

    /// How many centroids are still to be merged.
    pub fn pending(&self) -> usize {
        self.centroids.len() - self.merged
    }

    /// How many values it stands for.
    pub fn weight(&self) -> u64 {
        self.weight
    }

    pub fn merged_weight(&self) -> u64 {
        self.merged_weight
    }

    /// How often it has merged what was pending.
    pub fn merges(&self) -> u64 {
        self.merges
    }
}

/// Lomuto's partition around the middle element. Which of equal means comes first decides what is
/// merged, so another sort would give slightly other estimates than the module's.
fn quicksort(mut centroids: &mut [Centroid]) {
    while centroids.len() > 2 {
        let last = centroids.len() - 1;
        centroids.swap(last / 2, last);
        let mut lower = 0;
        for index in 0..last {
            if centroids[index].mean < centroids[last].mean {
                centroids.swap(lower, index);
                lower += 1;
            }
        }
        centroids.swap(lower, last);
        let (left, right) = centroids.split_at_mut(lower);
        let right = &mut right[1..];
        // Recursing into the shorter side keeps the stack shallow.
        let (shorter, longer) =
            if left.len() < right.len() { (left, right) } else { (right, left) };
        quicksort(shorter);
        centroids = longer;
    }
    if matches!(centroids, [first, second] if first.mean > second.mean) {
        centroids.swap(0, 1);
    }
}

impl Contents for Digest {
    const NAME: &str = "TDIS-TYPE";

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Pages> {
        std::iter::empty()
    }
}

impl Part for Digest {
    fn own_bytes(&self) -> usize {
        array_bytes::<Centroid>(self.centroids.capacity())
    }
}
