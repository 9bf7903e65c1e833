//! Filters and sketches: the types of Redis's Bloom module.
//!
//! Invariant: the same commands leave the same bits and counters as in that module, so a value can
//! move between the two and go on giving the same answers, wrong ones included. The hashes, the
//! sizes that parameters lead to and the order in which slots are tried must therefore never change.

pub mod bloom;
pub mod count_min;
pub mod cuckoo;
mod pages;
pub mod t_digest;
#[cfg(test)]
mod tests;
pub mod top_k;

pub use pages::Pages;

use crate::collections::chunks::{LARGEST_MOVED, relocate, shared_bytes};
use crate::collections::cow::{CowArc, Part};
use crate::{ValueRef, ValueType};
use std::ops::{Deref, DerefMut};

pub type Bloom = Sketch<bloom::Filter>;
pub type Cuckoo = Sketch<cuckoo::Filter>;
pub type CountMin = Sketch<count_min::Counters>;
pub type TopK = Sketch<top_k::Ranking>;
pub type TDigest = Sketch<t_digest::Digest>;

/// The most bytes that a command may give a new value, and the most that a filter may grow to.
const LARGEST_NEW: u64 = 4 << 30;
const LARGEST_GROWN: u64 = 64 << 30;

/// Why a value was not made, or an item not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The filter does not scale, and holds all that it can.
    Full,
    /// It would take more than the room given, or than any value may.
    TooLarge,
    /// No value has these parameters.
    Invalid,
}

/// Checks that a value of `used` bytes may take `bytes` more.
fn check_room(bytes: u64, used: u64, room: u64) -> Result<u64, Refusal> {
    let most = if used == 0 { LARGEST_NEW } else { LARGEST_GROWN.saturating_sub(used) };
    if bytes <= room.min(most) { Ok(bytes) } else { Err(Refusal::TooLarge) }
}

/// What a [`Sketch`] holds. Its `whole_bytes` counts pages that were never written too.
pub trait Contents: Part + Send + Sync {
    const NAME: &str;

    /// The arrays that hold its bits or counters.
    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Pages>;
}

/// The handle that an entry holds. The default only stands in for a value that is being edited.
#[derive(Clone)]
pub struct Sketch<T: Contents>(Option<CowArc<T>>);

impl<T: Contents> Default for Sketch<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Contents> Sketch<T> {
    pub fn new(contents: T) -> Self {
        Self(Some(CowArc::new(contents)))
    }
}

impl<T: Contents> Deref for Sketch<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("a stand-in is not read")
    }
}

impl<T: Contents> DerefMut for Sketch<T> {
    fn deref_mut(&mut self) -> &mut T {
        CowArc::make_mut(self.0.as_mut().expect("a stand-in is not changed"))
    }
}

impl<T: Contents> ValueType for Sketch<T> {
    const NAME: &str = T::NAME;

    fn encoding(&self) -> &'static str {
        "raw"
    }

    fn heap_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |contents| shared_bytes::<T>() + contents.whole_bytes())
    }

    /// The cursor counts pages through all the arrays.
    fn defragment(&mut self, cursor: u64) -> Option<u64> {
        let shared = self.0.as_mut()?;
        if cursor == 0 && shared.own_bytes() <= LARGEST_MOVED {
            relocate(shared);
        }
        let mut first = 0;
        for array in CowArc::get_mut(shared)?.arrays_mut() {
            let end = first + array.page_count() as u64;
            if cursor < end {
                let next = array.defragment(cursor - first);
                return Some(if next == 0 { end } else { first + next });
            }
            first = end;
        }
        Some(0)
    }
}

/// What a server must have to hold a filter or a sketch. Whatever has the later has the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Needs {
    /// Redis's Bloom module.
    Module,
    /// ostraca itself: it is a Bloom filter with the hash of ostraca's first release.
    Ostraca,
}

impl ValueRef<'_> {
    /// `None` if it is no filter or sketch.
    #[inline]
    pub fn sketch_needs(self) -> Option<Needs> {
        match self {
            Self::Bloom(filter) if filter.is_legacy() => Some(Needs::Ostraca),
            Self::Bloom(_) | Self::Cuckoo(_) | Self::CountMin(_) => Some(Needs::Module),
            Self::TopK(_) | Self::TDigest(_) => Some(Needs::Module),
            _ => None,
        }
    }
}

/// Takes the next bytes of a header.
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
