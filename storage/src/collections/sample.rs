//! Random picks. Invariant: every outcome is equally likely, and so is every order of it.

use crate::Random;
use std::collections::HashSet;
use std::hash::Hash;

/// Whether listing all `len` items is cheaper than drawing until `count` are distinct.
pub fn is_most(count: usize, len: usize) -> bool {
    count >= len / 4
}

/// Up to `count` distinct items. Asked for all of them, it keeps their order, as Redis does.
pub fn choose<T>(items: impl Iterator<Item = T>, count: usize, random: &mut Random) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    let len = items.len();
    if count < len {
        for place in 0..count {
            items.swap(place, random.usize(place..len));
        }
        items.truncate(count);
    }
    items
}

/// Picks until it has `count` items of distinct identity.
pub fn draw<T, I: Hash + Eq>(
    count: usize,
    pick: impl FnMut() -> T,
    identity: impl Fn(&T) -> I,
) -> Vec<T> {
    let mut seen = HashSet::with_capacity(count);
    std::iter::repeat_with(pick).filter(|item| seen.insert(identity(item))).take(count).collect()
}

/// An endless series of random items, which may repeat. Empty if there are no items.
pub fn repeat<T: Copy>(
    items: impl Iterator<Item = T>,
    random: &mut Random,
) -> impl Iterator<Item = T> {
    let items: Vec<T> = items.collect();
    std::iter::from_fn(move || random.choice(&items).copied())
}

/// One of the `len` items.
pub fn one<T>(mut items: impl Iterator<Item = T>, len: usize, random: &mut Random) -> Option<T> {
    items.nth(random.usize(..len.max(1)))
}
