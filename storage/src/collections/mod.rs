//! Arrays, hashes, lists, sets and sorted sets.
//!
//! Invariant: a clone never sees a later write. A small collection is one packed allocation,
//! copied whole. A large one is reference-counted chunks, so cloning it is O(1) and a write
//! copies only the chunks it touches and, once, the list of them.
//!
//! Nothing here reads a clock, or removes a key: the caller removes a collection that has become
//! empty.

mod arena;
pub mod array;
pub(crate) mod chunks;
pub mod cow;
mod hash;
mod index;
mod limits;
mod list;
mod member;
mod packed;
mod sample;
mod set;
mod sorted_set;
mod table;
#[cfg(test)]
mod testing;

pub(crate) use chunks::estimate;
pub use hash::{Deadline, Field, Hash};
pub(crate) use index::short_hash;
pub use limits::Limits;
pub use list::{End, List};
pub use member::Member;
pub use set::{Members, Set};
pub use sorted_set::{Aggregate, Ranking, SortedSet, Source};
