//! What all chunked collections share: sizing allocations, weighing them and moving them.

pub(crate) use super::cow::shared_bytes;
use super::cow::{CowArc, Part};

/// Rounds up to what the allocator would hand out anyway: four classes to each doubling.
pub fn size_class(bytes: usize) -> usize {
    if bytes <= 8 {
        return bytes.next_multiple_of(8);
    }
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(16))
}

/// Makes room for `more` items, growing to the next size class instead of doubling.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        let capacity = size_class((items.len() + more) * size_of::<T>()) / size_of::<T>();
        items.reserve_exact(capacity - items.len());
    }
}

/// Estimates the sum of `weigh` over `0..count` from evenly spaced samples.
pub fn estimate(count: usize, weigh: impl Fn(usize) -> usize) -> usize {
    let samples = count.min(8);
    let sum: usize = (0..samples).map(|i| weigh((2 * i + 1) * count / (2 * samples))).sum();
    sum * count / samples.max(1)
}

/// Allocations above this size have pages to themselves, so moving them frees nothing.
pub const LARGEST_MOVED: usize = 128 * 1024;

/// Visits the few chunks of `count` that start at `cursor`. Returns the next cursor, or 0.
pub fn defragment(count: usize, cursor: u64, mut visit: impl FnMut(usize)) -> u64 {
    let start = cursor.min(count as u64) as usize;
    let end = count.min(start + 8);
    for index in start..end {
        visit(index);
    }
    if end == count { 0 } else { end as u64 }
}

/// Defragments one part under even cursors, and then another under odd ones.
pub fn defragment_both(
    cursor: u64,
    first: impl FnOnce(u64) -> u64,
    second: impl FnOnce(u64) -> u64,
) -> u64 {
    if cursor.is_multiple_of(2) {
        return (first(cursor / 2) * 2).max(1);
    }
    let next = second(cursor / 2);
    if next == 0 { 0 } else { next * 2 + 1 }
}

/// Moves a chunk to fresh allocations and returns it, unless a clone also holds it.
pub fn relocate<T: Part>(chunk: &mut CowArc<T>) -> Option<&mut T> {
    *chunk = CowArc::new(CowArc::get_mut(chunk)?.clone());
    CowArc::get_mut(chunk)
}
